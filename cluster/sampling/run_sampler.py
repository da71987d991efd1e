"""One run while it samples: what the driver does with its workers' updates, and how it ends.

However it ends, its workers first get some seconds to save what they hold.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...jobs.errors import ManyvoteError
from ...jobs.model.engine_config import EngineConfig
from ...jobs.runs.plan import Plan
from ...jobs.runs.resume_check import check_same_context, check_same_engine
from ...jobs.store.manifest import EngineFacts, write_manifest
from ...jobs.voting.support import check_vote
from ...workers.environment import Environment
from ...workers.messages import RunContext, Update
from ..progress.status import Progress
from ..ray.starts import Starts, check_memory
from .multiplexer import Share
from .publisher import Publisher
from .queue.blame import BrokenSetupError, NaNWatch
from .scheduler import Scheduler

log = logging.getLogger(__name__)

# Saving goes on while it makes headway, and ends before Kubernetes' 30 s of grace do.
_QUIET_SECONDS, _SAVING_SECONDS = 5, 25


class ActiveRun:
    def __init__(
        self, plan: Plan, progress: Progress, confirm_claim: Callable[[], None], attempt: str
    ) -> None:
        self.plan, self.progress, self._confirm_claim = plan, progress, confirm_claim
        self.folder, self.manifest = plan.folder, plan.manifest
        self.engine = EngineConfig.of(self.manifest.job)
        """May be widened, for the runs that are to share it."""
        probe = f"staging/probe-{uuid.uuid4().hex}"
        self.folder.write_bytes(probe, b"")
        environment = Environment.of(self.manifest.job, self.folder.location)
        self.context = RunContext(self.folder.location, self.manifest, probe, attempt, environment)
        self._publisher = Publisher(self.folder, confirm_claim)
        self._scheduler = Scheduler(plan, self._publisher, progress.accuracy)
        self.queue = self._scheduler.queue
        self.share = Share(self.context, self._scheduler, self.turn)
        self.starts = Starts()
        self.met_engine = False
        """Whether an engine has loaded, and taken or refused the run."""
        self.last: dict[int, Update] = {}
        """By worker."""
        self.ended = threading.Event()
        self._error: Exception | None = None
        self._nan_watch = NaNWatch()
        self._warned: set[str] = set()
        self._quiet_since = self._stopped_at = self._heard_at = time.monotonic()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """What is said inside is said of this run, and what goes wrong stops no other."""
        with self.progress.display.speaking():
            try:
                yield
            except Exception as error:
                self.stop(error)

    def stop(self, error: Exception | None = None) -> None:
        if not self.share.stopping:
            self.share.stopping, self._error = True, error
            self._stopped_at = self._heard_at = time.monotonic()
            self._scheduler.tidy(now=True)

    def admit(self, worker: int, facts: EngineFacts, cluster: str) -> None:
        """Raises if the worker's engine would not draw the samples that this run needs."""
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
            check_vote(self.manifest.job, facts)
            self.manifest.engine = facts
            self.manifest.hardware = {"cluster": cluster, "device": facts.device}
            write_manifest(self.folder, self.manifest)
        self.last[worker] = Update()
        self.share.opened(worker)

    def hear(self, worker: int, update: Update) -> None:
        tokens, self.last[worker] = update.tokens - self.last[worker].tokens, update
        if tokens > 0:
            self.queue.blame.saw_tokens()
        self.progress.advance(tokens, len(update.finished))
        symptoms = self._scheduler.hear(worker, update)
        if update.receipts or update.segments:
            self._heard_at = time.monotonic()
        if update.receipts:
            self.progress.examine(symptoms)
            self._nan_watch.add((key for r in update.receipts for key in r.keys), symptoms)
            self._nan_watch.check()
        self._explain_wait(None if tokens > 0 else update.waits_because)

    def _explain_wait(self, cause: str | None) -> None:
        now = time.monotonic()
        if cause and now - self._quiet_since < self.manifest.job.workers.stall_seconds:
            return
        if cause:
            log.warning("Still waiting for tokens: %s.", cause)
        self._quiet_since = now

    def lose(self, worker: int, crash: str | None) -> None:
        """`crash` is the cause, if a question of this run may be to blame."""
        was_open = worker in self.share.open_on
        self.share.left(worker)
        if was_open and not self.share.stopping:
            self.progress.status.workers_lost += 1
            self._scheduler.lose(worker, crash)

    @property
    def updates(self) -> list[Update]:
        """The latest of each worker that it is open on."""
        return [self.last[worker] for worker in self.share.open_on]

    def is_over(self) -> bool:
        self._scheduler.tidy()
        if not self.share.stopping:
            with self.turn():
                if not self._publisher.busy() and self.queue.done:
                    self._nan_watch.check(self.manifest.questions)
                    return True
            return False
        deadline = min(self._heard_at + _QUIET_SECONDS, self._stopped_at + _SAVING_SECONDS)
        busy = bool(self.share.open_on)
        with suppress(ManyvoteError):
            self._scheduler.tidy(now=not busy)
            busy |= self._publisher.busy()
        if busy and time.monotonic() < deadline:
            return False
        everything = not (busy or self._publisher.failed or self.queue.leased)
        self.progress.note_saved(everything, self._scheduler.checkpoints.lengths())
        return True

    def finish(self) -> dict[int, str]:
        """Once it has ended: raises what stopped it, or returns the questions that failed."""
        if self._error:
            raise self._error
        self.progress.end()
        self._confirm_claim()
        write_manifest(self.folder, self.manifest)
        self.plan.save_stops()
        for name in self.folder.files("staging"):
            if not name.endswith(".tmp"):  # one may be the heartbeat's, about to be renamed
                self.folder.delete(name)
        failed = self.queue.failed
        if len(failed) == len(self.plan.rows) > 1 and not self.folder.files("samples"):
            raise BrokenSetupError(next(iter(failed.values())))
        return failed
