"""A row of any source, and how a column is found in it."""

import ast
import datetime
import functools
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..errors import InputError
from ..spec.sections.inputs import DataSpec

MAX_ROW_CHARACTERS = 1 << 30
MAX_DEPTH = 100
_HEAD_CHARACTERS = 32 << 20

T = TypeVar("T")

MISSING: Any = object()
"""What `find` gives for a column that a row lacks. A column that is there may hold `None`."""

_DECOMPOSED = re.compile("[\u0300-\u036f\u1160-\u11ff\u3099\u309a]")


@dataclass(slots=True)
class Row:
    values: dict[str, Any]
    file: str
    place: str
    """Where a person would look for it: `line 7`, `row 7`."""
    from_table: bool = False
    """From a CSV file or a workbook, where people type numbers in their own way."""
    dropped_before: int = 0
    """How many earlier rows `data.filter` has dropped."""
    image_parts: tuple[Any, ...] = ()
    """The parts of its messages that are images, in the order that they were read."""

    def refuse(self, problem: str) -> InputError:
        return InputError(f"{self.file}, {self.place}, {problem}")


@dataclass
class Reading:
    """One source that is being read: the job's settings for it, and the notes for the user."""

    spec: DataSpec
    key: str = "data"
    """The part of the job that messages point to."""
    default_splits: tuple[str, ...] = ("test",)
    fields: tuple[str, ...] = ()
    """The columns that the prompt uses."""
    recorded: bool = False
    notes: list[str] = field(default_factory=list)
    files: int = 1
    needs_question: bool = True
    shows_choices: bool = True
    """Whether the prompt has a place for options."""
    prints_lists: bool = False
    """Whether a list comes as its text, as in a table."""
    code: bool = False
    objects: bool = False
    """Whether answers are JSON objects. A gold is then an object, or a column for each field."""
    graded_otherwise: bool = False
    """Whether tests or a function grade the samples, so that no gold is needed."""
    needs_rows: bool = False
    """Whether even a huge row is kept whole."""
    needs_tests: bool = False
    """Whether even huge tests are kept in their row, for a function of the user's to read."""
    whole_replies: bool = False
    """Whether any reply can serve as a gold: for a judge, or where answers are prose or code."""
    model: str | None = None
    """The job's model, whose samples are picked from a file that mixes several models."""
    column_types: dict[str, Any] = field(default_factory=dict)
    """The Arrow types that the source declares. None for a column whose files disagree."""

    def declare_types(self, fields: Iterable[Any]) -> None:
        for each in fields:
            if self.column_types.setdefault(each.name, each.type) != each.type:
                self.column_types[each.name] = None

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < 30:
            self.notes.append(text)

    def choose_split(self, splits: list[str], source: str) -> str:
        asked = self.spec.split
        usual = splits if len(splits) == 1 else self.default_splits
        for split in [asked] if asked else usual:
            if split in splits:
                if not asked and len(splits) > 1:
                    self.note(f"Using {self.key}.split={split}, of {', '.join(splits)}.")
                return split
        raise InputError(
            f"{source} has no split named {asked or self.default_splits[0]}. "
            f"Set {self.key}.split to one of: {', '.join(splits)}."
        )


def head_of(items: Iterator[T], count: int, content: Callable[[T], Any]) -> list[T]:
    """Return the first `count` rows, to guess a layout from, or fewer if they are huge."""
    head, size = [], 0
    for item in items:
        head.append(item)
        if len(head) == count or (size := size + characters(content(item))) > _HEAD_CHARACTERS:
            break
    return head


def characters(value: Any) -> int:
    """Return about how long a value is as text."""
    if isinstance(value, dict | list):
        return sum(map(characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 8


class Label(int):
    """A `datasets` class label: its number, which also has a name."""

    name: str


@functools.lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """Return a column's name without what people vary: case, spaces, `_` and `-`."""
    return re.sub(r"[\s_\ufeff-]+", "", unicodedata.normalize("NFKC", name).casefold())


def find(values: Any, name: str) -> Any:
    """Return the value at a name or a dotted path, or else `MISSING`.

    A number in the path picks an item of a list. A name after a list of objects gives a list, with
    that field of each object.
    """
    values = unpack(values)
    if isinstance(values, dict):
        if name in values:
            return values[name]
        wanted = fold_name(name)
        for key, value in values.items():
            if fold_name(key) == wanted:
                return value
    elif isinstance(values, list) and re.fullmatch(r"-?[0-9]{1,9}", name):
        return values[int(name)] if -len(values) <= int(name) < len(values) else MISSING
    elif isinstance(values, list) and values and all(isinstance(item, dict) for item in values):
        found = [find(item, name) for item in values]
        if any(value is not MISSING for value in found):
            return [None if value is MISSING else value for value in found]
    if isinstance(values, dict | list):
        for dot in re.finditer(r"\.", name):
            if (inner := find(values, name[: dot.start()])) is not MISSING:
                return find(inner, name[dot.end() :])
    return MISSING


def get(row: Row, name: str | None) -> Any:
    value = MISSING if name is None else find(row.values, name)
    return None if value is MISSING else value


def unpack(value: Any) -> Any:
    """Parse a list or an object that a table's cell holds as JSON, or as Python prints it."""
    if not isinstance(value, str) or value[:1] + value[-1:] not in ("[]", "{}"):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    # NumPy prints no commas, and Python would run such strings together.
    strings = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(\s+(?=['"]))?"""
    listed = re.sub(strings, lambda m: m[1] + ("," if m[2] else ""), value)
    try:
        parsed = ast.literal_eval(listed)
        json.dumps(parsed)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
    return parsed


def as_text(value: Any) -> str | None:
    """Return a value as its file spells it. `None` and NaN are no value."""
    if isinstance(value, str):
        return value if value.isascii() else _encodable(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, bool | list | dict):
        return _encodable(json.dumps(value, ensure_ascii=False, default=str))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def composed(value: Any) -> str | None:
    """Return the text in composed form: macOS splits accents and Hangul, which costs tokens."""
    text = as_text(value)
    if text and not text.isascii() and _DECOMPOSED.search(text):
        return unicodedata.normalize("NFC", text)
    return text


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:  # half an emoji, where a sample was cut short
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def paths(values: dict[str, Any], depth: int = 3) -> Iterator[str]:
    """Yield the dotted name of every column, outermost first."""
    yield from values
    for key, value in values.items():
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{inner}" for inner in paths(value, depth - 1))
