"""Parquet files in a folder: the encoding we write, and damage found on reading."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import ManyvoteError
from .folder import Folder, is_passing

T = TypeVar("T")

_FLOAT_LEAVES = [
    *(f"{name}.list.element" for name in ("token_logits", "logsumexp", "entropy", "mean_logit")),
    *(f"{name}.list.element" for name in ("token_logprobs", "tempered_logsumexp")),
    "top_logits.list.element.list.element",
    "top_logprobs.list.element.list.element",
]
_ID_LEAVES = ["token_ids.list.element", "top_ids.list.element.list.element"]


class DamagedFileError(ManyvoteError):
    def __init__(self, message: str, name: str) -> None:
        super().__init__(message, name)
        self.name = name

    def __str__(self) -> str:
        return str(self.args[0])


def encode(
    schema: pa.Schema, groups: Iterable[pa.Table], footer: dict[str, str] | None = None
) -> pa.Buffer:
    """Encode a Parquet file, losslessly, with a row group for each table."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=3,
        use_dictionary=_ID_LEAVES,
        use_byte_stream_split=_FLOAT_LEAVES,
        write_statistics=["row", "question_id", "sample_index"],
        write_page_checksum=True,
    ) as writer:
        for group in groups:
            writer.write_table(group)
        if footer:
            writer.add_key_value_metadata(footer)
    return sink.getvalue()


def write_table(folder: Folder, name: str, table: pa.Table) -> None:
    folder.write_bytes(name, encode(table.schema, [table]))


def read_parquet(folder: Folder, name: str, read: Callable[[pq.ParquetFile], T]) -> T:
    """Apply `read` to the open file, and retry it as a whole if storage fails on the way."""

    def attempt() -> T:
        with folder.open_file(name) as source:
            try:
                return read(pq.ParquetFile(source, page_checksum_verification=True))
            except (pa.ArrowInvalid, OSError) as error:
                storage = getattr(error, "errno", None) or "AWS Error" in str(error)
                if storage or is_passing(error) or "google::cloud" in str(error):
                    raise
                raise DamagedFileError(
                    f"{folder}/{name} is damaged ({str(error).strip()}). "
                    "Run the job again to replace it.",
                    name,
                ) from None

    return folder.retrying(attempt)


def read_table(folder: Folder, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    names = None if columns is None else list(columns)
    return read_parquet(folder, name, lambda file: file.read(names, use_threads=False))
