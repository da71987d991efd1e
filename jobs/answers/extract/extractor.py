"""A sample's answer: which part of the sample may hold it, and whether it counts.

Nothing here sees a gold, and the work on any text is bounded.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ...answer_format import QUANTITIES, STRUCTURED, WHOLE, AnswerFormat
from ...errors import InputError
from ..kinds.choice import Choices, is_several
from ..kinds.stated_unit import unit_in, unit_in_reply
from ..prose import Parsed, Void
from .as_asked import as_asked
from .code.program import read_code
from .confidence import without_confidence
from .finding import Answer, answer_of, find_answer, hedge_as_name, progress_of
from .marked import read_given
from .own.custom import Found, FunctionFailed, by_function, by_pattern
from .reply import Reply, final_tool_call, reply_of
from .run_on import own_part
from .structured import MISFIT, LabelReader, ObjectReader

if TYPE_CHECKING:  # the evaluator process imports this package, and starts faster without pydantic
    from ...spec.sections.answers import AnswersSpec

_BEGINS_AS_CODE = re.compile(r"\s*(?:```|(?:def|class|import|from) )|\n*(?:  |\t)")


class Extractor:
    """Reads a run's answers. Raises InputError for a pattern or function that cannot work."""

    def __init__(self, spec: "AnswersSpec", answer_format: AnswerFormat) -> None:
        if spec.pattern is not None and spec.function is not None:
            raise InputError("answers.pattern and answers.function are both set. Keep one.")
        self._spec, self._format = spec, answer_format
        self._custom: Callable[[str], Found | None] | None = None
        if spec.pattern is not None:
            self._custom = by_pattern(spec.pattern)
        elif spec.function is not None:
            self._custom = by_function(spec.function)
        self._objects, self._labels = ObjectReader(spec.schema), LabelReader(spec.labels)

    def read(
        self,
        text: str,
        choices: Sequence[str] | None = None,
        truncated: bool = False,
        entry_point: str | None = None,
        tested_names: Sequence[str] = (),
        question: str = "",
    ) -> Answer:
        if self._format.kind in WHOLE:
            return self._read_whole(text, truncated, entry_point, tested_names)
        if self._format.kind in STRUCTURED:
            return self._read_structured(text, truncated)
        options = tuple(map(str, choices)) if choices is not None else ()
        kind = self._format.kind_for(options)
        text = text if self._custom else as_asked(text, question, kind)
        answer = self._read_as("text" if kind == "trivia" else kind, text, options, truncated)
        if answer.value is None and self._format.odd_golds and not options:
            other = self._read_as("auto", text, options, truncated)
            return other if other.marked else answer
        several = kind == "choice" and is_several(answer.value or "", options)
        return answer_of(Void.HEDGED) if several and not self._format.several_options else answer

    def _read_whole(
        self, text: str, truncated: bool, entry_point: str | None, tested_names: Sequence[str]
    ) -> Answer:
        if self._custom:
            return self._read_custom(self._custom, text, self._format.kind, ())
        reply = reply_of(text)
        start, end = reply.span
        if (truncated and self._never_left(reply)) or (reply.ends_thinking and start == end):
            return _still_thinking(truncated)
        if truncated and self._may_not_have_left(reply) and not _BEGINS_AS_CODE.match(text):
            return Answer(None, "truncated")
        if self._format.kind == "code":
            value, found_by = read_code(text[start:end], entry_point, tested_names), "code"
        else:
            value, found_by = text[start:end].strip(), "reply"
        if not value:
            return Answer(None, "truncated" if truncated else "none")
        at = text.rfind(value)
        return answer_of(value, found_by, True, (at, at + len(value)) if at >= 0 else (start, end))

    def _read_structured(self, text: str, truncated: bool) -> Answer:
        is_object = self._format.kind == "json"
        if self._custom:
            given = self._read_custom(self._custom, text, "free", ())
            if given.value is None:
                return given
            found = self._objects.bare(given.value) if is_object else None
            value = found.value if found else self._labels.label(given.value)
            return MISFIT if value is None else replace(given, value=value)
        is_thought = truncated and self._format.starts_in_thinking
        if is_object and not is_thought and (bare := self._objects.bare(text)):
            return bare
        reply = reply_of(text)
        never_left = self._never_left(reply)
        if never_left and truncated:
            return _still_thinking(truncated)
        if not is_object:
            return self._read_label(text, reply, truncated)
        answer = self._objects.read(reply, truncated)
        if answer.value is None and (never_left or reply.ends_thinking):
            return _still_thinking(truncated)
        return answer

    def _read_label(self, text: str, reply: Reply, truncated: bool) -> Answer:
        if stated := self._labels.stated(reply, truncated):
            return stated
        answer = self._read_reply("text", text, reply, (), truncated)
        if answer.value is None:
            return answer
        label = self._labels.label(answer.value)
        return MISFIT if label is None else replace(answer, value=label)

    def _read_as(self, kind: str, text: str, choices: Choices, truncated: bool) -> Answer:
        if self._custom:
            return self._read_custom(self._custom, text, kind, choices)
        return self._read_reply(kind, text, reply_of(text), choices, truncated)

    def _read_reply(
        self, kind: str, text: str, reply: Reply, choices: Choices, truncated: bool
    ) -> Answer:
        never_left = self._never_left(reply)
        if never_left and truncated:
            return _still_thinking(truncated)
        progress = partial(progress_of, kind=kind, choices=choices)
        call = final_tool_call(text, reply.start)
        own = own_part(reply.text[: None if call is None else call - reply.start], progress)
        # A sample that went on to invent a question had finished its reply.
        tags_only = truncated and self._may_not_have_left(reply) and len(own) == len(reply.text)
        own = without_confidence(own, progress)
        cut_at = len(text) - reply.start if truncated else None
        answer = self._completed(find_answer(own, kind, choices, cut_at, tags_only), own, kind)
        if reply.start and (span := answer.span):
            answer = replace(answer, span=(reply.start + span[0], reply.start + span[1]))
        if answer.value is None and (never_left or reply.ends_thinking):
            return _still_thinking(truncated)
        if call is not None and (not answer.marked or answer.found_by == "opening"):
            return Answer(None, "tool_call")
        if never_left:  # it may have skipped its thinking, or its file may not say how it ended
            rest = text[answer.span[1] :].rstrip() if answer.span else ""
            cut_off = len(rest.split()) > 1 and (rest[-1].isalnum() or rest[-1] == ",")
            return _still_thinking(truncated) if cut_off else replace(answer, unclosed=True)
        return answer

    def _never_left(self, reply: Reply) -> bool:
        """Whether the prompt opened a think block that the sample never closed."""
        return self._format.starts_in_thinking and not reply.closed

    def _may_not_have_left(self, reply: Reply) -> bool:
        """Whether the prompt may have opened a think block, and the sample closed none."""
        return self._format.may_start_in_thinking and not reply.closed

    def _completed(self, answer: Answer, reply: str, kind: str) -> Answer:
        """Add the answer's unit, or read it as one name if golds show names with an "or"."""
        if answer.value and answer.span and kind in QUANTITIES:
            unit = unit_in_reply(reply, answer.span, answer.value, answer.marked)
            return replace(answer, unit=unit) if unit else answer
        may_be_name = self._format.or_in_golds or self._format.kind == "trivia"
        if may_be_name and kind in ("text", "auto") and answer.found_by == Void.HEDGED.value:
            return hedge_as_name(reply) or answer
        return answer

    def _read_custom(
        self, find: Callable[[str], Found | None], text: str, kind: str, choices: Choices
    ) -> Answer:
        try:
            found = find(text)
        except FunctionFailed:
            return Answer(None, "function_error")
        value: Parsed = None
        if found and kind in WHOLE:
            value = found[0].rstrip() or None
        elif found:
            value = read_given(found[0].strip(), kind, choices)
        found_by = "function" if self._spec.pattern is None else "pattern"
        answer = answer_of(value, found_by, True, found[1] if found else None)
        if found and answer.value and kind in QUANTITIES:
            return replace(answer, unit=unit_in(found[0], answer.value))
        return answer


def _still_thinking(truncated: bool) -> Answer:
    """Return the abstention of a sample that ended inside a think block."""
    return Answer(None, "truncated" if truncated else "thinking", unclosed=True)
