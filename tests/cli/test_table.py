"""`table`, `status`, `report` and `check` on many runs."""

import json
import os
import shutil
from pathlib import Path

import pytest

import manyvote
from manyvote.jobs.store.storage.folder import Folder
from tests.clusters import wait_until
from tests.deployed import command, end_tree, start_manyvote, write_job, write_recorded
from tests.models import tiny_llama
from tests.sweeps import finish, run_by_hand, write_sweep

RELEASED = Path(__file__).parents[1] / "data/format-1-runs"
AXES = {"model": ["org/a", "org/b"], "data.source": ["easy.jsonl", "hard.jsonl"]}


def printed(*arguments, status=0):
    done = command(*arguments, "--json")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def votes(*sources):
    rows = printed("table", *sources, "--metrics", "vote")["rows"]
    return {
        (row["model"], row["benchmark"]): row["state"] if row["value"] is None else row["value"]
        for row in rows
    }


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_recorded(tmp_path / "easy.jsonl", count=8)
    write_recorded(tmp_path / "hard.jsonl", wrong={0, 1}, count=4)
    return tmp_path


def test_a_cell_without_a_score_shows_and_leaves_its_row_without_an_average(data, anywhere):
    file = write_sweep(data, AXES)
    run_by_hand(file, anywhere, missing={"b_hard"}, unfinished={"b_easy"})
    assert votes(anywhere) == {
        ("org/a", "easy"): 1,
        ("org/a", "hard"): 0.5,
        ("org/a", "average"): 0.75,
        ("org/b", "easy"): "unfinished",
        ("org/b", "hard"): "missing",
        ("org/b", "average"): "incomplete",
    }
    assert votes(f"{anywhere}/a_hard")["org/a", "hard"] == 0.5
    seen = printed("status", anywhere)
    assert (seen["state"], [cell.get("samples") for cell in seen["cells"]]) == (
        "interrupted",
        [24, 12, 24, None],
    )
    assert printed("report", anywhere) == {"report": f"{anywhere}/report.html"}
    assert b'href="a_hard/report.html?table=../report.html"' in Folder(anywhere).read_bytes(
        "report.html"
    )
    for arguments in (("vote", anywhere), ("simulate", anywhere), ("show", anywhere, 0)):
        refused = command(*arguments)
        assert refused.returncode == 2
        assert f"Give one of them, such as {anywhere}/b_easy." in refused.stderr


def test_a_sweep_that_was_changed_and_stopped_does_not_show_its_old_results(data):
    run_by_hand(write_sweep(data, AXES, data={"limit": 2}), "runs/sweep")
    for summary in data.glob("runs/sweep/*/summary.json"):
        os.utime(summary, (0, 0))
    run_by_hand(write_sweep(data, AXES), "runs/sweep", missing={"a_hard", "b_hard"})
    assert list(votes("sweep.yaml").values()) == [1, "unfinished", "incomplete"] * 2
    assert printed("status", "sweep.yaml")["state"] == "interrupted"


def test_a_corrected_gold_leaves_no_old_grading_in_the_table(data):
    def sweep(*temperatures):
        axes = {"data.source": ["hard.jsonl"], "sampling.temperature": list(temperatures)}
        run_by_hand(write_sweep(data, axes), "runs/sweep")
        rows = manyvote.table("runs/sweep", "vote").rows
        return {r["settings"]["sampling.temperature"]: r for r in rows if r["benchmark"] == "hard"}

    sweep(0.1, 0.2)
    rows = sweep(0.3, 0.4)
    assert [bool(rows[t]["notes"]) for t in (0.1, 0.2, 0.3, 0.4)] == [True, True, False, False]
    assert {row["value"] for row in rows.values()} == {0.5}

    hard = data / "hard.jsonl"
    hard.write_text(hard.read_text().replace('"gold": "2"', '"gold": "3"'))
    rows = sweep(0.5, 0.6)
    assert {t: row["value"] or row["state"] for t, row in rows.items()} == {
        **dict.fromkeys((0.1, 0.2, 0.3, 0.4), "stale"),
        **dict.fromkeys((0.5, 0.6), 0.75),
    }
    assert rows[0.5]["notes"] == rows[0.6]["notes"] == []
    apart = manyvote.table([rows[0.1]["run"], rows[0.5]["run"]], "vote").rows
    assert all("other golds" in row["notes"][0] for row in apart)


def test_shuffled_options_and_respelled_golds_are_the_same_golds(data):
    def run(name, gold, choices):
        row = {"question": "Which is blue?", "gold": gold, "choices": choices, "samples": ["(A)"]}
        (data / "colours.jsonl").write_text(json.dumps(row))
        finish({"model": name, "data": {"source": "colours.jsonl"}}, f"runs/{name}")

    run("a", "A", ["sky", "grass"])
    run("b", "(B)", ["grass", "sky"])
    run("c", "B", ["sky", "grass"])
    rows = manyvote.table("runs", "vote").rows
    assert {row["model"] for row in rows if row["notes"]} == {"c"}


def test_doubtful_and_damaged_runs_are_told_and_hide_no_other(data):
    def run(name, model, source="easy.jsonl", **keys):
        return finish({"model": model, "data": {"source": source, **keys}}, f"runs/{name}")

    run("whole", "/ckpt/a/final")
    run("whole-again", "/ckpt/a/final")
    run("pilot", "/ckpt/b/final", limit=3)
    run("ungraded", "c", gold=False)
    run("damaged", "d").write_bytes("summary.json", b"{")
    rows = {r["model"]: r for r in manyvote.table("runs", "vote").rows if r["benchmark"] == "easy"}
    assert {model: row["state"] for model, row in rows.items()} == {
        "d": "failed",
        "/ckpt/b/final": "finished",
        "c": "no gold",
        "/ckpt/a/final": "finished",
        "/ckpt/a/final (repeat=2)": "finished",
    }
    assert "its 3 questions are not the 8" in rows["/ckpt/b/final"]["notes"][0]
    assert "whole-again" in rows["/ckpt/a/final (repeat=2)"]["notes"][0]
    assert rows["/ckpt/a/final"]["notes"] == []
    text = command("table", "runs").stdout
    assert "\na/final " in text
    assert "\nb/final " in text


def test_python_takes_runs_and_gives_rows_and_frames(data):
    runs = [
        manyvote.open_run(finish({"data": {"source": f"{name}.jsonl"}}, name).location)
        for name in ("easy", "hard")
    ]
    table = manyvote.table([runs[0], data / "hard"], ["vote", "pass@2"])
    assert str(table) == command("table", "easy", "hard", "--metrics", "vote,pass@2").stdout[:-1]
    frame = table.to_pandas().pivot(index="metric", columns="benchmark", values="value")
    assert frame.loc["vote"].to_dict() == {"average": 0.75, "easy": 1, "hard": 0.5}
    assert ">75.0 <small>" in table._repr_html_()
    for source, message in ((3, "not made from int"), ([], "No run"), (data / "none", "no run")):
        with pytest.raises(manyvote.InputError, match=message):
            manyvote.table(source)


def test_the_releases_sweeps_and_ticks_have_a_table(tmp_path):
    sweep = shutil.copytree(RELEASED / "sweep", tmp_path / "sweep")
    assert votes(sweep)["recorded (n=3)", "recorded"] == 0.5
    assert votes(RELEASED / "schedule")["recorded", "average"] == pytest.approx(2 / 3)
    record = json.loads((sweep / "sweep.json").read_text())
    record["cells"].append({"cell": "late", "model": None, "state": "failed", "error": "Gone."})
    (sweep / "sweep.json").write_text(json.dumps(record))
    assert votes(sweep)["recorded", "late"] == "failed"
    assert votes(sweep)["recorded (n=3)", "average"] == "incomplete"


def test_a_killed_sweep_shows_the_cells_that_never_began(on_ray, data):
    file = write_sweep(data, AXES, engine={"name": "replay", "args": {"hang_on": ["7"]}})
    driver = start_manyvote("run", file)
    try:
        wait_until((data / "runs/sweep/a_easy/status.json").exists)
        assert printed("status", file)["state"] == "running"
    finally:
        end_tree(driver)
    found = votes("runs/sweep")
    assert (found["org/a", "easy"], found["org/a", "average"]) == ("unfinished", "incomplete")
    assert len(found) == 6
    assert "These runs are unfinished." in (data / "runs/sweep/report.html").read_text()
    assert printed("status", file)["state"] == "interrupted"


def test_a_sweep_writes_its_page(on_ray, data):
    file = write_sweep(data, {"data.source": AXES["data.source"]})
    assert command("run", file).returncode == 0
    page = data / "runs/sweep/report.html"
    assert "1 model on 2 benchmarks" in page.read_text()
    page.unlink()
    manyvote.sweep(file)
    assert "1 model on 2 benchmarks" in page.read_text()


def test_a_schedule_is_its_latest_tick_with_unchanged_cells_from_earlier_ones(on_ray, data):
    write_sweep(data, {"data.source": AXES["data.source"]}, model="m")
    schedule = {"job": "sweep.yaml", "cron": "@daily", "root": "root", "skip_unchanged": True}
    (data / "night.yaml").write_text(json.dumps(schedule))
    assert printed("check", "night.yaml")["total"]["samples"] == 36
    assert printed("status", "night.yaml")["state"] == "missing"
    assert not (data / "root").exists()

    (tick,) = printed("schedule", "night.yaml", "--once", "--now", "2020-01-01T12:00Z")["ticks"]
    assert tick["cells"][1]["axes"] == {"data.source": "hard.jsonl"}
    write_recorded(data / "hard.jsonl", wrong={0}, count=4)
    dry = printed("check", "night.yaml")
    assert [cell["state"] for cell in dry["cells"]] == ["unchanged", "ready"]
    assert (dry["total"]["samples"], len(dry["schedule"]["due"])) == (12, 1)
    printed("schedule", "night.yaml", "--once", "--now", "2020-01-02T12:00Z")

    latest = {("m", "easy"): 1, ("m", "hard"): 0.75, ("m", "average"): 0.875}
    assert votes("night.yaml") == latest
    assert len(printed("history", "night.yaml")) == 3
    assert "latest of 2 ticks" in command("table", "root").stdout
    assert "next tick" in command("status", "night.yaml").stdout
    page = (data / "root/2020-01-02T000000Z/report.html").read_text()
    assert printed("report", "night.yaml")["report"].endswith("02T000000Z/report.html")
    assert 'data-place="/2020' in (data / "root/2020-01-02T000000Z/hard/report.html").read_text()
    assert 'href="../2020-01-01T000000Z/easy/report.html?table=' in page
    moved = (data / "root").rename(data / "moved")
    assert votes(moved / "2020-01-01T000000Z")["m", "hard"] == 0.5
    for file in ("tick.json", "cells.json"):  # as if killed, and as the first release wrote it
        copy = shutil.copytree(moved, data / f"without-{file}")
        (copy / "2020-01-02T000000Z" / file).unlink()
        assert votes(copy) == latest


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gate": {}, "overrides": ["data.gold=false"]}, "needs gold"),
        ({"gate": {"baseline": "nowhere"}}, "holds no run"),
        ({"gate": {"webhook": "$NO_SUCH_HOOK"}}, "is not set"),
        ({"cron": "0 25 * * *"}, "not usable"),
        ({"root": "easy.jsonl"}, "is a file"),
    ],
)
def test_check_refuses_what_a_tick_would(data, keys, message):
    write_job(data / "job.yaml", "easy.jsonl")
    schedule = {"job": "job.yaml", "cron": "@daily", "root": "root"}
    (data / "night.yaml").write_text(json.dumps(schedule | keys))
    done = command("check", "night.yaml")
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.model
def test_check_shows_each_prompt_and_note_of_a_sweep_once_and_totals_its_tokens(data):
    (data / "words.csv").write_text("problem,answer\nName a colour.,red\n")
    axes = {"data.source": ["easy.jsonl", "words.csv"], "sampling.n": [2, 4]}
    keys = {"engine": {"name": "transformers"}, "sampling": {"max_tokens": 10}}
    done = command("check", write_sweep(data, axes, model=str(tiny_llama()), **keys))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("What is 0 + 0?") == done.stdout.count("Name a colour.") == 1
    assert done.stderr.count("data.question=problem") == done.stderr.count("easy: Answers: n") == 1
    assert f"at most {(8 + 1) * (2 + 4) * 10}\n" in done.stdout


def test_a_model_that_was_voted_on_otherwise_than_the_first_gets_a_note(data):
    job = {"data": {"source": "easy.jsonl"}}
    finish(job | {"model": "org/a"}, data / "runs/a")
    finish(job | {"model": "org/b", "answers": {"strict": True}}, data / "runs/b")
    rows = printed("table", "runs", "--metrics", "vote")["rows"]
    assert {row["model"]: row["notes"] for row in rows if row["benchmark"] == "easy"} == {
        "org/a": [],
        "org/b": ["Unlike the column's first run, it has answers.strict=true."],
    }
