"""Which of the samples that were voted on are truncated."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..results.diagnosis import NEAR_LONGEST, length_cap, shortest_at_cap
from ..sample import TRUNCATED
from ..store.contents.samples import read_samples
from ..store.index import read_index
from ..store.run_folder import RunFolder, read_part


@dataclass(frozen=True)
class Truncated:
    counts: NDArray[np.int32]
    """The number of truncated samples, by row."""
    capped_from: int | None
    """Recorded samples of at least this length stop at the cap that the summary reports."""

    def mark(self, sample: dict[str, Any]) -> None:
        """Set the `truncated` key of a page's sample, if the sample is truncated or probably so."""
        if sample["ended_by"] in TRUNCATED:
            sample["truncated"] = "certainly"
        elif self.capped_from and (sample["generated_tokens"] or 0) >= self.capped_from:
            sample["truncated"] = "probably"


def find_truncated(run: RunFolder, used: NDArray[np.int32]) -> Truncated:
    """Count each row's truncated samples among the first `used[row]`.

    The cap is found again here, because the summary is written after the report.
    """
    files, counts = read_index(run.folder).files, np.zeros(len(used), np.int32)

    def endings() -> Iterator[tuple[NDArray[Any], ...]]:
        columns = ["ended_by", "generated_tokens"]
        for table in read_samples(run.folder, files, range(len(used)), columns):
            rows = table["row"].to_numpy()
            own = table.filter(pa.array(table["sample_index"].to_numpy() < used[rows]))
            lengths = own["generated_tokens"].fill_null(0)
            yield own["row"].to_numpy(), own["ended_by"].to_numpy(), lengths.to_numpy()

    by_length: Counter[int] = Counter()
    may_be_capped = run.job.is_recorded and _has_lengths(run)
    for rows, ended_by, lengths in endings():
        np.add.at(counts, rows, np.isin(ended_by, TRUNCATED))
        may_be_capped = may_be_capped and "max_tokens" not in ended_by
        if may_be_capped:
            by_length.update(lengths.tolist())
    capped_from = _capped_from(by_length) if may_be_capped else None
    if capped_from:
        for rows, ended_by, lengths in endings():
            np.add.at(counts, rows, (lengths >= capped_from) & ~np.isin(ended_by, TRUNCATED))
    return Truncated(counts, capped_from)


def _has_lengths(run: RunFolder) -> bool:
    """Whether the recording gives its samples' lengths. Estimated lengths cannot show a cap."""
    parts = (read_part(run, part, ["recorded_tokens"]) for part in run.manifest.parts)
    return not any(part["recorded_tokens"].null_count for part in parts)


def _capped_from(by_length: Mapping[int, int]) -> int | None:
    least = NEAR_LONGEST * max(by_length, default=0)
    longest = Counter({length: count for length, count in by_length.items() if length >= least})
    cap = length_cap(longest, sum(by_length.values()))
    return shortest_at_cap(cap["tokens"]) if cap else None
