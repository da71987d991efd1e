import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyvote.jobs.sample import Sample, sample_seed
from manyvote.jobs.store.contents.samples import (
    Record,
    published_path,
    read_samples,
    stage_samples,
    to_records,
)
from manyvote.jobs.store.index import read_index
from manyvote.jobs.store.storage.folder import Folder
from manyvote.jobs.store.storage.parquet import DamagedFileError


def record(row, index, length=3):
    rng = np.random.default_rng([row, index])
    tokens = {
        "token_ids": rng.integers(50_000, size=length, dtype=np.int32),
        "top_logits": rng.normal(size=(length, 4)).astype(np.float32),
    }
    return Record(
        row, f"q{row}", index, 7, Sample(f"{row} {index}", "stop_token", length, tokens=tokens)
    )


def store(folder, records):
    name = stage_samples(folder, records)
    folder.move(f"staging/{name}", published_path(name))
    return published_path(name)


def test_arrays_come_back_bit_for_bit_under_their_own_sample(tmp_path):
    folder = Folder(tmp_path)
    records = {(r, i): record(r, i, 1 + 997 * ((r + i) % 9)) for r in range(8) for i in range(8)}
    name = store(folder, list(records.values()))
    assert pq.ParquetFile(tmp_path / name).num_row_groups > 3
    wanted = {(2, 0), (3, 5), (5, 7)}
    tables = read_samples(folder, [name], range(2, 5), only=wanted)
    found = {(r.row, r.sample_index): r.sample for table in tables for r in to_records(table)}
    assert set(found) == {(2, 0), (3, 5)}
    for place, sample in found.items():
        assert sample.tokens.keys() == {"token_ids", "top_logits"}
        for column, values in sample.tokens.items():
            assert np.array_equal(values, records[place].sample.tokens[column])


def test_a_flipped_bit_is_found_and_named(tmp_path):
    folder = Folder(tmp_path)
    name = store(folder, [record(0, 0, 5000)])
    content = bytearray(folder.read_bytes(name))
    content[len(content) // 2] ^= 1
    folder.write_bytes(name, bytes(content))
    with pytest.raises(DamagedFileError, match=name):
        list(read_samples(folder, [name], range(1)))


@given(st.lists(st.sets(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=1), max_size=3))
def test_footers_tell_exactly_what_is_missing_or_doubled(tmp_path_factory, files):
    folder = Folder(tmp_path_factory.mktemp("index"))
    for places in files:
        store(folder, [record(*place) for place in places])
    index, stored = read_index(folder), set().union(*files)
    doubled = sum(map(len, files)) > len(stored)
    assert bool(index.overlapping()) == doubled
    for row in range(4):
        missing = [i for gap in index.gaps(row, 6) for i in range(*gap)]
        assert missing == [i for i in range(6) if (row, i) not in stored]
        assert doubled or index.counts(np.full(4, 6, np.int32))[row] == 6 - len(missing)


def test_seeds_never_change_between_releases():
    assert sample_seed(0, "0", 0) == 8522678952336120583
    seeds = {sample_seed(job, q, i) for job in (0, 1) for q in ("1", "11") for i in (1, 11)}
    assert len(seeds) == 8 and max(seeds) < 2**63
