"""A scorer's cases in batches of about a second."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterator

from ..scoring.scorer import BULK
from ..store.contents.scores import Place, Score
from .scores import Case

Cases = Callable[[], Iterator[Case]]
"""Yields the same cases each time it is called."""
ScoreStream = Generator[tuple[Place, Score | None], None, None]
"""A place that comes without a score is still being worked on."""

_LARGEST_BATCH = 256


class Batches:
    def __init__(self, cases: Iterator[Case]) -> None:
        self._cases, self._size = cases, 1
        self.waiting: deque[list[Case]] = deque()

    def any_left(self) -> bool:
        """Whether a batch waits, after cutting the next one if need be."""
        if not self.waiting and (batch := list(self._next_batch())):
            self.waiting.append(batch)
        return bool(self.waiting)

    def _next_batch(self) -> Iterator[Case]:
        for case in itertools.islice(self._cases, self._size):
            yield case
            if BULK in case.inputs:  # so that a batch holds at most one bulk in memory
                return

    def record_time(self, size: int, seconds: float) -> None:
        """Size the next batches by how long one took."""
        fitting = int(size / max(seconds, 1e-3))
        self._size = max(min(fitting, 2 * self._size, _LARGEST_BATCH), self._size // 2, 1)
