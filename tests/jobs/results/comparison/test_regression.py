import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from manyvote import open_run
from manyvote.analysis.compare.api import compare
from manyvote.jobs.results.comparison.regression import GateSpec, check_regression, describe
from manyvote.jobs.store.errors import NOT_RECORDED
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import command, finished
from tests.scored import module, vote_on

RELEASED = Path(__file__).parents[3] / "data/format-1-runs"
RIGHT = says(1)
CUT = says(None, ended_by="max_tokens", generated_tokens=30_000)


def gated(a, b, cells=1, **keys):
    return check_regression(a, b, GateSpec(**keys), cells)


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    """Sample accuracy falls from 91% to 57%. The wrong answers scatter, so the vote stays right."""
    folder, runs = tmp_path_factory.mktemp("hidden"), []
    for name, share in (("good", 0.91), ("bad", 0.57)):
        right = np.random.default_rng(0).permutation(800).reshape(50, 16) < round(800 * share)
        samples = [[says(1 if r else 2 + i) for i, r in enumerate(row)] for row in right]
        runs.append(finished(folder / name, samples, ["1"] * 50, part_rows=20, files=3))
    return runs


def test_a_fall_that_the_vote_hides_trips_the_default_gate_and_is_told_when_not_gated(hidden):
    outcome = gated(*hidden, metrics=["accuracy"])
    assert (outcome["tripped"], outcome["p_value"], outcome["alpha"]) == (False, 1, 0.05)
    assert outcome["worse"] == ["sample_accuracy"]
    assert "Sample accuracy fell from 91.0% to 57.0%" in describe(outcome)
    assert "sample_accuracy is not in gate.metrics" in describe(outcome)

    outcome = gated(*hidden)
    assert outcome["tripped"]
    assert describe(outcome).startswith("Gate tripped")
    assert gated(*reversed(hidden), metrics=["sample_accuracy"])["worse"] == []


def test_compare_shows_that_fall_in_every_form(hidden, tmp_path):
    result, page = compare(*hidden), tmp_path / "page.html"
    printed = command("compare", *(run.location for run in hidden), "--html", page)
    assert printed == f"{result}\n"
    (line,) = (line for line in printed.splitlines() if line.startswith("Sample accuracy"))
    assert line.split()[2:5] == ["91.0%", "57.0%", "-34.0"] and line.endswith("worse")
    assert "<h1>Sample accuracy is worse in B" in page.read_text()
    assert "-34.0 points" in result._repr_html_()


def test_min_drop_is_in_points_of_each_metric(hidden):
    assert gated(*hidden, metrics=["sample_accuracy"], min_drop=0.34)["tripped"]
    assert not gated(*hidden, metrics=["sample_accuracy"], min_drop=0.35)["tripped"]


def test_metrics_and_cells_share_alpha_and_a_rate_needs_no_gold(tmp_path):
    a = finished(tmp_path / "a", [[RIGHT] * 4] * 30)
    b = finished(tmp_path / "b", [[RIGHT] * 3 + [CUT]] * 6 + [[RIGHT] * 4] * 24)
    assert gated(a, b) is None
    outcome = gated(a, b, metrics=["truncated_rate"] * 2)
    assert outcome["tripped"] and outcome["metrics"]["truncated_rate"]["p_value"] == 2 / 2**6
    assert outcome["metrics"]["length"]["difference"] == pytest.approx(29_990 / 20)
    assert not gated(a, b, cells=2, metrics=["truncated_rate"])["tripped"]
    assert not gated(a, b, metrics=["truncated_rate", "unparsed_rate"])["tripped"]
    assert not gated(b, a, metrics=["truncated_rate"])["tripped"]


def test_a_stopping_rule_on_the_same_samples_changes_nothing(tmp_path):
    rng = np.random.default_rng(0)
    samples = [[RIGHT if r else CUT for r in row] for row in rng.random((60, 16)) < 0.6]
    golds, rule = ["1"] * 60, {"rule": "window", "window": 2}
    full = finished(tmp_path / "full", samples, golds)
    stopped = finished(tmp_path / "stopped", samples, golds, stopping=rule)
    first_two = np.mean([[sample is CUT for sample in row[:2]] for row in samples])
    metrics = compare(full, stopped)["metrics"]
    assert metrics["truncated_rate"]["b"] == metrics["unparsed_rate"]["b"] == first_two
    assert metrics["sample_accuracy"]["b"] == pytest.approx(stopped.summary["sample_accuracy"])
    assert {change["p_value"] for change in metrics.values()} == {1}


def as_released(run):
    """Stores what has no verdict as wrong, under a summary that does not know of verdicts."""
    for path in Path(run.location).glob("results/*.parquet"):
        rows = (table := pq.read_table(path)).to_pylist()
        for row in rows:
            row["correct"] = bool(row["correct"])
            row["samples_correct"] = list(map(bool, row["samples_correct"] or ()))
        pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    old = json.loads((RELEASED / "vllm/summary.json").read_text())
    kept = {key: run.summary[key] for key in ("questions", "failed", "scores", "truncated_rate")}
    run.folder.write_json("summary.json", old | kept)
    return open_run(run.location)


@pytest.mark.parametrize("store", [lambda run: run, as_released])
def test_a_servers_failures_are_left_out_and_told_and_the_gate_does_not_pass(tmp_path, store):
    a = finished(tmp_path / "a", [[RIGHT, CUT]] * 20, ["1"] * 20)
    errors = dict.fromkeys(range(10), "HTTP 503.")
    b = store(finished(tmp_path / "b", [[]] * 10 + [[RIGHT, CUT]] * 10, ["1"] * 20, errors=errors))
    result = compare(a, b)
    assert {(c["questions"], c["difference"]) for c in result["metrics"].values()} == {(10, 0)}
    assert (result["flipped"], result["changed_answers"]) == ([], 0)
    assert "10 of 20 questions failed in B, and are left out. The first error: HTTP" in str(result)
    assert "100.0% (incomplete" in str(result) and "100.0% (50% truncated)" in str(result)
    assert "B is incomplete" in result._repr_html_()
    assert describe(gated(a, b)).startswith("Gate incomplete")
    assert "checked on 10 of 20" in describe(gated(a, b, metrics=["truncated_rate"]))
    rows = json.loads(command("history", tmp_path, "--json", "--html", tmp_path / "h.html"))
    assert [(r["state"], "incomplete" in r["marks"]) for r in rows] == [
        ("finished", False),
        ("finished", True),
    ]
    assert "50% truncated" in (tmp_path / "h.html").read_text()


def test_a_question_that_must_fail_again_is_wrong(tmp_path):
    a = finished(tmp_path / "a", [[RIGHT]] * 20, ["1"] * 20)
    errors = dict.fromkeys(range(10), NOT_RECORDED)
    b = finished(tmp_path / "b", [[]] * 10 + [[RIGHT]] * 10, ["1"] * 20, errors=errors)
    assert compare(a, b)["difference"] == -0.5
    assert describe(gated(a, b)).startswith("Gate tripped")


@pytest.mark.parametrize("store", [lambda run: run, as_released])
def test_questions_with_no_verdict_are_left_out(tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    own = module(tmp_path, "def grade(answer, gold):\n    return 1 / int(answer) > 0")
    rows = [{"question": f"Q{i}", "gold": "1", "samples": ["#### 1"]} for i in range(20)]
    a = vote_on(tmp_path, rows, name="a")
    rows[:8] = [row | {"samples": ["#### 0"]} for row in rows[:8]]
    b = store(vote_on(tmp_path, rows, f"answers.grader={own}:grade", name="b"))
    result = compare(a, b)
    assert (result["graded"], result["lost"], result["b"]["marks"]) == (12, 0, ["incomplete"])
    assert result["metrics"]["sample_accuracy"]["b"] == 1
    assert "8 of 20 questions are ungraded in B" in result["warnings"][0]
    assert describe(gated(a, b)).startswith("Gate incomplete")


def test_a_new_gold_is_left_out_of_the_accuracies_only(tmp_path):
    a = finished(tmp_path / "a", [[RIGHT]] * 20, ["1"] * 20)
    b = finished(tmp_path / "b", [[RIGHT]] * 20, ["1"] * 5 + ["2"] * 15)
    outcome = gated(a, b, metrics=["sample_accuracy"])
    assert outcome["worse"] == []
    assert [change["questions"] for change in outcome["metrics"].values()] == [5, 5, 20, 20, 20]


def test_a_baseline_kept_without_its_samples_gates_what_it_can_and_says_so(hidden, tmp_path):
    shutil.copytree(hidden[0].location, tmp_path / "a", ignore=shutil.ignore_patterns("samples"))
    slim = open_run(tmp_path / "a")
    outcome = gated(slim, hidden[1], metrics=["sample_accuracy", "truncated_rate"])
    assert outcome["tripped"]
    assert "truncated_rate was not checked" in describe(outcome)
    assert "50 of 50 questions are missing or damaged" in str(compare(slim, hidden[1]))


@pytest.mark.parametrize("name", ["vllm", "stopped", "sweep/n-3"])
def test_a_released_run_compares_with_the_figures_of_its_own_summary(name):
    run = open_run(RELEASED / name)
    found = {metric: change["a"] for metric, change in compare(run, run)["metrics"].items()}
    summary = run.summary | {"length": run.summary["lengths"]["mean"]}
    for metric in ("accuracy", "sample_accuracy") if name == "stopped" else found:
        assert found[metric] == pytest.approx(summary[metric])
