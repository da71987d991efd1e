"""The tokens that a job will generate. Pure: it sees only lengths and answers.

A question that the pilot has is projected from its own samples. Any other question takes the mean
of the pilot's questions. The variance is that of the job's real total around the projection, if
the pilot's settings are the job's and its questions are a fair draw.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median_low

import numpy as np

from ...jobs.prompts.sizes import QuestionKey, QuestionSize
from ...jobs.results.statistics.means import Z
from ...jobs.sample import TRUNCATED
from .pilot import PilotQuestion
from .stopping import StoppingModel


@dataclass(frozen=True)
class Cost:
    samples: float = 0
    tokens: float = 0
    variance: float = 0
    """The variance of `tokens`. It is NaN if the pilot is too small to show it."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.samples + other.samples, self.tokens + other.tokens, self.variance + other.variance
        )

    @property
    def token_range(self) -> list[int] | None:
        """The 95% range."""
        if math.isnan(self.variance):
            return None
        half = Z * math.sqrt(self.variance)
        return [round(max(self.tokens - half, 0)), round(self.tokens + half)]


QuestionCost = Callable[[PilotQuestion, int, int], Cost]
"""Takes a question, its cap on samples, and the most tokens that a sample has room for."""


@dataclass(frozen=True)
class Workload:
    """A job's questions, set beside a pilot's."""

    pilot: list[PilotQuestion]
    seen: list[tuple[PilotQuestion, QuestionSize]]
    unseen: int
    """How many of the job's questions the pilot has no sample of."""
    unseen_cap: int
    usual_room: int

    def total(self, cost_of: QuestionCost) -> Cost:
        @cache
        def cost(question: PilotQuestion, cap: int, room: int) -> Cost:
            return cost_of(question, cap, room)

        total = sum((cost(q, size.samples, size.room) for q, size in self.seen), Cost())
        if not self.unseen:
            return total
        costs = [cost(question, self.unseen_cap, self.usual_room) for question in self.pilot]
        tokens, count = [each.tokens for each in costs], self.unseen
        return total + Cost(
            count * fmean(each.samples for each in costs),
            count * fmean(tokens),
            _variance(tokens) * (count + count**2 / len(costs)),
        )


def workload(
    pilot: Mapping[QuestionKey, PilotQuestion], sizes: Sequence[QuestionSize], questions: int
) -> Workload:
    """Match the job's questions with the pilot's.

    `sizes` describes only the first of the job's `questions`. A question whose prompt leaves no
    room draws nothing.
    """
    drawn = [size for size in sizes if size.room and size.samples]
    seen = [(pilot[size.key], size) for size in drawn if size.key in pilot]
    others = [size for size in drawn if size.key not in pilot] or drawn
    return Workload(
        list(pilot.values()),
        seen,
        round(len(drawn) * questions / len(sizes)) - len(seen),
        round(fmean(size.samples for size in others)) if others else 0,
        median_low(size.room for size in others) if others else 0,
    )


def every_sample(work: Workload) -> Cost:
    """Return the cost without a stopping rule."""
    # A question with one sample shows no spread. It takes that of all samples, which is no smaller.
    overall = _variance([b.tokens for question in work.pilot for b in question.fair_ballots])

    def cost(question: PilotQuestion, cap: int, room: int) -> Cost:
        lengths = [min(ballot.tokens, room) for ballot in question.fair_ballots]
        spread = _variance(lengths) if len(lengths) > 1 else overall
        return Cost(cap, cap * fmean(lengths), spread * (cap + cap**2 / len(lengths)))

    return work.total(cost)


def until_stopped(work: Workload, model: StoppingModel) -> Cost:
    """Return the cost of the samples that a stopping rule takes."""

    def cost(question: PilotQuestion, cap: int, room: int) -> Cost:
        trials = list(model.trials(question, cap, room))
        totals = [sum(lengths) for lengths in trials]
        spread = _variance(totals) * (1 + 1 / len(totals))
        return Cost(fmean(map(len, trials)), fmean(totals), spread)

    return work.total(cost)


def running_on(work: Workload, ends_repetition: bool) -> Cost:
    """Return what the job adds, at most, where it lets a truncated sample of the pilot go on."""
    endings = {*TRUNCATED} - {"repetition"} if ends_repetition else {*TRUNCATED}

    def cost(question: PilotQuestion, cap: int, room: int) -> Cost:
        ballots = question.fair_ballots
        more = [room - b.tokens for b in ballots if b.ended_by in endings and b.tokens < room]
        return Cost(cap * len(more) / len(ballots), cap * sum(more) / len(ballots))

    return work.total(cost)


def _variance(values: Sequence[float]) -> float:
    return float(np.var(values, ddof=1)) if len(values) > 1 else math.nan
