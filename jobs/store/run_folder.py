"""The one object that stands for a run folder: its storage, its manifest, and any claim on it.

Whatever it reads from an old folder has passed through `upgrade.py`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import InputError
from ..spec import Job
from . import upgrade
from .drafts import EARLIER_RESULTS, latest_state
from .errors import retryable_failures
from .manifest import SUMMARY_FILE, Manifest, part_path, read_manifest
from .storage.folder import Folder
from .storage.parquet import DamagedFileError, read_parquet, read_table

log = logging.getLogger(__name__)

_CHUNK_BYTES = 128 << 20


class RunFolder:
    """A run's files. The public `manyvote.Run` adds what users do with them."""

    def __init__(
        self,
        folder: Folder,
        manifest: Manifest | None = None,
        confirm_claim: Callable[[], None] = lambda: None,
    ) -> None:
        """Open the run as it is stored, or as `manifest` would have it."""
        self.folder = folder
        self.manifest = manifest or read_manifest(folder)
        self.confirm_claim = confirm_claim
        """Raises if this process's claim has lapsed. Call it before each publication."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.manifest)  # the claim stays with its process

    @property
    def job(self) -> Job:
        return self.manifest.job

    @property
    def location(self) -> str:
        return self.folder.location

    @cached_property
    def _stored_summary(self) -> dict[str, Any]:
        try:
            return dict(self.folder.read_json(SUMMARY_FILE))
        except FileNotFoundError:
            raise InputError(
                f"{self.folder} is not finished, so it has no results yet. Run its job again with "
                "the same --out to finish it; or, if `manyvote vote` was stopped on it, vote again."
            ) from None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The scores. Only a finished run has them."""
        stored = self._stored_summary
        if latest_state(self.folder).draft:
            log.warning(
                "Warning: the latest run in %s has not finished. %s", self.folder, EARLIER_RESULTS
            )
        if upgrade.has_old_verdicts(stored):
            return upgrade.summary(stored, retryable_failures(self.folder))
        return stored

    def questions(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return a row for each question."""
        return pa.concat_tables(read_part(self, part, columns) for part in self.manifest.parts)

    def results(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return a row for each question, with its vote and its winning sample."""
        _ = self.summary  # results without a summary may be partly stale
        return pa.concat_tables(result_groups(self, columns))

    def samples(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return a row for each stored sample, in order.

        On a large run, name the columns that you need.
        """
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
            pa.concat_tables(_take_in_chunks(table, order.to_numpy().astype(np.int64)))
            if len(table)
            else table
        )


def read_part(run: RunFolder, part: int, columns: Sequence[str] | None = None) -> pa.Table:
    """Read one file of `questions/`, without the rows past a lowered `data.limit`."""
    name = part_path("questions", part)
    try:
        table = upgrade.with_kept_names(
            partial(read_table, run.folder, name), columns, run.manifest.kept
        )
    except FileNotFoundError:
        raise DamagedFileError(
            f"{run.folder}/{name} is missing. Run the command that made this folder again.", name
        ) from None
    return upgrade.questions(table, columns)[: len(run.manifest.rows(part))]


def result_groups(
    run: RunFolder, columns: Sequence[str] | None = None, parts: Iterable[int] | None = None
) -> Iterator[pa.Table]:
    """Read `results/`, or some parts of it, a row group at a time."""
    names = None if columns is None else list(columns)
    if names and "pass_rate" in names:
        names.append("samples_correct")  # old results derive `pass_rate` from it
    has_verdicts = names is None or bool({*names} & {*upgrade.VERDICTS})
    is_old = has_verdicts and upgrade.has_old_verdicts(run._stored_summary)
    if is_old and names:
        names += [*upgrade.VERDICTS, *upgrade.BEHIND_VERDICTS]
    for part in run.manifest.parts if parts is None else parts:
        name = part_path("results", part)
        for group in range(read_parquet(run.folder, name, lambda file: file.num_row_groups)):
            read = partial(_read_group, run.folder, name, group)
            table = upgrade.with_kept_names(read, names, run.manifest.kept)
            table = upgrade.with_pass_rate(upgrade.verdicts(table, run.job) if is_old else table)
            yield table.select(
                [c for c in columns or table.column_names if c in table.column_names]
            )


def _read_group(folder: Folder, name: str, group: int, columns: list[str] | None) -> pa.Table:
    return read_parquet(
        folder, name, lambda file: file.read_row_group(group, columns, use_threads=False)
    )


def _take_in_chunks(table: pa.Table, order: NDArray[Any]) -> Iterator[pa.Table]:
    """Yield `table.take(order)` in chunks. Arrow first joins each column, and fails past 2 GiB."""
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
