"""One file's rows. Its content decides the format, since names mislead."""

import bz2
import functools
import gzip
import io
import itertools
import json
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...charsets import decode
from ...errors import InputError
from ...store.schemas import TOKENS
from ...store.storage.folder import StorageError, is_passing
from ..rows import Label, Reading, Row
from .delimited import delimited_rows
from .inspect_logs import archive_rows, is_inspect_archive
from .json_files import json_rows
from .workbooks import workbook_rows

BATCH_ROWS = 256
_BATCH_BYTES = 128 << 20
_NARROW = {pa.float16(): np.float16, pa.float32(): np.float32}
_LONGEST_ANSWER = 32
"""A longer list of floats is an embedding or the like, and would be slow to respell."""
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", ".txt")
_BINARY = (".xlsx", ".xlsm", ".parquet", ".pq", ".arrow", ".feather", ".eval")
DATA_SUFFIXES = (*_JSON, *_TABLES, *_BINARY)

_FORMATS = "Give JSON Lines, JSON, CSV, TSV, xlsx, Parquet or Arrow."
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_NOT_DATA = {
    b"\xd0\xcf\x11\xe0": "is an old or password-protected Excel file. Save it as a plain .xlsx.",
    b"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`.",
    b"<!DOCTYPE": "is a web page, not the data. Download the raw file.",
    b"<!doctype": "is a web page, not the data. Download the raw file.",
    b"<html": "is a web page, not the data. Download the raw file.",
    b"%PDF": f"is a PDF. {_FORMATS}",
    b"\x80\x04\x95": f"is a pickle. {_FORMATS}",
    b"\x80\x05\x95": f"is a pickle. {_FORMATS}",
}


def suffix_of(name: str) -> str:
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in (".gz", ".bz2", ".xz", ".zst") else path).suffix


def file_rows(opener: Callable[[], IO[bytes]], name: str, reading: Reading) -> Iterator[Row]:
    try:
        with ExitStack() as stack:
            yield from _rows(stack.enter_context(opener()), name, reading, stack)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, SyntaxError,
            pa.ArrowException) as error:  # fmt: skip
        if is_passing(error):
            raise StorageError(f"Reading {name} failed: {error}. Try again.") from error
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
        raise InputError(f"{name} is damaged or cut short ({error}). Copy it again.") from None


def local_rows(paths: dict[str, str], reading: Reading) -> Iterator[Row]:
    """Yield the rows of local files. `paths` maps the name that messages show to each path."""
    for name, path in paths.items():
        yield from file_rows(functools.partial(io.FileIO, path), name, reading)


def _rows(file: Any, name: str, reading: Reading, stack: ExitStack) -> Iterator[Row]:
    file = io.BufferedReader(file, 1 << 16)
    for magic, unpack in _UNPACKERS.items():
        if file.peek(8).startswith(magic):
            file = io.BufferedReader(stack.enter_context(unpack(file)), 1 << 16)
            break
    start = file.peek(32)[:32]
    for magic, problem in _NOT_DATA.items():
        if start.startswith(magic):
            raise InputError(f"{name} {problem}")
    if start.startswith(b"\xff\xff\xff\xff"):
        return arrow_rows(pa.ipc.open_stream(file), name, reading)
    if not start.startswith((b"PAR1", b"ARROW1", b"PK\x03\x04")):
        if start and suffix_of(name) in _BINARY and not start[:8].isascii():
            raise InputError(f"{name} is not what its name says. {_FORMATS}")
        return _text_rows(file, name, reading)
    if not file.seekable():
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        file = copy
    if start.startswith(b"PK"):
        if is_inspect_archive(archive := zipfile.ZipFile(file)):
            return archive_rows(archive, file, name, reading)
        return workbook_rows(file, name, reading)
    if start.startswith(b"ARROW1"):
        batches = pa.ipc.open_file(file)
        return arrow_rows(map(batches.get_batch, range(batches.num_record_batches)), name, reading)
    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    # A run's own samples can be read back as recorded ones, without loading their logits.
    names = parquet.schema_arrow.names
    is_of_a_run = {"row", "question_id", "sample_index"} <= {*names}
    columns = [column for column in names if not (is_of_a_run and column in TOKENS.names)]
    # Rows may share one stored value, so each of them can be as large as their whole group.
    groups = (parquet.metadata.row_group(g).total_byte_size for g in range(parquet.num_row_groups))
    rows = min(max(_BATCH_BYTES // max([1, *groups]), 1), BATCH_ROWS)
    read = parquet.iter_batches(rows, columns=columns, use_threads=False)
    return arrow_rows(read, name, reading, parquet.schema_arrow)


def _text_rows(file: IO[bytes], name: str, reading: Reading) -> Iterator[Row]:
    fix = f"Set {reading.key}.encoding, or save it as UTF-8."
    pieces = decode(file, name, reading.spec.encoding, fix, reading.note)
    first, suffix = next(pieces), suffix_of(name)
    if first[:4096].count("\0") > 100 or suffix in (".yaml", ".yml", ".xml", ".toml"):
        raise InputError(f"{name} is in no format that manyvote reads. {_FORMATS}")
    opening = "".join(first[:9999].lstrip()[:99].split())
    is_json = suffix in _JSON or opening.startswith(('{"', '[{"', '["'))
    pieces = itertools.chain([first], pieces)
    if is_json:
        return json_rows(pieces, name, reading)
    return delimited_rows(pieces, name, suffix, reading)


def arrow_rows(
    batches: Iterable[Any], name: str, reading: Reading, schema: Any = None
) -> Iterator[Row]:
    """Yield the rows of Arrow batches or tables, with the names of `datasets` class labels."""
    number = 0
    for batch in batches:
        batch.validate(full=True)  # reading past a damaged offset would crash the process
        metadata = json.loads(((schema or batch.schema).metadata or {}).get(b"huggingface", "{}"))
        labels = {
            column: feature["names"]
            for column, feature in metadata.get("info", {}).get("features", {}).items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
        reading.declare_types(field for field in batch.schema if field.name not in labels)
        narrow = [field for field in batch.schema if _has_narrow_floats(field.type)]
        for start in range(0, batch.num_rows, BATCH_ROWS):
            for values in batch.slice(start, BATCH_ROWS).to_pylist(maps_as_pydicts="lossy"):
                for field in narrow:
                    values[field.name] = _as_written(values[field.name], field.type)
                for column, label_names in labels.items():
                    values[column] = _label(values.get(column), label_names)
                number += 1
                yield Row(values, name, f"row {number}")


def _has_narrow_floats(kind: pa.DataType) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return kind in _NARROW or any(map(_has_narrow_floats, inner))


def _as_written(value: Any, kind: pa.DataType) -> Any:
    """Read a float by its shortest decimal: 0.1 in 32 bits is 0.1, and not 0.10000000149."""
    if isinstance(value, float) and kind in _NARROW:
        return float(str(_NARROW[kind](value)))
    if isinstance(value, list) and len(value) <= _LONGEST_ANSWER and kind.num_fields:
        return [_as_written(item, kind.value_type) for item in value]
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {field.name: _as_written(value[field.name], field.type) for field in kind}
    return value


def _label(number: int | None, label_names: list[str]) -> Label | None:
    if number is None or not 0 <= number < len(label_names):  # -1 hides a test set's labels
        return None
    label = Label(number)
    label.name = label_names[number]
    return label
