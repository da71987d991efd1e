"""One question's vote, by every method at once. It is pure, and is graded only afterwards."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..answers import fields_of
from ..errors import Failure
from ..runs.scores import QuestionScores
from ..scoring.grading import Grades
from ..spec.sections.vote import Method
from ..store.errors import NOT_RECORDED
from ..store.manifest import Manifest
from ..store.verdicts import pass_rate
from ..voting.ballots import Ballot, Ballots, in_order, spellings
from ..voting.methods import PICK_ONE, Winner, vote, voters

EXHAUSTED = "exhausted"
"""`stopped_by` where the stored samples ran out before the rule fired."""


class MissingSampleError(Exception):
    """The vote needs a sample that is not stored. Its argument is that sample's index."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """One question's vote.

    A failed question has no ballots. It is wrong if it would fail again, and otherwise ungraded.
    """

    error: str | None = None
    may_be_retried: bool = False
    """Whether the question failed for a cause that may pass, such as a server's error."""
    ballots: Sequence[Ballot] = ()
    spelled: Mapping[int | None, str | None] = field(default_factory=dict)
    """The answer that stands for each class."""
    by_sample: bool = False
    """A vote's answer and grade are its winning sample's own, and not its class's."""
    counts_votes: bool = True
    winner: Winner = Winner()  # noqa: RUF009
    winners: Mapping[Method, Winner] = field(default_factory=dict)
    undecided: Collection[Method] = ()
    """The methods whose answer depends on a score that is missing. They have no winner."""
    failed_scores: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By signal: the samples whose score failed or could not be read."""
    other_answer: str | None = None
    """The vote's answer with `answers.strict` the other way round."""
    unbiased: int = 0
    """How many samples were drawn before a stopping rule could first fire."""
    cap: int = 0
    stopped_by: str | None = None
    error_bound: float | None = None

    def answer_at(self, index: int | None) -> str | None:
        """Return the vote's answer, if that sample wins."""
        if index is None or (ballot := self.ballots[index]).answer_class is None:
            return None
        return ballot.answer if self.by_sample else self.spelled[ballot.answer_class]

    @property
    def answer(self) -> str | None:
        return self.winner.composite or self.answer_at(self.winner.first)

    def wins_rightly(self, grades: Grades, index: int | None) -> bool | None:
        answer = self.answer_at(index)
        return answer is not None and grades.is_right(answer, index)

    def is_right(self, grades: Grades, method: Method | None = None) -> bool | None:
        """Return the grade of the job's own method, or of another. None if there is no verdict."""
        is_undecided = method in self.undecided if method else self.is_undecided
        if self.may_be_retried or is_undecided:
            return None
        winner = self.winners.get(method, self.winner) if method else self.winner
        if winner.composite:
            return grades.is_right(winner.composite, None)
        return self.wins_rightly(grades, winner.first)

    def sample_grades(self, grades: Grades) -> list[bool | None]:
        return [grades.is_right(ballot.answer, index) for index, ballot in enumerate(self.ballots)]

    @property
    def is_undecided(self) -> bool:
        """Whether the job's own method lacks a score that could change its answer."""
        return bool(self.ballots and self.error)

    @property
    def agreement(self) -> float | None:
        if not self.ballots or not self.counts_votes or self.is_undecided:
            return None
        return self.winner.votes / len(self.ballots)

    @property
    def unbiased_agreement(self) -> float:
        """The share of the first `unbiased` samples that voted for the winner."""
        if self.winner.first is None or self.winner.composite:
            return 0.0
        first, winning = self.ballots[: self.unbiased], self.ballots[self.winner.first].answer_class
        return sum(ballot.answer_class == winning for ballot in voters(first)) / max(len(first), 1)

    def field_agreement(self, samples: int | None = None) -> dict[str, float]:
        """Return, by field, the share of the first `samples` that gave its winner."""
        if self.answer is None:
            return {}
        winning, first = fields_of(self.answer), self.ballots[:samples]
        given = [fields_of(ballot.answer) for ballot in voters(first) if ballot.answer]
        paths = dict.fromkeys(itertools.chain(winning, *given))
        return {
            path: [fields.get(path) for fields in given].count(winning.get(path)) / len(first)
            for path in paths
        }

    @property
    def winning_index(self) -> int | None:
        return (self.winner.first or 0) if self.ballots else None

    def columns(self, grades: Grades) -> dict[str, Any]:
        """Return this question's share of a row of `results/`."""
        classes = [ballot.answer_class for ballot in voters(self.ballots)]
        tally = Counter(answer for answer in classes if answer is not None).most_common()
        places: dict[int | None, int] = {answer: place for place, (answer, _) in enumerate(tally)}
        can_grade = grades.has_gold and not self.may_be_retried
        sample_grades = self.sample_grades(grades) if can_grade else None
        return {
            "answer": self.answer,
            "correct": self.is_right(grades) if grades.has_gold else None,
            "votes": self.winner.votes,
            "num_samples": len(self.ballots),
            "agreement": self.agreement,
            "tied": self.winner.tied,
            "tally": [{"answer": self.spelled[c], "votes": n} for c, n in tally],
            "answers": [ballot.answer for ballot in self.ballots],
            "answer_rules": [ballot.found_by for ballot in self.ballots],
            "samples_correct": sample_grades,
            "pass_rate": pass_rate(sample_grades),
            "samples_vote": [places.get(b.answer_class) for b in self.ballots],
            "tokens_used": sum(ballot.tokens for ballot in self.ballots),
            "stopped_by": self.stopped_by,
            "error_bound": self.error_bound,
            "error": self.error,
            "sample_index": self.winning_index,
        }


def count_question(
    manifest: Manifest,
    stored: Mapping[int, Ballot],
    cap: int,
    failure: Failure | None = None,
    stopped_at: int = 0,
) -> Outcome:
    """Pool the ballots that the vote uses.

    `failure` counts only if it left a sample undrawn that the vote needs. `stopped_at` is where the
    rule fired while the samples were drawn, if it did. Only samples after that may be missing.
    """
    if not cap:
        failure = failure or NOT_RECORDED
        return Outcome(failure.message, not failure.is_lasting)
    pooled = Ballots(manifest.kind, manifest.job.stopping, cap)
    unbiased = pooled.stopper.needed
    ballots, stop = pooled.add(in_order(stored)).counted, pooled.stopper.stop
    if not stop and failure:
        return Outcome(failure.message, not failure.is_lasting)
    if not stop and len(ballots) < max(unbiased, stopped_at or len(stored)):
        raise MissingSampleError(len(ballots))
    return Outcome(
        ballots=ballots,
        unbiased=unbiased,
        cap=cap,
        stopped_by=stop.reason if stop else EXHAUSTED,
        error_bound=stop.error_bound if stop else None,
    )


def vote_question(
    manifest: Manifest,
    methods: Mapping[Method, str | None],
    counted: Outcome,
    scores: QuestionScores | None = None,
) -> Outcome:
    """Vote by each of `methods`, which include the job's own, each with the score that it reads."""
    job, spec = manifest.job, manifest.job.vote
    if not (ballots := counted.ballots):
        return counted
    if job.grades_by_sample:  # a grader has seen only whole answers
        for ballot in ballots:
            ballot.fields = None
    winners = {method: vote(ballots, method, signal, spec) for method, signal in methods.items()}
    winner, spelled = winners[spec.method], spellings(ballots)
    others, other, other_spelled = ballots, winner, spelled
    if job.grades_by_sample:
        spelled = {b.answer_class: b.answer for b in [*ballots[::-1], ballots[winner.first or 0]]}
    elif any(ballot.answer != ballot.other_answer for ballot in ballots):
        others = [replace(ballot, answer=ballot.other_answer) for ballot in ballots]
        Ballots(manifest.kind).add(others)
        other, other_spelled = (
            vote(others, spec.method, methods[spec.method], spec),
            spellings(others),
        )
    outcome = replace(
        counted,
        spelled=spelled,
        by_sample=job.grades_by_sample,
        counts_votes=job.counts_votes,
        winner=winner,
        winners=winners,
        other_answer=other.answer(others, other_spelled),
    )
    return _without_fall_backs(outcome, spec.method, methods, scores or QuestionScores())


def _without_fall_backs(
    outcome: Outcome, own: Method, methods: Mapping[Method, str | None], scores: QuestionScores
) -> Outcome:
    """Withdraw the winner of each method whose answer a missing score could have changed."""
    outcome = replace(outcome, failed_scores=scores.failed)
    undecided = [
        method
        for method, signal in methods.items()
        if scores.pooling_failed or (signal and _could_change(outcome, method, signal))
    ]
    if own not in undecided:
        return replace(outcome, undecided=undecided)
    error = f"The vote is undecided, as a score that vote.method={own} needs is missing."
    return replace(outcome, undecided=undecided, winner=Winner(), other_answer=None, error=error)


def _could_change(outcome: Outcome, method: Method, signal: str) -> bool:
    """Whether the scores that are missing could have given `method` another answer."""
    voting = [i for i, ballot in enumerate(outcome.ballots) if ballot.answer_class is not None]
    failed = {*outcome.failed_scores.get(signal, ())} & {*voting}
    has_scores = any(outcome.ballots[index].scores[signal] is not None for index in voting)
    if has_scores and not failed:
        return False
    could_win = [outcome.winners[method].first, *failed]
    rivals = could_win if has_scores and method in PICK_ONE else voting
    return len({outcome.answer_at(index) for index in rivals}) > 1
