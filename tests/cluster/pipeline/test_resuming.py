"""A resume takes again only the steps whose inputs have changed, and all of those."""

import json
import shutil
from pathlib import Path

import pytest

import manyvote
from manyvote.cluster.pipeline import driver
from manyvote.cluster.pipeline.revote import revote, vote_together
from manyvote.jobs.runs.preparing import resolve, stamps
from tests.replays import assert_whole, recordings, replay_job
from tests.scored import module, write
from tests.servers import Server


@pytest.fixture
def steps(monkeypatch, tmp_path):
    """Returns the costly steps that were taken since it was last called."""
    monkeypatch.chdir(tmp_path)
    taken = []
    for owner, name, step in ((resolve, "read_questions", "read"), (driver, "aggregate", "vote")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda x, f=real, step=step: taken.append(step) or f(x))

    def since():
        found, taken[:] = list(taken), []
        return found

    return since


def test_only_what_changed_is_done_again(steps, tmp_path):
    rows = recordings(6, 4)
    file = write(tmp_path / "r.jsonl", rows)
    first = revote(file, [], "out").summary
    assert steps() == ["read", "vote"]
    assert revote(file, [], "out").summary == first and steps() == []

    assert revote(file, ["sampling.n=2"], "out").summary["samples"] == 12 and steps() == ["vote"]
    assert revote(file, [], "out").summary["samples"] == 24 and steps() == ["vote"]
    for lost in ("report.html", "results/part-000000.parquet"):
        (tmp_path / "out" / lost).unlink()
        revote(file, [], "out")
        assert steps() == ["vote"] and (tmp_path / "out" / lost).exists()
    next((tmp_path / "out/samples").iterdir()).unlink()
    assert_whole(revote(file, [], "out").location, rows)
    assert steps() == ["vote"]

    (tmp_path / "out/questions/part-000000.parquet").write_bytes(b"damaged")
    assert revote(file, [], "out").summary["accuracy"] == first["accuracy"]
    assert steps() == ["read", "vote"]
    write(tmp_path / "r.jsonl", [row | {"gold": "9"} for row in rows])
    assert revote(file, [], "out").summary["accuracy"] == 0 and steps() == ["read", "vote"]


def test_a_vote_in_place_does_not_pass_for_the_files_own(steps, tmp_path):
    file = write(tmp_path / "r.jsonl", [{"question": "?", "gold": "7", "samples": ["7.0"]}])
    assert revote(file, [], "out").summary["accuracy"] == 1
    assert revote("out", ["answers.kind=literal"]).manifest.kind == "literal"
    again = revote(file, [], "out")
    assert (again.manifest.kind, again.summary["accuracy"]) == ("number", 1)


def test_an_edited_answer_function_is_voted_on_again(steps, tmp_path):
    file = write(tmp_path / "r.jsonl", [{"question": "?", "gold": "7", "samples": ["7 or 8"]}])
    name = module(tmp_path, "def read(text): return text[-1]\n")
    assert revote(file, [f"answers.function={name}:read"], "out").summary["accuracy"] == 0
    (tmp_path / f"{name}.py").write_text("def read(text): return text[0]\n")
    assert revote(file, [f"answers.function={name}:read"], "out").summary["accuracy"] == 1


def test_a_finished_sweep_reads_no_data_and_a_grown_one_only_the_new(steps, on_ray, tmp_path):
    job = replay_job(tmp_path, recordings(6, 4))
    manyvote.sweep(job, {"sampling.n": [2, 4]}, "out")
    steps()
    assert len(manyvote.sweep(job, {"sampling.n": [2, 4]}, "out").runs) == 2 and steps() == []
    manyvote.sweep(job, {"sampling.n": [2, 3, 4]}, "out")
    assert steps().count("vote") == 1


def test_a_server_that_applies_the_template_refuses_other_arguments(on_ray, tmp_path):
    source = write(tmp_path / "q.jsonl", [{"question": "6*7?", "gold": "42"}])
    with Server() as server:
        job = {"model": "m", "data": {"source": source}, "sampling": {"n": 1}}
        job["engine"] = {"name": "openai", "args": {"base_url": server.url}}
        manyvote.run(job, tmp_path / "out")
        thinking = {"prompt.chat_template_kwargs": {"enable_thinking": False}}
        with pytest.raises(manyvote.InputError, match="enable_thinking was null and is false"):
            manyvote.run(job, tmp_path / "out", overrides=thinking)
    stored = json.loads((tmp_path / "out/run.json").read_text())
    assert stored["job"]["prompt"]["chat_template_kwargs"] == {}


def test_a_run_beside_its_own_copy_votes_once_and_each_names_its_source(tmp_path):
    a = revote(write(tmp_path / "r.jsonl", recordings(6, 4)), [], tmp_path / "a")
    b = revote(a.location, [], tmp_path / "b")
    both = vote_together([a.location, b.location], [], tmp_path / "both")
    assert (both.summary["samples"], both.summary["pass_at_k"]) == (24, a.summary["pass_at_k"])
    assert [run.manifest.source for run in (a, b, both)] == ["recorded", "recorded", "ensemble"]


def test_an_ensemble_that_was_killed_while_it_was_written_says_how_to_mend_it(tmp_path):
    files = [write(tmp_path / f"{seed}.jsonl", recordings(6, 4, seed=seed)) for seed in (1, 2)]
    vote_together(files, [], tmp_path / "both")
    for name in ("summary.json", "questions/part-000000.parquet"):
        (tmp_path / "both" / name).unlink()
    with pytest.raises(manyvote.ManyvoteError, match="Run the command that made this folder again"):
        revote(str(tmp_path / "both"))


def test_an_upgrade_reads_and_votes_again(steps, tmp_path, monkeypatch):
    code = shutil.copytree(Path(stamps.__file__).parents[2], tmp_path / "jobs")
    monkeypatch.setattr(stamps, "__file__", str(code / "runs/preparing/stamps.py"))
    monkeypatch.setattr(stamps, "_code_version", stamps._code_version.__wrapped__)
    file = write(tmp_path / "r.jsonl", recordings(6, 4))
    revote(file, [], "out")
    for changed in ("answers/census.py", "prompts/rendering.py", "results/summary.py"):
        steps()
        (code / changed).write_text((code / changed).read_text() + "\n")
        revote(file, [], "out")
        assert steps() == ["read", "vote"]


def test_data_that_changes_while_a_sweep_runs_gets_a_warning(on_ray, tmp_path, monkeypatch, capsys):
    job = replay_job(tmp_path, recordings(6, 4))
    real = driver.aggregate

    def aggregate_after_an_edit(run):
        replay_job(tmp_path, recordings(7, 4))
        return real(run)

    monkeypatch.setattr(driver, "aggregate", aggregate_after_an_edit)
    manyvote.sweep(job, {"model": ["a", "b"]}, tmp_path / "out")
    assert "recorded.jsonl changed while the cells ran" in capsys.readouterr().err
