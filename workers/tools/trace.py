"""A sample of several turns: what an engine goes on from, and what a checkpoint saves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...jobs.sample import TIMES, Sample, ToolCall
from ...jobs.store.contents.token_columns import join_columns
from ...jobs.store.manifest import EngineFacts
from ..engines.protocol import History, Request
from .turns import with_mask

_PROMPT_COUNTS = ("prompt_tokens", "cached_tokens")


class Trace:
    """Holds the turns whose calls are answered, and sets its request up for the next one."""

    def __init__(self, request: Request, facts: EngineFacts, is_billed: bool) -> None:
        """`is_billed` says that each turn's prompt is paid for, as it is on a server."""
        self._request, self._facts, self._is_billed = request, facts, is_billed
        self._answered: list[Sample] = []
        self.waiting: Sample | None = None
        """A finished turn that is not yet answered: its calls run, or it ended the sample."""
        if earlier := request.continues:
            answered, unfinished = _split(earlier)
            if answered:
                self.add(answered)
            request.continues = unfinished

    @property
    def calls(self) -> list[ToolCall]:
        return [call for turn in self._answered for call in turn.calls]

    @property
    def length(self) -> int:
        return sum(turn.length for turn in self._answered)

    def add(self, turn: Sample) -> None:
        self._answered.append(turn)
        request, before = self._request, self._request.history
        token_ids = turn.tokens["token_ids"].tolist() if "token_ids" in turn.tokens else ()
        request.history = History(
            turns=before.turns + len({call.places for call in turn.calls}),
            generated_tokens=before.generated_tokens + turn.generated_tokens,
            token_ids=[*before.token_ids, *token_ids],
            text=before.text + turn.text,
            messages=[*before.messages, *turn.messages],
        )
        request.continues = request.so_far = self.waiting = None

    def ending_with(self, turn: Sample) -> Sample:
        turns = [*self._answered, with_mask(turn, self._facts)]
        return replace(self._joined(turns, turns), messages=())

    def so_far(self, start: int) -> Sample:
        """Return what `Request.so_far` would, with the text of the turns that end after `start`."""
        every, unsaved = list(self._answered), []
        for turn in self._answered:
            if start < turn.length:
                unsaved.append(turn.from_token(start))
            start = max(start - turn.length, 0)
        if drawing := self._request.so_far:  # or the engine cannot go on inside a turn
            if self.waiting:
                last = with_mask(self.waiting, self._facts).from_token(start)
            else:
                last = drawing(start)
                new = replace(last, generated_tokens=max(last.generated_tokens - start, 0))
                last = replace(last, tokens=with_mask(new, self._facts).tokens)
            every.append(last)
            unsaved.append(replace(last, text=""))
        return self._joined(every or [Sample("", "max_tokens", 0)], unsaved)

    def _joined(self, every: Sequence[Sample], shown: Sequence[Sample]) -> Sample:
        """Return the totals of `every` turn, with the content of those that are `shown`."""
        totals: dict[str, Any] = {name: _total(every, name) for name in TIMES}
        paid = every if self._is_billed else every[:1]
        totals |= {name: _total(paid, name) for name in _PROMPT_COUNTS}
        return replace(
            every[-1],
            text="".join(turn.text for turn in shown),
            tokens=join_columns([turn.tokens for turn in shown]),
            calls=[call for turn in shown for call in turn.calls],
            messages=[message for turn in shown for message in turn.messages],
            generated_tokens=sum(turn.generated_tokens for turn in every),
            inserted_tokens=sum(turn.inserted_tokens for turn in every),
            **totals,
        )


def _total(turns: Sequence[Sample], name: str) -> Any:
    known = [value for turn in turns if (value := getattr(turn, name)) is not None]
    return sum(known) if known else None


def _split(sample: Sample) -> tuple[Sample | None, Sample | None]:
    """Return a sample's answered turns as one, and its unfinished turn."""
    drawn = sample.length - (sample.calls[-1].token_end if sample.calls else 0)
    tokens = {k: v[len(v) - drawn :] for k, v in sample.tokens.items() if k != "inserted"}
    if not sample.calls:
        return None, replace(sample, tokens=tokens)
    answered = replace(
        sample,
        text=sample.text[: sample.calls[-1].inserted_end],
        generated_tokens=sample.generated_tokens - drawn,
        tokens={name: values[: len(values) - drawn] for name, values in sample.tokens.items()},
    )
    return answered, Sample("", "max_tokens", drawn, tokens=tokens) if drawn else None
