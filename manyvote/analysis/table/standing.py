"""Which scores of a column are the best, and which are not clearly behind the best.

Each score is tested against the best on the same questions, as `manyvote compare` does. The best
of many equal models leads by luck, so Holm's method corrects for the number of rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...jobs.results.comparison.paired import LEVEL, mean_change, sign_flip
from .metrics import Grades, Score, Standing

_FEWEST_GROUPS, _MOST_IMBALANCE = 256, 8


def with_standings(column: Sequence[Score]) -> list[Score]:
    """Return the scores with their standings. Only scores that have `grades` take part.

    Equal scores are all the best, and the others are tested against the first of them.
    """
    rivals = {
        place: score.value
        for place, score in enumerate(column)
        if score.value is not None and score.grades
    }
    if len(rivals) < 2:
        return list(column)
    top = max(rivals.values())
    best = [place for place, value in rivals.items() if math.isclose(value, top, abs_tol=1e-12)]
    p_values = {
        place: _p_value(column[place].grades, column[best[0]].grades)
        for place in rivals
        if place not in best
    }
    standings: dict[int, Standing] = dict.fromkeys(best, "best")
    is_clear = True
    for tested, place in enumerate(sorted(p_values, key=p_values.__getitem__)):
        is_clear = is_clear and p_values[place] * (len(p_values) - tested) < LEVEL
        standings[place] = "behind" if is_clear else "close"
    return [
        replace(score, standing=standings.get(place), p_value=p_values.get(place))
        for place, score in enumerate(column)
    ]


def _p_value(own: Sequence[Grades], best: Sequence[Grades]) -> float:
    """Test whether the best leads, on one benchmark or on the mean of several.

    It is 1 if the best does not lead on the questions that have a verdict in both runs.
    """
    if len(own) == 1:
        change = mean_change(own[0].astype(np.float64), best[0].astype(np.float64))
        return change["p_value"] if change and change["difference"] > 0 else 1.0
    leads = list(map(_leads, own, best))
    if not (fewest := min(map(len, leads))):
        return 1.0
    most = max(_FEWEST_GROUPS, _MOST_IMBALANCE * fewest)
    shares = np.concatenate([_grouped(lead, most) / len(lead) for lead in leads])
    return sign_flip(shares) if shares.sum() > 0 else 1.0


def _leads(own: Grades, best: Grades) -> NDArray[np.float64]:
    """Return the best's lead on each question, over equally many samples a side."""
    width = min(own.shape[1], best.shape[1])
    leads = best[:, :width].astype(np.float64) - own[:, :width]
    return np.asarray(np.nanmean(leads[~np.isnan(leads).all(1)], 1))


def _grouped(leads: NDArray[np.float64], most: int) -> NDArray[np.float64]:
    """Add a large benchmark's questions up in `most` groups.

    Beside a small benchmark, one question weighs so little that the test would round it to 0.
    """
    return np.asarray(np.bincount(np.arange(len(leads)) % most, leads), np.float64)
