"""Keeps the right number of workers alive, and tells a lost worker from a broken set-up.

A worker that dies, or makes no token for too long, is killed and forgotten before anyone hears of
it, so nothing that it writes afterwards is ever published.
"""

import logging
import math
from collections.abc import Callable

import ray

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.store.storage.folder import Folder
from ...workers.messages import RunContext
from .placement import describe
from .pool import CLOSE_SECONDS, Phase, Pool, WorkerHandle
from .starts import Starts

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
        self._waiting_for_node = False

    def failed(self, worker: WorkerHandle, error: Exception) -> None:
        """Handle an error that the worker's call raised, whether it is ours or Ray's."""
        ours = isinstance(error, ManyvoteError)
        if not ours:
            log.debug("Worker %d: %s", worker.number, error)
        if worker.phase is Phase.CLOSING:
            self._pool.remove(worker)
        elif not ours and (self._pool.is_gone(worker.node) or getattr(error, "preempted", False)):
            self.lose(worker, "its node is gone", blame=False)
        elif worker.phase is not Phase.READY:
            self._did_not_start(worker, error if ours else _cause(error))
        else:
            self.lose(worker, _cause(error))

    def lose(self, worker: WorkerHandle, cause: str, blame: bool = True) -> None:
        self._pool.remove(worker)
        log.warning("Worker %d is lost, and its work goes to others: %s", worker.number, cause)
        blames_question = blame and not self._blame_drafts(worker)
        self._on_loss(worker.number, cause if blames_question else None)

    def _blame_drafts(self, worker: WorkerHandle) -> bool:
        """If drafts may have broken this worker, start the later ones without. Return whether."""
        if worker.may_draft and not self._pool.drafts_failed:
            log.warning("Speculation may be the cause, so new workers run without it.")
            self._pool.drafts_failed = True
        return worker.may_draft

    def check_pulses(self, elapsed: float) -> None:
        spec = self._job.workers
        for worker in list(self._pool.workers):
            worker.silent_seconds += elapsed
            silent = worker.silent_seconds
            if worker.phase is Phase.READY and silent > self._stall_limit:
                self.lose(worker, f"it made no token for {silent:.0f} s (workers.stall_seconds)")
                if not worker.made_tokens:  # perhaps only a very long prefill
                    self._stall_limit = min(2 * self._stall_limit, 4 * spec.stall_seconds)
            elif worker.phase is Phase.LOADING and silent > (
                self._stall_limit if worker.kept_from is Phase.READY else spec.start_seconds
            ):
                self._did_not_start(worker, f"not ready in {silent:.0f} s (workers.start_seconds)")
            elif worker.phase is Phase.CLOSING and silent > CLOSE_SECONDS:
                self._pool.remove(worker)

    def leave_draining_nodes(self) -> None:
        for worker in self._pool.on_draining_nodes():
            if worker.phase is Phase.READY and not worker.stopping:
                log.warning("Worker %d hands over its work: its node is draining.", worker.number)
                worker.stop()
            elif worker.phase in (Phase.PLACING, Phase.LOADING):
                self._pool.remove(worker)

    def staff(self, waiting: int, shareable: int, batch: int) -> None:
        """Start as many workers as there are samples for.

        Past the usual number, each needs a batch.

        `shareable` samples are those that wait, and those that another worker could take over.
        """
        pool, enough = self._pool, min(self._job.sampling.n, _WORTH_A_WORKER)
        ready, more = pool.count(Phase.READY), math.ceil(waiting / enough)
        size = min(pool.usual_size(), max(ready + more, math.ceil(shareable / enough)))
        if most := self._job.workers.max_count:
            size = max(size, min(most, max(ready + waiting // batch, min(more, 1))))
        pool.resize(size)
        self._check_starts()
        no_node = bool(waiting) and not any(w.reserved or w.node for w in pool.workers)
        if no_node and not self._waiting_for_node:
            log.warning(
                "No worker can run. Waiting for a node with %s free; the cluster has %s.",
                pool.resources,
                describe(pool.nodes),
            )
        self._waiting_for_node = no_node

    def _did_not_start(self, worker: WorkerHandle, cause: Exception | str) -> None:
        self._pool.remove(worker)
        if worker.kept_from and not isinstance(cause, InputError):  # a new one may well start
            log.debug("Worker %d did not last between runs: %s", worker.number, cause)
            return
        if isinstance(cause, InputError) and worker.opens != self._run.name:
            return  # of a run that has ended since
        if isinstance(cause, str) and worker.may_draft:  # it would have handled any other fault
            log.warning("Worker %d did not start: %s", worker.number, cause)
            self._blame_drafts(worker)
            return
        error = cause
        if not isinstance(error, InputError):
            error = ManyvoteError(
                f"{cause} (see {self._folder}/{self._run.log_name(worker.number)})"
            )
        if self._starts.failed(worker.node, error, died=isinstance(cause, str)):
            self._pool.avoid(worker.node, math.inf)
        self._check_starts()
        log.warning("Worker %d did not start: %s", worker.number, error)

    def _check_starts(self) -> None:
        pool = self._pool
        if not any(w.reserved and w.phase is not Phase.CLOSING for w in pool.workers):
            self._starts.check(
                [node.id for node in pool.nodes if pool.resources.workers_per_node(node)]
            )


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in str(error):
        return "its node ran out of memory"
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {error.cause}"
    never_ran = getattr(error, "actor_init_failed", False)
    if isinstance(error, ray.exceptions.RayActorError) and not never_ran:
        return "its process died"
    return str(error).strip().rpartition("\n")[2]
