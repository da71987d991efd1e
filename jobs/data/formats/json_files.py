"""JSON in any layout: one value a line, an array, or one object that holds the rows.

Lines and arrays stream. The standard parser does the work, so NaN and huge integers load.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from ...errors import InputError
from .. import names
from ..rows import MAX_DEPTH, MAX_ROW_CHARACTERS, Reading, Row, fold_name
from .inspect_logs import is_inspect_log, log_rows

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")  # joined files may each begin with a byte-order mark

SPLITS = {"train", "test", "dev", "val", "valid", "validation"}
_MANY_CONTAINERS = 2_000_000
_LONG_TEXT = 1 << 22
_DECODER = json.JSONDecoder()


def json_rows(pieces: Iterator[str], name: str, reading: Reading) -> Iterator[Row]:
    values = _Scanner(pieces, name).values()
    first = list(itertools.islice(values, 2))
    whole, _, in_array = first[0] if len(first) == 1 else (None, "", False)
    if isinstance(whole, dict) and not in_array:
        if reading.recorded and not reading.spec.samples and is_inspect_log(whole):
            yield from log_rows(whole, whole.get("samples") or (), name, reading)
            return
        for number, value in enumerate(_unwrap(whole, name, reading), 1):
            yield as_row(value, name, f"item {number}")
        return
    for value, place, _ in itertools.chain(first, values):
        if value is not None and value != {}:
            yield as_row(value, name, place)


def json_values(pieces: Iterator[str], name: str) -> Iterator[Any]:
    """Yield the items of an array, one at a time."""
    return (value for value, _, _ in _Scanner(pieces, name).values())


def as_row(value: Any, name: str, place: str) -> Row:
    is_chat = isinstance(value, list) and value and isinstance(value[0], dict)
    if isinstance(value, str) or is_chat:
        value = {"question": value}
    elif isinstance(value, list):
        value = {f"column_{number}": item for number, item in enumerate(value, 1)}
    elif not isinstance(value, dict):
        raise InputError(f'{name}, {place}, is not a row. Write it as {{"question": ...}}.')
    return Row(value, name, place)


def _unwrap(whole: dict[str, Any], name: str, reading: Reading) -> list[Any]:
    """Return the rows of a file that is one object."""
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [dict(zip(map(str, whole["columns"]), row, strict=False)) for row in whole["data"]]
    known = (*names.QUESTION, *names.SAMPLES, *names.GOLD, fold_name(str(reading.spec.question)))
    usual = [value for key, value in whole.items() if fold_name(key) in known]
    lists = {
        key: value
        for key, value in whole.items()
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value)
        and not {"role", "from"} & value[0].keys()
    }  # fmt: skip
    ids = [
        value for key, value in whole.items() if fold_name(key) in (*names.ID, "customid", "docid")
    ]
    # A prompt beside a list of questions is the file's, unless it has its own gold or samples.
    holds_questions = any(_asks(rows[0]) for rows in lists.values()) and not _asks(whole)
    is_answered = any(
        fold_name(key) in (*names.GOLD, *names.SAMPLES, *names.SAMPLE)
        for key in whole.keys() - lists.keys()
    )
    is_row = any(
        isinstance(value, str | int) for value in (usual + ids if reading.recorded else usual)
    )
    if is_row and (is_answered or not holds_questions):
        return [whole]
    if len(lists) == 1 and not lists.keys() & SPLITS:
        return next(iter(lists.values()))
    if lists:
        return lists[reading.choose_split(list(lists), name)]
    values = list(whole.values())
    if usual and all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values):
        return [{key: whole[key][index] for key in whole} for index in values[0]]  # from pandas
    if all(isinstance(value, dict) for value in values) and not usual:
        keys = sorted(whole, key=int) if all(map(str.isdecimal, whole)) else whole
        has_ids = any(fold_name(column) in names.ID for value in values[:1] for column in value)
        return [whole[key] if has_ids else {"id": key, **whole[key]} for key in keys]
    if all(isinstance(v, list) and len(v) == len(values[0]) for v in values) and (
        not reading.recorded or any(fold_name(key) in (*names.QUESTION, *names.ID) for key in whole)
    ):
        rows = [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
        return [whole] if rows and any(isinstance(v, dict) for v in rows[0].values()) else rows
    return [whole]


def _asks(row: dict[str, Any]) -> bool:
    return any(fold_name(key) in ("question", "problem", "input", "query") for key in row)


class _Scanner:
    def __init__(self, pieces: Iterator[str], name: str) -> None:
        self._pieces, self._name = pieces, name
        self._text, self._at, self._line = "", 0, 1

    def values(self) -> Iterator[tuple[Any, str, bool]]:
        """Yield each row's value, its place, and whether it was an item of an array."""
        in_array, items, last_line = False, 0, 0
        while mark := self._peek():
            if mark == ("]" if in_array else "[") and (in_array or not self._is_a_row()):
                in_array = not in_array
                self._advance(self._at + 1)
                continue
            items += 1
            place = f"item {items}" if self._line == last_line else f"line {self._line}"
            last_line = self._line
            yield self._value(in_array or items == 1), place, in_array
        if in_array:
            raise InputError(
                f"{self._name} ends at line {self._line} with its array still open. "
                "It was probably cut short: copy it again."
            )

    def _is_a_row(self) -> bool:
        """Whether the array that starts here is one conversation."""
        return bool(re.match(r'\[\s*\{\s*"(role|from)"', self._text[self._at : self._at + 99]))

    def _more(self) -> bool:
        """Double the text in hand, so that a long value is parsed only a few times."""
        held = self._text[self._at :]
        if len(held) > MAX_ROW_CHARACTERS:
            raise InputError(
                f"{self._name}, line {self._line}, starts a value of over "
                f"{MAX_ROW_CHARACTERS >> 20} MiB. Save the rows as JSON Lines or as an array."
            )
        if (containers := held.count("[") + held.count("{")) > max(len(held) / 8, _MANY_CONTAINERS):
            raise InputError(
                f"{self._name}, line {self._line}, starts a value of over {containers:,} tiny "
                "lists or objects, which would take gigabytes of memory. Remove that column or row."
            )
        added, size, is_one_line = [], 0, "\n" not in held
        for piece in self._pieces:
            added.append(piece)
            size += len(piece)
            is_doubled = size > min(len(held), MAX_ROW_CHARACTERS - len(held))
            if is_doubled or (is_one_line and "\n" in piece):
                break
        self._text, self._at = "".join([held, *added]), 0
        return size > 0

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to
        if to > max(len(self._text) // 2, _LONG_TEXT):  # so a huge row is not held twice
            self._text, self._at = self._text[to:], 0

    def _peek(self) -> str:
        while True:
            found = _BETWEEN_VALUES.match(self._text, self._at)
            assert found
            if found.end() + 99 < len(self._text) or not self._more():
                self._advance(self._at + len(found[0]))
                return self._text[self._at : self._at + 1]

    def _value(self, may_span_lines: bool) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                brackets = (self._text.count(mark, self._at, end) for mark in "[{")
                if sum(brackets) > MAX_DEPTH:
                    _check_depth([value])
                self._advance(end)
                return value
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 12
                read = self._text[self._at : error.pos]
                if cut and self._more():
                    continue
                first_line = read.partition("\n")[0]
                spans = may_span_lines and not ('"' in first_line and read.count("\n") == 1)
                spans = spans or '"' not in first_line
                raise self._broken(error.msg, read.count("\n") if spans else 0) from None
            except RecursionError:
                raise InputError(
                    f"{self._name}, line {self._line}, is nested over {MAX_DEPTH} levels deep. "
                    "Flatten or remove it."
                ) from None
            except ValueError:
                raise self._broken("A number of over 4,300 digits must be in quotes", 0) from None

    def _broken(self, cause: str, lines_on: int) -> InputError:
        fix = "Correct or remove that line."
        if "escape" in cause:
            fix = r"Double each backslash, as in \\sqrt."
        elif "control character" in cause:
            cause = r"A string is not closed, or holds a line break or tab not written \n or \t"
        cause = re.sub(r"( starting)? at$", "", cause)
        return InputError(
            f"{self._name}, line {self._line + lines_on}, is not valid JSON ({cause}). {fix}"
        )


def _check_depth(level: list[Any]) -> None:
    for _ in range(MAX_DEPTH + 1):
        inner = (v.values() if isinstance(v, dict) else v for v in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise RecursionError
