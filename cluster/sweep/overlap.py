"""A sweep's cells at once: one is prepared, several sample, and one is aggregated.

Each cell takes the steps of a lone run in a thread of its own, and the main thread dispatches the
samples of all. Workers are held only while a cell is to come that may need their engine.
Cells that another model scores are finished last, so that it is loaded once.
"""

import ctypes
import logging
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

from ...jobs.errors import ManyvoteError
from ...jobs.interrupts import sigterm_raises
from ...jobs.model.engine_config import EngineConfig
from ...jobs.runs.plan import is_lasting
from ...jobs.spec import Job
from ...jobs.store.folder import Folder
from ...jobs.store.manifest import read_manifest
from ...jobs.store.scores import copy_scores
from ...jobs.terminal import Say
from ...workers.engines import select_engine
from ..pipeline.compute import Compute
from ..pipeline.fill.draw import Attempt, has_gpus
from ..pipeline.fill.shared_samples import sampling_key
from ..pipeline.scoring.stage import Scoring
from ..progress.display import Screen, screen
from ..ray.pool import Pool, warm_pool
from ..sampling.run_sampler import ActiveRun
from ..sampling.worker_loop import Dispatcher
from .grid import Cell
from .order import Family, order_cells, route, widen

log = logging.getLogger(__name__)

MOST_SAMPLING = 16
_MOST_UNFINISHED = 200  # each holds a lock, and so a file
_UNWINDING_SECONDS = 3

Outcome = dict[str, Any] | Exception
"""A cell's summary, or why it has none."""


class Stage(IntEnum):
    PREPARING, WAITING, SAMPLING, AGGREGATING, ENDED = range(5)


@dataclass(eq=False)
class _Turn:
    cell: Cell
    family: Family
    draws: bool
    later: list["_Turn"]
    """The rest of its family."""
    stage: Stage = Stage.PREPARING
    has_all: bool = False
    """Whether it has every sample that can be drawn."""
    judges: bool = False
    """Its own model is still to judge its samples."""
    own_engine: bool = False
    """The engine that was sized for all cells did not start, so it tries a lone run's."""
    sampling: ActiveRun | None = None
    thread: threading.Thread | None = None


def run_overlapping(
    cells: list[Cell], out: Folder, address: str | None, say: Say, pool: Pool | None
) -> dict[str, Outcome]:
    """By cell. A `pool` that is given keeps the last engine."""
    with (
        sigterm_raises(),
        screen() as stderr,
        nullcontext(pool) if pool else warm_pool(address) as workers,
    ):
        sweep = _Sweep(cells, out, address, say, stderr, workers, keeps_workers=bool(pool))
        try:
            sweep.run()
        finally:
            sweep.interrupt()
        sweep.finish_unscored()
    return sweep.outcomes


class _Sweep:
    def __init__(
        self,
        cells: list[Cell],
        out: Folder,
        address: str | None,
        say: Say,
        stderr: Screen,
        pool: Pool,
        keeps_workers: bool,
    ) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._out, self._say, self._screen, self._count = out, say, stderr, len(cells)
        self._pool, self._keeps_workers, self._address = pool, keeps_workers, address
        self._unscored: list[_Turn] = []
        self._gpus = {cell.name: has_gpus(cell.job, address) for cell in cells}
        families = order_cells((cell, self._engine_of(cell)) for cell in cells)
        self._drawing, self._covered = deque(map(_turns, families)), deque[_Turn]()
        self._begun: list[_Turn] = []
        self._aggregating, self._sources = threading.Lock(), _Sources(out, families)

    def _engine_of(self, cell: Cell) -> EngineConfig:
        job = cell.job
        with suppress(ManyvoteError):  # the cell itself will fail on it
            job, _ = select_engine(job, self._gpus[cell.name])
        return EngineConfig.of(job)

    def run(self) -> None:
        while self._drawing or self._covered or self._begun:
            self._advance()
            if waiting := self._at(Stage.WAITING):
                Dispatcher(self._pool, self._hand_over(waiting[0])).run(self._bring_more)
            else:
                if not self._pool.keep_warm:
                    self._pool.close()
                time.sleep(0.01)

    def _bring_more(self, dispatcher: Dispatcher) -> bool:
        for turn in self._at(Stage.WAITING):
            if turn.sampling and not turn.own_engine and dispatcher.accepts(turn.sampling):
                dispatcher.add(self._hand_over(turn))
        self._advance()
        return any(turn.draws for turn in self._at(Stage.PREPARING))

    def _hand_over(self, turn: _Turn) -> ActiveRun:
        assert turn.sampling
        turn.stage = Stage.SAMPLING
        return turn.sampling

    def _at(self, *stages: Stage) -> list[_Turn]:
        return [turn for turn in self._begun if turn.stage in stages]

    def _advance(self) -> None:
        for turn in self._at(Stage.AGGREGATING, Stage.ENDED):
            if turn.later:
                follower, *follower.later = turn.later
                follower.draws, turn.later = follower.draws or not turn.has_all, []
                (self._drawing if follower.draws else self._covered).appendleft(follower)
            if turn.stage is Stage.ENDED:
                self._begun.remove(turn)
        if self._covered and all(turn.draws for turn in self._begun):
            self._begin(self._covered.pop())
        needing = [t for t in self._begun if t.draws and (t.stage < Stage.AGGREGATING or t.later)]
        following = self._drawing[0] if self._drawing else None
        same_engine = following and all(t.family.engine is following.family.engine for t in needing)
        if (
            same_engine
            and all(turn.stage is Stage.SAMPLING for turn in needing)
            and len(needing) < MOST_SAMPLING
            and len(self._begun) < _MOST_UNFINISHED
        ):
            needing.append(self._begin(self._drawing.popleft()))
        self._pool.keep_warm = bool(
            self._keeps_workers
            or (same_engine and self._drawing)
            or any(t.stage < Stage.SAMPLING or (t.later and t.later[0].draws) for t in needing)
            or any(turn.judges for turn in self._at(Stage.SAMPLING, Stage.WAITING))
        )

    def _begin(self, turn: _Turn) -> _Turn:
        if name := turn.cell.name:
            number = len(self.outcomes.keys() | {t.cell.name for t in self._begun}) + 1
            self._say(f"Cell {number} of {self._count}: {name}")
        turn.thread = threading.Thread(target=self._work, args=[turn], daemon=True)
        self._begun.append(turn)
        turn.thread.start()
        return turn

    def _work(self, turn: _Turn) -> None:
        with suppress(KeyboardInterrupt):
            try:
                self._try(turn, self._complete)
            finally:
                turn.stage = Stage.ENDED

    def _try(self, turn: _Turn, steps: Callable[[_Turn, Attempt, ExitStack], Outcome]) -> None:
        cell, folder = turn.cell, self._out.child(turn.cell.name)
        try:
            with self._screen.display(cell.name) as display, ExitStack() as stack:
                attempt = Attempt(cell.job, folder, self._gpus[cell.name], display, stack)
                self.outcomes[cell.name] = steps(turn, attempt, stack)
        except Exception as error:
            known = isinstance(error, ManyvoteError)
            self._say(f"{folder} failed: {error if known else traceback.format_exc()}")
            self.outcomes[cell.name] = error

    def _complete(self, turn: _Turn, attempt: Attempt, stack: ExitStack) -> Outcome:
        scoring = _scoring(attempt, Compute(stack, self._screen, self._address))
        turn.judges = bool(scoring.own_judges)
        attempt.take_samples(self._others(turn, attempt))
        self._sources.of(attempt.manifest.job, turn.family.repeat).append(attempt.folder)
        self._draw(turn, attempt)
        turn.has_all = all(map(is_lasting, attempt.plan.failed.values()))
        attempt.end_drawing()
        with attempt.reading():
            for judge in scoring.own_judges:
                self._take_scores(turn, attempt)
                scoring.judge(judge, partial(self._draw, turn))
            turn.stage = Stage.AGGREGATING
            with _holding(self._aggregating):
                self._take_scores(turn, attempt)
                scoring.run(scoring.without_model)
                if not scoring.other_models:
                    return attempt.aggregate().summary
        self._unscored.append(turn)
        return {}

    def finish_unscored(self) -> None:
        def finish(turn: _Turn, attempt: Attempt, _: ExitStack) -> Outcome:
            # Its samples are drawn. Those that failed have had their try.
            attempt.plan = attempt.plan.after(attempt.plan.failed_before())
            compute.draw(attempt)
            attempt.end_drawing()
            self._take_scores(turn, attempt)
            with attempt.reading():
                scoring = _scoring(attempt, compute)
                scoring.run(scoring.other_models)
            return attempt.aggregate().summary

        with ExitStack() as stack:
            compute = Compute(stack, self._screen, self._address, self._pool)
            for turn in self._unscored:
                self._try(turn, finish)

    def _others(self, turn: _Turn, attempt: Attempt) -> list[Folder]:
        sources = self._sources.of(attempt.manifest.job, turn.family.repeat)
        return [source for source in list(sources) if source.location != attempt.folder.location]

    def _take_scores(self, turn: _Turn, attempt: Attempt) -> None:
        for source in self._others(turn, attempt) if attempt.manifest.job.is_scored else ():
            copy_scores(source, attempt.folder)

    def _draw(self, turn: _Turn, attempt: Attempt) -> None:
        while attempt.plan.samples:
            self._sample(turn, attempt)

    def _sample(self, turn: _Turn, attempt: Attempt) -> None:
        turn.sampling = sampling = attempt.begin_sampling()
        own = sampling.engine
        sampling.engine = own if turn.own_engine else widen(own, turn.family.engine)
        turn.stage = Stage.WAITING
        while not sampling.ended.wait(0.1):
            pass
        try:
            attempt.end_sampling(sampling)
        except ManyvoteError as error:
            if sampling.met_engine or own.serves(sampling.engine):
                raise
            log.warning("Trying again on an engine for this cell alone. %s", error)
            turn.own_engine = True

    def interrupt(self) -> None:
        """Ctrl-C reaches only the main thread. Passed on, it ends a cell as it ends a lone run."""
        self._pool.keep_warm = True
        threads = [turn.thread for turn in self._begun if turn.thread and turn.thread.ident]
        for thread in threads:
            error = ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), error)
        deadline = time.monotonic() + _UNWINDING_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _scoring(attempt: Attempt, compute: Compute) -> Scoring:
    return Scoring(attempt.folder, attempt.manifest, attempt.confirm_claim, compute)


def _turns(family: Family) -> _Turn:
    def may_judge_itself(job: Job) -> bool:
        return any(judge.model in (None, job.model) for judge in job.judges.values())

    covered = (_Turn(cell, family, may_judge_itself(cell.job), []) for cell in family.covered)
    first, *first.later = [
        *(_Turn(cell, family, True, []) for cell in family.drawing),
        *sorted(covered, key=lambda turn: not turn.draws),
    ]
    return first


@contextmanager
def _holding(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=0.1):  # an interrupt cannot end a wait
        pass
    try:
        yield
    finally:
        lock.release()


class _Sources:
    """The runs in a sweep's folder, by the samples that they draw. Also those of earlier sweeps."""

    def __init__(self, out: Folder, families: list[Family]) -> None:
        cells = {c.name: (c.job, f.repeat) for f in families for c in (*f.drawing, *f.covered)}
        self._folders: dict[tuple[str, str, int], list[Folder]] = defaultdict(list)
        for name in () if "" in cells else out.folders():
            with suppress(ManyvoteError):
                stored = read_manifest(folder := out.child(name)).job
                if name in cells or stored.sampling.seed is not None:
                    job, repeat = cells.get(name, (stored, 0))  # a stored route is masked
                    self._folders[sampling_key(stored), route(job), repeat].append(folder)

    def of(self, job: Job, repeat: int) -> list[Folder]:
        return self._folders[sampling_key(job), route(job), repeat]
