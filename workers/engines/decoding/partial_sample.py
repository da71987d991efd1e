"""A sample while it is drawn. It holds little more than its captured arrays' own bytes."""

import time
from array import array
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....jobs.sample import TIMES, Ending, Sample
from ....jobs.store.schemas import TEMPERED
from ..protocol import NaNError, Request, RequestError
from .answer_hold import AnswerHold
from .stop_and_ban import StopsAndBans
from .thinking_budget import closing_of

WHOLE_VOCABULARY = ("logsumexp", "entropy", "mean_logit", TEMPERED)


class CapturedRows:
    """A step's captures, in one row for each sampled token.

    A row has int32 ids and then float32 scores, both for the sampled token and the top k. Raw
    logits are followed by `WHOLE_VOCABULARY`, and log-probabilities are not.
    """

    __slots__ = ("_ids", "_packed", "_scores")

    def __init__(self, ids: NDArray[Any], scores: NDArray[np.float32]) -> None:
        self._ids, self._scores = ids, scores.view(np.int32)
        self._packed: dict[int, tuple[memoryview, int]] = {}

    def row(self, index: int, k: int) -> memoryview:
        """Return one step, cut to `k` alternatives, since others in the batch may store more."""
        if k not in self._packed:
            ids, scores = self._ids, self._scores
            parts = ids[:, : k + 1], scores[:, : k + 1], scores[:, ids.shape[1] :]
            packed = np.concatenate(parts, 1, dtype=np.int32)  # vLLM's own ids are int64 on a GPU
            self._packed[k] = packed.ravel().data, packed.shape[1]
        rows, width = self._packed[k]
        return rows[index * width : (index + 1) * width]


class PartialSample:
    """Takes tokens until `ended_by` is set."""

    def __init__(
        self, request: Request, stops: StopsAndBans, hold: AnswerHold | None = None
    ) -> None:
        """`hold` comes from an engine that can keep to a grammar."""
        self.request, self.hold = request, hold
        self.prompt = () if request.prompt.token_ids is None else request.prompt.token_ids
        self.question_tokens = len(self.prompt)
        """The part of `prompt` that its siblings share."""
        if len(request.history.token_ids):
            self.prompt = [*self.prompt, *request.history.token_ids]
        self.token_ids = array("i")
        self.ended_by: Ending | None = None
        self.cached_tokens = 0
        self.submitted = time.monotonic()
        self.scheduled: float | None = None
        self._first_token = self._last_token = 0.0
        self.stops = stops
        self._stop_reason: str | None = None
        self._cut = 0
        self._k, self._rows, self._width = request.settings.top_logits, bytearray(), 0
        self._limit = self._token_limit()
        self._earlier = request.continues.tokens if request.continues else {}
        if request.continues:
            if "token_ids" not in self._earlier:
                raise RequestError("The sample cannot be continued: its tokens were not stored.")
            self._earlier = {name: values[: self._limit] for name, values in self._earlier.items()}
            self.token_ids.extend(self._earlier["token_ids"].tolist())
        self._kept = self._length = len(self.token_ids)
        self._budget, self._closing = stops.sampling.thinking_budget, tuple[int, ...]()
        self.forced_tokens: tuple[int, ...] = ()
        """What the next tokens must be, while the think block is being closed."""
        self._check_end()
        if hold:
            for length in range(1, self._length + 1):
                hold.see(self.token_ids, length)
        if not stops.sampling.use_beam_search:
            request.so_far = self._checkpoint

    @property
    def left(self) -> int:
        return self._limit - len(self.token_ids)

    @property
    def grammar(self) -> str | None:
        """What the next token must fit. Where this changes, the sample needs a new request."""
        return self.hold.grammar if self.hold else None

    def prefix(self) -> list[int]:
        """Return the tokens that the next one follows."""
        return [*map(int, self.prompt), *self.token_ids]

    def add(
        self, token_id: int, now: float, rows: CapturedRows | None = None, row: int = 0
    ) -> None:
        if hold := self.hold:
            is_end = token_id in self.stops.stop_tokens and not self.forced_tokens
            if is_end and hold.asks_for_answer(self.token_ids):
                return
        self.token_ids.append(token_id)
        self.request.tokens_made += 1
        self._first_token, self._last_token = self._first_token or now, now
        if rows and self._k:
            self._rows += (captured := rows.row(row, self._k))
            self._width = len(captured)
        self._length += 1  # last, as `_checkpoint` may be called from another thread
        self._check_end()
        if hold:
            hold.see(self.token_ids, self._length)

    def finish(self) -> Sample:
        assert self.ended_by
        kept = self.token_ids[:-1] if self.ended_by == "stop_token" else self.token_ids
        text, sample = self.stops.text(kept), self._span(0, self._length)
        self._rows, self._earlier = bytearray(), {}
        return replace(
            sample,
            text=text[: len(text) - self._cut],
            ended_by=self.ended_by,
            stop_reason=self._stop_reason,
            prompt_tokens=len(self.prompt),
            cached_tokens=min(self.cached_tokens, len(self.prompt)),
            forced=bool(self._closing),
        )

    def _checkpoint(self, start: int) -> Sample:
        length = self._length  # first, as a token may arrive meanwhile
        if self.hold and (unsure := self.hold.unsure_from) is not None:
            length = min(length, unsure)
        return self._span(start, length)

    def _span(self, start: int, length: int) -> Sample:
        scheduled = self.scheduled or self.submitted
        spans = scheduled - self.submitted, self._first_token - scheduled
        seconds = dict(zip(TIMES, (*spans, self._last_token - self._first_token), strict=True))
        earlier = self.request.continues
        times: dict[str, Any] = {
            name: max(0, span) + (getattr(earlier, name, None) or 0)
            for name, span in seconds.items()
        }
        return Sample("", "max_tokens", length, tokens=self._columns(start, length), **times)

    def _token_limit(self) -> int:
        context, limit = self.stops.context, self.request.limit
        if not len(self.prompt):
            raise RequestError("The prompt is empty.")
        if context and len(self.prompt) >= context:
            raise RequestError(
                f"The prompt is too long: it has {len(self.prompt)} tokens, and the model's "
                f"context holds {context}. Shorten it, or use a model with a longer context."
            )
        return min(limit, context - len(self.prompt)) if context else limit

    def _check_end(self) -> None:
        """End the sample if its tokens say so. Only they count, so a resumed sample ends alike."""
        stops, token_ids, length = self.stops, self.token_ids, self._length
        past = -1 if self._budget is None else length - self._budget
        if past > 0 and length == self._kept:
            self._close_thinking()
        was_drawn = length and not 0 < past <= len(self._closing)
        if was_drawn and token_ids[-1] in stops.stop_tokens:
            self.ended_by, self._stop_reason = "stop_token", stops.text(token_ids[-1:])
        elif was_drawn and stops.sampling.stop and (found := stops.stop_string(token_ids)):
            self.ended_by = "stop_string"
            self._stop_reason, self._cut = found
        elif length >= self._limit:
            self.ended_by = "max_tokens" if self._limit == self.request.limit else "context"
        elif not past:
            self._close_thinking()
        elif stops.loops(token_ids):
            self.ended_by = "repetition"
        if self._closing:
            self.forced_tokens = self._closing[past:]

    def _close_thinking(self) -> None:
        """If the sample was thinking at its budget, plan the closing and ban a new thought."""
        if closing := closing_of(self.request, self.stops, self.token_ids, self._limit):
            self._closing = closing.tokens
            self.stops = self.stops.also_banning(closing.banned)

    def _columns(self, start: int, stop: int) -> dict[str, NDArray[Any]]:
        token_ids = np.array(self.token_ids[start:stop], np.int32)
        earlier = {name: values[start:] for name, values in self._earlier.items()}
        first, rows = max(start - self._kept, 0), stop - max(start, self._kept)
        if not self._rows or rows <= 0:
            return {**earlier, "token_ids": token_ids}
        size, width = 4 * self._width, min(self._k + 1, self._width // 2)
        copy = self._rows[size * first : size * (first + rows)]  # a viewed buffer cannot grow
        words = np.frombuffer(copy, np.int32).reshape(-1, self._width)
        ids, scores = words[:, :width], words[:, width:].view(np.float32)
        if len(scores) != rows or not np.array_equal(ids[:, 0], token_ids[-rows:]):
            raise RuntimeError("The captured logits are not those of the sampled tokens.")
        if np.isnan(scores).any():
            raise NaNError
        name = "logits" if scores.shape[1] > width else "logprobs"
        new = {
            "top_ids": ids[:, 1:],
            f"token_{name}": scores[:, 0],
            f"top_{name}": scores[:, 1:width],
            **dict(zip(WHOLE_VOCABULARY, scores.T[width:], strict=False)),
        }
        if not self.stops.sampling.temperature or (self._kept and TEMPERED not in earlier):
            new.pop(TEMPERED, None)  # greedy, or begun by a release that did not store it
        if not self._kept:
            return {"token_ids": token_ids} | {key: value.copy() for key, value in new.items()}
        if not new.keys() <= earlier.keys():
            raise RequestError("The sample cannot be continued: it was captured another way.")
        return {"token_ids": token_ids} | {
            key: np.concatenate([earlier[key], value]) for key, value in new.items()
        }
