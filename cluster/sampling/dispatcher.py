"""The sampling service: `sample(run)` blocks until the run is drawn, and any thread may call it.

The dispatcher's own thread runs one engine at a time. Runs that the engine can serve share its
workers, and the others wait their turn. Workers end as soon as no run has work for them, unless
somebody holds the engine. On an interrupt, every worker first saves what it holds.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...jobs.interrupts import check_cancelled, deferred_interrupts, is_cancelled
from ...jobs.model.engine_config import EngineConfig
from ...jobs.spec import Job
from ...workers.environment import Environment
from .multiplexer import Upcoming
from .run_sampler import RunSampler

if TYPE_CHECKING:  # a run with nothing to draw never imports Ray
    from ..ray.allocator.seat import Seat
    from ..ray.workers.pool import Pool
    from .worker_loop import WorkerLoop

_CLOSING_SECONDS = 30


@dataclass(eq=False)
class Hold:
    """Keeps the loaded engine for a run that is still to come."""

    is_imminent: bool = False
    """That run is being prepared, so other runs do not draw ahead."""
    is_released: bool = False


class Dispatcher:
    def __init__(self) -> None:
        self._waiting: dict[RunSampler, Hold | None] = {}
        self._holds: list[Hold] = []
        self._preload: Hold | None = None
        self._pool: Pool | None = None
        self._thread: threading.Thread | None = None
        """While this thread exists, no other uses the pool."""
        self._lock = threading.RLock()
        self._is_interrupted = self._is_closed = False

    def connect(self, seat: "Seat") -> None:
        """Create the pool. Call this once Ray is up, before any run is sampled."""
        from ..ray.workers.pool import Pool

        self._pool = Pool(seat)
        seat.idle_chores.append(self._tend_idle_pool)

    def preload(self, job: Job, engine: EngineConfig, environment: Environment, hold: Hold) -> bool:
        """Load an engine for the next run, which releases `hold`.

        Return False if the workers are busy.
        """
        with self._lock:
            if not self._pool or self._thread or self._preload or hold.is_released:
                return False
            self._pool.switch_to(job, engine, environment)
            self._preload = hold
            self._tend_idle_pool()
            return True

    def sample(self, run: RunSampler, hold: Hold | None = None) -> None:
        """Block until the run has ended. `hold` is released once the workers have taken it on."""
        with deferred_interrupts() as signalled:
            with self._lock:
                self._waiting[run] = hold
                if not self._thread:
                    self._thread = threading.Thread(target=self._serve, daemon=True)
                    self._thread.start()
            while not run.ended.wait(0.02):
                self._is_interrupted |= signalled() or is_cancelled()
        check_cancelled()

    @contextmanager
    def holding(self) -> Iterator[Hold]:
        """Keep the engine loaded between runs, until the block ends or the hold is released."""
        hold = self.hold()
        try:
            yield hold
        finally:
            self.release(hold)

    def hold(self) -> Hold:
        with self._lock:
            self._holds.append(hold := Hold())
        return hold

    def release(self, hold: Hold) -> None:
        with self._lock:
            if not hold.is_released:
                self._holds.remove(hold)
                hold.is_released = True
            if hold is self._preload:
                self._preload = None
            if not self._holds:
                self._close_idle_pool()

    @property
    def is_held(self) -> bool:
        return bool(self._holds)

    def wait_until_idle(self) -> None:
        """Wait until the runs have ended, and their workers have saved their logs."""
        if thread := self._thread:
            thread.join(_CLOSING_SECONDS)

    def end_engine(self) -> None:
        """Free the GPUs for another kind of model, even if the engine is held."""
        self.wait_until_idle()
        with self._lock:
            self._close_idle_pool()

    def close(self) -> None:
        """End every worker. Runs that are still saving their work are given up."""
        self._is_closed = True
        self.end_engine()

    def _close_idle_pool(self) -> None:
        if self._pool and not self._thread:
            self._pool.close()

    def _tend_idle_pool(self) -> None:
        if self._lock.acquire(blocking=False):  # its holder may be closing workers, which is slow
            try:
                if self._pool and not self._thread:
                    self._pool.tend(preloads=bool(self._preload))
            finally:
                self._lock.release()

    def _serve(self) -> None:
        """Serve the waiting runs, one engine after another, until none is left."""
        while True:
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    if not self._holds:
                        self._close_idle_pool()
                    return
                first = next(iter(self._waiting))
                self._take_on(first)
            runs = [first]
            try:
                if not self._is_interrupted:
                    self._serve_one_engine(runs)
            except Exception as error:
                for run in runs:
                    run.stop(error)
            finally:
                for run in runs:
                    run.ended.set()

    def _serve_one_engine(self, runs: list[RunSampler]) -> None:
        """Draw `runs`, and add to them the waiting runs that fit, until all have ended."""
        from .worker_loop import WorkerLoop

        pool = self._pool
        assert pool
        loop = WorkerLoop(pool, runs)
        try:
            loop.start()
            while runs and not (self._is_interrupted or self._is_closed):
                self._admit_waiting(loop)
                loop.step(bool(self._holds or self._waiting), self._upcoming())
            if runs:
                loop.stop()
        except Exception as error:
            loop.stop(error)
        while runs and not self._is_closed:
            loop.step()
        if self._is_interrupted or self._is_closed:
            pool.close(0.3)
        elif self._holds or self._waiting:
            pool.keep_all_warm()
        else:
            pool.close()

    def _upcoming(self) -> Upcoming:
        if self._waiting:
            return Upcoming.WAITING
        is_imminent = any(hold.is_imminent for hold in self._holds)
        return Upcoming.PREPARING if is_imminent else Upcoming.NOTHING

    def _admit_waiting(self, loop: "WorkerLoop") -> None:
        with self._lock:
            for run in list(self._waiting):
                if run.may_join and loop.has_room_for(run):
                    self._take_on(run)
                    loop.runs.append(run)

    def _take_on(self, run: RunSampler) -> None:
        for hold in filter(None, (self._waiting.pop(run), self._preload)):
            self.release(hold)
