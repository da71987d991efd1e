"""Several runs' rows in one table: each row's labels, its own columns, and its kept columns."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from ...jobs.data.columns.keep import common_type
from ...jobs.store.run_folder import RunFolder, read_part
from .arrow_types import without_views
from .spelling import json_values

LabelColumns = Mapping[str, str | None]


class Stack:
    """The columns of every run, each with one name and one type."""

    def __init__(
        self, runs: Sequence[RunFolder], labels: LabelColumns, schemas: Sequence[pa.Schema]
    ) -> None:
        """`schemas` has each run's own columns in this export."""
        own = defaultdict(list, {name: [pa.string()] for name in labels})
        for field in (field for schema in schemas for field in schema):
            own[field.name].append(field.type)
        kept: dict[str, dict[RunFolder, pa.DataType]] = defaultdict(dict)
        for run in runs:
            if run.manifest.kept:
                for field in without_views(read_part(run, 0, run.manifest.kept).schema):
                    kept[field.name][run] = field.type
        self._names = _kept_names(kept, own)
        self.own, self.kept = list(own), list(self._names.values())
        self.schema = pa.schema(
            [
                *((name, _common_or_text(types)) for name, types in own.items()),
                *((self._names[name], _kept_type(name, types)) for name, types in kept.items()),
            ]
        )

    def table(self, labels: LabelColumns, own: pa.Table, kept: pa.Table) -> pa.Table:
        """Return some rows of one run. A column that the run lacks is null."""
        columns = {name: own[name] for name in own.column_names if name in self.own}
        columns |= {self._names[name]: kept[name] for name in kept.column_names}
        columns |= {name: pa.repeat(label, len(own)) for name, label in labels.items()}
        typed = [
            _as_type(columns.get(field.name, pa.nulls(len(own))), field.type)
            for field in self.schema
        ]
        return pa.table(typed, schema=self.schema)


def _kept_names(kept: Collection[str], own: Collection[str]) -> dict[str, str]:
    """Name the kept columns. One that has an own column's name, in any case, is `data.NAME`."""
    taken = {name.casefold() for name in own}
    others = {name.casefold() for name in kept}
    names = {}
    for name in kept:
        new = name
        while new.casefold() in taken or (new != name and new.casefold() in others):
            new = f"data.{new}"
        names[name] = new
    return names


def _common_or_text(types: Collection[pa.DataType]) -> pa.DataType:
    """Return the type that all of these widen to, or else text."""
    common = common_type(*types)
    return pa.string() if common is None else common


def _kept_type(name: str, types: Mapping[RunFolder, pa.DataType]) -> pa.DataType:
    """Return the runs' common type if it holds every value unchanged, or else text."""
    common = _common_or_text(types.values())
    widened = (
        read_part(run, part, [name])[name]
        for run, kind in types.items()
        if kind not in (common, pa.null())
        for part in run.manifest.parts
    )
    try:
        fits = all(column.cast(common).cast(column.type).equals(column) for column in widened)
    except pa.ArrowException:
        fits = False
    return common if fits else pa.string()


def _as_type(column: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if column.type == pa.null():
        return pa.nulls(len(column), kind)
    if kind != pa.string() or column.type == kind:
        return column.cast(kind)
    texts = [
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for value in json_values(column, keep_nan=True)
    ]
    return pa.array(texts, kind)
