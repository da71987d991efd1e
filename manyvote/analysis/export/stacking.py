"""Several runs' rows in one table, each row with the labels of its run."""

import json
from collections.abc import Mapping, Sequence

import pyarrow as pa

LabelColumns = Mapping[str, str | None]


def stacked_schema(labels: LabelColumns, schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Every run's columns. One whose type differs between runs is a float, or else text."""
    types: dict[str, set[pa.DataType]] = {name: {pa.string()} for name in labels}
    for field in (field for schema in schemas for field in schema):
        types.setdefault(_name(field.name, labels), set()).add(field.type)

    def common(kinds: set[pa.DataType]) -> pa.DataType:
        if len(kinds) == 1:
            return next(iter(kinds))
        return pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.string()

    return pa.schema([(name, common(kinds)) for name, kinds in types.items()])


def stacked(table: pa.Table, labels: LabelColumns, schema: pa.Schema) -> pa.Table:
    own = {_name(name, labels): table[name] for name in table.column_names}

    def column(field: pa.Field) -> pa.Array:
        if field.name not in own:
            return pa.repeat(pa.scalar(labels.get(field.name), field.type), len(table))
        if field.type == pa.string() and pa.types.is_list(own[field.name].type):
            lists = own[field.name].to_pylist()
            texts = [None if x is None else json.dumps(x, ensure_ascii=False) for x in lists]
            return pa.array(texts, pa.string())
        return own[field.name].cast(field.type, safe=False)

    return pa.table([*map(column, schema)], schema=schema)


def _name(column: str, labels: LabelColumns) -> str:
    """A `data.keep` column gives way to a label."""
    return f"data.{column}" if column.casefold() in labels else column
