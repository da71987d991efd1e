"""How a run is going, kept in one `Status` and shown on stderr and in `status.json`."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from ...jobs.errors import ManyvoteError
from ...jobs.results.diagnosis import Symptoms
from ...jobs.store.contents.status import Status, write_status
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder
from .accuracy import ProvisionalAccuracy
from .display import SAMPLING, Display
from .overview import Overview
from .time_left import QueueCounts, seconds_left

log = logging.getLogger(__name__)

STATUS_SECONDS = 2.0
_RATE_SECONDS = 30.0


class Progress:
    def __init__(self, run: RunFolder, display: Display, advises: bool = True) -> None:
        """A judge's run gives no advice, which would name keys that its user never set."""
        self.attempt = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        """Names this attempt's logs."""
        self.status = display.status = Status(
            phase=display.phase,
            questions=run.manifest.questions,
            sampling_seconds=run.manifest.sampling_seconds,
            step_counts=run.manifest.step_counts,
        )
        self._manifest, self.display, self._advises = run.manifest, display, advises
        self.accuracy = ProvisionalAccuracy(run, self.status)
        self.kept = "Stored samples are kept"
        """What the run says of its work if it is interrupted."""
        self._symptoms = Symptoms()
        self._warned: set[str] = set()
        self._recent: deque[tuple[float, int]] = deque()
        self._tokens_before = 0
        self._done_before = self._errors_before = self._to_draw = 0

    @property
    def may_wait(self) -> bool:
        """Whether the run may still need workers, or GPUs for its scores."""
        return self.status.state == "sampling" or self._manifest.job.is_scored

    def begin(self, questions_to_draw: int, samples_to_draw: int, errors: int) -> None:
        self._done_before = self.status.questions - questions_to_draw
        self._to_draw, self._tokens_before = samples_to_draw, self.status.tokens
        self.status.samples_to_draw = self.status.samples_done + samples_to_draw
        self.status.questions_done = self._done_before
        self.status.errors = self._errors_before = errors

    def begin_aggregating(self) -> None:
        self.status.state = "aggregating"
        self.display.enter(None)
        self.begin(0, 0, self.status.errors)

    def end_sampling(self) -> None:
        self.status.seconds_left = None
        self.status.workers = self.status.workers_starting = self.status.workers_waiting = 0
        self.display.end_sampling()

    def advance(self, tokens: int, samples: int) -> None:
        self.status.tokens += tokens
        self.status.samples_done = min(
            self.status.samples_done + samples, self.status.samples_to_draw
        )

    def note_saved(self, everything: bool, checkpointed: Sequence[int]) -> None:
        """Note what an interrupted run has saved.

        `checkpointed` has the length of each unfinished sample that has a checkpoint.
        """
        unfinished = f"{len(checkpointed):,} more ({sum(checkpointed):,} tokens) are checkpointed"
        if not everything:
            self.kept = "Not all could be saved in time, so the latest work may be drawn again"
        elif checkpointed:
            self.kept = f"Every finished sample is stored, and {unfinished}"
        else:
            self.kept = "Every finished sample is stored, and any other starts over"

    def warn_of(self, symptoms: Symptoms) -> None:
        """Warn of a wasteful setting while there is still time to stop."""
        self._symptoms += symptoms
        self.status.truncated_so_far = self._symptoms.truncated / max(self._symptoms.samples, 1)
        for code, warning in self._symptoms.warnings(self._manifest.job).items():
            if self._advises and code not in self._warned:
                self._warned.add(code)
                log.warning("So far: %s", warning)

    def observe(
        self, queue: QueueCounts, running: int, ready: int, starting: Sequence[str], waiting: int
    ) -> None:
        """Update the status. `starting` has the activity of each worker that is not ready."""
        status, now = self.status, time.monotonic()
        status.workers, status.workers_waiting = ready, waiting
        status.workers_starting = len(starting)
        status.questions_done = self._done_before + queue.questions_ended
        status.errors = self._errors_before + queue.questions_failed
        status.retries = queue.retries
        status.sampling_seconds = self._manifest.sampling_seconds
        status.step_counts = self._manifest.step_counts
        if ready or self._recent:
            self._recent.append((now, status.tokens))
            while now - self._recent[0][0] > _RATE_SECONDS:
                self._recent.popleft()
            then, tokens_then = self._recent[0]
            if now > then:
                status.tokens_per_second = (status.tokens - tokens_then) / (now - then)
        job, mean = self._manifest.job, status.tokens / max(status.samples_done, 1)
        # The limit itself is so far above a short job's samples that it would hide the time left.
        longest = min(job.sampling.limit, max(job.sampling.planned_tokens, round(8 * mean)))
        status.seconds_left = seconds_left(
            queue,
            questions=status.questions - self._done_before,
            samples=self._to_draw if job.stopping.rule == "none" else None,
            tokens=status.tokens - self._tokens_before,
            tokens_per_second=(status.tokens_per_second or 0) if ready else 0,
            running=running,
            longest=longest,
        )
        waits = next(iter(starting), "waiting for the cluster" if waiting else "starting workers")
        has_begun = status.tokens > self._tokens_before
        self.display.enter(
            SAMPLING if ready or (has_begun and not starting and not waiting) else waits
        )
        self.accuracy.catch_up()


@contextmanager
def heartbeat(folder: Folder, progress: Progress, overview: Overview) -> Iterator[None]:
    """Keep `status.json` and the driver's log current, and record there how the attempt ended."""
    status, ended = progress.status, threading.Event()

    def beat() -> None:
        while True:
            last = ended.is_set()
            status.waits_for = overview.waits_for if progress.may_wait and not last else None
            with suppress(ManyvoteError, OSError):
                write_status(folder, status)
                progress.display.save(folder, f"logs/{progress.attempt}-driver.log")
            if last:
                return
            ended.wait(STATUS_SECONDS)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
        status.state = "finished"
    except Exception as error:
        status.state, status.message = "failed", str(error)
        log.debug("Failed: %s", error)
        raise
    except BaseException:
        status.state = "interrupted"
        log.warning("Stopped. %s: run the same command to go on.", progress.kept)
        raise
    finally:
        status.workers = status.workers_starting = status.workers_waiting = 0
        status.seconds_left = status.tokens_per_second = status.phase = None
        ended.set()
        thread.join(1 if status.state == "interrupted" else 5)
