"""One run's sampling on a worker: tasks in; ballots, checkpoints and receipts out.

Every token that it draws is saved within seconds: in a checkpoint while its sample runs, and in a
file of samples once that has finished. Told to stop, it checkpoints both kinds first, since that
takes a fraction of the time that Parquet does.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from ..jobs.errors import ManyvoteError
from ..jobs.sample import SampleKey
from ..jobs.store.contents.checkpoints import Segment, write_checkpoint
from ..jobs.store.manifest import EngineFacts
from ..jobs.store.run_folder import RunFolder
from ..jobs.voting.ballots import Ballot
from .batch_slots import BatchSlots
from .draw import Draw
from .engines.protocol import Settings
from .messages import Receipt, Released, Task, Update
from .outbox import Outbox
from .sampler import Sampler
from .tools.loop import ToolLoop

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 15
CHECKPOINT_TOKENS = 150_000
"""This many new tokens also cause a checkpoint, to keep it small: 28 MB at 20 logits a token."""
_YOUNG_SECONDS = 2  # a younger sample is likely to finish before the next checkpoint


class WorkerRun:
    def __init__(
        self,
        slots: BatchSlots,
        news: asyncio.Event,
        settings: Settings,
        run: RunFolder,
        facts: EngineFacts,
        tools: ToolLoop | None = None,
    ) -> None:
        """The run sets `news` when it has something for the driver. This blocks on storage."""
        self._slots, self._news, self._folder, self._facts = slots, news, run.folder, facts
        self._sampler = Sampler(slots, settings, run, facts, self._ended, tools)
        self._outbox = Outbox(run, facts)
        self._has_rule = run.job.stopping.rule != "none"
        self._unread: list[Draw] = []
        self._unstored: dict[SampleKey, Draw] = {}
        self._handed_back: list[Draw] = []
        self._unwanted: set[SampleKey] = set()
        self._checkpointed = time.monotonic(), 0
        self._chores: dict[Callable[[], Awaitable[None]], asyncio.Task[None]] = {}
        self._starved = self._stopping = False
        self._regular_checkpoint_due = self._last_checkpoint_due = False
        self._error: BaseException | None = None
        self._clear_news()

    def take(self, task: Task) -> None:
        if task.stop:
            self.stop()
        self._unwanted.update(key for key, keep in task.recalls.items() if not keep)
        self._sampler.add(task.assignments)
        self._sampler.give_up(task.recalls)
        self._unwanted.intersection_update(self._sampler.running)
        self._starved = not task.assignments
        if self._stopping or self._sampler.crash:
            self._sampler.stop()
        self._start_chores()

    def stop(self) -> None:
        """Stop drawing, and save all that is held. Later updates say when that is done."""
        if not self._stopping:
            self._stopping = self._last_checkpoint_due = True
            self._sampler.stop()
            self._start_chores()
            self._news.set()

    async def abandon(self) -> None:
        """Give up the batch slots of a run that has left, and write no more."""
        self._error = self._error or ManyvoteError("The run has left.")
        self._sampler.stop()
        while not self._sampler.idle:
            await asyncio.sleep(0.01)

    @property
    def demand(self) -> int:
        return 0 if self._stopping or self._outbox.full else self._slots.demand

    @property
    def crashed(self) -> bool:
        """Whether the engine is dead. Bad storage or set-up is no crash: any worker would fail."""
        return not isinstance(self._sampler.crash or self._error, ManyvoteError | None)

    @property
    def saved(self) -> bool:
        return self._sampler.idle and not self._chores

    def _ended(self, draw: Draw, refusal: str | None) -> None:
        if draw.sample:
            self._unstored[draw.key] = draw
            self._unread.append(draw)
        elif refusal or draw.key in self._unwanted:
            self._release(draw, refusal)
        else:
            self._handed_back.append(draw)
        self._unwanted.discard(draw.key)
        if self._sampler.crash:
            self.stop()
        self._start_chores()

    def _release(self, draw: Draw, refusal: str | None = None) -> None:
        self._released.append(Released(draw.key, draw.tokens, refusal))
        draw.let_go()
        self._news.set()

    def _start_chores(self) -> None:
        """Start the writes that are due.

        Each runs off the event loop, one at a time of its kind.
        """
        flush = self._stopping or (self._starved and self._sampler.idle and not self._unread)
        for chore, is_due in (
            (self._read, bool(self._unread)),
            (self._checkpoint, self._checkpoint_is_due()),
            (self._store, self._outbox.is_due(flush) and not self._last_checkpoint_due),
        ):
            if is_due and chore not in self._chores and not self._error:
                self._chores[chore] = asyncio.create_task(self._do(chore))

    async def _do(self, chore: Callable[[], Awaitable[None]]) -> None:
        try:
            await chore()
        except Exception as error:
            log.exception("Samples could not be stored")
            self._error = error
        del self._chores[chore]
        self._start_chores()
        if self._stopping or self._error:
            self._news.set()

    async def _read(self) -> None:
        draws, self._unread = self._unread, []
        if self._has_rule:
            await asyncio.to_thread(list, map(self._outbox.ballot, draws))
        for draw in draws:
            self._finished[draw.key] = draw.ballot
            self._outbox.add(draw)
        if self.demand:
            self._news.set()

    async def _store(self) -> None:
        draws = self._outbox.take()
        receipt = await asyncio.to_thread(self._outbox.write, draws)
        self._receipts.append(receipt)
        for draw in draws:
            del self._unstored[draw.key]
            draw.let_go()
        self._news.set()

    def _checkpoint_is_due(self) -> bool:
        if self._stopping:
            return self._sampler.idle and (self._last_checkpoint_due or bool(self._handed_back))
        return bool(self._handed_back) or self._regular_checkpoint_due

    async def _checkpoint(self) -> None:
        handed_back, self._handed_back = self._handed_back, []
        draws, last = list(handed_back), self._stopping and self._sampler.idle
        if last:
            draws += self._unstored.values()
        elif self._regular_checkpoint_due:
            draws += (d for d in self._sampler.running.values() if d.seconds >= _YOUNG_SECONDS)
        self._regular_checkpoint_due = False
        unsaved = {draw: new for draw in draws if (new := draw.unsaved(self._facts))}
        if unsaved:
            segments = await asyncio.to_thread(write_checkpoint, self._folder, unsaved.values())
            self._segments += segments.items()
            for draw in unsaved:
                draw.saved = segments[draw.key]
        for draw in handed_back:
            self._release(draw)
        if last:
            self._last_checkpoint_due = False

    def _clear_news(self) -> None:
        self._finished: dict[SampleKey, Ballot | None] = {}
        self._released: list[Released] = []
        self._segments: list[tuple[SampleKey, Segment]] = []
        self._receipts: list[Receipt] = []

    def update(self) -> Update:
        """Return what is new.

        An error that stops the run is raised once all saved work is reported.
        """
        sampler, crash = self._sampler, self._sampler.crash or self._error
        for error in (self._error, sampler.crash):
            if isinstance(error, ManyvoteError):
                unreported = self._receipts or self._segments or self._released
                if not unreported and (self._error or self.saved):
                    raise error
                crash = None  # until a later step
        tokens, (then, tokens_then) = sampler.tokens, self._checkpointed
        if (
            time.monotonic() - then >= CHECKPOINT_SECONDS
            or tokens - tokens_then >= CHECKPOINT_TOKENS
        ):
            self._regular_checkpoint_due, self._checkpointed = True, (time.monotonic(), tokens)
        update = Update(
            demand=self.demand,
            running=sampler.owing_tokens,
            waits_because=sampler.waits_because,
            tokens=tokens,
            drafts_kept=sampler.drafts_kept,
            finished=self._finished,
            released=self._released,
            segments=self._segments,
            receipts=self._receipts,
            stopped=self._stopping and self.saved and not (sampler.crash or self._error),
            crash=describe_error(crash) if crash else None,
        )
        self._clear_news()
        return update


def as_ours(error: Exception) -> ManyvoteError:
    return error if isinstance(error, ManyvoteError) else ManyvoteError(describe_error(error))


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:2000]}"
