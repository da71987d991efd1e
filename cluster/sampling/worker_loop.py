"""The loop between the runs that share an engine and its workers.

A reply from a worker commits its receipts and earns it new tasks. A run that fails leaves, and the
others go on.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.store.manifest import EngineFacts
from ...workers.messages import Reply
from ..ray.metrics import Metrics
from ..ray.placement import describe
from ..ray.workers.pool import Pool
from ..ray.workers.supervisor import Supervisor
from ..ray.workers.worker_handle import Phase, WorkerHandle
from .multiplexer import Multiplexer, Upcoming
from .run_sampler import RunSampler

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_HEAD_START_SECONDS = 10


class WorkerLoop:
    def __init__(self, pool: Pool, runs: list[RunSampler]) -> None:
        """The caller may append to `runs` between steps. A run that has ended is removed."""
        self._pool, self.runs = pool, runs
        self._multiplexer, self._metrics = Multiplexer(runs), Metrics()
        self._keeps_workers = self._has_more_runs = False
        self._ticked = time.monotonic()
        self._sampling_seconds = 0.0
        self._capacity = 256
        self._lead_with(runs[0])

    def start(self) -> None:
        self._pool.begin(self._lead.context, self._lead.engine)
        self._tick()

    def has_room_for(self, run: RunSampler) -> bool:
        """Whether these workers can serve the run, and their batches will soon have room."""
        pool = self._pool
        certain = sum(each.queue.certain_waiting for each in self._multiplexer.drawing)
        return (
            certain < self._capacity * max(len(pool.workers), pool.usual_size(), 1)
            and run.job.workers == self._lead.job.workers
            and pool.serves(run.engine)
        )

    def step(self, keeps_workers: bool = False, upcoming: Upcoming = Upcoming.NOTHING) -> None:
        """Answer the replies that have come, and end the runs that are over.

        With `keeps_workers`, a worker that has nothing left stays warm. While a run is being
        prepared, no other draws ahead.
        """
        self._keeps_workers, self._has_more_runs = keeps_workers, upcoming is not Upcoming.NOTHING
        self._multiplexer.expects_more = upcoming is Upcoming.PREPARING
        ending = any(run.queue.done or run.stopping for run in self.runs)
        for worker in self._pool.replies(0.01 if ending else 0.1):
            with self._supervising():
                self._handle_reply(worker)
        if time.monotonic() - self._ticked >= _TICK_SECONDS:
            self._tick()
        if ended := [run for run in self.runs if run.is_over()]:
            self._account_for_time()
        for run in ended:
            self.runs.remove(run)
            run.ended.set()

    def stop(self, error: Exception | None = None) -> None:
        """Stop every run. Workers write checkpoints first, which takes under Ray's 3 s of grace."""
        for worker in self._pool.workers:
            if worker.phase is Phase.READY:
                worker.stop()
        for run in self.runs:
            run.stop(error)

    def _lead_with(self, lead: RunSampler) -> None:
        """Open new workers with this run from now on, and count their faults as its own."""
        self._lead = lead
        self._supervisor = Supervisor(
            self._pool, lead.folder, lead.context, lead.starts, self._multiplexer.lose
        )
        self._pool.lead_with(lead.context)

    @contextmanager
    def _supervising(self) -> Iterator[None]:
        """Stop the leading run if its workers cannot be kept going."""
        lead = next((run for run in self.runs if not run.stopping), self._lead)
        if lead is not self._lead:
            self._lead_with(lead)
        try:
            yield
        except ManyvoteError as error:
            lead.stop(error)

    def _handle_reply(self, worker: WorkerHandle) -> None:
        reply = worker.result()
        if isinstance(reply, Exception):
            self._supervisor.failed(worker, reply)
            return
        match worker.phase:
            case Phase.PLACING if self._multiplexer.drawing:
                self._pool.place(worker, reply)
                self._pool.open(worker)
            case Phase.PLACING | Phase.CLOSING:
                self._pool.remove(worker)
            case Phase.LOADING | Phase.READY:
                if self._open_runs(worker, reply):
                    self._pass_on_updates(worker, reply)
                    self._feed(worker, reply)

    def _open_runs(self, worker: WorkerHandle, reply: Reply) -> bool:
        """Admit the runs that the worker has just opened. Return False if it did not start."""
        is_new = worker.phase is Phase.LOADING
        for run in self.runs:
            outcome = reply.opened.get(run.name) or reply.errors.get(run.name)
            if outcome and (is_new or worker.number in run.joining):
                error = self._open(worker, run, outcome)
                if error and is_new:
                    self._supervisor.failed(worker, error)
                    return False
                if error:  # the run waits to be alone on a worker, where the cause can be found
                    log.debug("Worker %d did not take %s: %s", worker.number, run.folder, error)
                    run.runs_alone = True
        if is_new:
            log.debug("Worker %d is ready on node %s", worker.number, worker.nodes[0])
            self._pool.note_ready(worker)
            self._weigh_workers()
        return True

    def _open(
        self, worker: WorkerHandle, run: RunSampler, outcome: EngineFacts | ManyvoteError
    ) -> ManyvoteError | None:
        """Admit the worker to a run. Return any error that may be the worker's fault."""
        run.leave(worker.number)
        run.met_engine = True
        if run.stopping:
            return None
        try:
            if isinstance(outcome, ManyvoteError):
                raise outcome
            worker.may_draft &= outcome.drafts
            with run.progress.display.active():
                run.admit(worker.number, outcome, describe(self._pool.nodes))
        except ManyvoteError as error:
            if run.starts.any_succeeded or not isinstance(error, InputError):
                return error
            run.stop(error)
        else:
            self._account_for_time()
            for node in worker.nodes:
                run.starts.succeeded(node)
        return None

    def _pass_on_updates(self, worker: WorkerHandle, reply: Reply) -> None:
        before, worker.last, self._capacity = worker.last.updates, reply, reply.capacity
        for name, update in reply.updates.items():
            if update.tokens > (before[name].tokens if name in before else 0):
                worker.made_tokens, worker.silent_seconds = True, 0
        updates = reply.updates.values()
        if any(u.finished for u in updates) or not any(u.running for u in updates):
            worker.silent_seconds = 0
        for run in (run for run in self.runs if worker.number in run.open_on):
            if error := reply.errors.get(run.name):
                run.leave(worker.number)
                run.stop(error)
            else:
                with run.isolating_errors():
                    run.handle_update(worker.number, reply.updates[run.name])

    def _feed(self, worker: WorkerHandle, reply: Reply) -> None:
        if reply.crash:
            self._supervisor.crashed(worker, reply.crash)
        elif call := self._multiplexer.next_call(worker.number, reply, worker.stopping):
            worker.step(call)
        else:
            log.debug("Worker %d has nothing left to do, and is released", worker.number)
            self._pool.release(worker, keep=self._may_need_workers())

    def _may_need_workers(self) -> bool:
        return self._keeps_workers or any(r.queue.waiting and not r.stopping for r in self.runs)

    def _tick(self) -> None:
        elapsed, pool = self._account_for_time(), self._pool
        with self._supervising():
            self._supervisor.check_pulses(elapsed)
            drawing = self._multiplexer.drawing
            waiting = sum(run.queue.waiting for run in drawing)
            shareable = sum(run.shareable for run in drawing)
            left = None if self._has_more_runs else sum(run.seconds_to_finish for run in drawing)
            pool.reservations.turns.seconds_left = left
            if drawing:
                self._supervisor.staff(waiting, shareable, self._capacity)
            self._supervisor.make_way(all(run.plan.can_continue for run in self.runs))
            if not shareable:
                for worker in [w for w in pool.workers if w.phase is not Phase.READY]:
                    pool.release(worker, keep=self._may_need_workers())
        if not self._may_need_workers():
            pool.dismiss_warm()
        self._weigh_workers()

    def _account_for_time(self) -> float:
        """Divide the time since the last call among the runs, show their progress, and return it.

        A run's part of the time is its share of the batches, so its speed is comparable to a lone
        run's. The time returned is capped, since a pause of the driver itself is no worker's fault.
        """
        now, pool = time.monotonic(), self._pool
        elapsed, self._ticked = now - self._ticked, now
        # Time in the cluster's queue is no part of a run's speed.
        is_queued = not pool.workers and any(run.queue.unfinished for run in self.runs)
        begun = [run for run in self.runs if run.starts.any_succeeded and not is_queued]
        running = sum(run.running for run in begun)
        for run in begun:
            share = run.running / running if running else 1 / len(begun)
            gpus = pool.count(Phase.READY) * pool.resources.gpus * pool.resources.nodes
            run.add_time(elapsed, share, gpus)
        if begun:
            self._sampling_seconds += elapsed
        starting, unplaced = pool.starting(), pool.reservations.lacking
        for run in self.runs:
            run.show_progress(starting, unplaced)
            self._metrics.export(run.job.name, run.progress.status)
        return min(elapsed, 4 * _TICK_SECONDS)

    def _weigh_workers(self) -> None:
        """Tell the multiplexer how many workers share the work, and how fast each is.

        Early in the run, workers that are still loading count too.
        """
        early = self._sampling_seconds < _HEAD_START_SECONDS
        staying = [worker for worker in self._pool.workers if not worker.stopping]
        sharing = sum(w.phase is Phase.READY or early for w in staying)
        paces = {
            worker.number: worker.last.seconds_per_token
            for worker in staying
            if worker.phase is Phase.READY and worker.last.seconds_per_token
        }
        self._multiplexer.worker_count = max(sharing, 1)
        self._multiplexer.weigh_workers(paces, self._capacity)
