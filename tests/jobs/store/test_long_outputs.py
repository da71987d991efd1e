"""A judge's replies are stored and read whole, and only a few are in memory at once."""

import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from manyvote.jobs.store.contents.scores import Place, Score, ScoreTable
from manyvote.jobs.store.storage.folder import Folder
from manyvote.jobs.store.storage.on_disk import DiskDict

KEYS = st.sampled_from([1, "1", (1, "a"), (1, "b"), "\ud800"])


@given(st.lists(st.tuples(KEYS, st.none() | st.integers())))
def test_a_mapping_on_disk_is_a_mapping(steps):
    on_disk, in_memory = DiskDict(), {}
    for key, value in steps:
        if value is None:
            assert on_disk.pop(key, None) == in_memory.pop(key, None)
        else:
            on_disk[key] = in_memory[key] = value
    assert dict(on_disk) == in_memory and len(on_disk) == len(in_memory)


def test_sixty_megabytes_of_replies_pass_through_a_fraction_of_that(tmp_path):
    def reply(row):
        return Score(row, f"{row} " + "thought " * 2500)

    table, rows = ScoreTable(Folder(tmp_path), "j", "settings", has_long_outputs=True), range(3000)
    tracemalloc.start()
    try:
        held = table.new_mapping()
        for row in rows:
            held[Place(row, 0, "key")] = reply(row)
        table.write(held)
        found = table.read(rows)
        assert all(found[row, "key"] == reply(row) for row in rows)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()
