"""The decoding loop's one step: let samples in, give each a token, let the finished out."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ....jobs.sample import as_drawn
from ..capture import capture
from ..decoding.partial_sample import CapturedRows, PartialSample
from ..decoding.token_sampling import draw_tokens, in_groups
from ..protocol import Request, RequestError, Settings
from .batch import Batch
from .image_batch import ImageBatch
from .logit_processors import adjust

# Running samples wait while prompts are read, so one step reads only about this many tokens.
_PREFILL_TOKENS = 2048


@dataclass(eq=False, slots=True)
class Generation:
    partial: PartialSample
    cancelled: bool = False
    prefix: list[int] = field(init=False)
    seed: int = field(init=False)
    seen: Tensor | None = None
    refusal: RequestError | None = None

    def __post_init__(self) -> None:
        seed = self.partial.request.seed
        self.seed = secrets.randbits(63) if seed is None else seed
        self.prefix = self.partial.prefix()

    @property
    def grown(self) -> int:
        """How many tokens the sample has gained since it joined the batch."""
        return len(self.partial.prompt) + len(self.partial.token_ids) - len(self.prefix)

    @property
    def longest(self) -> int:
        """How many tokens of its own it needs room for. With no limit set, that can grow."""
        planned = self.partial.stops.sampling.planned_tokens
        return min(max(planned, self.grown + 1), self.grown + self.partial.left)


class Decoder:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._waiting: list[Generation] = []
        self._rows: list[Generation] = []

    @property
    def share(self) -> float:
        return self.batch.share(max((row.longest for row in self._rows), default=0))

    def step(self, arrivals: Sequence[Generation], taken: float) -> list[Generation]:
        """Do a little work, and return the rows that it finished or found cancelled.

        `taken` is the share of the memory that other decoders hold.
        """
        gone: list[Generation] = []
        waiting, self._waiting = [*self._waiting, *arrivals], []
        for row in waiting:
            (gone if row.cancelled else self._waiting).append(row)
        gone += self._drop()
        self._make_room(taken)
        if not self._admit(taken, gone) and self._rows:
            self._extend(self._rows, self.batch.step([r.partial.token_ids[-1] for r in self._rows]))
        return gone + self._drop()

    def _make_room(self, taken: float) -> None:
        """Set the shortest rows aside while memory is short. They go on later as prompts."""
        while len(self._rows) > 1 and self.share + taken > 1:
            if all(row.grown < row.partial.stops.sampling.planned_tokens for row in self._rows):
                return
            shortest = min(self._rows, key=lambda row: row.grown)
            self._rows = [self._rows[i] for i in self.batch.drop([self._rows.index(shortest)])]
            shortest.prefix = shortest.partial.prefix()
            self._waiting.insert(0, shortest)

    def _admit(self, taken: float, refused: list[Generation]) -> bool:
        computed, before = 0, len(self._rows)
        while self._waiting and computed < _PREFILL_TOKENS:
            prefix, request = self._waiting[0].prefix, self._waiting[0].partial.request
            rows = [row for row in self._waiting if row.prefix == prefix]
            rows = [r for r in rows if r.partial.request.prompt.images == request.prompt.images]
            longest = max(row.longest for row in (*self._rows, *rows))
            if not (rows := rows[: self.batch.rows_that_fit(len(prefix), longest, taken)]):
                break
            self._waiting = [row for row in self._waiting if row not in rows]
            scheduled = time.monotonic()
            try:
                logits, reused = self._add(prefix, len(rows), request)
            except RequestError as refusal:
                for row in rows:
                    row.refusal = refusal
                refused += rows
                continue
            computed += len(prefix) - reused
            for row in rows:
                if row.partial.scheduled is None:
                    row.partial.scheduled = scheduled
                    row.partial.cached_tokens = reused if row is rows[0] else len(prefix)
                if row.partial.stops.sampling.repetition_penalty != 1:
                    row.seen = torch.zeros_like(logits[0], dtype=torch.bool)
                    row.seen[prefix] = True
            self._rows += rows
            self._extend(rows, logits.expand(len(rows), -1))
        return len(self._rows) > before

    def _add(self, prefix: list[int], rows: int, request: Request) -> tuple[Tensor, int]:
        if not request.prompt.images:
            return self.batch.add(prefix, rows)
        assert isinstance(self.batch, ImageBatch)
        return self.batch.add_with_images(prefix, rows, request)

    def _extend(self, rows: Sequence[Generation], logits: Tensor) -> None:
        stops = [row.partial.stops for row in rows]
        tokens = in_groups(logits, stops, lambda own, at: _draw(own, [rows[i] for i in at]))
        for place, row in enumerate(rows):
            if row.partial.forced_tokens:
                tokens[place] = row.partial.forced_tokens[0]
        captured = captured_rows(logits, tokens, [row.partial.request.settings for row in rows])
        token_ids, now = tokens.tolist(), time.monotonic()
        for place, (row, token) in enumerate(zip(rows, token_ids, strict=True)):
            if not row.cancelled:
                row.partial.add(token, now, captured, place)
            if row.seen is not None:
                row.seen[token] = True

    def _drop(self) -> list[Generation]:
        done = {i: row for i, row in enumerate(self._rows) if row.cancelled or row.partial.ended_by}
        for i, row in done.items():
            if row.partial.ended_by and row.partial.stops.sampling.tools:
                self.batch.park(i, row.partial.prefix()[:-1])  # its last token was never fed
        if done:
            self._rows = [self._rows[i] for i in self.batch.drop(done)]
        return list(done.values())


def captured_rows(
    logits: Tensor, tokens: Tensor, settings: Sequence[Settings]
) -> CapturedRows | None:
    if not (k := max(own.top_logits for own in settings)):
        return None
    temperatures = [as_drawn(own.sampling.temperature) for own in settings]
    captured = capture(logits, tokens, k, torch.tensor(temperatures, device=logits.device))
    return CapturedRows(*(part.cpu().numpy() for part in captured))


def _draw(logits: Tensor, rows: Sequence[Generation]) -> Tensor:
    """Draw a token for each of `rows`, whose settings are the same."""
    stops, seen = rows[0].partial.stops, [row.seen for row in rows if row.seen is not None]
    samples, sampling = [row.partial.token_ids for row in rows], stops.sampling
    return draw_tokens(
        adjust(logits, stops, samples, torch.stack(seen) if seen else None),
        [row.seed for row in rows],
        [len(row.partial.prompt) + len(row.partial.token_ids) for row in rows],
        temperature=sampling.temperature,
        min_p=sampling.min_p,
        top_k=sampling.top_k,
        top_p=sampling.top_p,
    )
