"""Which samples a run holds, read from its files' footers. There is no other record of it."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from .storage.folder import Folder
from .storage.parquet import DamagedFileError, read_parquet
from .upgrade import FooterStops

FOOTER_KEY = "manyvote"
"""Its `ranges` are (row, first sample index, one past the last)."""


class SampleIndex:
    """The ranges of samples that each file holds. A range takes a few dozen bytes of memory."""

    def __init__(self, footers: Iterable[tuple[str, bytes | None]]) -> None:
        self.files: list[str] = []
        self.damaged: list[str] = []
        """Files in `samples/` that cannot be read. Their samples count as missing."""
        self.old_stops = FooterStops()
        by_file = [np.empty((0, 4), np.int32)]
        for name, content in footers:
            if content is not None:
                footer = json.loads(content)
                own = np.array(footer["ranges"], np.int32).reshape(-1, 3)
                by_file.append(np.insert(own, 3, len(self.files), axis=1))
                self.old_stops.add(footer)
            (self.damaged if content is None else self.files).append(name)
        ranges = np.concatenate(by_file)
        ranges = ranges[np.lexsort((ranges[:, 3], ranges[:, 1], ranges[:, 0]))]
        self._row, self._first, self._stop, self._file = np.ascontiguousarray(ranges.T)

    @property
    def samples(self) -> int:
        return int((self._stop - self._first).sum())

    def _slice(self, rows: range) -> slice:
        return slice(*self._row.searchsorted(np.array([rows.start, rows.stop], np.int32)))

    def files_of(self, rows: range) -> list[str]:
        return [self.files[i] for i in np.unique(self._file[self._slice(rows)])]

    def ranges_in(self, file: str) -> list[list[int]]:
        """Return (row, first sample index, one past the last) for each of the file's ranges."""
        held = self._file == self.files.index(file)
        return list(np.stack([self._row[held], self._first[held], self._stop[held]], 1).tolist())

    def gaps(self, row: int, cap: int) -> list[tuple[int, int]]:
        """Return the ranges of indices below `cap` that `row` lacks."""
        where, gaps, have = self._slice(range(row, row + 1)), [], 0
        stored = zip(self._first[where].tolist(), self._stop[where].tolist(), strict=True)
        for first, stop in (*stored, (cap, cap)):
            if have < min(first, cap):
                gaps.append((have, min(first, cap)))
            have = max(have, stop)
        return gaps

    def counts(self, caps: NDArray[np.int32]) -> NDArray[np.int32]:
        """Count each row's samples below its cap."""
        used = self._slice(range(len(caps)))
        rows = self._row[used]
        sizes = np.maximum(np.minimum(self._stop[used], caps[rows]) - self._first[used], 0)
        return np.bincount(rows, sizes, len(caps)).astype(np.int32)

    def sampled_rows(self) -> NDArray[np.int32]:
        return np.unique(self._row)

    def settled_rows(self, rule: str) -> NDArray[np.int32]:
        """Return the rows that footers call stopped under `rule`, and that have lost no sample."""
        starts_row = np.diff(self._row, prepend=-1) != 0
        expected = np.where(starts_row, 0, np.roll(self._stop, 1))
        return np.setdiff1d(self.old_stops.settled_rows(rule), self._row[self._first > expected])

    def overlapping(self) -> list[str]:
        """Return files that repeat a sample held by another file."""
        clash = (self._row[1:] == self._row[:-1]) & (self._first[1:] < self._stop[:-1])
        return [self.files[i] for i in np.unique(self._file[1:][clash])]


def read_index(folder: Folder) -> SampleIndex:
    def footer(name: str) -> tuple[str, bytes | None]:
        try:
            metadata = read_parquet(folder, name, lambda file: file.metadata.metadata or {})
        except DamagedFileError:
            return name, None
        return name, metadata.get(FOOTER_KEY.encode())

    with ThreadPoolExecutor(1 if folder.is_local else 16) as pool:
        return SampleIndex(pool.map(footer, folder.files("samples", ".parquet")))
