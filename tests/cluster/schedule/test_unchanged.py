"""What `skip_unchanged` takes for a change."""

import shutil

import pytest

from manyvote.cluster.schedule.past import PastRun, is_unchanged
from manyvote.cluster.sweep.cells import resolve_cell
from manyvote.cluster.sweep.grid import grid_of_job
from manyvote.jobs.spec.loading import load_job
from tests.replays import recordings, replay_job
from tests.scored import module, write
from tests.sweeps import finish


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Returns whether a night with these overrides would be skipped, and the function's file."""
    monkeypatch.chdir(tmp_path)
    name = module(tmp_path, "def read(text): return text.split()[-1][:-1]\n")
    job = replay_job(tmp_path, recordings(4, 2)) | {"answers": {"function": f"{name}:read"}}
    last = PastRun(finish(load_job(job), tmp_path / "last"), "", "job")

    def is_skipped(*overrides):
        (cell,) = grid_of_job(load_job(job, overrides)).cells()
        return is_unchanged(last, cell, resolve_cell(cell))

    return is_skipped, tmp_path / f"{name}.py"


def test_data_counts_by_its_content_and_settings_by_their_effect(night, tmp_path):
    is_skipped, _ = night
    shutil.copy("recorded.jsonl", "moved.jsonl")
    assert is_skipped() and is_skipped("data.source=moved.jsonl", "workers.count=3", "name=x")
    assert not is_skipped("sampling.n=1") and not is_skipped("vote.method=length")
    write(tmp_path / "recorded.jsonl", [row | {"gold": "9"} for row in recordings(4, 2)])
    assert not is_skipped()


def test_an_edited_answer_function_is_a_change(night):
    is_skipped, file = night
    file.write_text("def read(text): return None\n")
    assert not is_skipped()
