"""How far sample accuracy would move if the same questions were sampled again.

A question's samples are independent, so its share of right ones has the variance p(1 - p) / n.
With c right samples of n, c(n - c) / (n(n - 1)) estimates p(1 - p) without bias. The sums are
fractions, so they do not depend on the order of the questions.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Self

from .means import Z

ONE_POINT = 0.01
Draws = tuple[int, int]
"""How many of a question's samples were right, and how many were graded."""


@dataclass
class RerunError:
    """The standard error of sample accuracy that sampling alone gives, with the questions fixed."""

    _questions: Counter[tuple[Draws, ...]] = field(default_factory=Counter)

    def add(self, right: int, samples: int) -> None:
        """Count one question. With no samples, it scores the same in every run."""
        self.add_members([(right, samples)])

    def add_members(self, members: Sequence[Draws]) -> None:
        """Count a question of an ensemble. A rerun draws as many samples from each member again."""
        self._questions[tuple(draws for draws in members if draws[1])] += 1

    def add_grades(self, grades: Sequence[bool | None], owners: Sequence[int] | None) -> None:
        """Count a question by its samples' grades. `owners` has each sample's member, if any.

        A question whose samples all lack a verdict is left out.
        """
        by_member = defaultdict(list)
        for owner, grade in zip(owners or [0] * len(grades), grades, strict=False):
            if grade is not None:
                by_member[owner].append(grade)
        if by_member or not grades:
            self.add_members([(sum(own), len(own)) for own in by_member.values()])

    def __iadd__(self, other: Self) -> Self:
        self._questions.update(other._questions)
        return self

    @property
    def value(self) -> float | None:
        """Return the error, from 0 to 1. It is None if most questions have only one sample."""
        variance, lone_weight = Fraction(0), Fraction(0)
        known_spread, known, lone = Fraction(0), 0, 0
        for members, questions in self._questions.items():
            total = sum(samples for _, samples in members)
            for right, samples in members:
                weight = Fraction(questions * samples, total**2)
                if samples == 1:
                    lone += questions
                    lone_weight += weight
                    continue
                spread = Fraction(right * (samples - right), samples * (samples - 1))
                variance += weight * spread
                known_spread += questions * spread
                known += questions
        if not known or lone > known:
            return None
        # One sample says nothing of its own spread, so it takes the mean of the others.
        variance += lone_weight * known_spread / known
        return math.sqrt(variance) / self._questions.total()


def rerun_range(error: float) -> float:
    """Return the half-width of the 95% range of a run's score around the mean of many reruns.

    Both of two runs carry this noise, so their gap may be 1.4 times as large.
    """
    return Z * error


def samples_for_range(error: float, samples: float, wanted: float) -> int:
    """Return the samples per question for a rerun range of ±`wanted`, from a run with `samples`."""
    return max(math.ceil(samples * (rerun_range(error) / wanted) ** 2), 1)
