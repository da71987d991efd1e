"""Several runs' rows in one table, each row with the labels of its run."""

import json
from collections.abc import Mapping, Sequence

import pyarrow as pa

LabelColumns = Mapping[str, str | None]


def stacked_schema(labels: LabelColumns, schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return every run's columns. One whose types have nothing in common becomes text."""
    own = {name: [pa.schema([(name, pa.string())])] for name in labels}
    for field in (field for schema in schemas for field in schema):
        name = _name(field.name, labels)
        own.setdefault(name, []).append(pa.schema([(name, field.type)]))

    def common(name: str) -> pa.Field:
        try:
            return pa.unify_schemas(own[name], promote_options="permissive")[0]
        except pa.ArrowTypeError:
            return pa.field(name, pa.string())

    return pa.schema(map(common, own))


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
    """Name a column. A `data.keep` column gives way to a label of the same name."""
    return f"data.{column}" if column.casefold() in labels else column
