"""A run folder, opened for reading."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError
from ..runs.inspection.logits import Logits, logits
from ..terminal import say
from .drafts import EARLIER_RESULTS, latest_state
from .folder import Folder
from .manifest import MANIFEST_FILE, SUMMARY_FILE, part_path, read_manifest
from .parquet import read_table
from .upgrade import with_wrong_scores_withheld

_CHUNK_BYTES = 128 << 20


class Run:
    """What a job left behind. `summary`, `job`, `location` and the methods are public."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.job = self.manifest.job
        self.location = folder.location

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The scores. Only a finished run has them."""
        try:
            stored = dict(self.folder.read_json(SUMMARY_FILE))
        except FileNotFoundError:
            raise InputError(
                f"{self.folder} is not finished, so it has no results yet. Run its job again with "
                "the same --out to finish it; or, if `manyvote vote` was stopped on it, vote again."
            ) from None
        if latest_state(self.folder).draft:
            say(f"Warning: the latest run in {self.folder} has not finished. {EARLIER_RESULTS}")
        return with_wrong_scores_withheld(self.folder, stored)

    def questions(self, columns: Sequence[str] | None = None) -> pa.Table:
        """A row for each question."""
        return self._parts("questions", columns).slice(0, self.manifest.questions)

    def results(self, columns: Sequence[str] | None = None) -> pa.Table:
        """A row for each question, with its vote and its winning sample."""
        _ = self.summary  # results without a summary may be partly stale
        return self._parts("results", columns)

    def samples(self, columns: Sequence[str] | None = None) -> pa.Table:
        """A row for each stored sample, in order. On a large run, name the columns you need."""
        schema = self.manifest.samples_schema
        names = schema.names if columns is None else list(columns)
        keyed = list(dict.fromkeys(["row", "sample_index", *names]))
        tables = [
            read_table(self.folder, name, keyed)
            for name in self.folder.files("samples", ".parquet")
        ]
        table = pa.concat_tables(tables) if tables else schema.empty_table()
        order = table.select(["row", "sample_index"])
        order = pc.sort_indices(order, [(name, "ascending") for name in order.column_names])
        table = table.select(names)
        return (
            pa.concat_tables(_taken(table, order.to_numpy().astype(np.int64)))
            if len(table)
            else table
        )

    def logits(self, question_id: str | int, sample_index: int, temperature: float = 1.0) -> Logits:
        """One sample's tokens, logits, probabilities and uncertainty, as numpy arrays."""
        return logits(self.folder, self.manifest, question_id, sample_index, temperature)

    def _parts(self, table: str, columns: Sequence[str] | None) -> pa.Table:
        return pa.concat_tables(
            read_table(self.folder, part_path(table, part), columns) for part in self.manifest.parts
        )


def _taken(table: pa.Table, order: NDArray[Any]) -> Iterator[pa.Table]:
    """`table.take(order)` in chunks: Arrow's own would first join each column, in 2 GiB at most."""
    batches = [batch for batch in table.to_batches() if len(batch)]
    starts = np.cumsum([0, *map(len, batches)])
    source = starts.searchsorted(order, "right") - 1
    sizes = np.array([batch.nbytes / len(batch) for batch in batches])[source]
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _CHUNK_BYTES)) + 1
    for start, stop in pairwise([0, *cuts, len(order)]):
        rows = np.sort(order[start:stop])
        bounds = pairwise(rows.searchsorted(starts))
        pieces = [
            batch.take(rows[first:last] - offset)
            for batch, offset, (first, last) in zip(batches, starts, bounds, strict=False)
            if first < last
        ]
        yield pa.Table.from_batches(pieces).take(rows.searchsorted(order[start:stop]))


def is_run(location: str) -> bool:
    """Whether a source, which may also be a file, a glob or a hub name, is a run folder."""
    if "://" not in location:
        return os.path.isfile(os.path.join(os.path.expanduser(location), MANIFEST_FILE))
    stores = ("s3://", "gs://", "file://")
    return (
        location.startswith(stores)
        and "*" not in location
        and Folder(location).exists(MANIFEST_FILE)
    )


def open_run(location: str | os.PathLike[str]) -> Run:
    """Open a run folder: a path, or an `s3://` or `gs://` URI."""
    return Run(Folder(location))
