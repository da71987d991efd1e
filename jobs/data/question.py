"""One question, read from one row."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from .asked.choices import LETTERS, read_choices, with_wrong_choices
from .asked.decimals import with_decimal_point
from .asked.golds import acceptable_golds, gold_objects
from .asked.messages import Message, earlier_turns, last_reply, last_user_turn, read_messages
from .columns.layout import Layout, other_form
from .rows import Label, Reading, Row, as_text, composed, get, unpack

MAX_QUESTION_CHARACTERS = 16 << 20
_FULL_WIDTH_NUMBER = re.compile(r"[－＋-]?[０-９][０-９，．,.]*")
_CELL_ERROR = re.compile(r"#(N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|DATE!.*)")


@dataclass(slots=True)
class Question:
    text: str | None
    gold: str | None
    choices: list[str] | None
    messages: list[Message] | None = None
    """The conversation, where the file gives one. `text` is then its last user message."""
    fields: dict[str, str] = field(default_factory=dict)
    """The other columns that the prompt uses."""
    keep: dict[str, Any] = field(default_factory=dict)
    other_golds: list[str] = field(default_factory=list)
    """Further answers, any of which is as right as `gold`."""
    row_json: str | None = None
    """All its columns, for graders, scores and tests."""
    earlier: list[Message] = field(default_factory=list)
    """The system message and the earlier turns that other columns give."""
    images: list[str] = field(default_factory=list)
    """The images' names in a run folder. The columns' images come first, in the order of their
    numbers and with "" for a gap. The messages' images follow."""
    fault: str | None = None
    """Why one of its images cannot be shown."""

    @property
    def turns(self) -> list[Message]:
        """Every message that the row gives."""
        return [*self.earlier, *(self.messages or ())]

    def digest(self) -> str | None:
        """Return a hash of what is asked, whatever its spacing and the order of its options."""
        if not (self.text or self.fields or self.images):
            return None
        turns = [turn["content"] for turn in self.turns]
        asked = [*turns, self.text or "", *self.fields.values(), *sorted(self.choices or ())]
        words = "\0".join(" ".join(text.split()) for text in (*asked, *self.images))
        return hashlib.blake2b(words.encode(), digest_size=12).hexdigest()


def read_question(row: Row, layout: Layout, reading: Reading, has_images: bool = False) -> Question:
    text, messages = _asked(row, layout, reading)
    choices, labels = read_choices(row, layout.choices, reading.key)
    golds = _golds(row, layout, reading, bool(choices))
    if labels != list(LETTERS[: len(labels)]):  # the prompt letters them, whatever their labels
        golds = [dict(zip(labels, LETTERS, strict=False)).get(gold, gold) for gold in golds]
    gold, others = next(iter(golds), None), golds[1:]
    if layout.wrong_choices and (
        both := with_wrong_choices(row, layout.wrong_choices, gold, reading.key)
    ):
        choices, gold, others = both, LETTERS[0], []
    if layout.question and not text.strip() and reading.needs_question and not has_images:
        raise row.refuse(
            f"has no question in {' or '.join(layout.question)}. Fill it in, or remove the row."
        )
    if len(text) > MAX_QUESTION_CHARACTERS:
        raise row.refuse(
            f"has a question of over {MAX_QUESTION_CHARACTERS >> 20} MiB, which no model has room "
            "for. Shorten it, or remove the row."
        )
    fields = {name: _field(get(row, name)) for name in reading.fields}
    earlier = earlier_turns(row, layout.history) if layout.history else []
    if (system := _field(get(row, layout.system))).strip():
        earlier = [{"role": "system", "content": system}, *earlier]
    return Question(
        text or None, gold, choices, messages, fields, other_golds=others, earlier=earlier
    )


def _asked(row: Row, layout: Layout, reading: Reading) -> tuple[str, list[Message] | None]:
    """Return the question's text, and its conversation if its last column holds one."""
    values = [get(row, column) for column in layout.question]
    if values and not values[-1] and reading.spec.question is None:
        values[-1] = get(row, other_form(row, layout)) or values[-1]
    messages = read_messages(values[-1], row) if values else None
    if not messages:
        return _joined([*map(_field, values[:-1]), *map(composed, values[-1:])]), None
    if last_reply(messages) is not None and not layout.keeps_reply:
        messages.pop()
    if (last := last_user_turn(messages)) is None:
        return "", messages
    if context := _joined([*map(_field, values[:-1])]):
        first = next(message for message in messages if message["role"] == "user")
        first["content"] = f"{context}\n\n{first['content']}"
    return messages[last]["content"], messages


def _joined(texts: list[str | None]) -> str:
    # A web page that it was pasted from may have made every space a no-break one.
    filled = (text for text in texts if text and text.strip())
    parts = [text if " " in text else text.replace("\xa0", " ") for text in filled]
    return ("\n\n" if any("\n" in part for part in parts) else " ").join(parts)


def _field(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(value)
    return composed(value.name if isinstance(value, Label) else value) or ""


def _golds(row: Row, layout: Layout, reading: Reading, has_choices: bool) -> list[str]:
    column, key = layout.gold, reading.key
    value = unpack(get(row, column)) if layout.printed_golds else get(row, column)
    if column in layout.question and (messages := read_messages(value, row)):
        value = last_reply(messages)
    if reading.objects and column not in layout.question:
        return gold_objects(row, layout.gold_fields, lambda text, n: _gold(text, row, n, reading))
    if isinstance(value, Label) and not has_choices:
        value = value.name
    # Numbers in a list are one answer, such as a point.
    is_numbers = isinstance(value, list) and all(type(item) in (int, float) for item in value)
    values = [value] if is_numbers and len(value) > 1 else acceptable_golds(value)
    if values is None:
        part = next(iter(value), "NAME") if isinstance(value, dict) else 0
        raise row.refuse(
            f"has an object in {column}, with no `value`, `text` or `aliases`. Name the answer's "
            f"place, as in {key}.gold={column}.{part}, or set {key}.gold=false. To vote on whole "
            "objects, set answers.kind=json."
        )
    if column == "gold":  # as in a run's own questions
        values += acceptable_golds(row.values.get("other_golds")) or ()
    golds = list(dict.fromkeys(filter(None, (_gold(v, row, column, reading) for v in values))))
    if len(golds) > 1:
        are_options = has_choices or all(re.fullmatch("[A-Z]", gold) for gold in golds)
        note = f"{column} lists several golds, and any one of them is right."
        if are_options:
            note += " Where all of several options must be given, write them as AC."
        reading.note(note)
    return golds


def _gold(value: Any, row: Row, column: str | None, reading: Reading) -> str | None:
    gold = composed(value)
    if gold is None or not gold.strip():
        return None
    if row.from_table and _CELL_ERROR.fullmatch(gold):
        raise row.refuse(
            f"has the spreadsheet error {gold} in {column}. Type the answer again, as text."
        )
    if _FULL_WIDTH_NUMBER.fullmatch(gold):
        gold = unicodedata.normalize("NFKC", gold)
    return with_decimal_point(gold) if reading.spec.decimal == "comma" else gold


def read_id(row: Row, column: str, key: str) -> str:
    value = get(row, column)
    # pandas turns a column of whole numbers into floats as soon as one is missing.
    text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    if text is None or not text.strip():
        raise row.refuse(
            f"has no id in {column}. Fill it in, or set {key}.id=false to number rows."
        )
    return text


@dataclass(frozen=True)
class Example:
    question: Question
    reply: str
    verbatim: bool = False
    """The user's message is given whole, and goes through no template."""
