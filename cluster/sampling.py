"""The sampling stage: the loop between the queue and the pool.

A reply from a worker commits its receipts and earns it a new task. A worker that dies, or makes
no token for too long, is killed and forgotten before its leases go back to the queue, so nothing
that it writes afterwards is ever published.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

import ray

from manyvote.cluster.identity import check_same_engine
from manyvote.cluster.interrupts import deferred_interrupts
from manyvote.cluster.parts import result_of
from manyvote.cluster.placement import describe
from manyvote.cluster.plan import PIECE_SAMPLES, Plan
from manyvote.cluster.pool import CLOSE_SECONDS, Member, Phase, Pool
from manyvote.cluster.progress import Progress
from manyvote.cluster.publisher import Publisher
from manyvote.cluster.queue import left_to_faster
from manyvote.cluster.starts import Starts
from manyvote.jobs.errors import ManyvoteError
from manyvote.jobs.store.folder import Folder
from manyvote.jobs.store.manifest import EngineFacts, write_manifest
from manyvote.jobs.store.samples import published_path
from manyvote.jobs.voting.support import check_vote
from manyvote.workers.actor import Brief
from manyvote.workers.messages import Update

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_DRAIN_SECONDS = 2.0  # a stopped Ray job has 3 s between SIGTERM and SIGKILL
_HEAD_START_SECONDS = 10


class Sampling:
    def __init__(
        self,
        folder: Folder,
        brief: Brief,
        plan: Plan,
        progress: Progress,
        confirm_claim: Callable[[], None],
    ) -> None:
        self.queue = plan.queue()
        self._folder, self._brief, self._plan, self._progress = folder, brief, plan, progress
        self._manifest, self._job = brief.manifest, brief.manifest.job
        self._pool = Pool(brief)
        self._publisher = Publisher(folder, confirm_claim)
        self._starts = Starts()
        self._ticked = time.monotonic()
        self._sampling_seconds = 0.0
        self._stall_limit = self._job.workers.stall_seconds
        self._capacity = 256
        self._sharers = 1
        self._left_to_faster: dict[int, int] = {}
        self._lost: list[tuple[int, str | None]] = []
        self._waiting_for_room = False

    def run(self) -> None:
        self._pool.check_folder_is_shared()
        with deferred_interrupts() as interrupted:
            try:
                self._tick()
                while not interrupted() and (self._publisher.busy() or not self.queue.done):
                    timeout = 0.01 if self.queue.done else _TICK_SECONDS / 2
                    for member in self._pool.replies(timeout):
                        self._hear(member)
                    if time.monotonic() - self._ticked >= _TICK_SECONDS:
                        self._tick()
                self._account()
            finally:
                try:
                    self._drain()
                finally:
                    self._pool.close(0.3 if interrupted() else CLOSE_SECONDS)

    def _hear(self, member: Member) -> None:
        try:
            reply = result_of(member.call)
            if member.phase is Phase.LOADING:
                self._admit(reply)
        except (ManyvoteError, ray.exceptions.RayError) as error:
            self._failed(member, error)
            return
        match member.phase:
            case Phase.PLACING:
                self._pool.load(member, reply)
            case Phase.LOADING:
                self._starts.succeeded(member.node)
                log.debug("Worker %d is ready on node %s", member.number, member.node)
                member.enter(Phase.READY, member.actor.step.remote([], False))
                self._weigh_workers()
            case Phase.READY:
                self._commit(member, reply)
                self._feed(member, reply)
            case Phase.CLOSING:
                self._pool.remove(member)

    def _admit(self, facts: EngineFacts) -> None:
        if self._manifest.engine:
            check_same_engine(self._folder, self._manifest.engine, facts)
        if not self._starts.any_succeeded:
            for warning in facts.warnings:
                log.warning("%s", warning)
            check_vote(self._job, facts)
            self._manifest.engine = facts
            self._manifest.hardware = {
                "cluster": describe(self._pool.nodes),
                "device": facts.device,
            }
            write_manifest(self._folder, self._manifest)
            self._account()

    def _commit(self, member: Member, update: Update) -> None:
        for receipt in update.receipts:
            path = published_path(receipt.file) if receipt.file else None
            if self.queue.commit(member.number, receipt.reached, receipt.ended, path):
                if receipt.file:
                    self._publisher.publish(receipt.file)
                self._progress.examine(receipt.symptoms)
        if update.tokens > member.tokens:
            self.queue.saw_tokens()
        if update.tokens > member.tokens or update.samples > member.samples or not update.running:
            member.silent_seconds = 0
        self._progress.advance(update.tokens - member.tokens, update.samples - member.samples)
        member.tokens, member.samples = update.tokens, update.samples
        member.seconds_per_token, self._capacity = update.seconds_per_token, update.capacity

    def _feed(self, member: Member, update: Update) -> None:
        if update.crash:
            self._lose(member, update.crash)
            return
        too_slow = self.queue.waiting < self._left_to_faster.get(member.number, 0)
        pieces = [] if too_slow else self.queue.lease(member.number, update.room, self._sharers)
        if not (self.queue.held(member.number) or self.queue.waiting or self._lost):
            log.debug("Worker %d has nothing left to do, and is released", member.number)
            self._pool.release(member)
            return
        last = not pieces and (update.room > 0 or not self.queue.waiting)
        member.call = member.actor.step.remote([self._plan.assignment(p) for p in pieces], last)

    def _failed(self, member: Member, error: Exception) -> None:
        ours = isinstance(error, ManyvoteError)
        if not ours:
            log.debug("Worker %d: %s", member.number, error)
        if member.phase is Phase.CLOSING:
            self._pool.remove(member)
        elif not ours and (self._pool.is_gone(member.node) or getattr(error, "preempted", False)):
            self._lose(member, "its node is gone", blame=False)
        elif member.phase is not Phase.READY:
            self._did_not_start(member, error if ours else _cause(error))
        elif ours:
            self._pool.remove(member)
            raise error
        else:
            self._lose(member, _cause(error))

    def _did_not_start(self, member: Member, cause: Exception | str) -> None:
        self._pool.remove(member)
        said = f"{cause} (see {self._folder}/{self._brief.log_name(member.number)})"
        error = cause if isinstance(cause, ManyvoteError) else None
        if error is None or error.exit_status == 1:
            error = ManyvoteError(said)
        if self._starts.failed(member.node, error, died=isinstance(cause, str)):
            self._pool.avoid(member.node, math.inf)
        self._check_starts()
        log.warning("Worker %d did not start: %s", member.number, error)

    def _check_starts(self) -> None:
        pool = self._pool
        if not any(m.reserved and m.phase is not Phase.CLOSING for m in pool.members):
            self._starts.check([node.id for node in pool.nodes if pool.shape.slots(node)])

    def _lose(self, member: Member, cause: str, blame: bool = True) -> None:
        self._pool.remove(member)
        log.warning("Worker %d is lost, and its work goes to others: %s", member.number, cause)
        self._progress.status.workers_lost += 1
        self._lost.append((member.number, cause if blame else None))

    def _tick(self) -> None:
        elapsed = self._account()
        # A returned piece may point to its last file, so that must have been moved first.
        while self._lost and not self._publisher.busy():
            self.queue.lose(*self._lost.pop(0))
        for member in list(self._pool.members):
            member.silent_seconds += elapsed
            self._check_pulse(member)
        self._pool.resize(self._size())
        if not self.queue.waiting and not self._lost:
            for member in [m for m in self._pool.members if m.phase is not Phase.READY]:
                self._pool.release(member)
        self._check_starts()
        self._weigh_workers()
        self._say_if_waiting()

    def _account(self) -> float:
        """Time since the last call. Time that the driver itself was stopped is nobody's fault."""
        now = time.monotonic()
        elapsed, self._ticked = now - self._ticked, now
        if self._starts.any_succeeded:
            self._sampling_seconds += elapsed
            self._manifest.sampling_seconds += elapsed
        pool = self._pool
        self._progress.observe(
            self.queue,
            ready=pool.count(Phase.READY),
            starting=sum(
                m.reserved and m.phase in (Phase.PLACING, Phase.LOADING) for m in pool.members
            ),
            waiting=sum(not member.reserved for member in pool.members),
        )
        return min(elapsed, 4 * _TICK_SECONDS)

    def _check_pulse(self, member: Member) -> None:
        spec, silent = self._job.workers, member.silent_seconds
        if member.phase is Phase.READY and silent > self._stall_limit:
            self._lose(member, f"it made no token for {silent:.0f} s (workers.stall_seconds)")
            if not member.tokens:  # perhaps only a very long prefill
                self._stall_limit = min(2 * self._stall_limit, 4 * spec.stall_seconds)
        elif member.phase is Phase.LOADING and silent > spec.start_seconds:
            self._did_not_start(member, f"not ready after {silent:.0f} s (workers.start_seconds)")
        elif member.phase is Phase.CLOSING and silent > CLOSE_SECONDS:
            self._pool.remove(member)

    def _size(self) -> int:
        """No more workers than there is work for; past the usual number, a full batch for each."""
        ready, waiting = self._pool.count(Phase.READY), self.queue.waiting
        pieces = math.ceil(waiting / min(self._job.sampling.n, PIECE_SAMPLES))
        size = min(self._pool.usual_size(), ready + pieces)
        if most := self._job.workers.max_count:
            size = max(size, min(most, max(ready + waiting // self._capacity, min(pieces, 1))))
        return size

    def _weigh_workers(self) -> None:
        """At first, work is left for the workers that are about to be ready too."""
        early = self._sampling_seconds < _HEAD_START_SECONDS
        self._sharers = sum(
            member.phase is Phase.READY or (early and member.reserved)
            for member in self._pool.members
        )
        paces = {
            member.number: member.seconds_per_token
            for member in self._pool.members
            if member.phase is Phase.READY and member.seconds_per_token
        }
        self._left_to_faster = left_to_faster(paces, self._capacity)

    def _say_if_waiting(self) -> None:
        members = self._pool.members
        waiting = bool(self.queue.waiting) and not any(m.reserved or m.node for m in members)
        if waiting and not self._waiting_for_room:
            log.warning(
                "No worker can run. Waiting for a node with %s free; the cluster has %s.",
                self._pool.shape,
                describe(self._pool.nodes),
            )
        self._waiting_for_room = waiting

    def _drain(self) -> None:
        """On the way out for any reason, save what the workers have finished."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        ready = [member for member in self._pool.members if member.phase is Phase.READY]
        calls = [(m, call) for m in ready for call in (m.call, m.actor.drain.remote())]
        if calls:
            ray.wait(
                [call for _, call in calls], num_returns=len(calls), timeout=_DRAIN_SECONDS * 0.75
            )
        heard: set[Member] = set()
        for member, call in calls:
            if member not in heard:
                try:
                    self._commit(member, ray.get(call, timeout=0))
                except (ManyvoteError, ray.exceptions.RayError):
                    heard.add(member)  # a later receipt would leave a hole
        with suppress(ManyvoteError):
            while self._publisher.busy() and time.monotonic() < deadline:
                time.sleep(0.02)


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in str(error):
        return "its node ran out of memory"
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {error.cause}"
    if isinstance(error, ray.exceptions.RayActorError) and not getattr(
        error, "actor_init_failed", False
    ):
        return "its process died"
    return str(error).strip().rpartition("\n")[2]
