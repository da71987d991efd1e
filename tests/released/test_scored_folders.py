"""A release's scores, judges, ensembles and sweeps stay as they were, and cost nothing again."""

import json
import shutil
from pathlib import Path

import pytest

import manyvote
from manyvote.cluster.sampling.dispatcher import Dispatcher
from tests.deployed import command
from tests.released.added import with_pass_rates
from tests.released.make_runs import NO_SERVER, model_server, replace_in_files, typed_judge
from tests.released.test_run_folders import DATA, assert_holds, output, sample_files
from tests.replays import table_of

CELL = "sweep/temperature-0.5"
ACCURACY = {"function": 2 / 3, "code": 1, "judge": 1 / 3, "ensemble": 1, CELL: 1 / 3}
JUDGES = {
    "judge": ["answers.judge", "scores.good.judge", "vote.judge"],
    "ensemble": ["answers.judge"],
    CELL: ["answers.judge"],
}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """The working folder holds what `make_runs` wrote. Its model and judge must get no request."""
    shutil.copytree(DATA / "format-1-scored", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def draw_nothing(self, run, hold=None):
        raise AssertionError(f"{run.folder} would be paid for again")

    monkeypatch.setattr(Dispatcher, "sample", draw_nothing)
    with model_server() as server:
        replace_in_files(NO_SERVER, server.url)
        yield server
    assert not server.bodies


def stored(name):
    return json.loads(Path(name, "summary.json").read_text()), table_of(name, "results")


def assert_same_figures(name, summary, results):
    now_summary, now_results = stored(name)
    for own in (own for row in now_results for own in row.get("samples_scores") or ()):
        for score in own:
            if score["name"] == "answers.tests":  # the release wrote only a failure's first line
                score["output"] = score["output"].partition("\n")[0]
    assert_holds((now_summary, now_results), (summary, results))


@pytest.mark.parametrize("name", ACCURACY)
def test_it_opens_whole_and_reports_exports_and_tables(name):
    run, (summary, results) = manyvote.open_run(name), stored(name)
    assert run.summary["accuracy"] == pytest.approx(ACCURACY[name])
    assert run.results().to_pylist() == with_pass_rates(results)
    assert run.samples().num_rows == summary["samples_stored"]
    assert output("status", name)["state"] == "finished"
    shown = output("show", name, results[0]["question_id"])
    assert len(shown["samples"]) == results[0]["num_samples"]
    assert Path(output("report", name)["report"]).stat().st_size
    assert f"{100 * ACCURACY[name]:.1f}" in command("table", name, "--metrics", "vote").stdout

    assert output("export", name, "results.csv")["rows"] == len(results)
    assert output("export", name, "chats.jsonl", "--chat", "--min-agreement", 0)["rows"]
    output("export", name, "samples.jsonl", "--samples")
    grades = [
        json.loads(line)["correct"] for line in Path("samples.jsonl").read_text().splitlines()
    ]
    assert grades == [grade for result in results for grade in result["samples_correct"]]


@pytest.mark.parametrize("name", ACCURACY)
def test_a_new_vote_gives_the_same_figures(name, server):
    before = stored(name)
    typed = typed_judge(server.url, *JUDGES[name]) if name in JUDGES else []
    output("vote", name, *typed, *["answers.execute=true"] if name == "code" else [])
    assert_same_figures(name, *before)


@pytest.mark.parametrize("name", ["judge", "ensemble", CELL])
def test_a_judge_that_has_nothing_left_to_do_need_not_be_named_again(name):
    assert output("vote", name)["accuracy"] == pytest.approx(ACCURACY[name])


@pytest.mark.parametrize("name", ["function", "code", "judge"])
def test_its_job_resumes_with_nothing_to_draw(name):
    before, files = stored(name), sample_files(name)
    output("run", f"{name}.json", "--out", name)
    assert_same_figures(name, *before)
    assert sample_files(name) == files


def test_the_ensemble_is_made_again_from_its_members_scores(server):
    before, _ = stored("ensemble")
    for out in ("ensemble", "again"):
        now = output("vote", "judge", "b.jsonl", *typed_judge(server.url), "--out", out)
        for key in ("accuracy", "sample_accuracy", "samples"):
            assert now[key] == pytest.approx(before[key])


def test_the_sweep_tables_reports_and_exports():
    assert command("table", "sweep", "--metrics", "vote").stdout.count("33.3") == 2
    assert Path(output("report", "sweep")["report"]).stat().st_size
    assert output("export", "sweep", "all.csv")["rows"] == 6


def test_the_sweep_resumes_with_the_limit_that_it_began_with(on_ray):
    before, files = stored(CELL), sample_files("sweep")
    cells = output("run", "sweep.json", "--out", "sweep")["cells"]
    assert [cell["cell"] for cell in cells] == ["temperature-0.5", "temperature-1.0"]
    assert_same_figures(CELL, *before)
    assert sample_files("sweep") == files
    assert manyvote.open_run(CELL).job.sampling.max_tokens == 2048
