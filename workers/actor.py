"""A worker: one engine, which outlives the runs that it serves. Ray makes an actor of it.

It ends itself, and every process that it started, when its driver is gone.
"""

import asyncio
import contextlib
import gc
import logging
import math
import os
import threading
import time
from typing import Any, NoReturn

import psutil

from ..jobs.model.engine_config import EngineConfig
from ..jobs.store.storage.claim import is_running
from ..jobs.store.storage.folder import PATIENCE_SECONDS, Folder
from .engines import Engine, select_engine, start_engine
from .engines.protocol import Reloads
from .environment import WORKER_NUMBER
from .log import WorkerLog
from .messages import Call, Reply, RunContext
from .worker_run import as_ours
from .worker_runs import WorkerRuns

log = logging.getLogger(__name__)

ABANDONED_SECONDS = PATIENCE_SECONDS * 1.5


class Worker:
    def __init__(self, number: int, driver: dict[str, Any], start_seconds: float) -> None:
        self._number, self._driver = number, driver
        self._expected_by = time.monotonic() + start_seconds
        self._engine: Engine | None = None
        self._model: tuple[str | None, str | None] | None = None
        """The name and the revision of the model that the engine holds."""
        self._sessions: WorkerRuns | None = None
        self._engine_lock = asyncio.Lock()  # the next run may come while the engine still loads
        self._log = WorkerLog()
        os.environ[WORKER_NUMBER] = str(number)
        threading.Thread(target=self._watch_driver, daemon=True).start()

    async def open(
        self, run: RunContext, config: EngineConfig, node: str, threads: int | None
    ) -> Reply:
        """Begin work with a run, and load the engine if need be. A failure is a `ManyvoteError`."""
        async with self._engine_lock:
            self._expected_by = time.monotonic() + run.manifest.job.workers.start_seconds
            self._node = node
            try:
                if not self._engine or self._model != (config.model, config.revision):
                    self._enter(run)
                    self._engine = await self._load(config, threads)
            except Exception as error:
                log.exception("The engine did not start")
                await self.close()
                raise as_ours(error) from None
            self._sessions = WorkerRuns(self._engine, self._enter, self._leave)
            reply = await self._sessions.open(run)
            await asyncio.to_thread(self._log.save)
            return reply

    async def _load(self, config: EngineConfig, threads: int | None) -> Engine:
        """Load a model: in place of the last one where the engine can, and otherwise afresh."""
        self._model = config.model, config.revision
        if engine := self._engine:
            if isinstance(engine, Reloads) and await engine.reload(config):
                print(f"Loaded {config.model} in place.", flush=True)
                return engine
            await engine.close()
            engine = self._engine = self._sessions = None
            gc.collect()  # or two models would share the device
        return await _start(config, threads)

    def _enter(self, run: RunContext) -> Folder:
        folder = run.shared_folder()
        if self._log.open(folder, run.log_name(self._number)):
            devices = os.environ.get("CUDA_VISIBLE_DEVICES", "")
            print(f"Worker {self._number}: node {self._node}, devices {devices}", flush=True)
        select_engine(run.manifest.job)  # this node may lack what the driver's has
        return folder

    def _leave(self, run: RunContext) -> None:
        self._log.close(run.location)

    async def doing(self) -> str | None:
        """Say how far the engine's start is. It may be called on another thread."""
        return self._log.last_stage()

    async def step(self, call: Call) -> Reply:
        assert self._sessions
        self._expected_by = time.monotonic()
        reply = await self._sessions.step(call)
        if reply.crash or reply.errors:
            await asyncio.to_thread(self._log.save)
        return reply

    async def stop(self) -> None:
        if self._sessions:
            self._sessions.stop()

    async def leave(self) -> None:
        """End its runs, and keep the engine for as long as the driver lives."""
        async with self._engine_lock:
            self._expected_by = math.inf
            if self._sessions:
                await self._sessions.close()

    async def close(self) -> None:
        engine, self._engine = self._engine, None
        try:
            if engine:
                await engine.close()
        finally:
            _end_children()
            self._log.close()

    def _watch_driver(self) -> NoReturn:
        # Ray ends an actor when its owner dies, but not when Ray's own processes died with it.
        while is_running(self._driver) is not False:
            if time.monotonic() - self._expected_by > ABANDONED_SECONDS:
                break
            time.sleep(1)
        _end_children()
        os._exit(1)


async def _start(config: EngineConfig, threads: int | None) -> Engine:
    if threads:
        os.environ["OMP_NUM_THREADS"] = str(threads)
    elif os.environ.get("OMP_NUM_THREADS") == "1":  # Ray's, with which weights would load slowly
        del os.environ["OMP_NUM_THREADS"]
    # Threads that spin while they wait are ten times slower once anything else runs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    print(f"Starting the {config.name} engine.", flush=True)
    engine = await start_engine(config)
    print(f"Started the {config.name} engine.", flush=True)
    return engine


def _end_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
