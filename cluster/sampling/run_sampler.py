"""The one object that stands for a run while it samples. It needs no Ray.

A worker's update goes in, and its next task comes out. On the way the queue learns of ballots,
receipts are published, and checkpoints are kept until their samples are stored. However the run
ends, its workers first get some seconds to save what they hold.
"""

import logging
import math
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ...jobs.errors import Failure, ManyvoteError
from ...jobs.model.engine_config import EngineConfig
from ...jobs.runs.plan import Plan
from ...jobs.runs.preparing.resume_check import check_same_context, check_same_engine
from ...jobs.sample import Prompt, SampleKey
from ...jobs.store.contents.samples import published_path
from ...jobs.store.manifest import EngineFacts, write_manifest
from ...jobs.voting.running_vote import RunningVote
from ...jobs.voting.stopping import Stopper
from ...jobs.voting.support import check_vote
from ...workers.environment import Environment
from ...workers.messages import Assignment, Receipt, RunContext, Task, Update
from ..progress.status import Progress
from ..progress.time_left import QueueCounts
from ..ray.workers.starts import Starts, check_memory
from .checkpoint_index import CheckpointIndex
from .publisher import Publisher
from .queue.blame import BrokenSetupError, NaNWatch
from .queue.leases import Queue
from .queue.question import OpenQuestion

log = logging.getLogger(__name__)

# Saving goes on while it makes progress, and ends within Kubernetes' 30 s of grace.
_QUIET_SECONDS, _SAVING_SECONDS = 5, 25
_STOPS_SECONDS = 10
_STOPS_A_SECOND = 100_000
"""A run of over a million questions saves its stops less often, since the file grows with them."""


class RunSampler:
    def __init__(self, plan: Plan, progress: Progress, engine: EngineConfig | None = None) -> None:
        """`engine` may be wider than the run's own, so that other runs can share it."""
        self.plan, self.progress = plan, progress
        self.folder, self.manifest, self.job = plan.folder, plan.manifest, plan.run.job
        self.engine = engine or EngineConfig.of(self.job)
        probe = f"staging/probe-{uuid.uuid4().hex}"
        self.folder.write_bytes(probe, b"")
        environment = Environment.of(self.job, self.folder.location)
        self.context = RunContext(
            self.folder.location, self.manifest, probe, progress.attempt, environment
        )
        self.name = self.context.name
        self.queue = _queue_of(plan)
        self.starts = Starts()
        self.met_engine = False
        """Whether an engine has loaded, and taken or refused the run."""
        self.may_join = True
        """Whether the run may join workers that other runs have started."""
        self.runs_alone = self.queue.has_crashed_before
        """The run may harm an engine, so it waits until it is first, and then draws by itself."""
        self.takes_new_workers = plan.can_continue
        """Whether one more worker could take over running samples. False once one was left idle."""
        self.stopping = False
        """The run draws no more, and its workers are saving what they hold."""
        self.open_on: set[int] = set()
        self.joining: set[int] = set()
        self.known_to: set[int] = set()
        """The workers that have had their first chance to take over the run's running samples."""
        self.ended = threading.Event()
        self._publisher = Publisher(self.folder, self.plan.run.confirm_claim)
        self._checkpoints = CheckpointIndex(plan)
        self._updates: dict[int, Update] = {}
        self._prompts: dict[int, Prompt] = {}
        self._error: Exception | None = None
        self._nan_watch = NaNWatch()
        self._warned: set[str] = set()
        self._stops_changed = False
        now = time.monotonic()
        self._quiet_since = self._stopped_at = self._saved_work_at = self._saved_stops_at = now

    @contextmanager
    def isolating_errors(self) -> Iterator[None]:
        """Attribute log messages to this run. An exception stops this run only."""
        with self.progress.display.active():
            try:
                yield
            except Exception as error:
                self.stop(error)

    def stop(self, error: Exception | None = None) -> None:
        if not self.stopping:
            self.stopping, self._error = True, error
            self._stopped_at = self._saved_work_at = time.monotonic()
            self._tidy(now=True)

    @property
    def shareable(self) -> int:
        """How many samples one more worker could draw or take over."""
        return self.queue.unfinished if self.takes_new_workers else self.queue.waiting

    @property
    def running(self) -> int:
        """How many of the run's samples are in its workers' batches."""
        return sum(self._updates[worker].running for worker in self.open_on)

    @property
    def seconds_to_finish(self) -> float:
        """Guess how long the unfinished samples take, if each is as long as the mean so far."""
        status = self.progress.status
        if not (status.samples_done and status.tokens_per_second):
            return math.inf
        return (
            self.queue.unfinished * status.tokens / status.samples_done / status.tokens_per_second
        )

    @property
    def _uses_gpus(self) -> bool:
        engine = self.manifest.engine
        return bool(self.job.engine.traits.loads_weights and engine and engine.is_on_gpu)

    def add_time(self, seconds: float, share: float, gpus: float) -> None:
        """Count time in which the run had a `share` of the ready workers, which hold `gpus`."""
        self.manifest.sampling_seconds += seconds * share
        if self._uses_gpus:
            self.manifest.gpu_time.seconds += seconds * share * gpus
            self.manifest.gpu_time.sample_seconds += seconds * self.running

    def admit(self, worker: int, facts: EngineFacts, cluster: str) -> None:
        """Open the run on a worker.

        Raise if the worker's engine would not draw the samples that the run needs.
        """
        first, stored = not self.starts.any_succeeded, self.manifest.engine
        check_memory(facts, stored, self.plan.longest_sequence)
        if stored:
            # A run keeps the columns that it began with, though its server may now give more.
            gives_more = (stored.capture, facts.capture) == ("off", "logprobs")
            capture = stored.capture if gives_more else facts.capture
            facts = facts.model_copy(update={"capture": capture, "token_bytes": stored.token_bytes})
            longest = None if first else self.plan.longest_sequence
            check_same_engine(self.folder, stored, facts, longest)
        for warning in facts.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        if first:
            if stored and stored.context != facts.context:
                check_same_context(self.folder, facts.context)
            check_vote(self.job, facts)
            self.manifest.engine = facts
            self.manifest.hardware = {"cluster": cluster, "device": facts.device}
            write_manifest(self.folder, self.manifest)
        self._updates[worker] = Update()
        self.joining.discard(worker)
        self.open_on.add(worker)

    def leave(self, worker: int) -> None:
        self.joining.discard(worker)
        self.open_on.discard(worker)

    def lose(self, worker: int, crash: str | None) -> None:
        """Take back a dead worker's leases. `crash` is the cause, if a question may be to blame."""
        was_open = worker in self.open_on
        self.leave(worker)
        if was_open and not self.stopping:
            self.progress.status.workers_lost += 1
            self.queue.lose(worker, crash)
            self._close_questions()

    def handle_update(self, worker: int, update: Update) -> None:
        queue, checkpoints = self.queue, self._checkpoints
        before, self._updates[worker] = self._updates[worker], update
        if (tokens := update.tokens - before.tokens) > 0:
            queue.blame.saw_tokens()
            made, steps = self.manifest.step_counts
            new_steps = tokens - (update.drafts_kept - before.drafts_kept)
            self.manifest.step_counts = made + tokens, steps + new_steps
            self.manifest.gpu_time.tokens += tokens if self._uses_gpus else 0
        self.progress.advance(tokens, len(update.finished))
        for key, segment in update.segments:
            checkpoints.note_file(segment.file)
            if queue.holds(worker, key):
                checkpoints.extend(key, segment)
        if not update.crash:  # tokens saved from a crash may cause the next crash
            queue.progressed(worker, [k for k, _ in update.segments if queue.holds(worker, k)])
        queue.finished(worker, update.finished)
        committed = [receipt for receipt in update.receipts if self._commit(worker, receipt)]
        if not update.crash:  # released samples would escape the blame for the crash
            for key, drawn, refusal in update.released:
                if refusal:  # the sample's checkpoint may be the cause
                    checkpoints.forget(key)
                self._count_aborted(drawn - checkpoints.tokens(key))
            queue.release(worker, {key: refusal for key, _, refusal in update.released})
        self._close_questions()
        if update.receipts or update.segments:
            self._saved_work_at = time.monotonic()
        for receipt in committed:
            self.progress.warn_of(receipt.symptoms)
            self._nan_watch.add(receipt.keys, receipt.symptoms)
        self._nan_watch.check()
        self._explain_wait(None if tokens > 0 else update.waits_because)

    def task(self, worker: int, keys: Iterable[SampleKey]) -> Task:
        """Return the task for samples that have just been leased to the worker."""
        by_row = defaultdict(list)
        for row, index in keys:
            by_row[row].append(index)
        assignments = [self._assignment(row, indices) for row, indices in by_row.items()]
        return Task(assignments, self.queue.take_recalls(worker))

    def show_progress(self, starting: Sequence[str], waiting: int) -> None:
        """Update the run's status.

        `starting` has the activity of each loading worker, and `waiting` counts the unplaced ones.
        """
        queue = self.queue
        counts = QueueCounts(
            queue.questions_begun,
            queue.questions_ended,
            len(queue.failed),
            queue.waiting,
            queue.unfinished,
            queue.retries,
        )
        self.progress.observe(counts, self.running, len(self.open_on), starting, waiting)

    def is_over(self) -> bool:
        """Whether every sample is stored, or the run has stopped and saved what it could."""
        self._tidy()
        if not self.stopping:
            with self.isolating_errors():
                if not self._publisher.busy() and self.queue.done:
                    self._nan_watch.check(self.manifest.questions)
                    return True
            return False
        deadline = min(self._saved_work_at + _QUIET_SECONDS, self._stopped_at + _SAVING_SECONDS)
        busy = bool(self.open_on)
        with suppress(ManyvoteError):
            self._tidy(now=not busy)
            busy |= self._publisher.busy()
        if busy and time.monotonic() < deadline:
            return False
        everything = not (busy or self._publisher.failed or self.queue.leased)
        self.progress.note_saved(everything, self._checkpoints.lengths())
        return True

    def finish(self) -> dict[int, Failure]:
        """Once the run has ended, raise what stopped it, or return the questions that failed."""
        if self._error:
            raise self._error
        self.progress.end_sampling()
        self.plan.run.confirm_claim()
        write_manifest(self.folder, self.manifest)
        self.plan.save_stops()
        for name in self.folder.files("staging"):
            if not name.endswith(".tmp"):  # such a file may be the heartbeat's, about to be renamed
                self.folder.delete(name)
        failed = self.queue.failed
        if len(failed) == len(self.plan.rows) > 1 and not self.folder.files("samples"):
            raise BrokenSetupError(next(iter(failed.values())).message)
        return failed

    def _commit(self, worker: int, receipt: Receipt) -> bool:
        """Publish a staged file, if its samples are still leased to the worker that wrote it."""
        if not self.queue.commit(worker, receipt.keys):
            return False
        self._publisher.publish(f"staging/{receipt.file}", published_path(receipt.file))
        self.progress.accuracy.stored(receipt.answers)
        for key in receipt.keys:
            self._checkpoints.forget(key)
        return True

    def _assignment(self, row: int, indices: list[int]) -> Assignment:
        prompt = self._prompts.get(row) or self.plan.prompt(row)
        if len(indices) < self.job.sampling.n:  # others may follow
            self._prompts[row] = prompt
        chains = {i: list(chain) for i in indices if (chain := self._checkpoints.chain((row, i)))}
        return Assignment(prompt, indices, chains, self.plan.inherited(row, indices))

    def _close_questions(self) -> None:
        for question in self.queue.take_ended():
            self._prompts.pop(question.row, None)
            self.progress.accuracy.ended(question.row, question.needed)
            if question.vote and not question.failed:
                self.plan.used[question.row], self._stops_changed = question.needed, True
                self._count_aborted(self._checkpoints.forget_question(question.row))

    def _count_aborted(self, tokens: int) -> None:
        if tokens > 0:
            self.plan.aborted_tokens += tokens
            self._stops_changed = True

    def _tidy(self, now: bool = False) -> None:
        """Delete the checkpoints that no sample uses, and save the stops every few seconds."""
        if unused := self._checkpoints.take_unused():
            self._publisher.delete(unused)
        pause = max(_STOPS_SECONDS, self.manifest.questions / _STOPS_A_SECOND)
        if self._stops_changed and (now or time.monotonic() - self._saved_stops_at > pause):
            self._saved_stops_at, self._stops_changed = time.monotonic(), False
            self._publisher.after_all(self.plan.save_stops)

    def _explain_wait(self, cause: str | None) -> None:
        now = time.monotonic()
        if cause and now - self._quiet_since < self.job.workers.stall_seconds:
            return
        if cause:
            log.warning("Still waiting for tokens: %s.", cause)
        self._quiet_since = now


def _queue_of(plan: Plan) -> Queue:
    kind, rule, sampling = plan.manifest.kind, plan.run.job.stopping, plan.run.job.sampling
    questions = (
        OpenQuestion(
            row, cap, missing, RunningVote(kind, rule, cap, ballots) if plan.has_rule else None
        )
        for row, cap, missing, ballots in plan.questions()
    )
    certain_share = Stopper(rule, sampling.n).needed / sampling.n
    return Queue(
        questions, plan.samples, plan.failed_before(), certain_share, sampling.use_beam_search
    )
