"""An export or a page never takes the place of an input, and of nothing else without --force."""

import json
import os
from pathlib import Path

import filelock
import pytest

import manyvote
from tests.deployed import command, write_job, write_recorded
from tests.scored import write


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    (tmp_path / "desk").mkdir()
    monkeypatch.chdir(tmp_path / "desk")


def voted(*arguments, out="run"):
    done = command("vote", *arguments, "--out", out)
    assert done.returncode == 0, done.stderr
    return Path(out).absolute()


def contents():
    files = (path for path in Path("..").rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def assert_refused(source, targets, words):
    before = contents()
    for target in targets:
        done = command("export", source, target, "--format", "jsonl", "--force")
        assert done.returncode == 2 and words in done.stderr, (target, done.stderr)
    assert contents() == before


def test_a_source_and_a_join_are_refused_through_links_and_from_another_folder():
    write(Path("s.jsonl"), [{"id": "a", "samples": ["#### 1"]}])
    Path("q.csv").write_text("id,question,gold\na,One?,1\n")
    run = voted("s.jsonl", "data.join=q.csv")
    os.symlink("q.csv", "soft.csv")
    os.link("q.csv", "hard.csv")
    os.symlink(".", "here")
    assert_refused(run, ["s.jsonl", "q.csv", "soft.csv", "hard.csv", "here/q.csv"], "job reads")
    assert_refused(voted("run", out="copy"), ["q.csv"], "job reads")
    os.chdir("..")
    assert_refused(run, ["desk/s.jsonl", "desk/q.csv"], "job reads")
    assert command("export", run, "q.csv").returncode == 0


@pytest.mark.parametrize("source", ["parts", "parts/*.jsonl", "**/p*/*.jsonl"])
def test_what_a_folder_or_a_glob_holds_or_would_hold_is_refused(source):
    write_recorded(Path("parts/a.jsonl"), order=[0])
    os.symlink(write_recorded(Path("far/b.jsonl").absolute(), order=[1]), "parts/b.jsonl")
    run = voted(source)
    assert_refused(run, ["parts/a.jsonl", "far/b.jsonl", "parts/new.jsonl", "parts"], "job reads")
    assert command("export", run, "far/new.jsonl").returncode == 0


def test_examples_job_files_and_modules_are_refused():
    write(Path("shots.jsonl"), [{"question": "Two?", "answer": "2"}])
    source, prompt = write_recorded(Path("s.jsonl")), {"examples": {"source": "shots.jsonl"}}
    run = voted(source)
    manifest = json.loads((run / "run.json").read_text())
    manifest["job"]["prompt"] |= prompt
    (run / "run.json").write_text(json.dumps(manifest))
    assert_refused(run, ["shots.jsonl"], "job reads")

    write_job(Path("job.json"), source)
    Path("grid.yaml").write_text("job: job.json\nsweep: {sampling.n: [1, 2]}\n")
    Path("night.yml").write_text("job: job.json\ncron: 0 0 * * *\nroot: nights\n")
    Path("own.py").write_text("def score(text): return 1\n")
    assert_refused(run, ["job.json", "grid.yaml", "night.yml", "own.py"], "job's file or a Python")


def test_the_inputs_and_files_of_members_and_of_every_cell_are_refused():
    for name in "ab":
        voted(write_recorded(Path(f"{name}.jsonl"), wrong={ord(name) % 9}), out=f"runs/{name}")
    both = voted("runs/a", write_recorded(Path("c.jsonl")), out="both")
    assert_refused(both, ["a.jsonl", "c.jsonl"], "job reads")
    assert_refused(both, ["runs/a/summary.json", "runs/b/samples/x", "both/members/x"], "part of")

    Path("runs/b/summary.json").unlink()
    assert_refused("runs", ["a.jsonl", "b.jsonl"], "job reads")
    assert_refused("runs", ["runs/a/report.html", "runs/b/run.json", "runs/b"], "part of the run")


def test_anything_else_that_exists_is_replaced_only_by_force():
    run = manyvote.open_run(voted(write_recorded(Path("s.jsonl"))))
    run.export("saved", min_agreement=0.5)
    Path("notes.csv").write_text("mine")
    before = contents()
    for target in ("saved", "notes.csv"):
        assert "--force" in command("export", "run", target).stderr
        with pytest.raises(manyvote.InputError, match="force=True"):
            run.export(target)
    assert contents() == before
    assert run.export("saved", force=True)["rows"] == 20
    assert command("export", "run", "notes.csv", "--force").returncode == 0
    assert Path("notes.csv").read_text().count("\n") == 21
    assert run.export("run/beside.csv")["rows"] == 20


@pytest.mark.parametrize(
    "writer",
    [
        ["report", "runs/a", "--out"],
        ["report", "runs", "--out"],
        ["table", "runs", "--html"],
        ["history", "runs", "--html"],
        ["compare", "runs/a", "runs/b", "--html"],
    ],
    ids=" ".join,
)
def test_a_page_replaces_only_a_page_of_ours(writer):
    voted(voted(write_recorded(Path("s.jsonl")), out="runs/a"), out="runs/b")
    Path("index.html").write_text("<title>Mine</title>")
    before = contents()
    for target in ("s.jsonl", "index.html", "runs/a/summary.json"):
        assert command(*writer, target).returncode == 2
    assert contents() == before
    assert [command(*writer, "page.html").returncode for _ in range(2)] == [0, 0]


def test_an_export_clears_what_a_killed_one_left_but_not_a_live_ones_or_replaced_data():
    run = voted(write(Path("s.jsonl"), [{"id": "a", "samples": ["#### 1"]}]))
    for name in ("killed", "live", "replacing"):
        Path(f".manyvote-{name}").mkdir()
        Path(f".manyvote-{name}/temporary").write_text("half")
    Path(".manyvote-replacing/old").mkdir()
    with filelock.FileLock(".manyvote-live/lock"):
        assert command("export", run, "out.jsonl").returncode == 0
    left = sorted(path.name for path in Path().glob(".manyvote-*"))
    assert left == [".manyvote-live", ".manyvote-replacing"]
