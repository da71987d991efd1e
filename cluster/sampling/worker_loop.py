"""The sampling stage: the loop between the runs and the pool.

A reply from a worker commits its receipts and earns it new tasks. A run that fails leaves, and the
others go on. On the way out, for any reason, every worker saves what it holds.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ray

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.interrupts import deferred_interrupts
from ...jobs.store.manifest import EngineFacts
from ...workers.messages import Reply
from ..ray.placement import describe
from ..ray.pool import Phase, Pool, WorkerHandle
from ..ray.supervisor import Supervisor
from ..ray.tasks import result_of
from .multiplexer import Multiplexer
from .run_sampler import ActiveRun

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_HEAD_START_SECONDS = 10


class Dispatcher:
    def __init__(self, pool: Pool, first: ActiveRun) -> None:
        self._pool, self._multiplexer = pool, Multiplexer()
        self._runs: list[ActiveRun] = []
        self._ticked = time.monotonic()
        self._sampling_seconds = 0.0
        self._capacity = 256
        self._follow(first)
        self.add(first)

    def accepts(self, run: ActiveRun) -> bool:
        """Whether these workers can serve it, and their batches will soon have room."""
        lead, pool = self._lead, self._pool
        certain = sum(share.scheduler.queue.certain_waiting for share in self._multiplexer.drawing)
        return (
            certain < self._capacity * max(len(pool.workers), pool.usual_size(), 1)
            and run.manifest.job.workers == lead.manifest.job.workers
            and pool.serves(run.engine)
        )

    def add(self, run: ActiveRun) -> None:
        self._runs.append(run)
        self._multiplexer.add(run.share)

    def run(self, bring_more: Callable[["Dispatcher"], bool] = lambda _: False) -> None:
        """Until no run is left. `bring_more` may add some, and says if one is about to come."""
        with deferred_interrupts() as interrupted:
            try:
                self._pool.begin(self._lead.context, self._lead.engine)
                self._tick()
                while self._runs and not interrupted():
                    self._poll()
                    self._multiplexer.expects_more = bring_more(self)
                    for run in self._take_ended():
                        run.ended.set()
            except Exception as error:
                for run in self._save_work(error):
                    run.ended.set()
            finally:
                if interrupted():
                    try:
                        self._save_work(None)
                    finally:
                        self._pool.close(0.3)
                else:
                    self._pool.end()

    def _poll(self) -> None:
        ending = any(run.queue.done or run.share.stopping for run in self._runs)
        for worker in self._pool.replies(0.01 if ending else 0.1):
            with self._supervising():
                self._hear(worker)
        if time.monotonic() - self._ticked >= _TICK_SECONDS:
            self._tick()

    def _take_ended(self) -> list[ActiveRun]:
        if ended := [run for run in self._runs if run.is_over()]:
            self._account()
        for run in ended:
            self._runs.remove(run)
            self._multiplexer.shares.remove(run.share)
        return ended

    def _follow(self, lead: ActiveRun) -> None:
        self._lead = lead
        self._supervisor = Supervisor(
            self._pool, lead.folder, lead.context, lead.starts, self._note_loss
        )
        self._pool.lead_with(lead.context)

    @contextmanager
    def _supervising(self) -> Iterator[None]:
        lead = next((run for run in self._runs if not run.share.stopping), self._lead)
        if lead is not self._lead:
            self._follow(lead)
        try:
            yield
        except ManyvoteError as error:
            lead.stop(error)

    def _hear(self, worker: WorkerHandle) -> None:
        try:
            reply = result_of(worker.call)
        except (ManyvoteError, ray.exceptions.RayError) as error:
            self._supervisor.failed(worker, error)
            return
        match worker.phase:
            case Phase.PLACING if self._multiplexer.drawing:
                self._pool.load(worker, reply)
            case Phase.PLACING | Phase.CLOSING:
                self._pool.remove(worker)
            case Phase.LOADING | Phase.READY:
                if self._open_runs(worker, reply):
                    self._commit(worker, reply)
                    self._feed(worker, reply)

    def _open_runs(self, worker: WorkerHandle, reply: Reply) -> bool:
        """False if the worker did not start."""
        is_new = worker.phase is Phase.LOADING
        for run in self._runs:
            outcome = reply.opened.get(run.context.name) or reply.errors.get(run.context.name)
            if outcome and (is_new or worker.number in run.share.joining):
                error = self._open(worker, run, outcome)
                if error and is_new:
                    self._supervisor.failed(worker, error)
                    return False
                if error:  # as the first run of a worker, it will be judged like any other
                    log.debug("Worker %d did not take %s: %s", worker.number, run.folder, error)
                    run.share.alone = True
        if is_new:
            log.debug("Worker %d is ready on node %s", worker.number, worker.node)
            self._pool.trust(worker.node)
            worker.enter(Phase.READY, worker.call)
            self._weigh_workers()
        return True

    def _open(
        self, worker: WorkerHandle, run: ActiveRun, outcome: EngineFacts | ManyvoteError
    ) -> ManyvoteError | None:
        """Returns an error that may be the worker's fault."""
        run.share.left(worker.number)
        run.met_engine = True
        if run.share.stopping:
            return None
        try:
            if isinstance(outcome, ManyvoteError):
                raise outcome
            with run.progress.display.speaking():
                run.admit(worker.number, outcome, describe(self._pool.nodes))
        except ManyvoteError as error:
            if run.starts.any_succeeded or not isinstance(error, InputError):
                return error
            run.stop(error)
        else:
            self._account()
            run.starts.succeeded(worker.node)
        return None

    def _commit(self, worker: WorkerHandle, reply: Reply) -> None:
        before, worker.last, self._capacity = worker.last.updates, reply, reply.capacity
        for name, update in reply.updates.items():
            if update.tokens > (before[name].tokens if name in before else 0):
                worker.made_tokens, worker.silent_seconds = True, 0
        updates = reply.updates.values()
        if any(u.finished for u in updates) or not any(u.running for u in updates):
            worker.silent_seconds = 0
        for run in (run for run in self._runs if worker.number in run.share.open_on):
            if error := reply.errors.get(run.context.name):
                run.share.left(worker.number)
                run.stop(error)
            else:
                with run.turn():
                    run.hear(worker.number, reply.updates[run.context.name])

    def _feed(self, worker: WorkerHandle, reply: Reply) -> None:
        if reply.crash:
            self._supervisor.lose(worker, reply.crash)
        elif call := self._multiplexer.next_call(worker.number, reply, worker.stopping):
            worker.call = worker.actor.step.remote(call)
        else:
            log.debug("Worker %d has nothing left to do, and is released", worker.number)
            self._pool.release(worker, keep=self._is_work_waiting())

    def _is_work_waiting(self) -> bool:
        return any(run.queue.waiting and not run.share.stopping for run in self._runs)

    def _note_loss(self, worker: int, crash: str | None) -> None:
        suspects = self._multiplexer.suspects(worker) if crash else []
        for run in self._runs:
            run.share.alone |= run.share in suspects
            with run.turn():
                run.lose(worker, crash if len(suspects) == 1 else None)

    def _tick(self) -> None:
        elapsed, pool = self._account(), self._pool
        with self._supervising():
            self._supervisor.check_pulses(elapsed)
            self._supervisor.leave_draining_nodes()
            drawing = self._multiplexer.drawing
            waiting = sum(share.scheduler.queue.waiting for share in drawing)
            shareable = sum(share.shareable for share in drawing)
            if drawing:
                self._supervisor.staff(waiting, shareable, self._capacity)
            if not shareable:
                for worker in [w for w in pool.workers if w.phase is not Phase.READY]:
                    pool.release(worker, keep=self._is_work_waiting())
        if not pool.keep_warm and not self._is_work_waiting():
            pool.dismiss_warm()
        self._weigh_workers()

    def _account(self) -> float:
        """Time since the last call. Time that the driver itself was stopped is nobody's fault.

        Runs divide it by their parts of the batches, so each one's speed reads like a lone run's.
        """
        now, pool = time.monotonic(), self._pool
        elapsed, self._ticked = now - self._ticked, now
        begun = [run for run in self._runs if run.starts.any_succeeded]
        parts = [sum(update.running for update in run.updates) for run in begun]
        for run, part in zip(begun, parts, strict=True):
            run.manifest.sampling_seconds += elapsed * (
                part / sum(parts) if any(parts) else 1 / len(begun)
            )
        self._sampling_seconds += elapsed * bool(begun)
        starting = pool.starting()
        for run in self._runs:
            run.progress.observe(
                run.queue,
                running=sum(update.running for update in run.updates),
                ready=len(run.share.open_on),
                starting=starting,
                waiting=sum(not worker.reserved for worker in pool.workers),
            )
        return min(elapsed, 4 * _TICK_SECONDS)

    def _weigh_workers(self) -> None:
        """At first, work is left for the workers that are about to be ready too."""
        early = self._sampling_seconds < _HEAD_START_SECONDS
        staying = [worker for worker in self._pool.workers if not worker.stopping]
        sharers = sum(w.phase is Phase.READY or (early and w.reserved) for w in staying)
        paces = {
            worker.number: worker.last.seconds_per_token
            for worker in staying
            if worker.phase is Phase.READY and worker.last.seconds_per_token
        }
        self._multiplexer.sharers = max(sharers, 1)
        self._multiplexer.weigh_workers(paces, self._capacity)

    def _save_work(self, error: Exception | None) -> list[ActiveRun]:
        """Workers write their checkpoints first, which a stopped Ray job's 3 s are enough for."""
        runs = list(self._runs)
        for worker in self._pool.workers:
            if worker.phase is Phase.READY:
                worker.stop()
        for run in runs:
            run.stop(error)
        while self._runs:
            self._poll()
            self._take_ended()
        return runs
