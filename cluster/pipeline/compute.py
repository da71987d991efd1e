"""The Ray and the models of one command, or of a session. Each starts when it is first needed."""

import atexit
import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ...jobs.interrupts import sigterm_raises
from ...jobs.scoring.scorer import Scorer
from ...jobs.spec import Job
from ..progress.display import screen
from ..progress.overview import Overview
from ..ray.connection import Head, is_private, ray_connection, start_head_early
from ..sampling.dispatcher import Dispatcher

if TYPE_CHECKING:
    from ..ray.allocator.seat import Seat
    from ..ray.scoring_actors import ScoringActors

_current: ContextVar["Compute | None"] = ContextVar("compute", default=None)


class Compute:
    def __init__(self, address: str | None = None) -> None:
        self.address = address
        self.dispatcher, self.overview = Dispatcher(), Overview()
        self.finishing = threading.RLock()
        """Runs score and aggregate one at a time, so that the driver holds one part in memory."""
        self.given_up_verdicts: set[str] = set()
        """The verdicts that this command has retried in vain. Its other runs skip them."""
        self._ray, self._ray_lock = ExitStack(), threading.Lock()
        self._head: Head | None = None
        self._seat: Seat | None = None
        self._actors: ScoringActors | None = None

    def start_ray_early(self) -> None:
        """Start a private Ray in the background. Call this only if Ray is sure to be needed."""
        self._head = self._head or self._ray.enter_context(start_head_early(self.address))

    def need_ray(self) -> None:
        """Join or start a Ray, and take a seat in its queue."""
        with self._ray_lock:
            if self._seat:
                return
            head, self._head, is_shared = self._head, None, not is_private(self.address)
            self._ray.enter_context(ray_connection(self.address, head))
            from ..ray.allocator.seat import Seat

            self._seat = self._ray.enter_context(closing(Seat(self.overview, is_shared)))
            self.dispatcher.connect(self._seat)
            atexit.register(self.close)  # after Ray's own hook, so as to run before it
            self._ray.callback(atexit.unregister, self.close)

    def scoring_actors(self, scorer: Scorer, job: Job) -> "ScoringActors":
        """Return actors for the scorer, reusing those that already hold its model."""
        from ..ray.scoring_actors import ScoringActors

        if not (self._actors and self._actors.scorer == scorer):
            self.end_scoring_actors()
            assert self._seat
            self._actors = ScoringActors(scorer, job, self._seat)
            if self._actors.need_gpus:
                self.dispatcher.end_engine()
        return self._actors

    def end_scoring_actors(self) -> None:
        actors, self._actors = self._actors, None
        if actors:
            actors.close()

    def end_command(self) -> None:
        """Release everything except Ray and a held engine, which a session keeps."""
        self.end_scoring_actors()
        self.given_up_verdicts.clear()
        self.overview.end()
        self.dispatcher.wait_until_idle()

    def close(self) -> None:
        with self._ray:
            self.dispatcher.close()
            self.end_scoring_actors()


@contextmanager
def command(address: str | None = None, kept: Compute | None = None) -> Iterator[Compute]:
    """Give a command its compute, its screen and its handling of SIGTERM.

    A nested call reuses those of the outer call. `kept` is a session's compute, which outlasts the
    command.
    """
    if outer := _current.get():
        yield outer
        return
    compute = kept or Compute(address)
    with sigterm_raises(), screen(), _collecting_seldom(), ExitStack() as stack:
        stack.callback(compute.end_command if kept else compute.close)
        stack.callback(_current.reset, _current.set(compute))
        yield compute


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Collect garbage less often. By default that takes a quarter of the driver's time."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, 20_000), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
