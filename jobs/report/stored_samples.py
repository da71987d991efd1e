"""Chosen samples of many questions, read with one pass over each file that holds any."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from ..store.contents.samples import read_samples
from ..store.index import SampleIndex
from ..store.storage.folder import Folder


def read_columns(
    folder: Folder, index: SampleIndex, wanted: Sequence[tuple[int, int]], columns: Sequence[str]
) -> Iterator[pa.Table]:
    by_row: dict[int, list[tuple[int, int]]] = {}
    for key in wanted:
        by_row.setdefault(key[0], []).append(key)
    by_file: dict[str, list[tuple[int, int]]] = {}
    for row, keys in by_row.items():
        for name in index.files_of(range(row, row + 1)):
            by_file.setdefault(name, []).extend(keys)

    def read(name: str) -> list[pa.Table]:
        keys = by_file[name]
        rows = range(min(keys)[0], max(keys)[0] + 1)
        return list(read_samples(folder, [name], rows, columns, keys))

    with ThreadPoolExecutor(8) as pool:  # an object store is slow to answer, a disk is not
        for tables in (map if folder.is_local else pool.map)(read, by_file):
            yield from tables
