"""Stand-ins for the Arrow types that a library cannot handle. A cast to them loses nothing."""

from collections.abc import Callable

import pyarrow as pa


def without_views(schema: pa.Schema) -> pa.Schema:
    """Replace Polars' text and binary views, which Arrow cannot `take` or always write.

    They become `large_string` and `large_binary` in every format, Parquet included.
    """
    return _each_column(schema, _without_view)


def for_datasets(schema: pa.Schema) -> pa.Schema:
    """Replace the types that `datasets` lacks."""
    return _each_column(schema, _dataset_type)


def _without_view(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _dataset_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_map(kind):
        return pa.list_(pa.struct({"key": kind.key_type, "value": kind.item_type}))
    if pa.types.is_struct(kind):  # a field that is `not null` would be cast on each load
        return pa.struct([(field.name, field.type) for field in kind])
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.json_():
        return _at_any_depth(kind.storage_type, _dataset_type)
    return kind


def _each_column(schema: pa.Schema, change: Callable[[pa.DataType], pa.DataType]) -> pa.Schema:
    return pa.schema([(field.name, _at_any_depth(field.type, change)) for field in schema])


def _at_any_depth(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_at_any_depth(field.type, change))

    if pa.types.is_map(kind):
        kind = pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(inner, kind))
    elif pa.types.is_fixed_size_list(kind):
        kind = pa.list_(inner(kind.value_field), kind.list_size)
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(inner(kind.value_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(inner(kind.value_field))
    return change(kind)
