"""Training steps, and checkpoints that the trainer has deleted."""

import json
import shutil

import pytest

import manyvote
from manyvote.analysis.table.steps import split_step
from manyvote.cluster.sweep.cells import cell_record, record_cells
from manyvote.cluster.sweep.grid import load_grid
from manyvote.jobs.store.storage.folder import Folder
from tests.deployed import command, write_recorded
from tests.sweeps import run_by_hand, write_sweep


@pytest.mark.parametrize(
    ("name", "step", "series"),
    [
        ("/run/checkpoint-100", 100, "/run/checkpoint-*"),
        ("/r/global_step_1000/actor/huggingface", 1000, "/r/global_step_*/actor/huggingface"),
        ("/r/global_step20", 20, "/r/global_step*"),
        ("/from-checkpoint-9/step-500", 500, "/from-checkpoint-9/step-*"),
        ("/r/iter_0001000", 1000, "/r/iter_*"),
        ("step3000", 3000, "step*"),
        ("stage1-step1000-tokens5B", 1000, "stage1-step*-tokens*B"),
        ("/r/epoch=1-step=90", 90, "/r/epoch=*-step=*"),
        ("/r/checkpoints/250", 250, "/r/checkpoints/*"),
        ("org/TinyLlama-intermediate-step-480k", 480_000, "org/TinyLlama-intermediate-step-*"),
        ("/r/checkpoint-0", 0, "/r/checkpoint-*"),
        ("Qwen/Qwen3-8B", None, "Qwen/Qwen3-8B"),
        ("stepfun-ai/Step-3.5-Flash", None, "stepfun-ai/Step-3.5-Flash"),
        ("/checkpoints/7b/jupiter-2", None, "/checkpoints/7b/jupiter-2"),
        ("/r/checkpoint-7b", None, "/r/checkpoint-7b"),
    ],
)
def test_a_step_is_read_as_trainers_write_it(name, step, series):
    assert split_step(name) == (step, series)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_recorded(tmp_path / "sums.jsonl", count=4)
    return tmp_path


def sweep_file(here, axes, **keys):
    return write_sweep(here, axes, data={"source": "sums.jsonl"}, **keys)


def keep_only(here, *steps):
    shutil.rmtree(here / "ckpt", ignore_errors=True)
    for step in steps:
        (here / f"ckpt/checkpoint-{step}").mkdir(parents=True)


def rows_of(source):
    return [row for row in manyvote.table(source, "vote").rows if row["benchmark"] == "sums"]


def kept(source):
    """Each row's step, and whether it says that its checkpoint is gone."""
    rows = rows_of(source)
    assert {row["value"] for row in rows} == {1}
    return [(row["step"], any("is gone" in note for note in row["notes"])) for row in rows]


def close(file, folder, listing, failed=()):
    rows = [cell_record(cell, folder.child(cell.name)) for cell in load_grid(str(file)).cells()]
    failure = {"state": "failed", "error": "No such folder."}
    folder.write_json(listing, {"cells": [r | failure if r["cell"] in failed else r for r in rows]})


def test_rows_go_by_training_and_then_by_step(here):
    models = ["/b/step-1000/hf", "org/base", "/a/step-20/hf", "/b/step-200/hf"]
    run_by_hand(sweep_file(here, {"model": models}), "out")
    assert [row["step"] for row in rows_of("out")] == [200, 1000, None, 20]
    labels = [line.split()[0] for line in str(manyvote.table("out", "vote")).splitlines()[1:5]]
    assert labels == ["b/step-200/hf", "b/step-1000/hf", "org/base", "a/step-20/hf"]


def test_a_revision_gives_the_step_and_a_lone_number_does_not(here):
    run_by_hand(sweep_file(here, {"revision": ["step3000", "step512"]}, model="org/m"), "out")
    assert [row["step"] for row in rows_of("out")] == [512, 3000]
    run_by_hand(sweep_file(here, {"model": ["stepfun-ai/step3", "org/m"]}), "other")
    assert [row["step"] for row in rows_of("other")] == [None, None]
    assert "training step" not in manyvote.table("other").format("html")


def test_a_schedule_keeps_a_checkpoint_that_its_glob_no_longer_matches(here):
    ticks = [Folder(f"root/2020-01-0{day}T000000Z") for day in (1, 2, 3)]
    for tick, steps, temperatures in zip(
        ticks, [(100, 200), (200, 1000), (1100,)], [[0.1, 0.2], [0.1], [0.1]], strict=True
    ):
        keep_only(here, *steps)
        axes = {"model": ["ckpt/checkpoint-*"], "sampling.temperature": [*temperatures, 0.3]}
        run_by_hand(file := sweep_file(here, axes), tick.location)
        if tick is not ticks[1]:  # which was interrupted
            close(file, tick, "tick.json")
    (here / "root/2020-01-01T120000Z").mkdir()
    (here / "root/2020-01-01T120000Z/tick.json").write_text("{")

    assert kept("root") == [(100, True), (200, True), (1000, True), (1100, False)] * 2
    assert str(ticks[1]) in rows_of("root")[1]["run"]
    assert kept(ticks[1].location) == [(100, True), (200, False), (1000, False)] * 2
    for name in ("text", "markdown", "latex", "csv", "json", "html"):
        assert "checkpoint-100 " in manyvote.table("root").format(name)
    assert command("report", "root").returncode == 0
    assert b"checkpoint-100 " in ticks[2].read_bytes("report.html")
    assert len(json.loads(command("status", "root", "--json").stdout)["cells"]) == 2


def test_a_sweep_that_runs_again_keeps_a_deleted_checkpoint(here):
    file = sweep_file(here, {"model": ["ckpt/checkpoint-*"]})
    for steps in ((100, 200), (200, 1000)):
        keep_only(here, *steps)
        run_by_hand(file, "out")
    assert kept("out") == [(100, True), (200, False), (1000, False)]


def test_a_named_checkpoint_that_is_gone_keeps_its_score_unless_the_job_changed(here):
    keep_only(here, 100, 200)
    axes = {"model": [f"./ckpt/checkpoint-{step}" for step in (100, 200)]}
    run_by_hand(file := sweep_file(here, axes), "out")
    close(file, Folder("out"), "sweep.json", failed={"checkpoint-100"})
    assert [row["state"] for row in rows_of("out")] == ["failed", "finished"]
    keep_only(here, 200)
    record_cells(Folder("out"), load_grid(str(file)).cells())
    close(file, Folder("out"), "sweep.json", failed={"checkpoint-100"})
    assert kept("out") == [(100, True), (200, False)]
    assert "No such folder." in rows_of("out")[0]["notes"][1]

    file = sweep_file(here, axes, answers={"strict": True})
    record_cells(Folder("out"), load_grid(str(file)).cells())
    close(file, Folder("out"), "sweep.json", failed={"checkpoint-100"})
    assert rows_of("out")[0]["state"] == "failed"
