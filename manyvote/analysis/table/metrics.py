"""A run's score by any metric, with the summary's estimators, and the mean of several scores.

maj@k and pass@k are worked out from `results/`, so no sample is read again. A score that the
stored samples cannot give without bias is withheld, with the reason.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...jobs.errors import InputError
from ...jobs.formatting import counted
from ...jobs.results.comparison.metrics import unbiased_counts
from ...jobs.results.diagnosis import MANY
from ...jobs.results.marks import INCOMPLETE, has_gold, truncation_mark, why_incomplete
from ...jobs.results.statistics.bounds import BoundedMean
from ...jobs.results.statistics.means import Mean, stratified_interval
from ...jobs.results.statistics.rerun import RerunError, rerun_range
from ...jobs.results.statistics.stats import field_curve
from ...jobs.scoring.grading import Grader, assuming
from ...jobs.store.contents.questions import GOLDS, row_reader, sample_caps
from ...jobs.store.run_folder import RunFolder, result_groups
from ...jobs.voting.ballots import Ballot, Ballots, spellings
from ...jobs.voting.curves import maj_at_k, pass_at_k

DEFAULT_METRICS = ("avg", "vote")
_METRIC = re.compile(r"vote|avg|(avg|maj|pass)@(n|[1-9][0-9]{0,8})")
_SPELLINGS = {"sample_accuracy": "avg", "vote_accuracy": "vote"}
_RERUN_ERROR = "sample_accuracy_rerun_error"

Standing = Literal["best", "close", "behind"]
Grades = NDArray[np.floating[Any]]
"""A row for each question, and a column for each sample or only one. NaN has no verdict."""


@dataclass(frozen=True)
class Score:
    value: float | None = None
    interval: Sequence[float] | None = None
    state: str = "finished"
    """`finished`, or why there is no value: a cell's state, `no gold`, `ungraded`, `withheld`,
    `stale` or `incomplete`."""
    notes: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    """Written beside the value, as in "38% truncated"."""
    rerun: float | None = None
    """Half the width of the rerun range. Only sample accuracy has one."""
    grades: tuple[Grades, ...] = field(default=(), compare=False, repr=False)
    """The grades on each benchmark behind the score. Runs of the same questions share an order."""
    standing: Standing | None = None
    p_value: float | None = None
    """The p-value of the paired test against the column's best."""


def parse_metrics(metrics: str | Sequence[str] | None) -> list[str]:
    given = DEFAULT_METRICS if metrics is None else metrics
    text = given if isinstance(given, str) else ",".join(map(str, given))
    names = [_SPELLINGS.get(name, name) for name in text.lower().replace(",", " ").split()]
    for name in names or [text]:
        if not _METRIC.fullmatch(name):
            raise InputError(
                f"{name!r} is not a metric. Give sample_accuracy (or avg), vote, maj@K or pass@K, "
                "where K is 1 or more or the letter n, as in avg,maj@8,pass@5."
            )
    return list(dict.fromkeys(names))


def macro_average(scores: Sequence[Score]) -> Score:
    """Average the benchmarks equally. One without a value leaves the mean without one."""
    known = [(s.value, s.interval) for s in scores if s.value is not None and s.interval]
    if len(known) < len(scores):
        return Score(state=INCOMPLETE)
    reruns = [score.rerun for score in scores if score.rerun is not None]
    have_grades = all(score.grades for score in scores)
    return Score(
        math.fsum(value for value, _ in known) / len(known),
        stratified_interval(known),
        notes=tuple(dict.fromkeys(note for score in scores for note in score.notes)),
        marks=("partly truncated",) if any(score.marks for score in scores) else (),
        # The benchmarks are sampled independently, so their variances add up.
        rerun=math.hypot(*reruns) / len(scores) if len(reruns) == len(scores) else None,
        grades=tuple(own for score in scores for own in score.grades) if have_grades else (),
    )


class RunScores:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._summary, self._job = run, run.summary, run.job
        self._bounds: dict[tuple[str, int], dict[int, tuple[float, float]]] = {}

    def score(self, metric: str) -> Score:
        if self._summary["kind"] == "free" and not self._job.answers.grader:
            return Score(state="ungraded", notes=("Replies in prose need answers.grader.",))
        if not has_gold(self._summary):
            return Score(state="no gold")
        score = self._score(*metric.partition("@")[::2])
        if score.state != "finished":
            return score
        if score.value is None:
            why = why_incomplete(
                self._summary, "accuracy" if metric == "vote" else "sample_accuracy"
            )
            return Score(state=INCOMPLETE, notes=(f"There is {why}.",))
        mark = truncation_mark(self._summary)
        return replace(
            score,
            notes=(*score.notes, *self._caveats(metric)),
            marks=(mark,) if mark else (),
            rerun=self._rerun_range if metric.startswith("avg") else None,
        )

    def grades(self, metric: str) -> Grades | None:
        """Return each question's grades, by row, for a metric that has a value. None if unknown."""
        kind, _, size = metric.partition("@")
        if kind == "avg":
            return self._sample_grades
        if kind == "vote":
            return np.array(self._run.results(["correct"])[0].to_pylist(), np.float16)[:, None]
        grades = np.full((len(self._limits), 1), np.nan)
        if kind == "maj" and self._votes_by_outputs and self._k(size) > 1:
            # This vote is stored only as a mean at each k. At k = n it is the run's own vote.
            is_own = self._k(size) == self._k("n") and self._job.vote.method == "majority"
            return self.grades("vote") if is_own else None
        for row, (low, high) in self._bounds_at_k(kind, self._k(size)).items():
            if graded_share := 1 - high + low:
                grades[row] = min(low / graded_share, 1)
        return grades

    @cached_property
    def _sample_grades(self) -> Grades:
        """The verdicts behind sample accuracy. A lasting failure counts as one wrong sample."""
        usable = [usable for usable, _ in self._limits]
        grades = np.full((len(usable), max(*usable, 1)), np.nan, np.float16)
        for group in result_groups(self._run, ["row", "correct", "samples_correct"]):
            for row, correct, own in zip(*group.to_pydict().values(), strict=True):
                counted_grades = (own or [])[: usable[row]] if usable[row] else [correct]
                grades[row, : len(counted_grades)] = counted_grades
        return grades

    @cached_property
    def _rerun_range(self) -> float | None:
        """The summary's figure. An older summary lacks it, so it is worked out from the results."""
        is_stored = _RERUN_ERROR in self._summary
        error = self._summary[_RERUN_ERROR] if is_stored else self._rerun_error()
        return None if error is None else rerun_range(error)

    def _rerun_error(self) -> float | None:
        error, owners = RerunError(), None
        if self._run.manifest.source == "ensemble":
            owners = self._run.questions(["ballot_members"])[0].to_pylist()
        for row, grades in enumerate(self._sample_grades):
            verdicts = [None if math.isnan(grade) else bool(grade) for grade in grades.tolist()]
            if self._limits[row][0]:
                error.add_grades(verdicts, owners[row] if owners else None)
            elif verdicts[0] is not None:  # the question fails in every run
                error.add(0, 0)
        return error.value

    @property
    def _votes_by_outputs(self) -> bool:
        return self._job.answers.kind == "code" and not self._job.vote.pool_by

    def _k(self, size: str) -> int:
        if size != "n":
            return int(size)
        return max((cap for _, cap in self._limits if cap), default=self._job.sampling.n)

    def _score(self, kind: str, size: str) -> Score:
        """Return a score.

        If too much is ungraded, the value is None and the state is still `finished`.
        """
        summary, rule = self._summary, self._job.stopping.rule
        if kind == "vote":
            return Score(summary["accuracy"], summary["accuracy_interval"])
        single = Score(summary["sample_accuracy"], summary["sample_accuracy_interval"])
        if kind == "avg" and size in ("", "n"):
            corrected = f"Over the samples drawn before stopping.rule={rule} could fire."
            return replace(
                single, notes=() if summary["estimates"]["note"] is None else (corrected,)
            )

        drawn = [(usable, cap) for usable, cap in self._limits if cap]
        most, k = self._k("n"), self._k(size)
        if k > most:
            return _withheld(f"The run has only {counted(most, 'sample')} per question.")
        if k > (limit := min((usable for usable, cap in drawn if usable < cap), default=k)):
            return _withheld(f"stopping.rule={rule} would bias it beyond k={limit}.")
        fewer = sum(cap < k for _, cap in drawn)
        short = f"Questions with fewer than {k} samples use all they have: {fewer:,}."
        notes = (short,) if fewer else ()
        if kind == "avg":
            return replace(single, notes=notes)
        for point in summary[f"{kind}_at_k"]:
            if point["k"] == k:
                return Score(point["accuracy"], point["interval"], notes=notes)
        if kind == "maj" and not self._job.counts_votes:
            return _withheld("Replies in prose have no majority.")
        if single.value is None:
            return single
        if kind == "maj" and summary["methods"]["majority"]["accuracy"] is None:
            return Score()
        if kind == "maj" and self._votes_by_outputs:
            known = ", ".join(str(point["k"]) for point in summary["maj_at_k"])
            return _withheld(f"The vote on code is known at k = {known}.")
        mean = self.at_k(kind, k)
        return Score(mean.value, mean.interval, notes=notes)

    def _caveats(self, metric: str) -> Iterator[str]:
        summary = self._summary
        of_all = f"of {summary['questions']:,} questions"
        failed, ungraded = summary["failed"], summary.get("ungraded", 0)
        if failed:
            yield f"{failed:,} {of_all} failed{'' if ungraded else ', and count as wrong'}."
        if ungraded and metric == "vote":
            yield f"{ungraded:,} {of_all} are ungraded, and left out."
        if (with_gold := summary["graded"] + ungraded) < summary["questions"]:
            yield f"Over the {with_gold:,} {of_all} that have a gold."
        if (summary["truncated_rate"] or 0) > MANY:
            yield f"Over {MANY:.0%} of the samples were truncated."
        cap = (summary.get("lengths") or {}).get("cap")
        if cap and cap["samples"] >= MANY * summary["samples"]:
            yield (
                "Many samples stop at one length. That looks like a length cap, which cut them "
                "off and may have lowered the score. The run's report gives the length."
            )

    @cached_property
    def _limits(self) -> list[tuple[int, int]]:
        """By row: the samples drawn before a rule could fire, and the cap.

        Both are 0 if the question failed.
        """
        run = self._run
        caps = used = run.results(["num_samples"])[0].to_pylist()
        if self._job.stopping.rule != "none":
            every = (cap for part in run.manifest.parts for cap in sample_caps(run, part))
            caps = [cap if count else 0 for cap, count in zip(every, used, strict=True)]
        return list(zip(unbiased_counts(run).tolist(), caps, strict=True))

    @cached_property
    def _fallbacks(self) -> dict[int, set[int]]:
        """By row, the samples that only break ties."""
        found = defaultdict(set)
        if self._job.sampling.thinking_budget is not None and self._job.vote.forced == "fallback":
            samples = self._run.samples(["row", "sample_index", "forced"])
            for sample in samples.filter(samples["forced"]).to_pylist():
                found[sample["row"]].add(sample["sample_index"])
        return found

    @cached_property
    def _read_golds(self) -> Callable[[int], list[Any]]:
        return row_reader(self._run, GOLDS)

    def at_k(self, kind: str, k: int) -> Mean:
        """Work out maj@k or pass@k, as `kind` says."""
        mean = BoundedMean()
        for low, high in self._bounds_at_k(kind, k).values():
            mean.add_between(low, high)
        return mean.shown

    def _bounds_at_k(self, kind: str, k: int) -> dict[int, tuple[float, float]]:
        """By row, the score if the samples without a verdict are wrong, and if they are right."""
        if (kind, k) in self._bounds:
            return self._bounds[kind, k]
        bounds, columns = {}, ["row", "num_samples", "samples_correct"]
        columns += ["answers", "samples_vote"] if kind == "maj" else []
        for group in result_groups(self._run, columns):
            for result in group.to_pylist():
                if (grades := result["samples_correct"]) is None:
                    if not result["num_samples"] and self._summary.get("ungraded"):
                        bounds[result["row"]] = (0.0, 1.0)
                    continue
                low = high = self._at_k(kind, k, result, assuming(False, grades))
                if None in grades:
                    high = self._at_k(kind, k, result, assuming(True, grades))
                bounds[result["row"]] = (low, high)
        self._bounds[kind, k] = bounds
        return bounds

    def _at_k(self, kind: str, k: int, result: dict[str, Any], right: list[bool]) -> float:
        row = result["row"]
        usable = self._limits[row][0]
        by_field = self._run.manifest.kind == "json" and not self._job.grades_by_sample
        if kind == "pass" or k == 1 or not (any(right) or by_field):
            return pass_at_k(usable, sum(right[:usable]), [k])[0]
        answers = result["answers"]
        ballots = Ballots(self._run.manifest.kind).add(map(Ballot, answers)).counted
        fallback = [index in self._fallbacks[row] for index in range(usable)]
        if by_field:
            for ballot, is_fallback in zip(ballots, fallback, strict=False):
                ballot.fallback = is_fallback
            gold, others = self._read_golds(row)
            grader = Grader([gold, *(others or ())], self._run.manifest.answer_format, None)
            return field_curve(ballots[:usable], grader, [k])[0] if usable else 0.0
        classes = [ballot.answer_class for ballot in ballots]
        if self._job.vote.pool_by:
            classes = result["samples_vote"]
        if not self._job.grades_by_sample:  # as in the summary, a class is graded by its spelling
            spelled, grades = spellings(ballots), dict(zip(answers, right, strict=True))
            right = [grades[spelled[c]] for c in classes]
        voted = [c is not None and is_right for c, is_right in zip(classes, right, strict=True)]
        return maj_at_k(classes[:usable], voted[:usable], [k], fallback)[0]


def _withheld(reason: str) -> Score:
    return Score(state="withheld", notes=(reason,))
