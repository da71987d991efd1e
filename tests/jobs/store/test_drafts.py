"""A finished run keeps its results, with the settings that made them, until new ones are whole."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import manyvote
from manyvote.cluster.pipeline import aggregation
from manyvote.cluster.pipeline.revote import revote
from manyvote.cluster.pipeline.scoring.stage import Scoring
from manyvote.jobs.store.storage.folder import Folder
from tests.deployed import command, write_job, write_recorded
from tests.replays import assert_whole, recordings, replay_job

OF_THE_RESULTS = ["run.json", "summary.json", "report.html"]
AGAIN = {
    "run": ["run", "job.json", "sampling.n=1", "--out", "run"],
    "vote in place": ["vote", "run", "sampling.n=1"],
    "vote on the file": ["vote", "s.jsonl", "sampling.n=1", "--out", "run"],
    "vote into a copy": ["vote", "other", "sampling.n=1", "--out", "run"],
}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """The working folder holds a finished `run`, a copy of it, and its job."""
    monkeypatch.chdir(tmp_path)
    write_job(Path("job.json"), write_recorded(Path("s.jsonl"), wrong={3}))
    revote(revote("s.jsonl", out="run").location, out="other")


def results_of(location):
    folder = Folder(location)
    names = [*OF_THE_RESULTS, *folder.files("results"), *folder.files("questions")]
    return {name: folder.read_bytes(name) for name in names}


def drafts(location="run"):
    return [path.name for path in Path(location).glob(".draft*")]


def fail(monkeypatch, stage, error):
    def raising(*_):
        raise error

    monkeypatch.setattr(
        *{"scoring": (Scoring, "run"), "report": (aggregation, "write_report")}[stage], raising
    )


@pytest.mark.parametrize(
    ("stage", "error"),
    [
        ("scoring", manyvote.InputError("Refused.")),
        ("report", KeyboardInterrupt()),
    ],
)
@pytest.mark.parametrize("again", AGAIN)
def test_a_command_that_fails_leaves_the_old_results(desk, monkeypatch, again, stage, error):
    before = results_of("run")
    with monkeypatch.context() as patch:
        fail(patch, stage, error)
        assert command(*AGAIN[again]).returncode
    assert results_of("run") == before
    assert command("export", "run", "out.csv").returncode == 0

    assert command(*AGAIN[again]).returncode == 0
    run = manyvote.open_run("run")
    assert (run.job.sampling.n, run.summary["samples"], drafts()) == (1, 20, [])
    assert run.results()["num_samples"].to_pylist() == [1] * 20


def test_an_ensemble_that_fails_leaves_the_old_one(desk, monkeypatch):
    write_recorded(Path("t.jsonl"), wrong={4})
    assert command("vote", "run", "t.jsonl", "--out", "both").returncode == 0
    before, samples = results_of("both"), manyvote.open_run("both").samples()
    with monkeypatch.context() as patch:
        fail(patch, "report", KeyboardInterrupt())
        assert command("vote", "run", "t.jsonl", "sampling.n=1", "--out", "both").returncode
    assert results_of("both") == before and manyvote.open_run("both").samples() == samples
    assert command("vote", "run", "t.jsonl", "sampling.n=1", "--out", "both").returncode == 0
    assert manyvote.open_run("both").samples().num_rows == 40


def test_old_results_do_not_pass_for_those_of_corrected_golds_after_a_kill(desk):
    before = results_of("run")
    rows = [json.loads(line) for line in Path("s.jsonl").read_text().splitlines()]
    rows[3]["gold"] = "7"
    Path("s.jsonl").write_text("\n".join(map(json.dumps, rows)))
    killed = (
        "import os, manyvote, manyvote.cluster.pipeline.aggregation as stage\n"
        "stage.write_report = lambda *_: os.kill(os.getpid(), 9)\n"
        "manyvote.run('job.json', 'run')"
    )
    assert subprocess.run([sys.executable, "-c", killed]).returncode == -signal.SIGKILL
    assert results_of("run") == before
    status = json.loads(command("status", "run", "--json").stdout)
    assert status["state"] == "interrupted" and "the run before" in status["message"]
    for reading in (["table", "run"], ["export", "run", "out.csv"], ["compare", "run", "other"]):
        assert "has not finished" in command(*reading).stderr

    assert manyvote.run("job.json", "run").summary["accuracy"] == 1
    assert not drafts() and "finished" in command("status", "run").stdout


def test_an_interrupt_among_the_moves_waits_for_them(desk, monkeypatch):
    move = Folder.move

    def interrupted_move(self, source, target):
        if target.startswith("results"):
            os.kill(os.getpid(), signal.SIGINT)
        move(self, source, target)

    monkeypatch.setattr(Folder, "move", interrupted_move)
    assert command(*AGAIN["vote in place"]).returncode
    assert manyvote.open_run("run").summary["samples"] == 20


def test_new_samples_stay_tied_to_their_questions_until_the_run_finishes(desk, monkeypatch):
    write_recorded(Path("s.jsonl"), wrong={3}, count=21)
    with monkeypatch.context() as patch:
        fail(patch, "scoring", manyvote.InputError("Refused."))
        assert command("vote", "s.jsonl", "--out", "run").returncode == 2
    assert revote("run").summary["questions"] == 20
    write_recorded(Path("s.jsonl"), wrong={3, 20}, count=21)
    assert "another job" in command("vote", "s.jsonl", "--out", "run").stderr
    write_recorded(Path("s.jsonl"), wrong={3}, count=21)
    assert revote("s.jsonl", out="run").summary["accuracy"] == pytest.approx(20 / 21)


def test_a_run_that_grows_keeps_its_results_and_its_new_samples(on_ray, tmp_path, monkeypatch):
    job, out = replay_job(tmp_path, rows := recordings(6, 4)), tmp_path / "run"
    manyvote.run(job, out, overrides=["sampling.n=2", "data.limit=4"])
    before = results_of(out)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        fail(patch, "report", MemoryError())
        manyvote.run(job, out)
    assert results_of(out) == before
    files = Folder(out).files("samples")
    manyvote.run(job, out)
    assert Folder(out).files("samples") == files
    assert_whole(out, rows)
    assert not drafts(out)
