"""Means over questions, with 95% intervals. They add up exactly, in any order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

Z = 1.959963984540054
# Fixed point, because sums of floats would depend on how the questions were split into parts.
_ONE = 1 << 62
_STRONGEST_PULL = 1e12


@dataclass(slots=True)
class Mean:
    count: int = 0
    total: int = 0
    squares: int = 0

    def add(self, value: float) -> None:
        fixed = int(value * _ONE)
        self.count += 1
        self.total += fixed
        self.squares += fixed * fixed

    def __add__(self, other: Self) -> "Mean":
        return Mean(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    @property
    def value(self) -> float | None:
        return self.total / (self.count * _ONE) if self.count else None

    @property
    def _variance(self) -> float:
        return (self.squares * self.count - self.total**2) / (self.count * _ONE) ** 2

    @property
    def interval(self) -> list[float] | None:
        """Wilson's interval, for values from 0 to 1.

        Shares vary less than rights and wrongs do, so they count as more trials. Two imagined
        questions, one all right and one all wrong, keep a few alike ones from looking certain.
        """
        if (p := self.value) is None:
            return None
        n, padded = self.count, self + Mean(2, _ONE, _ONE**2)
        centre = padded.total / (padded.count * _ONE)
        trials = n * max(centre * (1 - centre) / padded._variance, 1)
        spread = Z * math.sqrt(p * (1 - p) / trials + (Z / trials / 2) ** 2)
        middle, scale = p + Z**2 / trials / 2, 1 + Z**2 / trials
        low, high = (middle - spread) / scale, (middle + spread) / scale
        return [0.0 if p == 0 else low, 1.0 if p == 1 else high]

    @property
    def difference_interval(self) -> list[float] | None:
        """The normal interval for paired differences, from -1 to 1.

        Half a gained and half a lost question are added to the variance first.
        """
        if (difference := self.value) is None:
            return None
        padded = self + Mean(1, 0, _ONE**2)
        spread = Z * math.sqrt(padded._variance / self.count)
        return [max(difference - spread, -1.0), min(difference + spread, 1.0)]


def stratified_interval(scores: Sequence[tuple[float, Sequence[float]]]) -> list[float]:
    """Return the score interval for the mean of several shares, each with its `interval`.

    For one share this is Wilson's interval. For equal shares it is that of their pooled trials.
    """
    from scipy.optimize import brentq  # slow to import, and only a table needs it

    strata = [(share, _trials(share, *interval)) for share, interval in scores]

    def lower_end(strata: Sequence[tuple[float, float]]) -> float:
        def likeliest(pull: float) -> list[tuple[float, float]]:
            """Find the likeliest shares for a lower mean. `pull` is the Lagrange multiplier."""
            return [
                (2 * n * p / (n + pull + math.sqrt((n - pull) ** 2 + 4 * n * pull * (1 - p))), n)
                for p, n in strata
            ]

        def excess(pull: float) -> float:
            return pull**2 * math.fsum(p * (1 - p) / n for p, n in likeliest(pull)) - Z**2

        if excess(_STRONGEST_PULL) <= 0:
            return 0.0
        pull = brentq(excess, 0, _STRONGEST_PULL, maxiter=500)
        return math.fsum(p for p, _ in likeliest(pull)) / len(strata)

    return [lower_end(strata), 1 - lower_end([(1 - p, n) for p, n in strata])]


def _trials(share: float, low: float, high: float) -> float:
    """Return the number of trials for which `low` to `high` is Wilson's interval of `share`."""
    scale = (share**2 + (1 - share) ** 2) / (low * high + (1 - low) * (1 - high))
    return Z**2 / (scale - 1)
