"""A run folder written by a release opens, whole, and resumes. Never edit tests/data/format-*."""

import json
import shutil
from pathlib import Path

import pytest

import manyvote

DATA = Path(__file__).parent / "data"


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.copytree(DATA / "format-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return manyvote.open_run("run")


def test_format_1_opens(released):
    assert (released.summary["questions"], released.summary["accuracy"]) == (
        3,
        pytest.approx(2 / 3),
    )
    assert released.results()["answer"].to_pylist() == ["12", "1500", "8"]
    assert released.samples().num_rows == 9
    assert released.logits("sum", 1).top_logits.shape == (4, 3)


def test_format_1_resumes_and_grows(released, on_ray):
    before = released.samples().to_pylist()
    grown = manyvote.run(json.loads(Path("job.json").read_text()) | {"sampling": {"n": 5}}, "run")
    after = grown.samples().to_pylist()
    assert len(after) == 15 and [s for s in after if s["sample_index"] < 3] == before
    assert grown.results()["answer"].to_pylist() == ["12", "1500", "9"]


def test_a_newer_format_is_refused(released):
    Path("run/run.json").write_text('{"format_version": 999, "job": "of another shape"}')
    for attempt in (lambda: manyvote.open_run("run"), lambda: manyvote.run("job.json", "run")):
        with pytest.raises(manyvote.InputError, match=r"format version 999.*Upgrade manyvote"):
            attempt()
