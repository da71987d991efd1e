"""`manyvote check --pilot`, against what the jobs then spend."""

import json

import pytest

from manyvote.cli.running.check import check
from manyvote.jobs.errors import InputError
from manyvote.jobs.store.run_folder import RunFolder
from tests.replays import recordings
from tests.sweeps import REPLAY, finish, run_by_hand, write_sweep

FILES = {"a.jsonl": (60, 1000), "b.jsonl": (20, 50), "c.jsonl": (5, 50)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three benchmarks, and a sweep of pilots in which the last is unfinished."""
    folder = tmp_path_factory.mktemp("pilots")
    for name, (questions, tokens) in FILES.items():
        rows = [row | {"question": name} for row in recordings(questions, 32, tokens)]
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    file = write_sweep(folder, {"data.source": [*FILES]}, sampling={"n": 4})
    run_by_hand(file, folder / "pilots", unfinished=["c"])
    return folder


@pytest.fixture
def checked(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def run(file, *overrides, pilot="pilots", as_json=True):
        try:
            check(str(file), list(overrides), as_json=as_json, pilot=pilot)
        except RuntimeError as end:
            assert end.exit_code == 0
        out = capsys.readouterr().out
        return json.loads(out) if as_json else out

    return run


def job_file(folder, source):
    (file := folder / "job.json").write_text(json.dumps(REPLAY | {"data": {"source": source}}))
    return file


def spent(folder, source, out, **keys):
    job = {"data": {"source": str(folder / source)}, "sampling": {"n": 32}} | keys
    return RunFolder(finish(job, out)).summary


@pytest.mark.parametrize(("rule", "within"), [("none", 0.05), ("auto", 0.25)])
def test_it_comes_near_what_the_job_then_spends(folder, checked, tmp_path, rule, within):
    result = checked(job_file(folder, "a.jsonl"), "sampling.n=32", f"stopping.rule={rule}")
    projection = result["projection"]
    real = spent(folder, "a.jsonl", tmp_path, stopping={"rule": rule})
    assert projection["pilot"].endswith("pilots/a") and projection["gpu_hours"] is None
    assert projection["generated_tokens"] == pytest.approx(real["tokens"]["used"], rel=within)
    rerun = 1.96 * real["sample_accuracy_rerun_error"]
    assert projection["rerun_range"] == pytest.approx(rerun, rel=0.2)


def test_it_prints_the_figures_and_why_one_is_lacking(folder, checked):
    text = " ".join(checked(job_file(folder, "a.jsonl"), "sampling.n=32", as_json=False).split())
    for words in ("Projected tokens about", "For ±1 point sampling.n=", "question interval"):
        assert words in text
    assert "GPU-hours no figure, because the job's samples are recorded" in text


def test_a_job_needs_a_pilot_of_its_questions_unless_one_run_is_given(folder, checked):
    file = job_file(folder, "c.jsonl")
    with pytest.raises(InputError, match="No pilot has the questions of c: they are on a, b"):
        checked(file)
    notes = checked(file, pilot="pilots/b")["projection"]["notes"]
    assert any("that of b.jsonl, stands in" in note for note in notes)
    assert any("has none of the job's questions" in note for note in notes)


def test_questions_with_no_text_do_not_match_by_a_few_equal_golds(folder, checked, tmp_path):
    for name, golds in (("old", "1234"), ("new", "1999")):
        rows = [{"gold": gold, "samples": ["1", "2"]} for gold in golds]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    finish({"data": {"source": str(tmp_path / "old.jsonl")}}, tmp_path / "old")
    file = write_sweep(tmp_path, {"data.source": ["old.jsonl", "new.jsonl"]})
    old, new = checked(file, pilot=str(tmp_path / "old"))["cells"]
    assert (old["projection"]["questions_in_pilot"], new["projection"]) == (4, None)


def test_a_sweep_matches_its_cells_and_counts_shared_samples_once(folder, checked):
    file = write_sweep(folder, {"data.source": [*FILES], "sampling.n": [8, 32]})
    result = checked(file)
    cells = {(cell["benchmark"], cell["n"]): cell["projection"] for cell in result["cells"]}
    assert cells["c", 8] is cells["c", 32] is None
    assert all(cells[name, n]["pilot"].endswith(f"/{name}") for name in "ab" for n in (8, 32))
    total = result["total"]["projection"]
    assert total["generated_tokens"] == sum(cells[name, 32]["generated_tokens"] for name in "ab")
    assert total["shared_tokens"] == sum(cells[name, 8]["generated_tokens"] for name in "ab")
    assert "2 cells with no pilot" in checked(file, as_json=False)


def test_cells_that_partly_overlap_count_the_union(folder, checked):
    cases = [{"sampling.n": 32, "data.limit": 30}, {"sampling.n": 8}]
    result = checked(write_sweep(folder, {"cases": cases}, data={"source": "a.jsonl"}))
    expected = 1000 * (30 * 32 + 30 * 8)
    assert result["total"]["projection"]["generated_tokens"] == pytest.approx(expected, rel=0.05)


def test_a_schedule_is_projected_like_its_sweep(folder, checked):
    file = write_sweep(folder, {"data.source": ["a.jsonl", "b.jsonl"]})
    schedule = {"job": file.name, "cron": "@daily", "root": "root"}
    (folder / "night.yaml").write_text(json.dumps(schedule))
    assert checked("night.yaml")["total"] == checked(file)["total"]


@pytest.mark.parametrize("pilot", [None, "pilots"])
def test_a_sweeps_table_fits_the_terminal(folder, checked, monkeypatch, pilot):
    monkeypatch.setenv("COLUMNS", "90")
    axes = {"model": ["org/" + letter * 80 for letter in "xy"], "sampling.n": [8, 32]}
    file = write_sweep(folder, axes, data={"source": "a.jsonl"})
    text = checked(file, pilot=pilot, as_json=False)
    assert max(map(len, text[text.index("\nCell") :].splitlines())) <= 90
