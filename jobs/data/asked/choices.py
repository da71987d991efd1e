"""A question's options, without the letters that some data sets write into them."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import InputError
from ..rows import Label, Reading, Row, composed, get, unpack

LETTERS = string.ascii_uppercase
_LETTERED = re.compile(r"\s*[(\[]?([A-Za-z])\s*[).:\]）．]\s*(\S.*)", re.S)


def read_choices(row: Row, columns: Sequence[str], key: str) -> tuple[list[str] | None, list[str]]:
    """Return the options, and the labels that the file gives them, if any."""
    values: Any = [get(row, column) for column in columns]
    labels: Sequence[Any] = ()
    if len(columns) == 1:
        values = unpack(values[0])
    if isinstance(values, dict) and isinstance(values.get("text"), list):
        labels, values = values.get("label") or (), values["text"]
    elif isinstance(values, dict):
        labels, values = list(values), list(values.values())
    elif isinstance(values, str):
        values = _split(values)
    if values is None:
        return None, []
    if not isinstance(values, list) or len(values) > len(LETTERS):
        raise row.refuse(
            f"has no list of at most {len(LETTERS)} options in {columns[0]}. Write them as "
            f'["one", "two"], name other columns in {key}.choices, or set {key}.choices=false.'
        )
    if values and all(isinstance(value, dict) and "text" in value for value in values):
        labels = [value.get("label") for value in values]
        values = [value["text"] for value in values]
    options = [composed(value) or "" for value in values]
    while options and not options[-1]:
        options.pop()
    return _without_letters(options) or None, [str(label) for label in labels]


def with_wrong_choices(row: Row, columns: Sequence[str], right: str | None, key: str) -> list[str]:
    """Return the right option, then the wrong ones. Nothing if the row has no wrong one."""
    cells = [get(row, column) for column in columns]
    listed = unpack(cells[0]) if len(cells) == 1 else None
    texts = (composed(cell) or "" for cell in (listed if isinstance(listed, list) else cells))
    wrong = [text.strip() for text in texts if text.strip()]
    if wrong and (right is None or len(wrong) >= len(LETTERS)):
        raise row.refuse(
            f"needs a gold and at most {len(LETTERS) - 1} wrong options. Correct it, or set "
            f"{key}.wrong_choices=false."
        )
    return [right.strip(), *wrong] if right and wrong else []


def _split(text: str) -> list[str] | str | None:
    """Split options typed into one cell: lettered, one to a line, or between bars or semicolons."""
    if not text.strip():
        return None
    starts: list[int] = []
    for found in re.finditer(r"(?<![^\s,;|])\(?([A-Za-z]) ?[).:]", text):
        if found[1].upper() == LETTERS[len(starts) : len(starts) + 1]:
            starts.append(found.start())
    if len(starts) > 1 and not text[: starts[0]].strip():
        ends = [*starts[1:], len(text)]
        return [text[start:end].strip(" \n,;|") for start, end in zip(starts, ends, strict=True)]
    for mark in ("\n", "|", ";", ", "):
        if mark in text.strip():
            return [part.strip() for part in text.split(mark) if part.strip()]
    return text


def _without_letters(options: list[str]) -> list[str]:
    while len(options) > 1:
        found = [_LETTERED.fullmatch(option) for option in options]
        if [match and match[1].upper() for match in found] != list(LETTERS[: len(options)]):
            break
        options = [match[2] for match in found if match]
    return options


def lettered(choices: Sequence[str] | None) -> str:
    return "\n".join(
        f"{letter}. {text}" for letter, text in zip(LETTERS, choices or (), strict=False)
    )


def _number(gold: str) -> int | None:
    return int(float(gold)) if re.fullmatch(r"[0-9]{1,2}(\.0)?", gold) else None


def _numbers(gold: str) -> list[int]:
    """Return the option numbers in a gold: one, several as in `[1, 3]`, or none."""
    if re.fullmatch(r"\[[0-9]{1,2}(, ?[0-9]{1,2})*\]", gold):
        return [int(number) for number in re.findall("[0-9]+", gold)]
    return [] if (number := _number(gold)) is None else [number]


@dataclass
class GoldMeaning:
    """Decides whether a data set's golds count options from 0, count from 1, or quote them.

    One row cannot say: "2" beside the options 1, 2, 3 and 4 could be any of the three.
    """

    index: bool = True
    position: bool = True
    text: bool = True
    all_written_as_text: bool = True
    are_labels: bool = True
    """`datasets` counts its class labels from 0."""
    first: tuple[str, list[str], Row] | None = None
    """The first gold that is a number, with its options and its row."""

    def see(self, gold: str, choices: list[str], row: Row, cell: object) -> None:
        numbers = _numbers(gold)
        is_quoted = gold.strip() in map(str.strip, choices)
        if not numbers:
            if is_quoted and len(gold) > 1:
                self.index = self.position = False
            return
        self.first = self.first or (gold, choices, row)
        self.index &= all(number < len(choices) for number in numbers)
        self.position &= all(1 <= number <= len(choices) for number in numbers)
        self.text &= is_quoted
        self.are_labels &= isinstance(cell, Label)
        self.all_written_as_text &= not isinstance(cell, int)

    @property
    def is_in_doubt(self) -> bool:
        fits_both = self.index and self.position and not self.are_labels
        return fits_both and self._likeliest() != "text"

    def decide(self, reading: Reading) -> str:
        """Return the meaning, as `data.gold_as` names it. Refuse golds that could mean either."""
        given, meaning, key = reading.spec.gold_as, self._likeliest(), reading.key
        if not self.first:
            return given
        if given != "auto":
            if not getattr(self, given) and getattr(self, meaning):
                raise InputError(
                    f"{key}.gold_as is {given}, and some golds of {self.first[2].file} name no "
                    f"option that way. They all do with {key}.gold_as={meaning}."
                )
            return given
        if self.is_in_doubt:
            gold, choices, row = self.first
            number = _numbers(gold)[0]
            raise row.refuse(
                f"has the gold {gold}, and every gold fits counting options both from 0 and from "
                f"1. Set {key}.gold_as=index if {number} is {choices[number][:40]!r} there, or "
                f"{key}.gold_as=position if it is {choices[number - 1][:40]!r}."
            )
        if meaning != "index":
            how = "an option's text" if meaning == "text" else "counting options from 1"
            reading.note(f"A number in gold is read as {how} ({key}.gold_as={meaning}).")
        return meaning

    def _likeliest(self) -> str:
        if self.text and (self.all_written_as_text or not self.index):
            return "text"
        return "position" if self.position and not self.index else "index"


def settle_gold(gold: str | None, choices: list[str] | None, meaning: str) -> str | None:
    """Return the gold, or its option's letter if grading would take it for another option."""
    if gold is None or not choices:
        return gold
    is_lettered_text = meaning == "text" and re.fullmatch(r"\(?[A-Za-z]\)?", gold)
    if not ((numbers := _numbers(gold)) or is_lettered_text):
        return gold
    if meaning == "position" and all(1 <= number <= len(choices) for number in numbers):
        return "".join(LETTERS[number - 1] for number in sorted(numbers))
    texts = [choice.strip() for choice in choices]
    return LETTERS[texts.index(gold)] if meaning == "text" and gold in texts else gold
