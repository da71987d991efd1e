"""The `keep` columns. Each gets one type for the whole data set, so every part has one schema.

That is the type that its source declares, or else the one that holds all its values. Where there is
none, the values are kept as text, and lists and objects as JSON text.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ...errors import InputError
from ...store.schemas import kept_names
from ..rows import Label, Reading, Row, as_text, characters, fold_name, get

EVERY_COLUMN = "*"
_VALUES_AT_ONCE, _CHARACTERS_AT_ONCE = 1024, 1 << 22
_MOST_KEYS = 1000
"""An object with more keys uses them as data, and a column for each would be mostly empty."""
_MISFITS = (pa.ArrowException, OverflowError, TypeError, ValueError)


class _Column:
    def __init__(self) -> None:
        self.waiting: list[Any] = []
        self._declared: pa.DataType | None = None
        self._fits_declared = True
        self._inferred: pa.DataType | None = pa.null()

    def check(self, declared: pa.DataType | None) -> None:
        """Narrow down the type by the values that are waiting."""
        values, self.waiting, self._declared = self.waiting, [], declared
        if declared and self._fits_declared:
            self._fits_declared = _array(values, declared) is not None
        if self._inferred:
            array = _array(values)
            self._inferred = None if array is None else common_type(self._inferred, array.type)

    @property
    def type(self) -> pa.DataType:
        if self._declared == pa.null() and self._fits_declared:
            return pa.null()
        kind = self._declared if self._declared and self._fits_declared else self._inferred
        return kind if kind and kind != pa.null() and _can_be_stored(kind) else pa.string()


class KeepColumns:
    def __init__(self, reading: Reading) -> None:
        named = [name for name in reading.spec.keep if name != EVERY_COLUMN]
        for index, name in enumerate(named):
            if name.casefold() in map(str.casefold, named[:index]):
                raise InputError(f"data.keep names {name} twice. Leave one out.")
        self.named, self.is_every = named, len(named) < len(reading.spec.keep)
        self._types = reading.column_types
        self._columns: dict[str, _Column] = {}
        self._rows = self._characters = 0

    def read(self, row: Row, without: Collection[str] = ()) -> dict[str, Any]:
        """Return the row's values by column. `*` leaves out the folded names in `without`."""
        every = row.values.items() if self.is_every else ()
        cells = {name: value for name, value in every if fold_name(name) not in without}
        cells |= {name: get(row, name) for name in self.named if name not in cells}
        values = {name: _storable(value) for name, value in cells.items()}
        for name, value in values.items():
            if name not in self._columns:
                self._columns[name] = _Column()
            self._columns[name].waiting.append(value)
        self._rows, self._characters = self._rows + 1, self._characters + characters(values)
        if self._rows >= _VALUES_AT_ONCE or self._characters >= _CHARACTERS_AT_ONCE:
            self._check()
        return values

    def _check(self) -> None:
        self._rows = self._characters = 0
        for name, column in self._columns.items():
            column.check(self._types.get(name))

    def fields(self) -> dict[str, pa.Field]:
        """Return each column's field in the run folder, by its name in the source."""
        self._check()
        names = zip(self._columns.items(), kept_names(list(self._columns)), strict=True)
        return {name: pa.field(stored, column.type) for (name, column), stored in names}


def kept_array(values: Sequence[Any], field: pa.Field) -> pa.Array:
    if field.type == pa.string():
        values = [as_text(value) for value in values]
    elif field.type == pa.float64():
        values = [None if value is None else float(value) for value in values]
    return pa.array(values, field.type)


def common_type(*types: pa.DataType) -> pa.DataType | None:
    """Return the type that holds the values of all these, if there is one."""
    with suppress(*_MISFITS):
        schemas = [pa.schema([("", kind)]) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    return None


def _array(values: list[Any], kind: pa.DataType | None = None) -> pa.Array | None:
    if {bool, float} <= {*map(type, values)}:  # Arrow would read true as 1.0
        return None
    with suppress(*_MISFITS):
        return pa.array(values, kind)
    return None


def _can_be_stored(kind: pa.DataType) -> bool:
    """Whether every object in the type has some keys, as Parquet needs, and not too many."""
    structs = (inner for inner in _nested(kind) if pa.types.is_struct(inner))
    return all(0 < inner.num_fields <= _MOST_KEYS for inner in structs)


def _nested(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for index in range(kind.num_fields):
        yield from _nested(kind.field(index).type)


def _storable(value: Any) -> Any:
    if isinstance(value, Label):
        return value.name
    return as_text(value) if isinstance(value, str) else value
