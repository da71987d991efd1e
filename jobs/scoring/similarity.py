"""How like the others each reply is: by ROUGE-L, or by the cosine of sentence embeddings."""

import unicodedata
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..store.contents.scores import Score
from .scorer import Inputs, Scorer, ScoringQuestion, ScoringSample, Work

# Scripts that put no spaces between words are compared by character.
_WORD = (
    r"(?V1)[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\w--\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+"
)
_CACHED_REPLIES = 4096


def _voters(samples: Sequence[ScoringSample]) -> list[int]:
    return [index for index, sample in enumerate(samples) if sample.answer is not None]


def _means(samples: Sequence[ScoringSample], matrix: np.ndarray) -> list[Score | None]:
    """Return each voter's mean similarity to the other voters, rounded so that equal ones tie."""
    np.fill_diagonal(matrix, 0)
    means = matrix.sum(axis=1) / (len(matrix) - 1) if len(matrix) > 1 else np.ones(len(matrix))
    found = dict(zip(_voters(samples), means.round(9).tolist(), strict=True))
    return [Score(found[index]) if index in found else None for index in range(len(samples))]


@dataclass(frozen=True)
class RougeScorer(Scorer):
    """Stores each sample's similarity to the earlier samples, so adding samples redoes nothing."""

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
        from rapidfuzz.process import cdist

        @lru_cache(_CACHED_REPLIES)  # each reply is compared with all the later ones
        def words(text: str) -> Sequence[int]:
            found = regex.findall(_WORD, unicodedata.normalize("NFKC", text).casefold())
            return array("q", map(hash, found))

        def rouge(inputs: Inputs) -> Score:
            """Return twice the longest common subsequence over the two lengths: ROUGE-L's F1."""
            reply, earlier = words(inputs["reply"]), list(map(words, inputs["earlier"]))
            if not (reply and earlier):
                return Score(vector=[0.0] * len(earlier))
            found = cdist([reply], earlier, scorer=Indel.normalized_similarity, dtype=np.float64)
            return Score(vector=found[0].tolist())

        return lambda batch: list(map(rouge, batch))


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
