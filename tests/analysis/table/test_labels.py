import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyvote.analysis.sources import find_cells
from manyvote.analysis.table.labels import column_of, row_settings
from manyvote.cluster.deploy.submit.bundle import JOB_FILE, Bundle
from manyvote.cluster.sweep.grid import load_grid
from manyvote.jobs.runs.cells import found_cell
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.storage.folder import Folder


def places(cells):
    shown = row_settings(cells)
    return [(cell.model, column_of(cell), own) for cell, own in zip(cells, shown, strict=True)]


def lone(*jobs):
    """Finished runs, each given as a preset and its overrides."""
    loaded = (load_job(base, overrides) for base, *overrides in map(str.split, jobs))
    return [found_cell(Folder("."), "", {"job": job}) for job in loaded]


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
        ({"sweep": {"data.source": ["a/test.csv", "b/test.csv"]}}, ["a", "b"]),
        ({"sweep": {"data.source": ["2024/x.csv", "2025/x.csv"]}}, ["2024/x", "2025/x"]),
        ({"job": "mgsm", "sweep": {"data.config": ["ja", "de"]}}, ["mgsm/ja", "mgsm/de"]),
        ({"job": "gsm8k", "sweep": {"data.split": ["train", None]}}, ["gsm8k/train", "gsm8k"]),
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
        (["gsm8k", "math500 benchmark=hard"], ["gsm8k", "hard"]),
        (["gsm8k model=a name=a-run", "gsm8k model=b name=b-run"], ["gsm8k", "gsm8k"]),
        (["gsm8k data.source=mine.csv"], ["mine"]),
        (["mgsm", "mmlu", "gpqa_diamond", "aqua"], ["mgsm/en", "mmlu", "gpqa_diamond", "aqua"]),
        (["mmlu data.config=anatomy", "mgsm benchmark=English"], ["mmlu/anatomy", "English"]),
        (["gsm8k name=eval", "math500 name=eval"], ["gsm8k", "math500"]),
    ],
)
def test_a_lone_runs_benchmark_is_named_by_its_data_or_its_own_key(jobs, benchmarks):
    assert [column_of(cell) for cell in lone(*jobs)] == benchmarks


def test_a_label_depends_on_neighbours_only_where_two_runs_would_share_a_place():
    cells = lone("gsm8k model=a", "gsm8k model=b sampling.n=4", "aqua model=a", "aqua model=a")
    assert row_settings(cells) == [{}, {}, {}, {"repeat": 2}]
    cells = lone("gsm8k model=a", "gsm8k model=a sampling.n=4", "aqua model=a")
    assert row_settings(cells) == [{"sampling.n": n} for n in (16, 4, 16)]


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
    assert len({*map(repr, places(lone(*jobs)))}) == len(jobs)
