"""A reply that is a JSON object or array. With no answer field, the whole of it is the answer."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from ..kinds.literal import spell_literal, spelled
from ..limits import LONGEST, abridged
from ..prose import Parsed, Void

_STRING = r"""(?:"[^"\n]{0,200}"|'[^'\n]{0,200}'|“[^”\n]{0,200}”)"""
_OBJECT = rf"""\{{\s*(?:{_STRING}\s*:|(?:[a-z_]{{2,40}}|\d+): ?["'])"""
_ARRAY = rf"\[(?<![\w)\]]\[)[\s\[]{{0,40}}(?:[\w.-]+,\s*){{0,20}}(?:{_OBJECT}|{_STRING}\s*[,\]])"
_OPENS = re.compile(f"{_OBJECT}|{_ARRAY}")
# An array of nothing but numbers may be an interval or a row, unless it ends the reply by itself.
_NUMBERS = re.compile(
    r"^(\[[\s\[]*(?:-?\d|true|false)[-\d.\s\[\]a-z]*,[-\d.,\s\[\]a-z]*\])[\s`]*\Z", re.M
)
_ENDS_A_STRING = re.compile(r"'[:\]]")
_PIECE = re.compile(
    r""""(?:[^"\\]++|\\.)*+"|(?<!\w)'(?:[^'\\\n]++|\\.)*+'|[][{}]""",
    re.S,
)
_ANSWER_KEY = re.compile(
    r"(?:(?:final|correct)[ _]?)?answer(?:[ _]?(?:letter|choice|option))?", re.I
)
_ANSWER_FIELD = re.compile(rf"""["']{_ANSWER_KEY.pattern}["']\s*:""", re.I)
_WORKING = re.compile(r"(?i)reasoning|explanation|rationale|thought|thinking|steps|calculation")
_COMMENTARY = re.compile(f"{_WORKING.pattern}|justification|analysis|confidence|^reason$|^unit$")
_RESULT_KEY = re.compile(
    r"(?:final.?)?(?:answer|ans|result|value|output|solution|response|prediction|label|category"
    r"|class|sentiment|choice|option|verdict)",
    re.I,
)
_MOST, _SIZE = 50, 25 * LONGEST


@dataclass(frozen=True)
class Document:
    start: int
    end: int
    source: str

    @property
    def has_answer_field(self) -> bool:
        """Whether it has an answer field at its top level, or inside a wrapper of one item."""
        if not _ANSWER_FIELD.search(self.source):
            return False
        value = self.value
        while isinstance(value, dict | list) and len(value) == 1 and not _has_answer_key(value):
            [value] = value.values() if isinstance(value, dict) else value
        return value is None or _has_answer_key(value)

    def whole(self, kind: str) -> Parsed:
        """Spell the whole document in one way, whatever the order of its keys and its spacing."""
        value = self.value
        if value is None or kind in ("choice", "boolean"):
            return Void.UNREADABLE
        text = spelled(value)
        return text if len(text) <= LONGEST else abridged(text)

    def only_result(self, kind: str) -> str | None:
        """Return the only field that is not commentary, if that field can be the answer."""
        value = self.value
        if kind == "literal" or not isinstance(value, dict):
            return None
        fields = [(str(k), v) for k, v in value.items() if not _COMMENTARY.search(str(k))]
        fields = [field for field in fields if _ANSWER_KEY.fullmatch(field[0])] or fields
        if len(fields) != 1 or not isinstance(fields[0][1], str | int | float):
            return None
        key, result = fields[0]
        is_worked_out = len(value) == 1 or any(_WORKING.match(str(other)) for other in value)
        is_number = kind in ("number", "math") and not isinstance(result, str) and is_worked_out
        is_result = is_number or kind in ("choice", "boolean") or _RESULT_KEY.fullmatch(key)
        return str(result) if is_result else None

    @property
    def is_commentary(self) -> bool:
        value = self.value
        return isinstance(value, dict) and all(_COMMENTARY.search(str(key)) for key in value)

    @cached_property
    def value(self) -> Any:
        """The parsed value, or None if it is malformed. Consecutive objects make a list."""
        for source in self.source, "[" + re.sub(r"\}\s*,?\s*\{", "},{", self.source) + "]":
            try:
                return _bounded(json.loads(source, strict=False))
            except (ValueError, RecursionError):
                with suppress(ValueError, SyntaxError):
                    return ast.literal_eval(spell_literal(source) or "")
        return None


def _has_answer_key(value: Any) -> bool:
    return isinstance(value, dict) and any(_ANSWER_KEY.fullmatch(str(key)) for key in value)


def _bounded(value: Any) -> Any:
    """Return `value`. If it is too deep to spell, raise RecursionError while that is caught."""
    spelled(value)
    return value


def documents(reply: str) -> list[Document]:
    """Return the reply's JSON documents, in order. An unclosed one runs to the reply's end."""
    found: list[Document] = []
    if "{" not in reply and "[" not in reply:
        return found
    at = max(0, len(reply) - _SIZE)
    has_strings = '"' in reply or "”" in reply or _ENDS_A_STRING.search(reply)
    for _ in range(_MOST if has_strings else 0):
        if not (opening := _OPENS.search(reply, at)):
            break
        start, at = opening.start(), _end(reply, opening.start())
        if found and not reply[found[-1].end : start].strip(" \t\r\n,"):
            start = found.pop().start
        found.append(Document(start, at, reply[start:at]))
    if reply[-20:].rstrip("` \n").endswith("]"):
        numbers = _NUMBERS.search(reply, max(at, len(reply) - LONGEST))
        if numbers and spell_literal(numbers[1]):
            found.append(Document(*numbers.span(1), numbers[1]))
    return found


def document_of(content: str) -> Document | None:
    """Return the document, if `content` is nothing else. It may stand in a fence."""
    content = re.sub(r"(?i)\A`+(?:json\w?|python)?", "", content).rstrip("`").strip()
    if _OPENS.match(content) and not content[_end(content, 0) :].strip(" ."):
        return Document(0, len(content), content.rstrip(" ."))
    return None


def _end(reply: str, start: int) -> int:
    depth = 0
    for piece in islice(_PIECE.finditer(reply, start, start + _SIZE), _SIZE // 4):
        depth += (piece[0] in "[{") - (piece[0] in "]}")
        if depth == 0:
            return piece.end()
    return len(reply)
