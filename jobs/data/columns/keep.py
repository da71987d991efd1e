"""The `keep` columns. Each gets one type for the whole data set, so every part has one schema."""

from typing import Any

import pyarrow as pa

from ...errors import InputError
from ...store import schemas
from ..rows import Label, Row, composed, get

_TYPES = [
    ({bool}, pa.bool_()),
    ({int}, pa.int64()),
    ({float}, pa.float64()),
    ({int, float}, pa.float64()),
    ({list}, pa.list_(pa.string())),
]


class KeepColumns:
    def __init__(self, columns: list[str]) -> None:
        # Query engines ignore case in names.
        tables = (schemas.QUESTIONS, schemas.ENSEMBLE, schemas.RESULTS, schemas.SCORED)
        taken = {name.casefold() for table in tables for name in table.names}
        for index, name in enumerate(columns):
            if name.casefold() in taken:
                raise InputError(
                    f"data.keep names {name}, and manyvote writes a column of that name itself. "
                    "Leave it out of data.keep, or rename it in the data."
                )
            if name.casefold() in map(str.casefold, columns[:index]):
                raise InputError(f"data.keep names {name} twice. Leave one out.")
        self._seen: dict[str, set[type]] = {name: set() for name in columns}

    def read(self, row: Row) -> list[Any]:
        values = [_storable(get(row, name)) for name in self._seen]
        for seen, value in zip(self._seen.values(), values, strict=True):
            seen.update(() if value is None else [type(value)])
        return values

    def fields(self) -> list[pa.Field]:
        return [
            pa.field(name, next((kind for types, kind in _TYPES if types == seen), pa.string()))
            for name, seen in self._seen.items()
        ]


def kept_value(value: Any, field: pa.Field) -> Any:
    if value is not None and field.type == pa.float64():
        return float(value)
    return composed(value) if field.type == pa.string() else value


def _storable(value: Any) -> Any:
    if isinstance(value, Label):
        return value.name
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [composed(item) for item in value]
    fits = type(value) is bool or (type(value) in (int, float) and abs(value) < 2**63)
    return value if fits else composed(value)
