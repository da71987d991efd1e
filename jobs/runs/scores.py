"""A run's stored scores: which are still missing, and what each question's samples have.

Both go from the samples that the vote uses to a scorer's inputs, and from those to a key.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..errors import ManyvoteError
from ..scoring.grading import StoredGrades
from ..scoring.scorer import Inputs, Scorer, ScoringQuestion, ScoringSample, digest
from ..scoring.scorers import scorers_of
from ..store.contents.questions import sample_caps
from ..store.contents.scores import NO_SCORE, Place, Score
from ..store.run_folder import RunFolder
from ..store.verdicts import GRADER, OUTPUTS, TESTS
from ..voting.ballots import Ballot, Ballots, in_order, pool_by_output
from ..voting.support import stored_signal
from .ballots import Texts, read_ballots
from .parts import Part
from .scoring_questions import read_scoring_questions

LONGEST_OUTPUT = 2000


class Case(NamedTuple):
    """One piece of work."""

    place: Place
    inputs: Inputs
    earlier: Score | None = None
    """The unreadable verdict that is stored for it, if any."""


def _scoring_samples(texts: Texts, row: int, ballots: Sequence[Ballot]) -> list[ScoringSample]:
    return [
        ScoringSample(texts[row, i], b.answer, b.answer_class, b.unclosed and b.answer is None)
        for i, b in enumerate(ballots)
    ]


def _keys(inputs: Sequence[Inputs | None]) -> list[str | None]:
    distinct = {id(each): each for each in inputs if each is not None}
    known: dict[str, str] = {}
    keys = {identity: digest(each, known) for identity, each in distinct.items()}
    return [keys.get(id(each)) for each in inputs]


def missing_cases(scorer: Scorer, part: Part) -> list[Case]:
    run, rows, texts = part.run, part.rows, Texts()
    questions = read_scoring_questions(run, rows)
    choices = [question.choices for question in questions]
    stored, _ = read_ballots(run, part.files, rows, choices, texts=texts)
    table, seen, cases = scorer.table(run.folder).read(rows), set(), []
    for row, question, cap in zip(rows, questions, sample_caps(run, part.number), strict=True):
        pooled = Ballots(run.manifest.kind, run.job.stopping, cap).add(in_order(stored[row]))
        if not cap or (row in part.failures and not pooled.stopper.stop):
            continue
        inputs = scorer.inputs(question, _scoring_samples(texts, row, pooled.counted))
        for index, (key, each) in enumerate(zip(_keys(inputs), inputs, strict=True)):
            if not key or each is None or (row, key) in seen:
                continue
            seen.add((row, key))
            earlier = scorer.as_read_now(each, table[row, key]) if (row, key) in table else None
            if not earlier or earlier.status == "unreadable":
                cases.append(Case(Place(row, index, key), each, earlier))
    return cases


@dataclass
class QuestionScores:
    by_name: dict[str, list[Score | None]] = field(default_factory=dict)
    """One for each sample."""
    paid: dict[str, list[Score]] = field(default_factory=dict)
    """The distinct stored scores behind `by_name`."""
    grades: StoredGrades | None = None
    has_no_outputs: bool = False
    failed: dict[str, list[int]] = field(default_factory=dict)
    """By signal: the samples whose score failed or could not be read."""
    pooling_failed: bool = False
    """Some sample's output is unknown, so that sample is in no class."""


class StoredScores:
    """The stored scores of some rows of one part."""

    def __init__(self, run: RunFolder, rows: range, texts: Texts) -> None:
        self._folder, self._vote, self._texts = run.folder, run.job.vote, texts
        self._questions = dict(zip(rows, read_scoring_questions(run, rows), strict=True))
        self._tables = [
            (scorer, scorer.table(run.folder).read(rows)) for scorer in scorers_of(run.manifest)
        ]

    def annotate(self, row: int, ballots: Sequence[Ballot]) -> QuestionScores:
        """Return the question's scores. Those that saw no gold or test also go on the ballots."""
        question, samples = self._questions[row], _scoring_samples(self._texts, row, ballots)
        found = QuestionScores()
        for scorer, table in self._tables:
            stored = self._look_up(scorer, table, row, question, samples)
            found.paid[scorer.name] = list({id(s): s for s in stored if s}.values())
            found.by_name[scorer.name] = scores = scorer.scores(question, samples, stored)
            values = [score.value if score else None for score in scores]
            if scorer.name in (GRADER, TESTS):
                found.grades = StoredGrades(scorer.grades(question), list(map(_verdict, scores)))
            elif scorer.name in (OUTPUTS, self._vote.pool_by):
                found.pooling_failed = any(map(_has_failed, scores))
            elif not scorer.sees_gold:
                failed = [index for index, score in enumerate(scores) if _has_failed(score)]
                found.failed[stored_signal(scorer.name)] = failed
                for ballot, value in zip(ballots, values, strict=True):
                    ballot.scores[stored_signal(scorer.name)] = value
                    if ballot.stored_scores:
                        ballot.stored_scores[stored_signal(scorer.name)] = value
        if self._vote.pool_by:
            pool_by_output(ballots, [[_output(s)] for s in found.by_name[self._vote.pool_by]])
        elif ballots and OUTPUTS in found.by_name:
            outputs = [json.loads(_output(score) or "[]") for score in found.by_name[OUTPUTS]]
            found.has_no_outputs = all(each is None for own in outputs for each in own)
            as_written = [[ballot.answer] for ballot in ballots]
            pool_by_output(ballots, as_written if found.has_no_outputs else outputs)
        return found

    def _look_up(
        self,
        scorer: Scorer,
        table: Mapping[tuple[int, str], Score],
        row: int,
        question: ScoringQuestion,
        samples: Sequence[ScoringSample],
    ) -> list[Score | None]:
        keys = _keys(inputs := scorer.inputs(question, samples))
        if any(key and (row, key) not in table for key in keys):
            raise ManyvoteError(
                f"Question {question.id!r} lacks a score of {scorer.title} in {self._folder}. Run "
                "the same command again to work it out."
            )
        pairs = zip(keys, inputs, strict=True)
        asked = {key: each for key, each in pairs if key and each is not None}
        scores = {key: scorer.as_read_now(each, table[row, key]) for key, each in asked.items()}
        if scorer.has_long_outputs:
            scores = {key: replace(s, output=end_of(s.output)) for key, s in scores.items()}
        return [scores[key] if key else None for key in keys]


def end_of(output: str | None) -> str | None:
    """Cut an output to what `results/` keeps: its end, since that is where a verdict stands."""
    return f"…{output[-LONGEST_OUTPUT:]}" if output and len(output) > LONGEST_OUTPUT else output


def _verdict(score: Score | None) -> bool | None:
    """Return a sample's grade. A sample with no score had no answer to grade, and is wrong."""
    if score is None:
        return False
    return None if score.value is None else bool(score.value)


def _has_failed(score: Score | None) -> bool:
    return score is not None and score.status in NO_SCORE


def _output(score: Score | None) -> str | None:
    if not score or score.status == "failed":
        return None
    return score.output if score.value is None else repr(score.value)
