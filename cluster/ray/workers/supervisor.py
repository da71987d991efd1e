"""Keeping the right number of workers alive, and telling a lost worker from a broken set-up.

A worker that dies, or makes no token for too long, is killed and forgotten before its loss is
reported. So nothing that it writes afterwards is ever published.
"""

import logging
import math
from collections.abc import Callable

import ray

from ....jobs.errors import InputError, ManyvoteError
from ....jobs.store.storage.folder import Folder
from ....workers.messages import RunContext
from ..nodes import draining_nodes
from .pool import CLOSE_SECONDS, Pool
from .starts import Starts
from .worker_handle import Phase, WorkerHandle

log = logging.getLogger(__name__)

_WORTH_A_WORKER = 32  # samples, or one question's if it has fewer


class Supervisor:
    def __init__(
        self,
        pool: Pool,
        folder: Folder,
        run: RunContext,
        starts: Starts,
        on_loss: Callable[[int, str | None], None],
    ) -> None:
        """New workers begin with `run`, and an error raised here is that run's.

        `on_loss` gets a worker's number, and the cause if a question may be to blame.
        """
        self._pool, self._folder, self._run, self._on_loss = pool, folder, run, on_loss
        self._job = run.manifest.job
        self._starts = starts
        self._stall_limit = self._job.workers.stall_seconds

    def failed(self, worker: WorkerHandle, error: Exception) -> None:
        """Handle an error that the worker's call raised, whether it is ours or Ray's."""
        ours = isinstance(error, ManyvoteError)
        if not ours:
            log.debug("Worker %d: %s", worker.number, error)
        if worker.phase is Phase.CLOSING:
            self._pool.remove(worker)
        elif not ours and self._is_node_gone(worker, error):
            self.lose(worker, "its node is gone", blame=False)
        elif worker.phase is not Phase.READY:
            self._did_not_start(worker, error if ours else _cause(error))
        else:
            self.lose(worker, _cause(error))

    def crashed(self, worker: WorkerHandle, cause: str) -> None:
        """Handle the death of a worker's engine, which the loss of another node also causes."""
        if worker.followers and self._pool.has_lost_a_node(worker):
            self.lose(worker, "one of its nodes is gone", blame=False)
        else:
            self.lose(worker, cause)

    def _is_node_gone(self, worker: WorkerHandle, error: Exception) -> bool:
        return self._pool.has_lost_a_node(worker) or getattr(error, "preempted", False)

    def lose(self, worker: WorkerHandle, cause: str, blame: bool = True) -> None:
        self._pool.remove(worker)
        log.warning("Worker %d is lost, and its work goes to others: %s", worker.number, cause)
        blames_question = blame and not self._blame_drafts(worker)
        self._on_loss(worker.number, cause if blames_question else None)

    def _blame_drafts(self, worker: WorkerHandle) -> bool:
        """Return whether drafts may have broken this worker. If so, later workers do not draft."""
        if worker.may_draft and not self._pool.drafts_failed:
            log.warning("Speculation may be the cause, so new workers run without it.")
            self._pool.drafts_failed = True
        return worker.may_draft

    def check_pulses(self, elapsed: float) -> None:
        """Give up the workers that have been silent for too long, or have lost a node."""
        spec = self._job.workers
        for worker in list(self._pool.workers):
            worker.silent_seconds += elapsed
            silent = worker.silent_seconds
            if fault := worker.take_follower_fault():
                self._follower_failed(worker, fault)
            elif worker.phase is Phase.READY and silent > self._stall_limit:
                self.lose(worker, f"it made no token for {silent:.0f} s (workers.stall_seconds)")
                if not worker.made_tokens:  # perhaps only a very long prefill
                    self._stall_limit = min(2 * self._stall_limit, 4 * spec.stall_seconds)
            elif worker.phase is Phase.LOADING and silent > (
                self._stall_limit if worker.kept_from is Phase.READY else spec.start_seconds
            ):
                self._did_not_start(worker, f"not ready in {silent:.0f} s (workers.start_seconds)")
            elif worker.phase is Phase.CLOSING and silent > CLOSE_SECONDS:
                self._pool.remove(worker)

    def _follower_failed(self, worker: WorkerHandle, fault: Exception) -> None:
        """Handle a fault on one of the worker's other nodes.

        The first node has every token of its samples, and can save them without the others.
        """
        if worker.phase is Phase.READY and self._is_node_gone(worker, fault):
            log.warning("Worker %d hands over its work: one of its nodes is gone.", worker.number)
            worker.stop()
        else:
            self.failed(worker, fault)

    def make_way(self, can_continue: bool) -> None:
        """Give up the workers on draining nodes, and those whose GPUs go to another job.

        Unless a sample `can_continue` from its checkpoint, a worker that yields finishes its own.
        """
        draining = draining_nodes()
        for worker in list(self._pool.workers):
            is_draining = not draining.isdisjoint(worker.nodes)
            if worker.reservation.is_leaving or not (is_draining or worker.reservation.must_yield):
                continue
            if worker.phase is not Phase.READY:
                self._pool.remove(worker)
                continue
            why = "its node is draining" if is_draining else "another job needs its GPUs"
            log.warning("Worker %d hands over its work: %s.", worker.number, why)
            worker.stop(at_once=can_continue or is_draining)

    def staff(self, waiting: int, shareable: int, batch: int) -> None:
        """Start as many workers as there are samples for.

        Each worker past the usual number needs a full batch of waiting samples. `shareable` counts
        the samples that wait, and those that another worker could take over.
        """
        pool, enough = self._pool, min(self._job.sampling.n, _WORTH_A_WORKER)
        ready = sum(w.phase is Phase.READY and not w.stopping for w in pool.workers)
        more = math.ceil(waiting / enough)
        size = min(pool.usual_size(), max(ready + more, math.ceil(shareable / enough)))
        if most := self._job.workers.max_count:
            size = max(size, min(most, max(ready + waiting // batch, min(more, 1))))
        # With no node that fits, one worker is still wanted, so that the wait is explained.
        pool.resize(max(size, min(more, 1)))
        self._check_starts()

    def _did_not_start(self, worker: WorkerHandle, cause: Exception | str) -> None:
        self._pool.remove(worker)
        if worker.kept_from and not isinstance(cause, InputError):  # a new worker may start
            log.debug("Worker %d did not last between runs: %s", worker.number, cause)
            return
        if isinstance(cause, InputError) and worker.opens != self._run.name:
            return  # the error belongs to a run that has since ended
        # A worker on one node retries without drafts by itself, unless the fault killed it.
        if worker.may_draft and (isinstance(cause, str) or worker.followers):
            log.warning("Worker %d did not start: %s", worker.number, cause)
            self._blame_drafts(worker)
            return
        error = cause
        if not isinstance(error, InputError):
            error = ManyvoteError(
                f"{cause} (see {self._folder}/{self._run.log_name(worker.number)})"
            )
        for node in worker.nodes:
            if self._starts.failed(node, error, died=isinstance(cause, str)):
                self._pool.avoid(node, math.inf)
        self._check_starts()
        log.warning("Worker %d did not start: %s", worker.number, error)

    def _check_starts(self) -> None:
        pool = self._pool
        if all(worker.phase is Phase.CLOSING for worker in pool.workers):
            candidates = [node.id for node in pool.nodes if pool.resources.parts_on(node)]
            self._starts.check(candidates, pool.resources.nodes)


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in str(error):
        return "its node ran out of memory"
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {error.cause}"
    never_ran = getattr(error, "actor_init_failed", False)
    if isinstance(error, ray.exceptions.RayActorError) and not never_ran:
        return "its process died"
    return str(error).strip().rpartition("\n")[2]
