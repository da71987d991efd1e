"""The runs that share a worker's engine: one call in for all of them, and one reply out.

If a run is refused or its storage fails, only that run leaves. A dead engine stops every run, and
each saves what it holds before the driver hears of it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from ..jobs.errors import ManyvoteError
from ..jobs.sandbox.interpreters import InterpreterPool
from ..jobs.spec import Job
from ..jobs.store.manifest import EngineFacts
from ..jobs.store.run_folder import RunFolder
from ..jobs.store.storage.folder import Folder
from .batch_slots import BatchSlots
from .engines import Engine
from .engines.protocol import Settings
from .messages import Call, Reply, RunContext
from .tools.loop import ToolLoop
from .worker_run import WorkerRun, as_ours

log = logging.getLogger(__name__)

REPLY_SECONDS, REPLY_SECONDS_WITH_ROOM = 0.5, 0.1


class WorkerRuns:
    def __init__(
        self,
        engine: Engine,
        enter: Callable[[RunContext], Folder],
        leave: Callable[[RunContext], None],
    ) -> None:
        """`enter` and `leave` are called for each run, off the event loop."""
        self._engine, self._enter, self._leave = engine, enter, leave
        self._news = asyncio.Event()
        self._slots = BatchSlots(engine, self._news.set)
        self._pools: dict[tuple[bool, str], InterpreterPool] = {}
        """By the kind of sandbox."""
        self._open: dict[str, WorkerRun] = {}
        self._end_events: dict[str, asyncio.Event] = {}
        """An event for each opening or open run, set when the driver ends that run here."""
        self._run_tasks: set[asyncio.Task[None]] = set()
        self._opened: dict[str, EngineFacts] = {}
        self._errors: dict[str, ManyvoteError] = {}
        self._stopping = False

    async def open(self, run: RunContext) -> Reply:
        """Open the first run, and reply once that has succeeded or failed."""
        self._begin(run)
        await self._news.wait()
        return self._reply()

    async def step(self, call: Call) -> Reply:
        """Take tasks, which may be empty, and reply as soon as there is news."""
        for name in self._end_events.keys() - call.tasks.keys():
            self._end(name)
        for run in call.joins:
            self._begin(run)
        for name, task in call.tasks.items():
            if worker_run := self._open.get(name):
                worker_run.take(task)
        has_room = any(worker_run.demand for worker_run in self._open.values())
        if not has_room or not any(task.assignments for task in call.tasks.values()):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REPLY_SECONDS_WITH_ROOM if has_room else REPLY_SECONDS):
                    await self._news.wait()
        if any(worker_run.crashed for worker_run in self._open.values()):
            self.stop()
            while not all(worker_run.saved for worker_run in self._open.values()):
                await asyncio.sleep(0.01)
        return self._reply()

    def stop(self) -> None:
        """Stop drawing, and save all that is held. Later replies say when that is done."""
        self._stopping = True
        for worker_run in self._open.values():
            worker_run.stop()

    async def close(self) -> None:
        for name in list(self._end_events):
            self._end(name)
        await asyncio.gather(*self._run_tasks)
        while self._pools:
            self._pools.popitem()[1].close()

    def _begin(self, run: RunContext) -> None:
        self._end_events[run.name] = ended = asyncio.Event()
        self._run_tasks.add(serving := asyncio.create_task(self._serve(run, ended)))
        serving.add_done_callback(self._run_tasks.discard)

    def _end(self, name: str) -> None:
        self._end_events.pop(name).set()
        self._open.pop(name, None)
        self._opened.pop(name, None)
        self._errors.pop(name, None)

    async def _serve(self, run: RunContext, ended: asyncio.Event) -> None:
        job = run.manifest.job
        settings, tools = Settings.of(job), None
        try:
            folder = await asyncio.to_thread(self._enter, run)
            if job.sampling.tools:
                tools = await self._tool_loop(job)
                settings = tools.settings
            facts = await self._engine.prepare(settings)
            given = settings, RunFolder(folder, run.manifest), facts, tools
            worker_run = await asyncio.to_thread(WorkerRun, self._slots, self._news, *given)
        except Exception as error:
            log.exception("The run could not be opened")
            if not ended.is_set():
                self._errors[run.name] = as_ours(error)
                self._news.set()
        else:
            if not ended.is_set():
                self._open[run.name], self._opened[run.name] = worker_run, facts
                if self._stopping:
                    worker_run.stop()
                self._news.set()
            await ended.wait()
            await worker_run.abandon()
        self._engine.release(settings)
        await asyncio.to_thread(self._leave, run)

    async def _tool_loop(self, job: Job) -> ToolLoop:
        kind = job.answers.sandbox, job.answers.packages
        if kind not in self._pools:
            self._pools[kind] = InterpreterPool(job.answers)
        pool = self._pools[kind]
        loop, _ = await asyncio.gather(asyncio.to_thread(ToolLoop.of, job, pool), pool.warm_up())
        return loop

    def _reply(self) -> Reply:
        updates, opened, errors = {}, self._opened, self._errors
        self._opened, self._errors = {}, {}
        self._news.clear()
        for name, worker_run in self._open.items():
            try:
                updates[name] = worker_run.update()
            except ManyvoteError as error:
                errors[name] = error
        for name in errors:
            self._end(name)
        engine, slots = self._engine, self._slots
        return Reply(
            updates,
            opened,
            errors,
            free=slots.free,
            capacity=engine.capacity,
            cheap_capacity=engine.cheap_capacity,
            seconds_per_token=slots.seconds_per_token,
        )
