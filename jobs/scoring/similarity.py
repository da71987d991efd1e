"""How like the others each reply is: by ROUGE-L, or by the cosine of sentence embeddings."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..store.scores import Score
from .scorer import Inputs, Scorer, ScoringQuestion, ScoringSample, Work

# Scripts that put no spaces between words are compared by character.
_WORD = (
    r"(?V1)[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\w--\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+"
)


def _voters(samples: Sequence[ScoringSample]) -> list[int]:
    return [index for index, sample in enumerate(samples) if sample.answer is not None]


def _means(samples: Sequence[ScoringSample], matrix: np.ndarray) -> list[Score | None]:
    """Each voter's mean similarity to the other voters, rounded so that equal ones tie."""
    np.fill_diagonal(matrix, 0)
    means = matrix.sum(axis=1) / (len(matrix) - 1) if len(matrix) > 1 else np.ones(len(matrix))
    found = dict(zip(_voters(samples), means.round(9).tolist(), strict=True))
    return [Score(found[index]) if index in found else None for index in range(len(samples))]


@dataclass(frozen=True)
class RougeScorer(Scorer):
    """A sample's stored vector compares it with those before it, so more samples redo nothing."""

    stored_kind = "RougeScorer"

    def settings(self) -> object:
        return _WORD

    def inputs(
        self, question: ScoringQuestion, samples: Sequence[ScoringSample]
    ) -> list[Inputs | None]:
        replies = {index: samples[index].reply for index in _voters(samples)}
        return [
            {"reply": replies[index], "earlier": [replies[i] for i in replies if i < index]}
            if index in replies
            else None
            for index in range(len(samples))
        ]

    def scores(
        self,
        question: ScoringQuestion,
        samples: Sequence[ScoringSample],
        stored: list[Score | None],
    ) -> list[Score | None]:
        if failed := next((s for s in stored if s and s.status == "failed"), None):
            return [score and failed for score in stored]
        rows = [score.vector or () for score in stored if score]
        matrix = np.zeros((len(rows), len(rows)))
        for place, row in enumerate(rows):
            matrix[place, :place] = row
        return _means(samples, matrix + matrix.T)

    def load(self) -> Work:
        import regex
        from rapidfuzz.distance import Indel

        def compare(batch: Sequence[Inputs]) -> list[Score]:
            ids: dict[str, int] = {}

            @cache
            def words(text: str) -> list[int]:
                found = regex.findall(_WORD, unicodedata.normalize("NFKC", text).casefold())
                return [ids.setdefault(word, len(ids)) for word in found]

            def rouge(one: list[int], other: list[int]) -> float:
                """Twice the longest common subsequence over the two lengths: ROUGE-L's F1."""
                return Indel.normalized_similarity(one, other) if one and other else 0.0

            return [
                Score(
                    vector=[rouge(words(each["reply"]), words(other)) for other in each["earlier"]]
                )
                for each in batch
            ]

        return compare


@dataclass(frozen=True)
class EmbeddingScorer(Scorer):
    stored_kind = "EmbeddingScorer"

    model: str
    revision: str
    prompt: str = ""
    """What the model's makers put before every text."""

    def settings(self) -> object:
        return (self.revision, self.prompt) if self.prompt else self.revision

    def inputs(
        self, question: ScoringQuestion, samples: Sequence[ScoringSample]
    ) -> list[Inputs | None]:
        return [None if sample.answer is None else {"reply": sample.reply} for sample in samples]

    def scores(
        self,
        question: ScoringQuestion,
        samples: Sequence[ScoringSample],
        stored: list[Score | None],
    ) -> list[Score | None]:
        if failed := next((s for s in stored if s and s.status == "failed"), None):
            return [score and failed for score in stored]
        if not (vectors := [score.vector for score in stored if score]):
            return stored
        means = _means(samples, np.array(vectors) @ np.array(vectors).T)
        pairs = zip(means, stored, strict=True)
        return [mean and own and Score(mean.value, status=own.status) for mean, own in pairs]
