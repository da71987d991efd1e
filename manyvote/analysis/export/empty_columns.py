"""Leaving out the columns that are null in every row. That is known only after the last row."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pyarrow as pa

_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4")


def without_empty_columns(
    schema: pa.Schema, tables: Iterable[pa.Table], spared: Collection[str], spool: Path
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the schema and the tables with only the columns that hold a value or are `spared`.

    The rows are made once, and wait in the file `spool`.
    """
    filled = set(spared)
    with pa.ipc.new_stream(str(spool), schema, options=_OPTIONS) as writer:
        for table in tables:
            filled |= {name for name in schema.names if table[name].null_count < len(table)}
            writer.write_table(table)
    names = [name for name in schema.names if name in filled]

    def read() -> Iterator[pa.Table]:
        with pa.OSFile(str(spool)) as file:
            for batch in pa.ipc.open_stream(file):
                yield pa.table(batch.select(names))
        spool.unlink()

    return pa.schema(map(schema.field, names)), read()
