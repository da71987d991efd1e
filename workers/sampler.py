"""The sampling loop: draws the samples that the worker holds of one run, as slots come free.

It decides nothing. A sample ends as finished, or as given up with all that it has drawn.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from ..jobs.runs.plan import Inherited
from ..jobs.sample import Sample, SampleKey, sample_seed
from ..jobs.store.contents.images import StoredImage, read_image
from ..jobs.store.contents.questions import recorded_reader
from ..jobs.store.contents.samples import read_samples, to_records
from ..jobs.store.manifest import EngineFacts
from ..jobs.store.run_folder import RunFolder
from ..jobs.store.storage.folder import Folder
from .batch_slots import BatchSlots
from .draw import Draw
from .engines.protocol import NaNError, Request, RequestError, Settings
from .messages import Assignment
from .tools.loop import ToolLoop

log = logging.getLogger(__name__)

_QUESTIONS_WITH_IMAGES = 64  # whose images stay in memory, for their later samples


class Sampler:
    def __init__(
        self,
        slots: BatchSlots,
        settings: Settings,
        run: RunFolder,
        facts: EngineFacts,
        on_end: Callable[[Draw, str | None], None],
        tools: ToolLoop | None = None,
    ) -> None:
        """`on_end` gets each draw once, finished or not, with the engine's refusal if any."""
        self.crash: BaseException | None = None
        self.running: dict[SampleKey, Draw] = {}
        self._in_engine: dict[SampleKey, Request] = {}
        """The running samples that no longer wait for storage."""
        self._backlog: dict[SampleKey, Draw] = {}
        self._slots, self._settings, self._on_end = slots, settings, on_end
        self._folder, self._job, self._facts = run.folder, run.job, facts
        recorded = run.manifest.is_recorded
        self._recorded = recorded_reader(run) if recorded else None
        self._tools = tools
        self._images = lru_cache(_QUESTIONS_WITH_IMAGES)(partial(_begin_reading_images, run.folder))
        self._ended_tokens = self._ended_drafts = 0

    @property
    def idle(self) -> bool:
        return not self.running and not self._backlog

    @property
    def owing_tokens(self) -> int:
        return sum(not request.waits_because for request in self._in_engine.values())

    @property
    def waits_because(self) -> str | None:
        return next(filter(None, (r.waits_because for r in self._in_engine.values())), None)

    @property
    def tokens(self) -> int:
        """All the tokens made so far, in running samples too."""
        return self._ended_tokens + sum(draw.request.tokens_made for draw in self.running.values())

    @property
    def drafts_kept(self) -> int:
        return self._ended_drafts + sum(draw.request.drafts_kept for draw in self.running.values())

    def add(self, assignments: Iterable[Assignment]) -> None:
        for prompt, indices, checkpoints, inherited in assignments:
            recorded = self._recorded(prompt.row) if self._recorded else None
            earlier = None
            if inherited and inherited.files:
                reading = asyncio.to_thread(_read_inherited, inherited, prompt.row, indices)
                earlier = asyncio.ensure_future(reading)
            for index in indices:
                seed = sample_seed(self._job.sampling.seed, prompt.question_id, index)
                request = Request(prompt, self._settings, index, seed)
                request.recorded = recorded[index] if recorded else None
                key = prompt.row, index
                draw = Draw(key, request, checkpoints.get(index, ()), inherited, earlier)
                self._backlog[key] = draw
                self._slots.ask(draw, self._start)
        self._slots.fill()

    def give_up(self, keys: Iterable[SampleKey]) -> None:
        """Abort these samples. Those that have finished meanwhile stay finished."""
        for key in keys:
            if draw := self._backlog.pop(key, None):
                self._slots.withdraw(draw)
                self._on_end(draw, None)
            elif (draw := self.running.get(key)) and draw.task and not draw.task.cancelling():
                draw.task.cancel()

    def stop(self) -> None:
        self.give_up([*self._backlog, *self.running])

    def _start(self, draw: Draw) -> None:
        self.running[draw.key] = self._backlog.pop(draw.key)
        draw.started, draw.task = time.monotonic(), asyncio.create_task(self._generate(draw))
        draw.task.add_done_callback(partial(self._end, draw))

    async def _generate(self, draw: Draw) -> None:
        request = draw.request
        old = (
            (await asyncio.shield(draw.earlier)).get(request.sample_index) if draw.earlier else None
        )
        if old and not old.truncated:
            draw.sample = old
            return
        if draw.chain or (draw.inherited and draw.inherited.checkpoints):
            await asyncio.to_thread(draw.load_checkpoint, self._folder, self._facts)
        if old and not draw.saved:
            request.continues = old
        draw.resumed_tokens = request.continues.generated_tokens if request.continues else 0
        if request.prompt.images and not self._recorded:
            request.images = await asyncio.shield(self._images(*request.prompt.images))
        self._in_engine[draw.key] = request
        try:
            if self._tools:
                draw.sample = await self._tools.generate(draw, self._slots, self._facts)
            else:
                draw.sample = await self._slots.engine.generate(request)
        except NaNError:
            prompt_tokens = len(request.prompt.token_ids or ())
            draw.sample = Sample("", "nan", draw.tokens, prompt_tokens=prompt_tokens)
        finally:
            del self._in_engine[draw.key]
            request.images = ()

    def _end(self, draw: Draw, task: "asyncio.Task[None]") -> None:
        del self.running[draw.key]
        draw.task = draw.earlier = None
        self._ended_tokens += draw.request.tokens_made
        self._ended_drafts += draw.request.drafts_kept
        error, refusal = None if task.cancelled() else task.exception(), None
        if isinstance(error, RequestError):
            refusal = str(error) or "the engine refused the request"
        elif error and not self.crash:
            log.error("Sampling failed", exc_info=error)
            self.crash = error
            self.stop()
        self._slots.vacate(draw)
        self._on_end(draw, refusal)


def _begin_reading_images(folder: Folder, *names: str) -> "asyncio.Future[list[StoredImage]]":
    """Start reading images. A question's samples all await this, so they start together."""

    def read() -> list[StoredImage]:
        try:
            return [read_image(folder, name) for name in names]
        except FileNotFoundError:
            raise RequestError("Its image has gone from images/. Run the job again.") from None

    return asyncio.ensure_future(asyncio.to_thread(read))


def _read_inherited(inherited: Inherited, row: int, indices: Iterable[int]) -> dict[int, Sample]:
    only = {(row, index) for index in indices}
    tables = read_samples(inherited.folder, inherited.files, range(row, row + 1), only=only)
    return {record.sample_index: record.sample for table in tables for record in to_records(table)}
