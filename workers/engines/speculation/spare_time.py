"""A small share of the clock, for work that may or may not pay later."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHARE, _MOST_SECONDS = 0.01, 0.02


class SpareTime:
    def __init__(self) -> None:
        self._seconds, self._then = _MOST_SECONDS, time.perf_counter()

    def is_left(self) -> bool:
        now = time.perf_counter()
        self._seconds = min(self._seconds + _SHARE * (now - self._then), _MOST_SECONDS)
        self._then = now
        return self._seconds > 0

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds -= time.perf_counter() - began
