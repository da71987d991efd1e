"""Decides at which token a sample begins to be held to its form.

Thinking and reasoning are drawn with no grammar, at full speed. A grammar over the whole sample
would fill and apply a mask for every token of a long thought.

The grammar begins where the answer does. That place follows from the sample's tokens alone, so a
resumed sample is held as it was before.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ....jobs.answers import closing_marker, open_marker, reply_of, think_markers
from ....jobs.answers.extract.structured import OPENING
from ....jobs.prompts.chat_template import template_of
from ..form import Form, answer_grammar
from ..protocol import Request
from .stop_and_ban import StopsAndBans

_TAG = OPENING.removesuffix(">")
"""The grammar begins before the bracket, which may share a token with the answer."""
_TAIL_TOKENS, _TAIL_CHARACTERS = 48, 40


class AnswerHold:
    def __init__(self, form: Form, request: Request, stops: StopsAndBans) -> None:
        self.grammar: str | None = None
        """What the next token must fit. None while the sample is free."""
        self.start = 0
        """How many of the sample's tokens came before that grammar."""
        self.unsure_from: int | None = None
        """Set while the sample is forced to write its tag. Checkpoints stop here, since the later
        tokens would not show that they were forced."""
        self._form, self._stops = form, stops
        spec = request.settings.prompt
        self._prompt = request.prompt.text or "", spec.prefill or ""
        self._awaits_tag = form.is_tagged
        self._awaits_closing = None if form.is_tagged else closing_marker(*self._prompt, "")
        self._thoughts: tuple[tuple[int, ...], ...] = ()
        if not (self._awaits_tag or self._awaits_closing):
            if not think_markers(self._prompt[0][-_TAIL_CHARACTERS:]):  # thinking is switched off
                openings = think_openings(stops.tokenizer, str(template_of(spec, stops.tokenizer)))
                self._thoughts = _encoded(stops, openings)
            self.grammar = answer_grammar(form, thoughts=self._thoughts)

    def see(self, token_ids: Sequence[int], length: int) -> None:
        """Take note of the last of the sample's first `length` tokens."""
        if self._awaits_tag:
            self._look_for_tag(token_ids, length)
        elif self._awaits_closing:
            self._look_for_closing(token_ids, length, self._awaits_closing)
        elif length < _TAIL_TOKENS and tuple(token_ids[:length]) in self._thoughts:
            thought = self._stops.text(token_ids[:length])
            self.grammar, self._awaits_closing = None, closing_marker(*self._prompt, thought)

    def asks_for_answer(self, token_ids: Sequence[int]) -> bool:
        """Whether a sample that is about to end must answer first. If so, it is held from here."""
        if not self._awaits_tag or self.grammar or self._is_thinking(token_ids):
            return False
        opening = f"\n\n{OPENING}" if token_ids else OPENING
        self.grammar = answer_grammar(self._form, opening)
        self.start = self.unsure_from = len(token_ids)
        return True

    def _look_for_tag(self, token_ids: Sequence[int], length: int) -> None:
        piece = self._stops.piece(token_ids[length - 1]).partition(">")[0]
        if not (piece and _TAG.endswith(piece[-len(_TAG) :])):
            return
        _, tag, rest = self._tail(token_ids, length).rpartition(_TAG)
        if tag and rest in ("", ">") and not self._is_thinking(token_ids[:length]):
            if not self.grammar:
                self.grammar, self.start = answer_grammar(self._form, ">"[len(rest) :]), length
            self._awaits_tag, self.unsure_from = False, None

    def _look_for_closing(self, token_ids: Sequence[int], length: int, closing: str) -> None:
        if closing[-1] not in self._stops.piece(token_ids[length - 1]):
            return
        tail = self._tail(token_ids, length)
        if think_markers(tail) and not self._is_thinking(token_ids[:length]):
            self._awaits_closing, self._thoughts = None, ()
            # A last token that runs on into the reply has left the grammar behind.
            if not reply_of(tail).text.strip():
                self.grammar, self.start = answer_grammar(self._form), length

    def _tail(self, token_ids: Sequence[int], length: int) -> str:
        return self._stops.text(token_ids[max(length - _TAIL_TOKENS, 0) : length])

    def _is_thinking(self, token_ids: Sequence[int]) -> bool:
        return open_marker(*self._prompt, self._stops.text(token_ids)) is not None


@lru_cache(64)
def think_openings(tokenizer: Any, template: str) -> tuple[str, ...]:
    """Return what opens a think block, as far as a model's template and its own tokens show."""
    markers = think_markers("\n".join([template, *tokenizer.get_added_vocab()]))
    return tuple(dict.fromkeys(found[0] for found in markers if open_marker("", "", found[0])))


@lru_cache(64)
def _encoded(stops: StopsAndBans, texts: tuple[str, ...]) -> tuple[tuple[int, ...], ...]:
    return tuple(map(stops.encode, texts))
