"""A worker: one engine, which outlives the runs that it serves. Ray makes an actor of it.

A worker that spans several nodes has one more actor on each other node, which runs `hold_ranks`.

A worker ends itself, and every process that it started, when its driver is gone.
"""

import asyncio
import contextlib
import gc
import logging
import math
import os
import secrets
import socket
import threading
import time
from dataclasses import replace
from typing import Any, NoReturn

import psutil

from ..jobs.model.engine_config import EngineConfig, Meeting
from ..jobs.sandbox.interpreters import check_tools
from ..jobs.store.storage.claim import is_running
from ..jobs.store.storage.folder import PATIENCE_SECONDS, Folder
from .engines import Engine, follow_engine, select_engine, start_engine
from .engines.protocol import Reloads
from .environment import WORKER_NUMBER
from .log import WorkerLog
from .messages import Call, Load, Reply, RunContext
from .worker_run import as_ours
from .worker_runs import WorkerRuns

log = logging.getLogger(__name__)

ABANDONED_SECONDS = PATIENCE_SECONDS * 1.5


class Worker:
    def __init__(
        self, number: int, driver: dict[str, Any], start_seconds: float, node: str, node_rank: int
    ) -> None:
        self._number, self._driver, self._node, self._node_rank = number, driver, node, node_rank
        self._meeting: Meeting | None = None
        self._preload_error: Exception | None = None
        self._expected_by = time.monotonic() + start_seconds
        self._engine: Engine | None = None
        self._model: tuple[str | None, str | None] | None = None
        """The name and the revision of the model that the engine holds."""
        self._runs: WorkerRuns | None = None
        self._engine_lock = asyncio.Lock()  # the next run may come while the engine still loads
        self._log = WorkerLog()
        os.environ[WORKER_NUMBER] = str(number)
        threading.Thread(target=self._watch_driver, daemon=True).start()

    def meeting_at(self, host: str, nodes: int) -> Meeting | None:
        """Listen for the worker's other nodes, if it has any, on a port that the system picks."""
        if nodes > 1:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, 0), family=family)
            port, seed = listener.getsockname()[1], secrets.randbits(24)
            self._meeting = Meeting(nodes, host, port, seed, 0, host, listener.detach())
        return self._meeting

    async def preload(self, load: Load) -> None:
        """Load the engine before there is a run. `open` reports any failure, into its run's log."""
        async with self._engine_lock:
            try:
                load.environment.enter()
                self._engine = await self._load(load)
            except Exception as error:
                self._preload_error = error

    async def open(self, run: RunContext, load: Load) -> Reply:
        """Begin work with a run, and load the engine if need be. A failure is a `ManyvoteError`."""
        async with self._engine_lock:
            self._expected_by = time.monotonic() + run.manifest.job.workers.start_seconds
            try:
                if not self._engine or self._model != (load.config.model, load.config.revision):
                    self._enter(run)
                    if self._preload_error:
                        raise self._preload_error
                    check_tools(run.manifest.job)  # a node with a GPU may have no sandbox
                    self._engine = await self._load(load)
            except Exception as error:
                log.exception("The engine did not start")
                await self.close()
                raise as_ours(error) from None
            self._runs = WorkerRuns(self._engine, self._enter, self._leave)
            reply = await self._runs.open(run)
            await asyncio.to_thread(self._log.save)
            return reply

    async def hold_ranks(self, load: Load, host: str) -> NoReturn:
        """Run this node's ranks of the first node's engine, and raise when they end."""
        self._expected_by = math.inf
        assert load.config.meeting
        meeting = replace(
            load.config.meeting, node_rank=self._node_rank, own_host=host, socket=None
        )
        try:
            load.environment.enter()
            _set_threads(load.threads)
            await follow_engine(replace(load.config, meeting=meeting))
        except Exception as error:
            log.exception("The ranks on this node have ended")
            await asyncio.to_thread(self._log.save)
            raise as_ours(error) from None

    async def log_to(self, run: RunContext) -> None:
        """Copy a following node's log to this run, in place of any earlier one."""
        await asyncio.to_thread(self._log.close)
        await asyncio.to_thread(self._enter, run)

    async def _load(self, load: Load) -> Engine:
        """Load a model: in place of the last one where the engine can, and otherwise afresh."""
        config = replace(load.config, meeting=self._meeting)
        self._model = config.model, config.revision
        if engine := self._engine:
            if isinstance(engine, Reloads) and await engine.reload(config):
                print(f"Loaded {config.model} in place.", flush=True)
                return engine
            await engine.close()
            engine = self._engine = self._runs = None
            gc.collect()  # or two models would share the device
        return await _start(config, load.threads)

    def _enter(self, run: RunContext) -> Folder:
        folder = run.shared_folder()
        if self._log.open(folder, run.log_name(self._number, self._node_rank)):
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
        assert self._runs
        self._expected_by = time.monotonic()
        reply = await self._runs.step(call)
        if reply.crash or reply.errors:
            await asyncio.to_thread(self._log.save)
        return reply

    async def stop(self) -> None:
        if self._runs:
            self._runs.stop()

    async def leave(self) -> None:
        """End the worker's runs, and keep the engine for as long as the driver lives."""
        async with self._engine_lock:
            self._expected_by = math.inf
            if self._runs:
                await self._runs.close()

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


def _set_threads(threads: int | None) -> None:
    if threads:
        os.environ["OMP_NUM_THREADS"] = str(threads)
    elif os.environ.get("OMP_NUM_THREADS") == "1":  # Ray's, with which weights would load slowly
        del os.environ["OMP_NUM_THREADS"]
    # Threads that spin while they wait are ten times slower once anything else runs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


async def _start(config: EngineConfig, threads: int | None) -> Engine:
    _set_threads(threads)
    print(f"Starting the {config.name} engine.", flush=True)
    engine = await start_engine(config)
    print(f"Started the {config.name} engine.", flush=True)
    return engine


def _end_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
