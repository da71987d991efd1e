"""The `questions/` table, and the one way that the samples recorded in it are read."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...sample import Sample
from ..manifest import part_path
from ..run_folder import RunFolder, read_part
from ..storage.parquet import read_parquet

CHARACTERS_A_TOKEN = 4
"""Stands in for a length that was not recorded."""
GOLDS = ["gold", "other_golds"]
_RECORDED = ["recorded_samples", "recorded_tokens", "recorded_rewards", "recorded_truncated"]
# Arrow converts a block of small rows to Python in the time that it takes for a few single ones.
_BLOCK_ROWS, _BLOCK_BYTES = 32, 1 << 16


def golds_of(questions: pa.Table) -> list[list[str | None]]:
    """Return each row's acceptable answers, from the columns `GOLDS`."""
    rows = questions.select(GOLDS).to_pylist()
    return [[row["gold"], *(row["other_golds"] or ())] for row in rows]


def read_column(run: RunFolder, name: str) -> Iterator[Any]:
    for part in run.manifest.parts:
        yield from read_part(run, part, [name])[0].to_pylist()


def row_reader(
    run: RunFolder, columns: Sequence[str], parts: int = 2
) -> Callable[[int], list[Any]]:
    """Return a function from a row to its values. It caches the last `parts` parts that it read."""
    cached = lru_cache(parts)(lambda part: read_part(run, part, columns))

    @lru_cache(parts)
    def block_rows(part: int) -> int:
        table = cached(part)
        return int(min(max(_BLOCK_BYTES * len(table) // max(table.nbytes, 1), 1), _BLOCK_ROWS))

    @lru_cache(parts)
    def block(part: int, start: int) -> list[tuple[Any, ...]]:
        held = cached(part).slice(start, block_rows(part)).columns
        return list(zip(*(column.to_pylist() for column in held), strict=True))

    def read(row: int) -> list[Any]:
        part, position = divmod(row, run.manifest.part_rows)
        within = position % block_rows(part)
        return list(block(part, position - within)[within])

    return read


def recorded_reader(run: RunFolder, parts: int = 2) -> Callable[[int], list[Sample]]:
    """Return a function from a row to its recorded samples."""
    read_row = row_reader(run, _RECORDED, parts)

    @lru_cache(1)  # a question's samples are asked for one after another
    def read(row: int) -> list[Sample]:
        texts, *beside = read_row(row)
        unknown = itertools.repeat(None)
        return list(map(_sample, texts or (), *(values or unknown for values in beside)))

    return read


def _sample(text: str | None, tokens: int | None, reward: float | None, cut: bool | None) -> Sample:
    length = math.ceil(len(text or "") / CHARACTERS_A_TOKEN) if tokens is None else tokens
    return Sample(text or "", "max_tokens" if cut else "stop_token", length, reward=reward)


def sample_caps(run: RunFolder, part: int) -> list[int]:
    """Return each question's cap on samples: `sampling.n`, or all that were recorded."""
    n, count = run.job.sampling.n, len(run.manifest.rows(part))
    if not run.manifest.is_recorded:
        return [n] * count

    def lengths(file: pq.ParquetFile) -> list[int | None]:
        column = "ballot_members" if run.manifest.source == "ensemble" else "recorded_samples"
        batches = file.iter_batches(32, columns=[column], use_threads=False)
        return [size for b in batches for size in pc.list_value_length(b[0]).to_pylist()]

    recorded = read_parquet(run.folder, part_path("questions", part), lengths)
    return [min(n, size or 0) for size in recorded[:count]]
