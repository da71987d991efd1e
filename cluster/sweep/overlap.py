"""A sweep's cells at once: a pool of threads, each of which takes one cell through the pipeline.

This module only decides when each begins. One cell is prepared while several sample and one is
aggregated. An engine is held only while a cell is to come that may need it. Cells that another
model scores are finished last, so that this model is loaded once.
"""

import logging
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, groupby
from typing import Any

from ...jobs.errors import ManyvoteError
from ...jobs.interrupts import Cancelled, cancel_event, check_cancelled, wait_until
from ...jobs.model.engine_config import EngineConfig
from ...jobs.store.manifest import read_manifest
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder
from ...workers.engines import select_engine
from ..pipeline.compute import Compute
from ..pipeline.driver import run_pipeline
from ..pipeline.fill.draw import DrawSamples
from ..pipeline.fill.shared_samples import sampling_key
from ..pipeline.sharing import Sharing
from ..ray.connection import has_gpus
from ..sampling.dispatcher import Hold
from .grid import Cell
from .order import Family, order_cells, route

log = logging.getLogger(__name__)

MOST_SAMPLING = 16
_MOST_UNFINISHED = 200  # each holds a lock, and so a file
_UNWINDING_SECONDS = 3

Outcome = dict[str, Any] | Exception
"""A cell's summary, or why it has none."""


@dataclass(eq=False)
class _Task:
    cell: Cell
    family: Family
    after: "_Task | None" = None
    """The cell of its family whose samples it waits for."""
    hold: Hold | None = None
    is_drawn: bool = False
    """The cell has no more use for its engine."""

    def may_begin(self) -> bool:
        return not self.after or self.after.is_drawn

    def is_under_way(self) -> bool:
        """Whether this cell samples, is drawn or waits for another, so that the next may begin."""
        return bool(self.after or (self.hold and self.hold.is_released))

    def has_last_use_of_engine(self) -> bool:
        """Whether this cell will not ask for its engine again, as its own judge would."""
        is_sampling = bool(self.hold and self.hold.is_released)
        return self.is_drawn or (is_sampling and not self.cell.job.judges)


def run_overlapping(cells: list[Cell], out: Folder, compute: Compute) -> dict[str, Outcome]:
    """Run the cells, and return how each ended, by its name."""
    sweep = _Sweep(cells, out, compute)
    cancelled = threading.Event()
    token = cancel_event.set(cancelled)
    try:
        sweep.run()
    finally:
        cancelled.set()
        cancel_event.reset(token)
        sweep.wait_for_threads()
    sweep.finish_postponed()
    return sweep.outcomes


class _Sweep:
    def __init__(self, cells: list[Cell], out: Folder, compute: Compute) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._out, self._compute, self._count = out, compute, len(cells)
        self._gpus = {cell.name: has_gpus(cell.job, compute.address) for cell in cells}
        self._families = order_cells((cell, self._engine_of(cell)) for cell in cells)
        self._siblings = _Siblings(out, self._families)
        self._threads: list[threading.Thread] = []
        self._numbers = count(1)
        self._postponed: list[_Task] = []

    def run(self) -> None:
        tasks = {id(family): _tasks_of(family) for family in self._families}
        covered = [task for _, own in tasks.values() for task in own]
        self._start(partial(self._run_in_turn, covered))
        by_engine = groupby(self._families, lambda family: id(family.engine))
        groups = [[task for each in same for task in tasks[id(each)][0]] for _, same in by_engine]
        for models in _on_the_same_workers(groups):
            self._draw_on_one_pool(models)
        wait_until(lambda: not self._running_threads())

    def wait_for_threads(self) -> None:
        """After an interrupt, let the workers save their samples, and the cells record that."""
        self._compute.dispatcher.wait_until_idle()
        deadline = time.monotonic() + _UNWINDING_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def finish_postponed(self) -> None:
        if self._postponed:
            with self._compute.dispatcher.holding():
                for task in self._postponed:
                    self._run_cell(task, is_first_pass=False)

    def _draw_on_one_pool(self, models: list[list[_Task]]) -> None:
        """Start each cell once the one before is sampling, and return when all are drawn.

        `models` has the cells of each model. A model's first cell is prepared while the last
        model's cells sample, so that the workers load it as soon as those are drawn.
        """

        def has_room() -> bool:
            sampling = sum(not task.is_drawn for task in begun)
            return sampling < MOST_SAMPLING and self._running_threads() < _MOST_UNFINISHED

        def next_model_may_queue() -> bool:
            return all(task.has_last_use_of_engine() for task in begun)

        begun: list[_Task] = []
        with ExitStack() as stack:
            for task in chain.from_iterable(models):
                task.hold = stack.enter_context(self._compute.dispatcher.holding())
            for tasks in models:
                wait_until(next_model_may_queue)
                for task in tasks:
                    wait_until(has_room)
                    begun = [*(each for each in begun if not each.is_drawn), task]
                    self._start(partial(self._run_in_turn, [task]))
                    wait_until(task.is_under_way)
            wait_until(lambda: all(task.is_drawn for task in begun))

    def _start(self, work: Callable[[], None]) -> None:
        # A daemon, since a cell that waits for storage must not hold up the exit.
        thread = threading.Thread(target=copy_context().run, args=[work], daemon=True)
        self._threads.append(thread)
        thread.start()

    def _running_threads(self) -> int:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        return len(self._threads)

    def _run_in_turn(self, tasks: list[_Task]) -> None:
        with suppress(Cancelled):
            for task in tasks:
                wait_until(task.may_begin)
                check_cancelled()
                if task.cell.name:
                    log.info("Cell %d of %d: %s", next(self._numbers), self._count, task.cell.name)
                if task.hold:
                    task.hold.is_imminent = True
                self._run_cell(task, is_first_pass=True)

    def _run_cell(self, task: _Task, is_first_pass: bool) -> None:
        cell, folder = task.cell, self._out.child(task.cell.name)
        sharing = Sharing(
            cell.name,
            task.family.engine if is_first_pass else None,
            task.hold,
            partial(self._siblings.of, task.family.repeat),
            partial(self._mark_drawn, task),
            postpones_other_models=is_first_pass,
        )
        try:
            source = DrawSamples(
                cell.job, folder, self._gpus[cell.name], cell.labels, is_first_pass
            )
            run = run_pipeline(source, self._compute, sharing)
            if sharing.is_postponed:
                self._postponed.append(task)
            else:
                self.outcomes[cell.name] = run.summary
        except Exception as error:
            cause = error if isinstance(error, ManyvoteError) else traceback.format_exc()
            log.warning("%s failed: %s", folder, cause)
            self.outcomes[cell.name] = error
        finally:
            self._mark_drawn(task)

    def _mark_drawn(self, task: _Task) -> None:
        if task.hold:
            self._compute.dispatcher.release(task.hold)
        task.is_drawn = True

    def _engine_of(self, cell: Cell) -> EngineConfig:
        job = cell.job
        with suppress(ManyvoteError):  # the cell itself will fail on it
            job, _ = select_engine(job, self._gpus[cell.name])
        return EngineConfig.of(job)


def _on_the_same_workers(groups: list[list[_Task]]) -> list[list[list[_Task]]]:
    """Join consecutive engines that differ only in their model, and so need no new workers."""
    pools: list[list[list[_Task]]] = []
    for tasks in groups:
        if pools and pools[-1][0][0].family.engine.can_move_on_to(tasks[0].family.engine):
            pools[-1].append(tasks)
        else:
            pools.append([tasks])
    return pools


def _tasks_of(family: Family) -> tuple[list[_Task], list[_Task]]:
    """Return the family's tasks that may need the engine, in a chain, and its covered ones."""
    drawing: list[_Task] = []
    for cell in family.drawing:
        drawing.append(_Task(cell, family, drawing[-1] if drawing else None))
    return drawing, [_Task(cell, family, drawing[-1]) for cell in family.covered]


class _Siblings:
    """The runs in a sweep's folder, an earlier sweep's too, by the samples that they draw."""

    def __init__(self, out: Folder, families: list[Family]) -> None:
        cells = {c.name: (c.job, f.repeat) for f in families for c in (*f.drawing, *f.covered)}
        self._folders: dict[tuple[str, str, int], dict[str, Folder]] = defaultdict(dict)
        if "" in cells:  # a lone job, whose run is the folder itself
            return
        for name in out.folders():
            with suppress(ManyvoteError):
                stored = read_manifest(folder := out.child(name)).job
                if name in cells or stored.sampling.seed is not None:
                    job, repeat = cells.get(name, (stored, 0))  # a stored route is masked
                    self._folders[sampling_key(stored), route(job), repeat][folder.root] = folder

    def of(self, repeat: int, run: RunFolder) -> list[Folder]:
        """Return the run's siblings, and count it among theirs from now on."""
        family = self._folders[sampling_key(run.job), route(run.job), repeat]
        family[run.folder.root] = run.folder
        return [folder for root, folder in list(family.items()) if root != run.folder.root]
