"""The workers as Ray actors: placed, replaced, and released or kept warm for the next run.

Each worker has its own placement group, and one call for work outstanding. A group that waits for
a node is what asks the autoscaler for one, and unlike a resource request it dies with the driver.
"""

import logging
import math
import os
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import ray
from ray._private.state import available_resources_per_node, state
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from ...jobs.errors import ManyvoteError
from ...jobs.model.engine_config import EngineConfig
from ...jobs.spec.sections.engine import TRAITS
from ...jobs.store.storage.claim import this_process
from ...workers.actor import Worker
from ...workers.environment import shared_variables
from ...workers.messages import Call, Reply, RunContext
from .placement import Node, pick_node, placement_warning, resources_of
from .tasks import result_of

log = logging.getLogger(__name__)

_NODE_LABEL = "ray.io/node-id"
_DOUBT_SECONDS = 20  # Ray goes on calling a dead node alive for about 14 s
CLOSE_SECONDS = 10
_ASIDE = "aside"  # a thread of its own, as a loading engine blocks the actor's


class Phase(StrEnum):
    PLACING = "placing"
    LOADING = "loading"
    READY = "ready"
    CLOSING = "closing"


@dataclass(eq=False)
class WorkerHandle:
    number: int
    actor: Any
    group: Any
    node: str | None
    call: Any
    phase: Phase = Phase.PLACING
    reserved: bool = False
    """Whether its placement group has found a node."""
    silent_seconds: float = 0
    """Time since the worker entered its phase, or last showed that it is not stuck."""
    opens: str | None = None
    """The run that the worker was last opened with."""
    last: Reply = field(default_factory=Reply)
    made_tokens: bool = False
    may_draft: bool = False
    """Its engine may have a drafter that the job did not insist on."""
    kept_from: Phase | None = None
    """For a worker that was kept warm: `READY` if it has its model, else `LOADING`."""
    stopping: bool = False
    """The worker draws no more, and is saving what it holds."""
    doing: str = "starting workers"
    _asking: Any = None

    def activity(self) -> str:
        """Return the worker's latest reply, without blocking, and ask again."""
        if self._asking and ray.wait([self._asking], timeout=0)[0]:
            with suppress(ray.exceptions.RayError):  # its call for work will say so too
                self.doing = ray.get(self._asking) or self.doing
            self._asking = None
        if self.phase is Phase.LOADING and not self._asking:
            self._asking = self.actor.doing.options(concurrency_group=_ASIDE).remote()
        return self.doing

    def result(self) -> Any:
        """Return what the worker's call came back with. A fault is returned, and not raised."""
        try:
            return result_of(self.call)
        except (ManyvoteError, ray.exceptions.RayError) as error:
            return error

    def step(self, call: Call) -> None:
        self.call = self.actor.step.remote(call)

    def stop(self) -> None:
        if not self.stopping:
            self.stopping = True
            self.actor.stop.remote()

    def enter(self, phase: Phase, call: Any) -> None:
        self.phase, self.call, self.silent_seconds = phase, call, 0


class WorkerActor(Worker):
    async def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())


def live_nodes() -> list[Node]:
    """Return the nodes that are alive, but none that is draining, as a reclaimed spot node is."""
    free, draining = available_resources_per_node(), state.get_draining_nodes()
    return [
        Node(
            id=node["NodeID"],
            cpus=node["Resources"].get("CPU", 0),
            gpus=node["Resources"].get("GPU", 0),
            free_gpus=free.get(node["NodeID"], {}).get("GPU", 0),
        )
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] not in draining
    ]


def _check_folder_is_shared(run: RunContext, nodes: list[Node]) -> None:
    if len(nodes) < 2:
        return
    check = ray.remote(num_cpus=0, max_retries=0)(RunContext.shared_folder)
    places = (NodeAffinitySchedulingStrategy(node.id, soft=False) for node in nodes)
    calls = [check.options(scheduling_strategy=place).remote(run) for place in places]
    for call in ray.wait(calls, num_returns=len(calls), timeout=60)[0]:
        try:
            result_of(call)
        except ray.exceptions.RayError as error:  # its workers will check for themselves
            log.debug("A node did not answer: %s", error)


class Pool:
    """The workers of one engine. A run that needs other settings or other GPUs gets new ones."""

    def __init__(self) -> None:
        self.workers: list[WorkerHandle] = []
        """The workers of the current runs, without the warm ones."""
        self._warm: list[WorkerHandle] = []
        self._key: object = None
        self._config: EngineConfig
        self.drafts_failed = False
        """Once it is set, new workers start without speculation."""
        self._avoid_until: dict[str, float] = {}
        self._actor_class = ray.remote(concurrency_groups={_ASIDE: 1})(WorkerActor)
        self._made = 0

    def begin(self, run: RunContext, engine: EngineConfig) -> None:
        # First, as it outlasts any node that has died and that Ray still calls alive.
        _check_folder_is_shared(run, live_nodes())
        job, self.nodes = run.manifest.job, live_nodes()
        self.resources = resources_of(job, self.nodes)
        if warning := placement_warning(job, self.resources, self.nodes):
            log.warning("%s", warning)
        # Ray does not hide a node's GPUs from a worker that reserved none, so tell the engine.
        engine = replace(engine, gpus=self.resources.gpus)
        key = self.resources, shared_variables()
        may_stay = self._warm and key == self._key
        if not (may_stay and self.serves(engine)):
            if may_stay and self._config.can_move_on_to(engine):
                for worker in self._warm:
                    worker.kept_from = Phase.LOADING
            else:
                self.close()
                self.drafts_failed = False
            self._config = engine
        self._key, self._spec = key, job.workers
        self.lead_with(run)

    def serves(self, engine: EngineConfig) -> bool:
        return self._config.serves(replace(engine, gpus=self._config.gpus))

    def lead_with(self, run: RunContext) -> None:
        """Open new workers with this run, and give nodes that failed another run a new chance."""
        self._run, self._avoid_until = run, {}

    def count(self, *phases: Phase) -> int:
        return sum(worker.phase in phases for worker in self.workers)

    def starting(self) -> list[str]:
        """Return the activity of each worker that has a node and is not ready yet."""
        early = (Phase.PLACING, Phase.LOADING)
        return [w.activity() for w in self.workers if w.reserved and w.phase in early]

    def usable_nodes(self) -> list[Node]:
        now = time.monotonic()
        return [node for node in self.nodes if self._avoid_until.get(node.id, 0) <= now]

    def usual_size(self) -> int:
        """Return `workers.count`, with `auto` read off the cluster as it is now."""
        if self._spec.count != "auto":
            return self._spec.count
        room = sum(self.resources.workers_per_node(node) for node in self.usable_nodes())
        return min(room, self._spec.max_count or room)

    def avoid(self, node: str | None, seconds: float = _DOUBT_SECONDS) -> None:
        if node:
            self._avoid_until[node] = max(
                time.monotonic() + seconds, self._avoid_until.get(node, 0)
            )

    def trust(self, node: str | None) -> None:
        self._avoid_until.pop(node or "", None)

    def is_gone(self, node: str | None) -> bool:
        """Whether a node is dead. Ray's errors do not say, so this connects to its manager."""
        found = next((n for n in ray.nodes() if n["NodeID"] == node), None)
        if not found:
            return False
        if time.monotonic() < self._avoid_until.get(found["NodeID"], 0) < math.inf:
            return True
        with suppress(OSError):
            if found["Alive"]:
                manager = found["NodeManagerAddress"], found["NodeManagerPort"]
                socket.create_connection(manager, timeout=2).close()
                return False
        self.avoid(node)
        return True

    def resize(self, size: int) -> None:
        """Start workers up to `size`. Only those that have not begun to load are given up."""
        self.nodes = live_nodes()
        usable = self.usable_nodes()
        for worker in [w for w in self.workers if w.phase is Phase.PLACING]:
            worker.reserved = ray.util.placement_group_table(worker.group)["state"] == "CREATED"
            gone = worker.node not in {node.id for node in usable}
            taken = not worker.reserved and worker.silent_seconds > _DOUBT_SECONDS
            if worker.node and (gone or taken):
                self.remove(worker)
        active = [w for w in self.workers if w.phase is not Phase.CLOSING and not w.stopping]
        for worker in active[size:]:
            if not worker.reserved and worker.phase is Phase.PLACING:
                self.remove(worker)
        open_ended = self._spec.count != "auto" or bool(self._spec.max_count)
        for _ in range(size - len(active)):
            if self._warm:
                self.workers.append(warm := self._warm.pop(0))
                self.load(warm, str(warm.node))
                continue
            ours = Counter(w.node for w in self.workers if w.node)
            unplaced = Counter(w.node for w in self.workers if w.node and not w.reserved)
            node = pick_node(self.resources, usable, ours, unplaced, stack=open_ended)
            if not node and not open_ended:
                break
            self._add(node)

    def _add(self, node: Node | None) -> None:
        avoided = [name for name, until in self._avoid_until.items() if until == math.inf]
        where = node.id if node else f"!in({','.join(avoided)})" if avoided else None
        bundle = self.resources.bundle
        group = ray.util.placement_group(
            [bundle], bundle_label_selector=[{_NODE_LABEL: where}] if where else None
        )
        actor = self._actor_class.options(
            num_cpus=bundle.get("CPU", 0),
            num_gpus=bundle.get("GPU", 0),
            scheduling_strategy=PlacementGroupSchedulingStrategy(group, 0),
        ).remote(self._made, this_process(), self._spec.start_seconds)
        self.workers.append(
            WorkerHandle(self._made, actor, group, node.id if node else None, actor.node.remote())
        )
        self._made += 1

    def load(self, worker: WorkerHandle, node: str) -> None:
        worker.node, worker.reserved, worker.opens = node, True, self._run.name
        worker.last, worker.made_tokens = Reply(), False
        config, chosen = self._config, os.environ.get("OMP_NUM_THREADS", "")
        threads = int(chosen) if chosen.isdigit() else None
        if not self.resources.gpus:
            cores = next((n.cpus for n in self.nodes if n.id == node), 1)
            sharing = sum(w.node == node and w.phase is not Phase.CLOSING for w in self.workers)
            threads = threads or max(int(cores // sharing), 1)
            config = replace(config, workers_on_node=sharing)
        if not worker.kept_from and config.speculation == "auto":
            worker.may_draft = TRAITS[config.name].drafts and not self.drafts_failed
        if self.drafts_failed:
            config = replace(config, speculation="off")
        worker.enter(Phase.LOADING, worker.actor.open.remote(self._run, config, node, threads))

    def release(self, worker: WorkerHandle, keep: bool) -> None:
        """Take a worker off the current runs. With `keep`, it stays warm for a later run."""
        loaded = worker.phase in (Phase.LOADING, Phase.READY)
        if keep and loaded and not worker.stopping:
            self.workers.remove(worker)
            worker.kept_from, worker.call = worker.phase, worker.actor.leave.remote()
            self._warm.insert(0 if worker.phase is Phase.READY else len(self._warm), worker)
        else:
            self._dismiss(worker)

    def dismiss_warm(self) -> None:
        while self._warm:
            self.workers.append(worker := self._warm.pop())
            self._dismiss(worker)

    def _dismiss(self, worker: WorkerHandle) -> None:
        """Let a worker close its engine; `remove` follows when it has."""
        if worker.phase is Phase.READY:
            worker.enter(Phase.CLOSING, worker.actor.close.remote())
        elif worker.phase is not Phase.CLOSING:
            self.remove(worker)

    def remove(self, worker: WorkerHandle) -> None:
        self.workers.remove(worker)
        ray.kill(worker.actor)
        ray.util.remove_placement_group(worker.group)

    def on_draining_nodes(self) -> list[WorkerHandle]:
        draining = state.get_draining_nodes()
        return [worker for worker in self.workers if worker.node in draining]

    def replies(self, timeout: float) -> list[WorkerHandle]:
        """Return the workers whose call has come back."""
        calls = {worker.call: worker for worker in self.workers}
        if not calls:
            time.sleep(timeout)
            return []
        ray.wait(list(calls), timeout=timeout)
        return [calls[c] for c in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]]

    def keep_all_warm(self) -> None:
        """Take every worker off the current runs, and wait until those runs' logs are saved."""
        for worker in list(self.workers):
            self.release(worker, keep=True)
        _wait([worker for worker in self._warm if worker.phase is Phase.READY], CLOSE_SECONDS)

    def close(self, seconds: float = CLOSE_SECONDS) -> None:
        """End every worker. The pool can still be handed to another run."""
        if not ray.is_initialized():  # the user has shut it down, and any call would start another
            self.workers, self._warm = [], []
        try:
            self.dismiss_warm()
            for worker in list(self.workers):
                self._dismiss(worker)
            _wait(self.workers, seconds)
        finally:
            for worker in list(self.workers):
                self.remove(worker)


def _wait(workers: list[WorkerHandle], seconds: float) -> None:
    if calls := [worker.call for worker in workers]:
        ray.wait(calls, num_returns=len(calls), timeout=seconds)
