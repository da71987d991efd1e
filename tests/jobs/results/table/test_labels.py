import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyvote.analysis.sources import find_cells
from manyvote.analysis.table.cell import FoundCell
from manyvote.analysis.table.labels import labelled, row_of
from manyvote.cluster.deploy.submit.bundle import JOB_FILE, Bundle
from manyvote.cluster.sweep.grid import load_grid
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.folder import Folder


def places(cells):
    return [(cell.model, cell.benchmark, cell.settings) for cell in cells]


def lone(*jobs):
    """Finished runs, each given as a preset and its overrides."""
    loaded = (load_job(base, overrides) for base, *overrides in map(str.split, jobs))
    cells = (FoundCell(str(i), Folder("."), "finished", job) for i, job in enumerate(loaded))
    return labelled(list(cells))


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(**keys):
        (tmp_path / "paper.yaml").write_text(json.dumps({"model": "m"} | keys))
        return places(find_cells("paper.yaml").cells)

    return plan


def test_presets_name_the_columns_and_their_own_settings_split_no_row(planned):
    cases = [{"name": "greedy", "sampling.temperature": 0}, {"name": "sc"}]
    assert planned(sweep={"job": ["gsm8k", "aime24"], "cases": cases}) == [
        ("m", benchmark, {"cases": case})
        for benchmark in ("gsm8k", "aime24")
        for case in ("greedy", "sc")
    ]


@pytest.mark.parametrize(
    ("keys", "benchmarks"),
    [
        ({"job": "gsm8k", "sweep": {"data.source": ["a/x.jsonl.gz", "org/y"]}}, ["x", "y"]),
        ({"sweep": {"data.source": ["a/test.csv", "b/test.csv"]}}, ["a/test", "b/test"]),
        ({"sweep": {"data.source": ["x.csv", "x.jsonl"]}}, ["x.csv", "x.jsonl"]),
        ({"job": "mgsm", "sweep": {"data.config": ["ja", "de"]}}, ["mgsm/ja", "mgsm/de"]),
        ({"job": "gsm8k", "sweep": {"data.split": ["train", None]}}, ["gsm8k/train", "gsm8k/test"]),
        ({"sweep": {"data.source": ["HuggingFaceH4/MATH-500"]}}, ["math500"]),
        ({"sweep": {"data.source": ["average.csv"]}}, ["average (benchmark)"]),
        ({"sweep": {"cases": [{"data.source": "x.csv", "benchmark": "AIME 24"}]}}, ["AIME 24"]),
    ],
)
def test_a_benchmarks_name(planned, keys, benchmarks):
    assert planned(**keys) == [("m", benchmark, {}) for benchmark in benchmarks]


def test_cases_that_are_named_after_their_data_share_a_row(planned):
    cases = [
        {"name": f"{data}{n}", "data.source": data, "sampling.n": n}
        for n in (2, 4)
        for data in "xy"
    ]
    assert planned(sweep={"cases": cases}) == [
        ("m", data, {"sampling.n": n}) for n in (2, 4) for data in "xy"
    ]


def test_adapters_are_models_and_a_shipped_sweep_keeps_its_labels(planned, tmp_path):
    for name in ("lora/1/x", "lora/2/x", "a/test.csv", "b/test.csv"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    here = planned(lora="lora/*", sweep={"data.source": ["a/test.csv", "b/test.csv"]})
    assert {model for model, _, _ in here} == {f"m + {tmp_path}/lora/{n}" for n in (1, 2)}
    bundle = Bundle(1000)
    bundle.add_grid(load_grid("paper.yaml"))
    (tmp_path / JOB_FILE).write_bytes(bundle.files[JOB_FILE])
    assert places(find_cells(JOB_FILE).cells) == here
    assert load_grid(JOB_FILE).cells()[0].labels.axes == {
        "data.source": "a/test.csv",
        "lora": f"{tmp_path}/lora/1",
    }


@pytest.mark.parametrize(
    ("jobs", "benchmarks"),
    [
        (["gsm8k", "math500 name=hard"], ["gsm8k", "hard"]),
        (["gsm8k model=a name=a-run", "gsm8k model=b name=b-run"], ["gsm8k", "gsm8k"]),
        (["gsm8k data.source=mine.csv"], ["mine"]),
        (["mgsm", "mmlu", "gpqa_diamond", "aqua"], ["mgsm/en", "mmlu", "gpqa_diamond", "aqua"]),
        (["mmlu data.config=anatomy", "mgsm name=English"], ["mmlu/anatomy", "English"]),
        (["gsm8k name=eval", "math500 name=eval"], ["gsm8k", "math500"]),
    ],
)
def test_a_lone_runs_name_is_its_benchmarks_only_if_it_goes_with_the_data(jobs, benchmarks):
    assert [cell.benchmark for cell in lone(*jobs)] == benchmarks


def test_a_row_says_how_it_differs_from_other_models_and_reruns_are_numbered():
    cells = lone("gsm8k model=a", "gsm8k model=b sampling.n=4", "aqua model=a", "aqua model=a")
    n = {"sampling.n": 16}
    assert [cell.settings for cell in cells] == [n, {"sampling.n": 4}, n, n | {"repeat": 2}]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["gsm8k", "mgsm", "gsm8k name=mgsm"]),
            st.sampled_from(["model=a", "model=b", "model=a lora=l"]),
            st.sampled_from(
                ["", "sampling.n=2", "data.limit=5", "data.source=x/a", "data.source=a"]
            ),
        ).map(" ".join),
        min_size=2,
        max_size=6,
    )
)
def test_no_two_runs_share_a_place(jobs):
    assert len({(row_of(cell), cell.benchmark) for cell in lone(*jobs)}) == len(jobs)
