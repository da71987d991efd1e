import json
import shutil
from pathlib import Path

import pytest

from manyvote import InputError
from manyvote.analysis.compare.api import compare
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import command, finished

RELEASED = Path(__file__).parents[2] / "data/format-1-runs"


@pytest.fixture
def cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(path, model="base", data="gsm", wrong=0, n=1):
        samples = [[says(1 + (row < wrong))] * n for row in range(12)]
        source = {"source": f"{data}.jsonl"}
        return finished(tmp_path / path, samples, ["1"] * 12, model=model, data=source)

    return make


def states(a, b):
    return {cell["cell"]: cell["state"] for cell in compare(a, b)["cells"]}


def test_cells_pair_by_name_share_the_level_and_none_goes_unmentioned(cell):
    for name, wrong in (("m1", 6), ("m2", 9), ("m3", 0)):
        cell(f"a/{name}", name)
        cell(f"b/{name}", name, wrong=wrong)
    cell("a/old", "old")
    cell("b/<i>new", "new")
    Path("b/m3/summary.json").unlink()
    assert states("a", "b") == {
        "m1": "compared",
        "m2": "compared",
        "m3": "unfinished in B",
        "old": "only in A",
        "<i>new": "only in B",
    }
    result = compare("a", "b")
    assert json.loads(command("compare", "a", "b", "--json", "--html", "page.html")) == result
    first = result["cells"][0]
    assert first["comparison"] == compare(first["a"], first["b"])
    assert 0.025 < first["comparison"]["p_value"] < 0.05
    assert "B is worse in 1 and better in 0 of 2 cells. 3 cells could not" in str(result)
    for page in (result._repr_html_(), Path("page.html").read_text()):
        assert "&lt;i&gt;new" in page and "<i>" not in page


def test_two_models_sweeps_pair_by_benchmark(cell):
    for side, data in (("a", "gsm"), ("a", "math"), ("b", "math"), ("b", "gsm")):
        cell(f"{side}/{side}_{data}", side, data)
    assert list(states("a", "b")) == ["a_gsm / b_gsm", "a_math / b_math"]


def test_a_sweep_that_gained_an_axis_pairs_by_its_jobs(cell):
    cell("a/m1", "m1", n=2)
    cell("b/m1_n-1", "m1", n=1)
    cell("b/m1_n-2", "m1", n=2)
    assert states("a", "b") == {"m1 / m1_n-2": "compared", "m1_n-1": "only in B"}


def test_a_run_stands_against_each_cell_of_its_benchmark(cell):
    base = cell("base")
    cell("b/step-1", "step-1")
    cell("b/step-2", "step-2")
    cell("b/other", "step-2", "math")
    assert states(base, "b") == {"other": "only in B", "step-1": "compared", "step-2": "compared"}
    with pytest.raises(InputError, match="no cell in common"):
        compare(cell("stranger", data="aime"), "b")


def test_a_released_sweep_and_schedule_compare(tmp_path):
    assert states(RELEASED / "sweep", RELEASED / "sweep") == {"n-1": "compared", "n-3": "compared"}
    (tick,) = (RELEASED / "schedule").iterdir()
    shutil.copytree(RELEASED / "schedule", tmp_path / "moved")
    assert (
        compare(RELEASED / "schedule.json", tmp_path / "moved")["metrics"]
        == (compare(tick, tick)["metrics"])
    )
