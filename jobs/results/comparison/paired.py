"""Statistics for two runs on the same questions. The unit is the question, never the sample.

A change's interval excludes 0 exactly when its p-value is below `LEVEL`.
"""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import bdtr, ndtri, stdtrit

from ..statistics.means import Z

LEVEL = 0.05
"""A change is significant when its p-value is below this."""
_DIGITS = 12
"""Further digits of a sum of floats are noise, which must not decide a tie with a threshold."""
_LEVELS = 256


class Change(TypedDict):
    """A metric in two runs, and `b` minus `a` with its 95% interval and two-sided p-value."""

    a: float
    b: float
    difference: float
    difference_interval: list[float] | None
    p_value: float
    questions: int


def mcnemar(gained: int, lost: int) -> float:
    """Return the exact two-sided p-value: with no real difference, each flip is a fair coin."""
    if gained == lost:
        return 1.0
    return min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))


def difference_interval(gained: int, lost: int, pairs: int) -> tuple[float, float]:
    """Return Tango's 95% score interval for the gain in accuracy.

    Unlike a Wald or bootstrap interval, it keeps a width when few questions flip, or none.
    """
    estimate = (gained - lost) / pairs

    def excess(difference: float) -> float:
        linear = (2 * pairs - gained + lost) * difference - gained - lost
        discriminant = linear**2 + 8 * pairs * lost * difference * (1 - difference)
        loss_rate = (math.sqrt(max(0, discriminant)) - linear) / (4 * pairs)
        variance = max(0, 2 * loss_rate + difference * (1 - difference)) / pairs
        return abs(estimate - difference) - Z * math.sqrt(variance)

    def end(limit: int) -> float:
        if estimate == limit:
            return estimate
        # The variance can be 0 at the estimate itself, which would make it a root.
        return float(brentq(excess, estimate + limit * 1e-3 / pairs**2, limit))

    return end(-1), end(1)


def vote_change(a: NDArray[np.bool_], b: NDArray[np.bool_]) -> Change | None:
    """Measure the change in vote accuracy, given whether each question's vote was right."""
    if not (pairs := len(a)):
        return None
    gained, lost = int((b & ~a).sum()), int((a & ~b).sum())
    difference, p_value = (gained - lost) / pairs, mcnemar(gained, lost)
    ends = difference_interval(gained, lost, pairs)
    return Change(
        a=int(a.sum()) / pairs,
        b=int(b.sum()) / pairs,
        difference=difference,
        difference_interval=_agreeing_interval(ends, difference, p_value),
        p_value=p_value,
        questions=pairs,
    )


def mean_change(a: NDArray[Any], b: NDArray[Any], is_share: bool = True) -> Change | None:
    """Measure the change in a mean. Rows are questions, and columns are samples or NaN.

    A question that has no sample on one side is left out.
    """
    known = ~np.isnan(a).all(1) & ~np.isnan(b).all(1)
    if not known.any():
        return None
    a, b = a[known], b[known]
    means_a, means_b = _means(a), _means(b)
    differences = means_b - means_a
    difference = round(float(differences.mean()), _DIGITS) + 0.0
    # One sample minus the mean of 64 is skewed even if nothing changed, and a rare event then
    # fools any test of symmetry. So equally many samples a side must show the change as well.
    width = min(a.shape[1], b.shape[1])
    matched = _means(b[:, :width] - a[:, :width])
    p_value = sign_flip(differences) if matched.sum() * difference > 0 else 1.0
    if not np.allclose(matched, differences, rtol=0):
        p_value = max(p_value, sign_flip(matched))
    ends = _mean_interval(differences, is_share)
    return Change(
        a=float(means_a.mean()),
        b=float(means_b.mean()),
        difference=difference,
        difference_interval=_agreeing_interval(ends, difference, p_value) if ends else None,
        p_value=p_value,
        questions=len(a),
    )


def _agreeing_interval(ends: Sequence[float], difference: float, p_value: float) -> list[float]:
    """Move the end that is nearer to 0, so that the interval says what the exact test says.

    The p-value implies a standard error, and so an end of its own (a test-based limit). That end
    is past 0 exactly when the change is significant. The far end stays as it is.

    Like the test, the near end of a significant change cannot allow for a rare, large change the
    other way that no question showed.
    """
    sign = math.copysign(1, difference)
    near, far = sorted(sign * end for end in ends)
    z = -float(ndtri(p_value / 2))
    implied = abs(difference) * (1 - Z / z) if z else -math.inf
    if p_value < LEVEL:
        # McNemar's p-value can underflow to 0, which implies no standard error.
        near = max(near, implied) if p_value else near
    elif near > 0:
        near = max(implied, -far)
    return sorted([sign * near + 0.0, sign * far + 0.0])


def _means(samples: NDArray[Any]) -> NDArray[np.float64]:
    counts = np.maximum((~np.isnan(samples)).sum(1), 1)
    return np.asarray(np.nansum(samples, 1, np.float64) / counts)


def _mean_interval(differences: NDArray[np.float64], is_share: bool) -> list[float] | None:
    """Return Student's interval for the mean.

    For a share, one wholly gained and one wholly lost question are added. They keep the interval
    open where such a question is too rare to have been seen.
    """
    if (count := len(differences)) < 2:
        return None
    padded = np.append(differences, [1, -1] if is_share else [])
    spread = stdtrit(count - 1, 0.975) * padded.std(ddof=1) / math.sqrt(count)
    limit = 1 if is_share else math.inf
    return [float(np.clip(differences.mean() + end, -limit, limit)) for end in (-spread, spread)]


def sign_flip(differences: NDArray[np.float64]) -> float:
    """Return the exact two-sided p-value, if each difference's sign were a fair coin.

    For rights and wrongs, this is McNemar's test. A p-value below 1e-12 is given as that.
    """
    steps = _whole_steps(differences)
    if not (observed := abs(int(steps.sum()))):
        return 1.0
    # By Hoeffding's inequality, a sum beyond 8 standard deviations is rarer than 1e-13.
    reach = int(min(np.abs(steps).sum(), 8 * np.linalg.norm(steps))) + 1
    angles = np.linspace(0, np.pi, reach + 1)
    transform = np.ones_like(angles)
    for size, count in zip(*np.unique(np.abs(steps), return_counts=True), strict=True):
        transform *= np.cos(size * angles) ** count
    chances = np.fft.irfft(transform)  # of each sum from 0 up, and then from -reach up
    return min(max(round(2 * float(chances[observed:reach].sum()), _DIGITS), 10.0**-_DIGITS), 1.0)


def _whole_steps(differences: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the differences as whole numbers of the coarsest unit that fits them all.

    If no unit fits, they are rounded, which leaves the test exact.
    """
    scaled = differences / (np.abs(differences).max(initial=0) or 1)
    levels = np.arange(1, _LEVELS + 1)
    multiples = np.outer(levels, np.unique(np.abs(scaled))[-_LEVELS:])
    fits = (np.abs(multiples - np.rint(multiples)) < 1e-6).all(1)
    return np.asarray(np.rint(scaled * levels[fits].min(initial=_LEVELS)), np.int64)
