"""Comparisons and histories of runs that went wrong, in Chromium and in the terminal."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from manyvote import InputError, compare
from manyvote.cli.cells import print_cells
from manyvote.jobs.results.comparison.regression import GateSpec, check_regression
from manyvote.jobs.store.contents.status import Status, write_status
from manyvote.jobs.store.find import TICK_NAME
from manyvote.jobs.store.storage.folder import Folder
from tests.jobs.report.pages import HOSTILE, PHONE
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import command, finished

RELEASED = Path(__file__).parents[2] / "data/format-1-runs"
NIGHTS = 100
OVERFLOWING = "(all) => all.filter((e) => e.scrollWidth > e.clientWidth).length"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A good run, and one that loses 8 of its 20 questions."""
    folder = tmp_path_factory.mktemp("pair")
    return [
        finished(folder / name, [[says(int(row >= wrong))] * 2 for row in range(20)], ["1"] * 20)
        for name, wrong in (("good", 0), ("worse <b>&#1", 8))
    ]


def copy_night(run, folder, series, when, files=("summary.json",)):
    """Copy only what a history reads."""
    folder.mkdir(parents=True)
    manifest = run.folder.read_json("run.json") | {"created": when.isoformat()}
    manifest["job"]["name"] = series
    (folder / "run.json").write_text(json.dumps(manifest))
    for name in files:
        shutil.copy(Path(run.location, name), folder)


@pytest.fixture(scope="module")
def nightly(pair, tmp_path_factory):
    """Two long series. In the last tick, each cell goes wrong in its own way."""
    root, (good, worse) = tmp_path_factory.mktemp("nightly"), pair
    for night in range(NIGHTS):
        when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(night)
        tick = root / when.strftime(TICK_NAME)
        copy_night(good, tick / "steady", "steady", when)
        copy_night(worse if night == NIGHTS - 1 else good, tick / "falls", "falls", when)
    (tick / "falls/gate.json").write_text(json.dumps(check_regression(good, worse, GateSpec())))
    for cell in ("crashed", "stopped"):
        copy_night(good, tick / cell, cell, when, files=())
    write_status(Folder(tick / "crashed"), Status(state="failed", message=HOSTILE))
    refused = {"cell": "refused", "series": "x", "state": "failed", "error": "No config.json."}
    (tick / "tick.json").write_text(json.dumps({"cells": [refused]}))
    return root


def test_history_and_status_give_each_cell_the_same_state(nightly):
    rows = json.loads(command("history", nightly, "--json"))
    latest = {row["run"].partition("/")[2]: row["state"] for row in rows[-5:]}
    assert latest == {
        "steady": "finished",
        "falls": "finished",
        "crashed": "failed",
        "refused": "failed",
        "stopped": "unfinished",
    }
    cells = json.loads(command("status", nightly, "--json"))["cells"]
    # Only `status` tells an unfinished run that is running from one that was interrupted.
    assert {cell["cell"]: cell["state"] for cell in cells} == latest | {"stopped": "interrupted"}


def test_the_terminal_names_figures_and_stored_states_as_the_pages_do(nightly, capsys):
    print_cells(json.loads((RELEASED / "sweep/sweep.json").read_text())["cells"])
    for printed in (capsys.readouterr().out, command("history", nightly)):
        head, first, *_ = printed.splitlines()
        assert "Vote accuracy  Question interval  Sample accuracy" in head
        assert first.endswith("  finished")


def test_a_long_history_leads_with_what_went_wrong(nightly, tmp_path, visit):
    command("history", nightly, "--html", tmp_path / "history.html")
    page = visit(tmp_path / "history.html", **PHONE)
    expect(page.locator("h1")).to_have_text(
        "Of the latest tick's 5 runs, 2 failed, 1 tripped the gate and 1 has not finished."
    )
    problems = "\n".join(page.locator(".problem").all_inner_texts())
    for reason in (HOSTILE, "No config.json.", "Vote accuracy fell from 100.0% to 60.0%"):
        assert reason in problems
    assert page.locator("figure h2").all_inner_texts() == ["falls", "steady"]
    assert [page.locator(f".plot .{mark}").count() for mark in ("band", "alarm", "dot")] == [
        2,
        1,
        1,
    ]
    assert not page.locator("html, .scroll").evaluate_all(OVERFLOWING)
    page.get_by_label("Show only the 4 runs").check()
    expect(page.locator("#runs th[scope=row]:visible")).to_have_count(4)


def test_a_question_opened_from_a_comparison_says_which_side_it_is(pair, tmp_path, visit):
    command("compare", *(run.location for run in pair), "--html", path := tmp_path / "page.html")
    page = visit(path)
    for position, (side, name) in enumerate((("A", "good"), ("B", "worse <b>&#1"))):
        page.goto(path.as_uri())
        assert page.locator("#lost th").nth(2 + position).inner_text().split("\n") == [side, name]
        page.locator("#lost a").nth(position).click()
        for question in ("q0", "q1"):
            expect(page.locator("#question-title")).to_have_text(f"Question {question}")
            expect(page.locator("dialog .compared > *")).to_have_text(
                [f"Run {side} of the comparison", name]
            )
            page.click("#next")
        assert page.title().startswith(f"{side}: ")
    page.goto(Path(pair[0].location, "report.html").as_uri())
    page.wait_for_selector("#found:not(:empty)")
    assert not page.locator(".compared").count()


def test_a_comparison_of_sweeps_tells_failed_cells_from_unfinished_ones(pair, tmp_path, visit):
    for side, run in zip("ab", pair, strict=True):
        for cell in ("crashed", "falls", "stopped"):
            shutil.copytree(run.location, tmp_path / side / cell)
    for cell in ("crashed", "stopped"):
        (tmp_path / "b" / cell / "summary.json").unlink()
    write_status(Folder(tmp_path / "b/crashed"), Status(state="failed", message="Out of memory."))
    printed = command("compare", tmp_path / "a", tmp_path / "b", "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html", **PHONE)
    for shown in (printed, page.inner_text("main")):
        for words in ("failed in B", "unfinished in B", "crashed: Out of memory."):
            assert shown.count(words) == 1
        assert "Vote accuracy is worse in 1 cell." in shown
    assert not page.locator("html, .scroll").evaluate_all(OVERFLOWING)
    with pytest.raises(InputError, match=r"crashed failed, .*: Out of memory"):
        compare(tmp_path / "a/crashed", tmp_path / "b/crashed")


def test_flips_show_answers_as_the_models_wrote_them(tmp_path):
    a, b = (
        finished(tmp_path / name, [[says(answer)]], ["0.375"])
        for name, answer in (("a", r"\frac{5}{16}"), ("b", r"\frac{3}{8}"))
    )
    (flip,) = compare(a, b)["flipped"]
    assert (flip["answer_b"], flip["as_written_b"]) == ("0.375", r"\frac{3}{8}")
    shutil.rmtree(tmp_path / "b/samples")
    assert str(compare(a, b)).split("gained  ")[-1].split()[2:4] == [r"\frac{5}{16}", "0.375"]
