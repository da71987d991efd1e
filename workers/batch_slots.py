"""The slots in an engine's batch, which all runs on a worker share. The first to ask is served."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .draw import Draw
from .engines.protocol import Engine

_FADE = 0.99
_RESERVE_SECONDS = 0.5
_MOST_UNDER_WAY = 384
"""With more samples drawing or waiting for a tool, their interpreters crowd one another out."""
_ALWAYS_LENDABLE = 128


class BatchSlots:
    def __init__(self, engine: Engine, on_demand: Callable[[], None] = lambda: None) -> None:
        """`on_demand` is called when a lent slot leaves room for more samples."""
        self.engine, self._on_demand = engine, on_demand
        self._taken = self._lent = 0
        self._backlog: dict[Draw, Callable[[Draw], None]] = {}
        self._finish_times: deque[float] = deque()
        self._recent_seconds = self._recent_tokens = 0.0

    @property
    def free(self) -> int:
        return self.engine.capacity - self._taken - len(self._backlog)

    @property
    def demand(self) -> int:
        """How many more samples the worker would take.

        Short samples get a small reserve, so that the engine never drains. Long samples get none: a
        long sample would wait here for minutes, while another worker may have room for it.
        """
        times = self._finish_times
        while times and times[0] < time.monotonic() - _RESERVE_SECONDS:
            times.popleft()
        reserve = min(len(times), self.engine.capacity // 2)
        wanted = self.free + reserve
        return wanted if wanted > reserve // 2 else 0

    @property
    def seconds_per_token(self) -> float:
        return self._recent_seconds / self._recent_tokens if self._recent_tokens else 0.0

    def ask(self, draw: Draw, start: Callable[[Draw], None]) -> None:
        self._backlog[draw] = start

    def withdraw(self, draw: Draw) -> None:
        del self._backlog[draw]

    def fill(self) -> None:
        capacity = self.engine.capacity
        while self._backlog and self._taken < capacity:
            draw = next(iter(self._backlog))
            self._taken += 1
            self._backlog.pop(draw)(draw)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Lend a running sample's slot to another. The lender gets a slot back without waiting."""
        lendable = max(_MOST_UNDER_WAY - self.engine.capacity, _ALWAYS_LENDABLE)
        count = int(self._lent < lendable)
        self._taken, self._lent = self._taken - count, self._lent + count
        self.fill()
        if self.demand:
            self._on_demand()
        try:
            yield
        finally:
            self._taken, self._lent = self._taken + count, self._lent - count

    def vacate(self, draw: Draw) -> None:
        self._taken -= 1
        if draw.sample:
            self._finish_times.append(time.monotonic())
        if draw.sample and draw.request.tokens_made:
            self._recent_seconds = _FADE * self._recent_seconds + draw.seconds
            self._recent_tokens = _FADE * self._recent_tokens + draw.request.tokens_made
        self.fill()
