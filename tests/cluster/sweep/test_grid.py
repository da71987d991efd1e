import itertools
import json
import re

import pytest

from manyvote.cluster.deploy.submit.bundle import JOB_FILE, Bundle
from manyvote.cluster.sweep.grid import load_grid
from manyvote.jobs.errors import InputError

BASE = "model: org/small\ndata: {source: org/sums}\n"


@pytest.fixture
def cells(tmp_path):
    def load(text, *overrides):
        (tmp_path / "sweep.yaml").write_text(text)
        grid = load_grid(str(tmp_path / "sweep.yaml"), overrides)
        return {cell.name: cell.job for cell in grid.cells()}

    return load


def test_axes_are_crossed_over_the_keys_beside_them(cells):
    found = cells(f"{BASE}sampling: {{seed: 7}}\nsweep: {{model: [a/x, b/y], sampling.n: [2, 4]}}")
    assert {name: (j.model, j.sampling.n, j.sampling.seed) for name, j in found.items()} == {
        "x_n-2": ("a/x", 2, 7),
        "x_n-4": ("a/x", 4, 7),
        "y_n-2": ("b/y", 2, 7),
        "y_n-4": ("b/y", 4, 7),
    }


def test_presets_and_cases_are_axes_too(cells):
    found = cells(
        "sweep:\n  job: [gsm8k, math500]\n  cases:\n"
        "    - {name: big, model: org/big, workers.tensor_parallel_size: 4}\n"
        "    - {name: greedy, sampling: {temperature: 0}}\n"
    )
    assert list(found) == ["gsm8k_big", "gsm8k_greedy", "math500_big", "math500_greedy"]
    assert found["math500_big"].workers.tensor_parallel_size == 4
    assert found["math500_big"].answers.kind == "math"
    assert found["gsm8k_greedy"].sampling.n == 1


def test_a_glob_finds_checkpoint_folders_beside_the_file_in_training_order(cells, tmp_path):
    for step in (1000, 900):
        (tmp_path / f"train/step-{step}").mkdir(parents=True)
    (tmp_path / "train/step-notes.txt").touch()
    found = cells(f"{BASE}sweep: {{model: train/step-*}}")
    assert list(found) == ["train_step-900", "train_step-1000"]
    assert found["train_step-900"].model == str(tmp_path / "train/step-900")
    assert {job.name for job in found.values()} == {"train"}
    assert load_grid("gsm8k", [f"model={tmp_path}/train/*"]).is_sweep
    assert not load_grid("gsm8k").is_sweep


def test_no_name_depends_on_a_position(cells):
    models = ["/a/final", "/b/final", "/c/b/FINAL", "org/other"]
    expected = dict(zip(["a-final", "b-final", "c-b-FINAL", "other"], models, strict=True))
    for order in itertools.permutations(models):
        found = cells(f"{BASE}sweep: {{model: {json.dumps(order)}}}")
        assert {name: job.model for name, job in found.items()} == expected
    texts = ["a b {question}", "a-b {question}"]
    names = [
        {
            name: job.prompt.user
            for name, job in cells(f"{BASE}sweep: {{prompt.user: {own}}}").items()
        }
        for own in (texts, texts[::-1])
    ]
    assert names[0] == names[1] and len(names[0]) == 2


def test_a_name_has_only_what_varies_and_keeps_a_checkpoint_beside_its_model(cells, tmp_path):
    (tmp_path / "verl/global_step_1000/actor/huggingface").mkdir(parents=True)
    found = cells(
        "sweep:\n  model: verl/global_step_*/actor/huggingface\n"
        "  sampling.temperature: [0.6, 1.0]\n  cases:\n"
        "    - {job: aime25, sampling.n: 32}\n"
        "    - {job: aime25, sampling.n: 32, data.source: aime26.jsonl, benchmark: AIME 2026}\n"
    )
    assert list(found)[:2] == [
        "verl_global_step_1000_temperature-0.6_aime25",
        "verl_global_step_1000_temperature-0.6_AIME-2026",
    ]


@pytest.mark.parametrize("override", ["sampling.n=4", "sampling={n: 4}"])
@pytest.mark.parametrize(
    "axis",
    [
        "sampling.n: [8, 64]",
        "sampling: [{n: 8}, {n: 64}]",
        "cases: [{sampling.n: 8}, {sampling: {n: 64}}]",
    ],
)
def test_an_override_leaves_no_false_name_and_no_twin(cells, axis, override):
    found = cells(f"{BASE}sweep: {{model: [a/x, b/y], {axis}}}", override)
    assert {name: job.sampling.n for name, job in found.items()} == {"x": 4, "y": 4}


def test_values_stay_as_typed_and_names_stay_inside_the_folder(cells):
    texts = [
        "../../{question} \\boxed{} 😀\nnull",
        "x" * 300 + "{question}",
        "x" * 301 + "{question}",
    ]
    found = cells(f"{BASE}sweep:\n  revision: [12e4567]\n  prompt.user: {json.dumps(texts)}")
    assert [(job.revision, job.prompt.user) for job in found.values()] == [
        ("12e4567", text) for text in texts
    ]
    assert all(re.fullmatch(r"\w[\w.-]{,110}", name) for name in found)


def test_an_override_replaces_an_axis(cells):
    found = cells(f"{BASE}sweep: {{model: [a/x, b/y], sampling.n: [2, 4]}}", "sampling.n=3")
    assert [job.sampling.n for job in found.values()] == [3, 3]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("{sampling.temprature: [1]}", "Did you mean sampling.temperature"),
        ("{sampling.n: [4, 0]}", "cell n-0: sampling.n is 0"),
        ("{sampling.n: [4, 4]}", "lists 4 twice"),
        ("{sampling.n: []}", "empty list"),
        ("[sampling.n]", "lists nothing"),
        ("{cases: [gsm8k]}", "mapping of job keys"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_cause(cells, axes, message):
    with pytest.raises(InputError, match=message):
        cells(f"{BASE}sweep: {axes}")


def test_a_shipped_sweep_has_the_same_cells_and_finds_its_data(cells, tmp_path):
    for name in ("a.jsonl", "parts/1/x.jsonl", "parts/2/x.jsonl", "ckpt/step-1/config.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    here = cells("sweep: {model: ckpt/step-*, data.source: [a.jsonl, parts/*/x.jsonl, org/hub]}")
    bundle = Bundle(1000)
    bundle.add_grid(load_grid(str(tmp_path / "sweep.yaml")))
    away = tmp_path / "away"
    for name, content in bundle.files.items():
        (away / name).parent.mkdir(parents=True, exist_ok=True)
        (away / name).write_bytes(content)

    there = load_grid(str(away / JOB_FILE)).cells()
    assert [(cell.name, cell.job.model) for cell in there] == [
        (n, j.model) for n, j in here.items()
    ]
    one, parts, hub = (cell.job.data.source.removeprefix(f"{away}/") for cell in there)
    assert (away / one).read_text() == "a.jsonl"
    assert sorted(p.read_text() for p in away.glob(parts)) == ["parts/1/x.jsonl", "parts/2/x.jsonl"]
    assert hub == "org/hub"
    assert bundle.left_behind == [str(tmp_path / "ckpt/step-*")]


def test_data_past_the_limit_keeps_its_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "big.jsonl").write_text("x" * 11)
    bundle = Bundle(10)
    bundle.add_grid(load_grid("gsm8k", ["data.source=big.jsonl"]))
    assert list(bundle.files) == [JOB_FILE]
    assert json.loads(bundle.files[JOB_FILE])["data"]["source"] == str(tmp_path / "big.jsonl")


def test_the_questions_that_recordings_are_joined_to_travel_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("samples.jsonl", "asked.csv"):
        (tmp_path / name).write_text(name)
    bundle = Bundle(100)
    keys = ["engine.name=replay", "data.source=samples.jsonl", "data.join=asked.csv"]
    bundle.add_grid(load_grid("gsm8k", keys))
    assert bundle.files[json.loads(bundle.files[JOB_FILE])["data"]["join"]] == b"asked.csv"
