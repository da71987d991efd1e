"""The time left to sample. It is given only when it is likely to be within a factor of two.

The samples that finish first are the short ones, so their mean misleads. This module makes a low
and a high guess instead. If the two are close, their geometric mean is near any value between them.
"""

import math
from typing import NamedTuple

_WIDEST = 3.5
_QUESTIONS_VARY = 0.9
"""How far questions' costs spread, in natural logarithms."""
_LONGEST_IN_MEANS = 8
_LATER_COST_MORE = 1.2
"""Data sets tend to put their easy questions first."""


class QueueCounts(NamedTuple):
    """How far a run's queue is."""

    questions_begun: int
    questions_ended: int
    questions_failed: int
    waiting: int
    unfinished: int
    retries: int


def seconds_left(
    queue: QueueCounts,
    questions: int,
    samples: int | None,
    tokens: int,
    tokens_per_second: float,
    running: int,
    longest: int,
) -> float | None:
    """Estimate the time left, or return None while the estimate is too uncertain.

    The queue began with `questions` and `samples`. Under a stopping rule, `samples` is unknown.
    `tokens` have been made so far, and `running` samples are being drawn now.
    """
    total, begun, done = questions, queue.questions_begun, queue.questions_ended
    if samples:
        total, begun, done = samples, samples - queue.waiting, samples - queue.unfinished
    if not (0 < done <= begun < total and tokens_per_second > 0):
        return None
    seen, unseen = questions * done / total, questions * (1 - done / total)
    doubt = math.exp(_QUESTIONS_VARY * math.sqrt(1 / seen + 1 / unseen))
    # Low: unfinished work that has begun costs nothing more. High: it costs as much as new work.
    low, high = tokens * (total / begun - 1) / doubt, tokens * (total / done - 1) * doubt
    # The last samples run on in an emptying batch, no faster than now.
    high += running * (min(longest, _LONGEST_IN_MEANS * tokens / done) if samples else longest)
    if not 0 < high <= _WIDEST * low:
        return None
    return _LATER_COST_MORE * math.sqrt(low * high) / tokens_per_second
