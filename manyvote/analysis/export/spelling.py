"""A column of any Arrow type as JSON values, with nothing lost.

Integers keep every digit, also past 2^53. A dictionary is written as its values, and an extension
type as the type that stores it, except that a UUID is text.
"""

import base64
import json
import math
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_TIME = "%Y-%m-%dT%H:%M:%S"


def json_values(column: pa.Array | pa.ChunkedArray, keep_nan: bool) -> list[Any]:
    """Return a column's values as `json.dumps` takes them.

    JSON has no NaN or infinity. With `keep_nan` they become text, and otherwise None.
    """
    if isinstance(column, pa.ChunkedArray):
        return [value for chunk in column.chunks for value in json_values(chunk, keep_nan)]
    kind = column.type
    if pa.types.is_dictionary(kind):
        return json_values(column.dictionary_decode(), keep_nan)
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():
        return json_values(column.storage, keep_nan)
    if pa.types.is_nested(kind):
        values = _nested(column, keep_nan)
        if not column.null_count:
            return values
        valid = column.is_valid().to_pylist()
        return [value if is_valid else None for value, is_valid in zip(values, valid, strict=True)]
    if pa.types.is_floating(kind):
        return _floats(column.cast(pa.float64()), keep_nan)
    if pa.types.is_temporal(kind):
        return _iso_8601(column)
    plain: list[Any] = column.to_pylist()
    if pa.types.is_integer(kind) or kind in (pa.string(), pa.bool_()):
        return plain
    return [None if value is None else _text(value) for value in plain]


def _nested(column: pa.Array, keep_nan: bool) -> list[Any]:
    kind = column.type
    if pa.types.is_struct(kind):
        fields = [json_values(field, keep_nan) for field in column.flatten()]
        return [dict(zip(kind.names, row, strict=True)) for row in zip(*fields, strict=True)]
    if pa.types.is_map(kind):
        entry = pa.struct([("key", kind.key_type), ("value", kind.item_type)])
        return [_object(row or []) for row in json_values(column.cast(pa.list_(entry)), keep_nan)]
    items = iter(json_values(column.flatten(), keep_nan))
    return [list(islice(items, size or 0)) for size in pc.list_value_length(column).to_pylist()]


def _object(entries: list[dict[str, Any]]) -> Any:
    """Return a map as an object. One that repeats a key stays a list, which can hold both."""
    keys = (entry["key"] for entry in entries)
    names = [key if isinstance(key, str) else json.dumps(key, ensure_ascii=False) for key in keys]
    values = dict(zip(names, (entry["value"] for entry in entries), strict=True))
    return values if len(values) == len(entries) else entries


def _floats(column: pa.Array, keep_nan: bool) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if pc.all(pc.is_finite(column), min_count=0).as_py():
        return values
    return [
        value if value is None or math.isfinite(value) else json.dumps(value) if keep_nan else None
        for value in values
    ]


def _iso_8601(column: pa.Array) -> list[Any]:
    """Spell times in Arrow, since Python's own types drop nanoseconds."""
    kind = column.type
    if pa.types.is_duration(kind):
        counts, digits = column.cast(pa.int64()).to_pylist(), _DIGITS[kind.unit]
        return [
            None if n is None else f"{'-' if n < 0 else ''}PT{Decimal(abs(n)).scaleb(-digits):f}S"
            for n in counts
        ]
    if pa.types.is_timestamp(kind):
        column = _with_offset(column) if kind.tz else pc.strftime(column, _TIME)
    return list(column.cast(pa.string()).to_pylist())


def _with_offset(times: pa.Array) -> pa.Array:
    """Spell times in their own zone, or in UTC where that would not read back the same.

    A zone may be unknown on this machine, and an offset of the 1800s may have seconds.
    """
    with suppress(pa.ArrowInvalid):
        if (local := pc.strftime(times, f"{_TIME}%Ez")).cast(times.type).equals(times):
            return local
    return pc.strftime(times.cast(pa.timestamp(times.type.unit)), f"{_TIME}+00:00")


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return f"{value:f}" if isinstance(value, Decimal) else str(value)
