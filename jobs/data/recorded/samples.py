"""Recorded samples: one row per question, one row per sample, or one column per sample."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...errors import InputError
from .. import names
from ..asked.decimals import COMMA_FIX, with_decimal_point
from ..columns.layout import Columns
from ..rows import Reading, Row, as_text, fold_name, get, unpack
from .endings import is_truncated

_NUMBERED = re.compile(rf"({'|'.join(names.SAMPLE)})(\d+)")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([,\s]\d{3})+(\.\d+)?")
_OWN_KEYS = {
    "tokens": ("tokens",),
    "rewards": ("reward",),
    "finish_reason": ("finish_reason", "truncated", "is_truncated"),
}
"""The keys under which a sample that is an object gives its own length, reward and ending."""


class Recorded(NamedTuple):
    """One sample. What the file does not give is `None`."""

    text: str
    tokens: int | None
    reward: float | None
    truncated: bool | None


@dataclass(frozen=True)
class RecordedLayout:
    samples: tuple[str, ...]
    tokens: tuple[str, ...]
    """One column, or one for each column of samples. The same holds for the next two fields."""
    rewards: tuple[str, ...]
    finish_reason: tuple[str, ...]
    sample_index: str | None
    one_a_row: bool
    reads_endings: bool = True
    """`data.finish_reason=false` also ignores the finish reasons inside the samples."""


def recorded_layout(columns: Columns, file: str, reading: Reading) -> RecordedLayout:
    spec = reading.spec

    def guess() -> list[str | None]:
        listed = columns.usual(names.SAMPLES)
        if listed:
            return [listed]
        # A column named `sample` often only numbers them.
        numeric = [n for n in columns.names if all(str(v).isdigit() for v in columns.values(n))]
        single = columns.usual(names.SAMPLE, numeric) or columns.usual(names.SAMPLE)
        program = columns.usual(names.PROGRAM) if reading.code else None
        return [*columns.series(_NUMBERED)] or [single or program]

    samples = columns.pick("samples", guess)
    if not samples:
        raise InputError(
            f"{file} has no column of recorded samples. {columns.listing()} "
            "Set data.samples to the one that holds the model's texts."
        )
    values = columns.values(samples[0])
    # In a text cell, [1, 2] may well be one sample's answer; a list of strings is not.
    listed = [isinstance(v, list) or _is_list_of_text(unpack(v)) for v in values]
    one_a_row = len(samples) == 1 and not (values and sum(listed) * 2 >= len(listed))
    texts_alone = RecordedLayout(samples, (), (), (), None, one_a_row, reads_endings=False)

    def beside(key: str, usual: tuple[str, ...], also: tuple[str, ...] = ()) -> tuple[str, ...]:
        def find() -> Sequence[str | None]:
            numbered = columns.series(re.compile(rf"({'|'.join(usual)})(\d+)"))
            if len(numbered) == len(samples):
                return numbered
            typed = (f"{key}.type",) if key == "finish_reason" else ()  # as SGLang writes it
            return [*filter(columns.has, typed)] or [columns.usual(usual) or columns.usual(also)]

        def read(row: Row, found: tuple[str, ...]) -> None:
            # An unknown finish reason is refused later: without it, fragments would vote.
            if key == "finish_reason" and fold_name(found[0].rpartition(".")[2]) not in also:
                _beside(row, found, _samples(row, texts_alone), texts_alone, key)
            else:
                only: dict[str, Any] = {key: found, "reads_endings": key == "finish_reason"}
                read_recorded(row, replace(texts_alone, **only), spec.decimal)

        return columns.pick(key, find, read)

    return RecordedLayout(
        samples,
        beside("tokens", names.TOKENS),
        beside("rewards", names.REWARDS),
        beside("finish_reason", names.FINISH_REASON, names.FINISH_REASON_IF_KNOWN),
        columns.pick_one("sample_index", names.SAMPLE_INDEX) if one_a_row else None,
        one_a_row,
        spec.finish_reason is not False,
    )


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | dict | None) for item in value)


def read_recorded(row: Row, layout: RecordedLayout, decimal: str | None) -> list[Recorded]:
    samples = _samples(row, layout)
    tokens = _beside(row, layout.tokens, samples, layout, "tokens")
    rewards = _beside(row, layout.rewards, samples, layout, "rewards")
    endings = _beside(row, layout.finish_reason, samples, layout, "finish_reason")
    ending_column = next(iter(layout.finish_reason), layout.samples[0])
    return [
        Recorded(
            _text(sample, row),
            None if count is None else _count(_plain(count, decimal, whole=True), row),
            None if reward is None else number(_plain(reward, decimal), row, "rewards"),
            is_truncated(ending, ending_column, row) if layout.reads_endings else None,
        )
        for sample, count, reward, ending in zip(samples, tokens, rewards, endings, strict=True)
    ]


def _samples(row: Row, layout: RecordedLayout) -> list[Any]:
    cells = [get(row, column) for column in layout.samples]
    if len(cells) > 1:
        # A question with fewer samples than the table has columns leaves the last ones empty.
        while cells and not (as_text(cells[-1]) or "").strip():
            cells.pop()
    elif not layout.one_a_row:
        listed = unpack(cells[0])
        if listed is None:
            return []
        if isinstance(listed, list):
            return listed
    return cells


def _beside(
    row: Row, columns: Sequence[str], samples: list[Any], layout: RecordedLayout, key: str
) -> list[Any]:
    """Return one value for each sample: from columns, else from a sample that is an object."""
    cells = [unpack(get(row, column)) for column in columns]
    if all(cell is None for cell in cells):
        return [_own(sample, _OWN_KEYS[key]) for sample in samples]
    values = cells[0] if isinstance(cells[0], list) and not layout.one_a_row else cells
    if len(values) == len(layout.samples):  # one for each column, even an empty one
        values = values[: len(samples)]
    if len(values) != len(samples):
        raise row.refuse(
            f"has {len(samples)} samples but {len(values)} values in {columns[0]}. "
            f"Give one for each sample, or set data.{key} to another column or to false."
        )
    return values


def _own(sample: Any, keys: Sequence[str]) -> Any:
    values = (sample.get(key) for key in keys) if isinstance(sample, dict) else ()
    return next((value for value in values if value is not None), None)


def _text(sample: Any, row: Row) -> str:
    if isinstance(sample, str):
        return as_text(sample) or ""
    if isinstance(sample, list):  # a conversation, which ends with the sample
        return _text(sample[-1], row) if sample else ""
    if isinstance(sample, dict):
        for key in ("text", "content", "message", "response", "completion", "output"):
            if key in sample:
                return _text(sample[key], row)
        if sample.get("answer") is not None:  # a reply in JSON, which its file holds parsed
            return as_text(sample) or ""
        for key in (key for key in sample if fold_name(key) in (*names.REASONING, *names.SAMPLE)):
            return _text(sample[key], row)
        raise row.refuse("has a sample with no `text` in it. Set data.samples to the texts.")
    return as_text(sample) or ""


def _plain(value: Any, decimal: str | None, whole: bool = False) -> Any:
    """Read a number as people type it. In a count, a comma before three digits groups thousands."""
    if not isinstance(value, str):
        return value
    if (whole or decimal == "point") and _THOUSANDS.fullmatch(value):
        return re.sub(r"[,\s]", "", value)
    return with_decimal_point(value) if decimal == "comma" else value


def _count(value: Any, row: Row) -> int | None:
    count = len(value) if isinstance(value, list) else number(value, row, "tokens")
    if count is not None and not (0 <= count < 2**31 and count == int(count)):
        raise row.refuse(f"has {value} as a count of tokens. Correct it, or set data.tokens=false.")
    return None if count is None else int(count)


def number(value: Any, row: Row, key: str) -> float | None:
    if isinstance(value, list) and len(value) == 1:  # as reward models return it
        value = value[0]
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.inf
    if math.isinf(result):
        comma = re.fullmatch(r"-?[\d.]+,\d+", str(value))
        fix = COMMA_FIX if comma else f"Correct it, or set data.{key}=false."
        raise row.refuse(f"has {str(value)[:40]!r} where data.{key} needs a number. {fix}")
    return None if math.isnan(result) else result
