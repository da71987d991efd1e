"""What the summary needs from a part. Parts add up, and more questions take no more memory."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ...answers import object_key
from ...scoring.grading import Grader, Grades, assuming
from ...spec.sections.vote import Method
from ...voting.agreement import least_agreement
from ...voting.ballots import Ballot, evidence_aurocs, field_classes
from ...voting.curves import field_vote_at_k, maj_at_k, output_vote_at_k, pass_at_k
from ..diagnosis import NEAR_LONGEST, Symptoms
from ..outcome import Outcome
from .bounds import BoundedMean
from .field_stats import FieldStats
from .rerun import RerunError
from .score_stats import ScoreStats

AGREEMENT_STEPS = 20
LENGTH_BITS = 5
"""Lengths are counted by their leading bits, which is all that a histogram of 32 bins shows."""
MOST_GROUPS = 200
LONGEST_LABEL = 200
UNDECIDED = -1
"""In `member_winners`: the member's own vote lacked a score that it needs."""
_GRADES = {True: "correct", False: "wrong", None: "ungraded"}

Key = str | tuple[Any, ...]
Means = defaultdict[Key, BoundedMean]


@dataclass
class PartStats:
    counts: Counter[Key] = field(default_factory=Counter)
    means: Means = field(default_factory=lambda: defaultdict(BoundedMean))
    largest: dict[str, float] = field(default_factory=dict)
    longest: Counter[int] = field(default_factory=Counter)
    """Samples by exact length, of those within `NEAR_LONGEST` of the longest."""
    longest_length: int = 0
    cost: Counter[str] = field(default_factory=Counter)
    symptoms: Symptoms = field(default_factory=Symptoms)
    unbiased_symptoms: Symptoms = field(default_factory=Symptoms)
    """The symptoms of the samples drawn before a stopping rule can fire. Rates come from these."""
    groups: dict[str, dict[str | None, Means] | None] = field(default_factory=dict)
    """By `keep` column and value. None for a column of ids or free text."""
    scores: ScoreStats = field(default_factory=ScoreStats)
    fields: FieldStats = field(default_factory=FieldStats)
    rerun: RerunError = field(default_factory=RerunError)

    def __iadd__(self, other: Self) -> Self:
        self.counts.update(other.counts)
        self.cost.update(other.cost)
        self._add_lengths(other.longest)
        self.symptoms += other.symptoms
        self.unbiased_symptoms += other.unbiased_symptoms
        self.scores += other.scores
        self.fields += other.fields
        self.rerun += other.rerun
        _add_means(self.means, other.means)
        for name, value in other.largest.items():
            self._raise(name, value)
        for column, groups in other.groups.items():
            if groups is None:
                self.groups[column] = None
            for label, group in (groups or {}).items():
                self._add_to_group(column, label, group)
        return self

    def tallied(self, name: str) -> dict[Any, int]:
        """Return the counts kept under `(name, value)`, by value, commonest first."""
        found = {k[1]: n for k, n in self.counts.items() if isinstance(k, tuple) and k[0] == name}
        return dict(sorted(found.items(), key=lambda item: (-item[1], item[0])))

    def add(
        self,
        outcome: Outcome,
        grader: Grades,
        methods: Mapping[Method, str | None],
        sizes: Sequence[int],
        keep: Mapping[str, Any],
        both_ways: bool = True,
    ) -> None:
        """Count one question. `sizes` are the curves' values of k."""
        used, votes = len(outcome.ballots), outcome.winner.votes
        step = votes * AGREEMENT_STEPS // max(used, 1)
        if used < outcome.cap:  # 3 of 3 is weaker than 64 of 64, so take `export`'s lower bound
            step = int(least_agreement(votes, used, outcome.cap) * AGREEMENT_STEPS)
        self.counts["questions"] += 1
        self.counts["agreement", step] += 1
        own: Means = defaultdict(BoundedMean)
        own["questions"].add(1)
        if outcome.agreement is not None:
            own["agreement"].add(outcome.agreement)
            stopped = outcome.unbiased < used
            corrected = outcome.unbiased_agreement if stopped else outcome.agreement
            self.means["corrected_agreement"].add(corrected)
        elif outcome.is_undecided and outcome.counts_votes:
            # The decided questions are those that agree most, so their mean alone would mislead.
            own["agreement"].add(None)
            self.means["corrected_agreement"].add(None)
        if used:
            self._add_samples(outcome, grader)
            self._add_methods(outcome, methods)
        else:
            self.counts["failed"] += 1
            self.counts["failed_for_now"] += outcome.may_be_retried
        if grader.has_gold:
            self._add_grades(outcome, grader, sizes, own)
            self.means["by_agreement", step] += own["accuracy"]
            for method in methods:
                self.means["method", method].add(outcome.is_right(grader, method))
            if both_ways:
                otherwise = grader.is_right(outcome.other_answer, None)
                has_verdict = outcome.is_right(grader) is not None
                self.means["accuracy_otherwise"].add(otherwise if has_verdict else None)
        _add_means(self.means, own)
        for column, value in keep.items():
            if isinstance(value, bytes):
                self.groups[column] = None
            elif self.groups.get(column, {}) is not None:
                self._add_to_group(column, _label(value), own)

    def add_draws(self, outcome: Outcome, grader: Grades, owners: Sequence[int] | None) -> None:
        """Count a question for the rerun range. `owners` has each sample's member, if any."""
        if grader.has_gold and not outcome.may_be_retried:
            self.rerun.add_grades(outcome.sample_grades(grader)[: outcome.unbiased], owners)

    def add_members(
        self,
        outcome: Outcome,
        grader: Grades,
        owners: Sequence[int],
        winners: Sequence[int | None],
        composites: Sequence[str | None] | None,
    ) -> None:
        """Count an ensemble's members, given each sample's member and each member's winner."""
        grades, whole = outcome.sample_grades(grader), outcome.is_right(grader)
        for member, winner in enumerate(winners):
            own = [index for index, owner in enumerate(owners) if owner == member]
            self.counts["member_samples", member] += len(own)
            self.counts["member_tokens", member] += sum(outcome.ballots[i].tokens for i in own)
            if grader.has_gold:
                right: bool | None = None
                if winner != UNDECIDED and not outcome.may_be_retried:
                    right = winner is not None and grades[winner]
                    if composites and composites[member]:
                        right = grader.is_right(composites[member], winner)
                unbiased = [grades[index] for index in own if index < outcome.unbiased] or [right]
                self.means["member", member].add(right)
                if whole is not None and right is not None:
                    self.means["member_gain", member].add(whole - right)
                self.means["member_sample", member].add_between(*_share_bounds(unbiased))

    def _add_samples(self, outcome: Outcome, grader: Grades) -> None:
        ballots, counts = outcome.ballots, self.counts
        unbiased, symptoms = ballots[: outcome.unbiased], Symptoms.of(ballots)
        self.symptoms += symptoms
        self.unbiased_symptoms += Symptoms.of(unbiased) if ballots[outcome.unbiased :] else symptoms
        counts["unbiased_tokens"] += sum(ballot.tokens for ballot in unbiased)
        counts["undecided"] += outcome.is_undecided
        counts["tied"] += outcome.winner.tied
        counts["unanswered"] += outcome.winner.first is None and not outcome.is_undecided
        counts["forced"] += sum(ballot.forced for ballot in unbiased)
        counts["unreadable_gold"] += grader.unreadable_gold
        counts["stopped_by", outcome.stopped_by] += 1
        counts.update(("found_by", ballot.found_by) for ballot in ballots)
        for ballot, right in zip(ballots, outcome.sample_grades(grader), strict=True):
            dropped = max(ballot.tokens.bit_length() - LENGTH_BITS, 0)
            grade = _GRADES[right if grader.has_gold else None]
            grade = "unparsed" if ballot.answer is None else grade
            counts["length", (ballot.tokens >> dropped << dropped, grade)] += 1
            counts["tokens_used"] += ballot.tokens
        self._add_lengths(Counter(ballot.tokens for ballot in ballots))
        self._raise("unbiased", outcome.unbiased)
        if outcome.unbiased < outcome.cap:
            counts["biased_past", outcome.unbiased] += 1
        if outcome.error_bound is not None:
            self._raise("error_bound", outcome.error_bound)

    def _add_methods(self, outcome: Outcome, methods: Mapping[Method, str | None]) -> None:
        voters = [ballot for ballot in outcome.ballots if ballot.answer is not None]
        classes = {None: None} | dict(enumerate(ballot.answer_class for ballot in outcome.ballots))
        won = {
            method: object_key(winner.composite) if winner.composite else classes[winner.first]
            for method, winner in outcome.winners.items()
        }
        for method, signal in methods.items():
            if method in outcome.undecided:
                self.counts["undecided_by", method] += 1
            else:
                self.counts["changed", method] += won[method] != won["majority"]
            if signal:
                self.counts["failed_scores", method] += len(outcome.failed_scores.get(signal, ()))
                self.counts["unscored", method] += sum(v.scores[signal] is None for v in voters)
            if signal == "margin":
                self.counts["stale", method] += sum(voter.stale_margin for voter in voters)

    def _add_grades(
        self, outcome: Outcome, grader: Grades, sizes: Sequence[int], own: Means
    ) -> None:
        correct, grades, means = outcome.is_right(grader), outcome.sample_grades(grader), self.means
        own["accuracy"].add(correct)
        self.counts["ungraded_samples"] += grades.count(None)
        graded = [(b, g) for b, g in zip(outcome.ballots, grades, strict=True) if g is not None]
        aurocs = evidence_aurocs([ballot for ballot, _ in graded], [grade for _, grade in graded])
        for evidence, value in aurocs.items():
            means["auroc", evidence].add(value)
        # Later samples were drawn because of what earlier ones said, so they would bias the rest.
        unbiased, right = outcome.ballots[: outcome.unbiased], grades[: outcome.unbiased]
        self.counts["unbiased_samples"] += len(right) - right.count(None)
        self.counts["unbiased_right"] += right.count(True)
        voted = [outcome.wins_rightly(grader, index) for index in range(len(unbiased))]
        if not unbiased:  # a failed question counts as one sample with the question's own grade
            unbiased, right, voted = [Ballot("", 0)], [correct], [correct]
        own["sample_accuracy"].add_between(*_share_bounds(right))
        if correct is not None and (known := len(right) - right.count(None)):
            means["vote_gain"].add(correct - right.count(True) / known)
        lows = highs = _curves(unbiased, assuming(False, right), assuming(False, voted), sizes)
        if any(ballot.fields for ballot in unbiased) and isinstance(grader, Grader):
            lows["maj_at_k"] = field_curve(unbiased, grader, sizes)
        if None in right:
            highs = _curves(unbiased, assuming(True, right), assuming(True, voted), sizes)
        if "majority" in outcome.undecided:  # the samples could not be pooled
            least = [low if k == 1 else 0 for k, low in zip(sizes, lows["maj_at_k"], strict=True)]
            lows, highs = lows | {"maj_at_k": least}, highs | {"maj_at_k": highs["pass_at_k"]}
        for name in lows:
            for k, low, high in zip(sizes, lows[name], highs[name], strict=True):
                means[name, k].add_between(low, high)

    def _add_lengths(self, lengths: Counter[int]) -> None:
        before = self.longest_length
        self.longest_length = max([before, *lengths])
        least = NEAR_LONGEST * self.longest_length
        if self.longest_length > before:
            self.longest = Counter({k: n for k, n in self.longest.items() if k >= least})
        self.longest.update({k: n for k, n in lengths.items() if k >= least})

    def _raise(self, name: str, value: float) -> None:
        self.largest[name] = max(value, self.largest.get(name, value))

    def _add_to_group(self, column: str, label: str | None, means: Means) -> None:
        if (groups := self.groups.setdefault(column, {})) is not None:
            _add_means(groups.setdefault(label, defaultdict(BoundedMean)), means)
            if len(groups) > MOST_GROUPS or len(label or "") > LONGEST_LABEL:
                self.groups[column] = None


def _share_bounds(grades: Sequence[bool | None]) -> tuple[float, float]:
    """Return the share that is right, if those with no verdict are wrong, and if they are right."""
    right = grades.count(True)
    return right / len(grades), (right + grades.count(None)) / len(grades)


def _curves(
    ballots: Sequence[Ballot], right: Sequence[bool], voted: Sequence[bool], sizes: Sequence[int]
) -> dict[str, list[float]]:
    """Compute the curves. `voted` grades a sample by its class's spelling, `right` by its own."""
    fallback, outputs = [b.fallback for b in ballots], [b.outputs or () for b in ballots]
    if any(voted) and any(len(own) > 1 for own in outputs):
        majority = output_vote_at_k(outputs, voted, sizes, fallback)
    else:
        majority = maj_at_k([ballot.answer_class for ballot in ballots], voted, sizes, fallback)
    curves = {"maj_at_k": majority, "pass_at_k": pass_at_k(len(right), sum(right), sizes)}
    share = sum(right) / len(right)
    return {
        name: [share if k == 1 else value for k, value in zip(sizes, curve, strict=True)]
        for name, curve in curves.items()
    }


def field_curve(ballots: Sequence[Ballot], grader: Grader, sizes: Sequence[int]) -> list[float]:
    """Compute maj@k for JSON answers, whose vote may be right though no sample is."""
    grades = {answer: grader.field_grades(answer) for answer in {b.answer for b in ballots}}
    classes = field_classes(ballots)
    unanimous = [None if ballot.fields is None else 0 for ballot in ballots]
    fields = [
        (classes.get(path, unanimous), [grades[b.answer].get(path, True) for b in ballots])
        for path in {path for own in grades.values() for path in own}
    ]
    if not fields:  # the gold is no object
        return [0.0] * len(sizes)
    return field_vote_at_k(fields, sizes, [ballot.fallback for ballot in ballots])


def _add_means(into: Means, means: Means) -> None:
    for key, mean in means.items():
        into[key] += mean


def _label(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
