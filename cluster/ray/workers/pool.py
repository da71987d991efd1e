"""The workers of one engine: started, replaced, and released or kept warm for the next run."""

import logging
import math
import os
import time
from dataclasses import replace

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....jobs.model.engine_config import EngineConfig, Meeting
from ....jobs.spec import Job
from ....jobs.spec.sections.engine import TRAITS
from ....workers.environment import Environment, shared_variables
from ....workers.messages import Load, Reply, RunContext, Whereabouts
from ..allocator.seat import Seat
from ..nodes import Node, answers, live_nodes
from ..placement import Resources, placement_warning, resources_of
from ..reservations import Reservations
from ..tasks import result_of
from .worker_handle import Phase, WorkerHandle

log = logging.getLogger(__name__)

_DOUBT_SECONDS = 20  # Ray goes on calling a dead node alive for about 14 s
CLOSE_SECONDS = 10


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
    """One engine's workers. A run that needs other settings or other GPUs gets new ones."""

    def __init__(self, seat: Seat) -> None:
        self.workers: list[WorkerHandle] = []
        """The workers of the current runs, without the warm ones."""
        self.reservations = Reservations(seat, Resources(0))
        self.drafts_failed = False
        """Once it is set, new workers start without speculation."""
        self._seat = seat
        self._warm: list[WorkerHandle] = []
        self._key: object = None
        self._config: EngineConfig
        self._avoid_until: dict[str, float] = {}
        self._made = 0

    @property
    def resources(self) -> Resources:
        return self.reservations.resources

    def begin(self, run: RunContext, engine: EngineConfig) -> None:
        # This goes first: by the time that it returns, Ray has noticed any node that has died.
        _check_folder_is_shared(run, live_nodes())
        self.switch_to(job := run.manifest.job, engine, run.environment)
        if warning := placement_warning(job, self.resources, self.nodes):
            log.warning("%s", warning)
        self.lead_with(run)

    def switch_to(self, job: Job, engine: EngineConfig, environment: Environment) -> None:
        """Make this the pool's engine, and end the workers that cannot serve it."""
        self.nodes = live_nodes()
        resources = resources_of(job, self.nodes)
        # Ray does not hide a node's GPUs from a worker that reserved none, so tell the engine.
        engine = replace(engine, gpus=resources.gpus)
        key = resources, shared_variables()
        may_stay = (self._warm or self.workers) and key == self._key
        if not (may_stay and self.serves(engine)):
            # The ranks on other nodes hold one model for life.
            if may_stay and resources.nodes == 1 and self._config.can_move_on_to(engine):
                for worker in self._warm:
                    worker.kept_from = Phase.LOADING
            else:
                self.close()
                self.reservations, self.drafts_failed = Reservations(self._seat, resources), False
            self._config = engine
        self._key, self._spec, self._environment = key, job.workers, environment
        self._seat.overview.own_priority = job.workers.priority

    def serves(self, engine: EngineConfig) -> bool:
        return self._config.serves(replace(engine, gpus=self._config.gpus))

    def lead_with(self, run: RunContext) -> None:
        """Open new workers with this run, and give nodes that failed another run a new chance."""
        self._run, self._environment, self._avoid_until = run, run.environment, {}

    def count(self, *phases: Phase) -> int:
        return sum(worker.phase in phases for worker in self.workers)

    def starting(self) -> list[str]:
        """Return the activity of each worker that is not ready yet."""
        return [w.activity() for w in self.workers if w.phase in (Phase.PLACING, Phase.LOADING)]

    def usable_nodes(self) -> list[Node]:
        now = time.monotonic()
        return [node for node in self.nodes if self._avoid_until.get(node.id, 0) <= now]

    def usual_size(self) -> int:
        """Return `workers.count`, with `auto` read off the cluster as it is now."""
        if self._spec.count != "auto":
            return self._spec.count
        room = self.resources.room(self.usable_nodes())
        return min(room, self._spec.max_count or room)

    def avoid(self, node: str, seconds: float = _DOUBT_SECONDS) -> None:
        self._avoid_until[node] = max(time.monotonic() + seconds, self._avoid_until.get(node, 0))

    def has_lost_a_node(self, worker: WorkerHandle) -> bool:
        """Whether one of the worker's nodes is dead, which Ray's errors do not say."""
        for node in worker.nodes:
            if time.monotonic() < self._avoid_until.get(node, 0) < math.inf:
                return True
            if not answers(node):
                self.avoid(node)
                return True
        return False

    def resize(self, size: int) -> None:
        """Ask for `size` workers, and start those that have a place. The warm ones go first."""
        active = sum(not worker.reservation.is_leaving for worker in self.workers)
        for _ in range(min(size - active, len(self._warm))):
            self.workers.append(warm := self._warm.pop(0))
            self.open(warm)
            active += 1
        self._reserve(max(size, active))

    def tend(self, preloads: bool) -> None:
        """Between runs, give up the warm workers that other jobs need.

        With `preloads`, start the usual number of workers, and have them load the model.
        """
        for worker in list(self.workers):
            if worker.phase is Phase.CLOSING:
                if worker.has_replied or time.monotonic() - worker.entered_at > CLOSE_SECONDS:
                    self.remove(worker)
            elif worker.reservation.must_yield or not preloads:
                self.remove(worker)
            elif worker.has_replied and isinstance(found := worker.result(), Whereabouts):
                self.place(worker, found)
                worker.enter(Phase.LOADING, worker.actor.preload.remote(self._load_of(worker)))
                self.release(worker, keep=True)
        for worker in self._warm if preloads else ():
            worker.reservation.unused_since = time.monotonic()
        warm = sum(not worker.reservation.is_idle for worker in self._warm)
        if self._warm or self.workers or preloads:
            self._reserve(max(self.usual_size(), 1) - warm if preloads else 0)
        else:
            self.reservations.close()

    def _reserve(self, size: int) -> None:
        self.nodes = live_nodes()
        usable = {node.id for node in self.usable_nodes()}
        for worker in list(self.workers):
            if worker.phase is Phase.PLACING and not usable.issuperset(worker.nodes):
                self.remove(worker)
        size += sum(not worker.reservation.is_idle for worker in self._warm)
        avoided = [node.id for node in self.nodes if node.id not in usable]
        grows = self._spec.count != "auto" or bool(self._spec.max_count)
        for reservation in self.reservations.update(size, self.nodes, avoided, grows):
            self.workers.append(
                WorkerHandle.start(self._made, reservation, self._spec.start_seconds)
            )
            self._made += 1
        for worker in [worker for worker in self._warm if worker.reservation.must_yield]:
            self._dismiss_warm(worker)

    def place(self, worker: WorkerHandle, found: Whereabouts) -> None:
        """Note where a new worker is, and start its ranks on any other nodes."""
        worker.reservation.device = found.device
        if self._config.speculation == "auto" and self._config.pipeline_parallel_size == 1:
            worker.may_draft = TRAITS[self._config.name].drafts and not self.drafts_failed
        worker.following = [
            follower.follow.remote(self._load_of(worker, rank, found.meeting))
            for rank, follower in enumerate(worker.followers, 1)
        ]

    def open(self, worker: WorkerHandle) -> None:
        """Have the worker take the leading run, and load the model first if need be."""
        worker.opens, worker.reservation.unused_since = self._run.name, math.inf
        worker.last, worker.made_tokens = Reply(), False
        for follower in worker.followers:
            follower.log_to.remote(self._run)
        worker.enter(Phase.LOADING, worker.actor.open.remote(self._run, self._load_of(worker)))

    def note_ready(self, worker: WorkerHandle) -> None:
        for node in worker.nodes:
            self._avoid_until.pop(node, None)
        self.reservations.turns.loaded(time.monotonic() - worker.entered_at, time.time())
        worker.enter(Phase.READY, worker.call)

    def _load_of(self, worker: WorkerHandle, rank: int = 0, meeting: Meeting | None = None) -> Load:
        config, chosen = replace(self._config, meeting=meeting), os.environ.get("OMP_NUM_THREADS")
        threads, node = int(chosen) if chosen and chosen.isdigit() else None, worker.nodes[rank]
        if not self.resources.gpus:
            cores = next((n.cpus for n in self.nodes if n.id == node), 1)
            others = (w for w in (*self.workers, *self._warm) if w.phase is not Phase.CLOSING)
            sharing = sum(node in other.nodes for other in others)
            threads = threads or max(int(cores // sharing), 1)
            config = replace(config, workers_on_node=sharing)
        if self.drafts_failed:
            config = replace(config, speculation="off")
        return Load(config, threads, self._environment)

    def release(self, worker: WorkerHandle, keep: bool) -> None:
        """Take a worker off the current runs. With `keep`, it stays warm for a later run."""
        loaded = worker.phase in (Phase.LOADING, Phase.READY)
        if keep and loaded and not worker.stopping:
            self.workers.remove(worker)
            worker.kept_from, worker.call = worker.phase, worker.actor.leave.remote()
            worker.reservation.unused_since = time.monotonic()
            self._warm.insert(0 if worker.phase is Phase.READY else len(self._warm), worker)
        else:
            self._dismiss(worker)

    def dismiss_warm(self) -> None:
        for worker in list(self._warm):
            self._dismiss_warm(worker)

    def _dismiss_warm(self, worker: WorkerHandle) -> None:
        self._warm.remove(worker)
        self.workers.append(worker)
        self._dismiss(worker)

    def _dismiss(self, worker: WorkerHandle) -> None:
        """Let a worker close its engine; `remove` follows when it has."""
        worker.reservation.is_leaving = True
        if worker.phase is Phase.READY:
            worker.enter(Phase.CLOSING, worker.actor.close.remote())
        elif worker.phase is not Phase.CLOSING:
            self.remove(worker)

    def remove(self, worker: WorkerHandle) -> None:
        self.workers.remove(worker)
        worker.kill()
        self.reservations.release(worker.reservation)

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
        if not self._seat.is_open:
            self.workers, self._warm = [], []
        try:
            self.dismiss_warm()
            for worker in list(self.workers):
                self._dismiss(worker)
            _wait(self.workers, seconds)
        finally:
            for worker in list(self.workers):
                self.remove(worker)
            self.reservations.close()


def _wait(workers: list[WorkerHandle], seconds: float) -> None:
    if calls := [worker.call for worker in workers]:
        ray.wait(calls, num_returns=len(calls), timeout=seconds)
