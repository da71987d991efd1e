"""`manyvote vote`, on recorded samples and on run folders."""

import json
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from manyvote import open_run
from manyvote.cluster.pipeline.revote import revote
from manyvote.jobs.errors import InputError
from manyvote.jobs.store.storage.claim import BusyError, claim
from tests.jobs.results.runs import build_run, fail_questions, says

RECORDED = [
    {"id": "a", "gold": "7", "answers": [3, 3, 7], "rewards": [0.1, 0.2, 0.9]},
    {"id": "b", "gold": "1000", "answers": [9, "1,000", 1000] * 7, "rewards": [0.5] * 21},
]


def write_recorded(path, rows=RECORDED, rewards=True):
    lines = [
        {"id": row["id"], "gold": row["gold"]}
        | {"samples": [f"The answer is {answer}." for answer in row["answers"]]}
        | ({"rewards": row["rewards"]} if rewards else {})
        for row in rows
    ]
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return str(path)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_recorded(tmp_path / "drawn.v2.jsonl")


def contents(path):
    files = (file for file in path.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file.relative_to(path): file.read_bytes() for file in files}


def column(run, name):
    return run.results([name])[name].to_pylist()


def test_a_recorded_file_becomes_a_run_that_uses_all_its_samples(recorded, tmp_path):
    run = revote(recorded)

    assert run.location == str(tmp_path / "runs/drawn.v2")
    assert column(run, "num_samples") == [3, 21]
    assert column(run, "correct") == [False, True]
    assert {name: m["accuracy"] for name, m in run.summary["methods"].items()} == {
        "majority": 0.5,
        "rewards": 1,
        "best_of_n": 0.5,
        "length": 0.5,
    }
    assert run.summary["tokens"]["estimated"]
    assert run.summary["maj_at_k"][-1]["k"] == 21


def test_voting_on_a_file_again_stores_no_sample_twice(recorded, tmp_path):
    assert column(revote(recorded, ["sampling.n=2"]), "num_samples") == [2, 2]
    assert revote(recorded, ["vote.method=rewards"]).summary["accuracy"] == 1
    write_recorded(tmp_path / "drawn.v2.jsonl", [*RECORDED, RECORDED[0] | {"id": "c"}])
    run = revote(recorded)

    assert run.summary["accuracy"] == 1 / 3
    stored = pq.read_table(f"{run.location}/samples", columns=["question_id", "sample_index"])
    assert len(stored) == len({tuple(row.values()) for row in stored.to_pylist()}) == 27


def test_a_run_is_voted_on_in_place_and_keeps_its_samples(recorded, tmp_path):
    folder = revote(recorded).location
    samples = contents(tmp_path / folder / "samples")

    assert column(revote(folder, ["sampling.n=1"]), "answer") == ["3", "9"]
    assert open_run(folder).job.sampling.n == 1
    assert column(revote(folder, ["sampling.n=21", "vote.method=rewards"]), "correct") == [True] * 2
    assert column(revote(folder, ["answers.kind=boolean"]), "votes") == [0, 0]
    assert contents(tmp_path / folder / "samples") == samples


def test_out_gets_a_whole_run_and_the_source_is_untouched(recorded, tmp_path):
    source = tmp_path / revote(recorded).location
    before = contents(source)
    revote(str(source), ["sampling.n=1"], out="copy")
    run = revote(str(source), ["vote.method=rewards"], out="copy")

    assert run.summary["accuracy"] == 1
    assert contents(source) == before
    shutil.rmtree(source)
    assert revote("copy", ["vote.method=majority"]).summary["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampling.temperature=1", "cannot change sampling.temperature"),
        ("data.gold=label", "cannot change data.gold"),
        ("vote.method=entropy", "needs logits"),
        ("vote.method=rewards", "`rewards` column"),
        ("vote.method=majorty", "majority"),
        ("answers.pattern=(", "answers.pattern"),
    ],
)
def test_a_refusal_leaves_the_results_as_they_were(tmp_path, override, message):
    source = write_recorded(tmp_path / "plain.jsonl", rewards=False)
    revote(source, out=str(tmp_path / "run"))
    before = contents(tmp_path / "run")

    with pytest.raises(InputError, match=message):
        revote(str(tmp_path / "run"), [override])
    with pytest.raises(InputError):
        revote(source, [override], out=str(tmp_path / "run"))
    assert contents(tmp_path / "run") == before


def test_a_folder_of_other_samples_or_files_is_never_overwritten(recorded, tmp_path):
    source = revote(recorded).location
    build_run(tmp_path / "other", [[says(1)]])
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/todo.txt").write_text("keep")

    for out in ("other", "notes"):
        before = contents(tmp_path / out)
        for voted in (source, recorded):
            with pytest.raises(InputError, match="--out"):
                revote(voted, out=out)
        assert contents(tmp_path / out) == before


def test_an_unfinished_run_is_refused_unless_n_is_lowered(tmp_path):
    build_run(tmp_path, [[says(1)] * 4, [says(1)] * 2], ["1", "1"])

    with pytest.raises(InputError, match=r"not finished.* 1 of 2 questions lack samples"):
        revote(str(tmp_path))
    assert not (tmp_path / "summary.json").exists()
    assert revote(str(tmp_path), ["sampling.n=2"]).summary["accuracy"] == 1


def test_a_stopped_run_cannot_stand_in_for_a_stricter_rule(tmp_path):
    settings = {"sampling": {"n": 16}, "stopping": {"rule": "window", "window": 3}}
    build_run(tmp_path, [[says(1)] * 3, [says(a) for a in (1, 2, 2, 2, 2, 2)]], **settings)

    assert column(revote(str(tmp_path)), "num_samples") == [3, 6]
    for stricter in ("stopping.rule=none", "stopping.window=4"):
        with pytest.raises(InputError, match="not finished"):
            revote(str(tmp_path), [stricter])


def test_a_damaged_file_is_named_and_left_where_it_is(tmp_path):
    build_run(tmp_path, [[says(1)]])
    (file,) = (tmp_path / "samples").iterdir()
    file.write_bytes(file.read_bytes()[:100])

    with pytest.raises(InputError, match=f"{file.name} is truncated"):
        revote(str(tmp_path))
    assert file.exists()


def test_a_run_that_a_driver_holds_is_left_alone(tmp_path):
    with claim(build_run(tmp_path, [[says(1)]])), pytest.raises(BusyError):
        revote(str(tmp_path))


def test_a_question_with_nothing_recorded_is_a_failed_row(tmp_path):
    empty = {"id": "c", "gold": "1", "answers": [], "rewards": []}
    source = write_recorded(tmp_path / "gappy.jsonl", [*RECORDED, empty])
    run = revote(revote(source, out=str(tmp_path / "run")).location)

    assert column(run, "correct") == [False, True, False]
    assert pq.read_table(tmp_path / "run/errors")["question_id"].to_pylist() == ["c"]
    assert run.summary["failed"] == 1


def test_a_run_goes_to_an_object_store_is_voted_on_there_and_comes_back(recorded, s3):
    local = revote(recorded)
    revote(local.location, out="s3://runs/voted")
    revote("s3://runs/voted", ["vote.method=rewards"])
    back = revote("s3://runs/voted", out="back")

    assert back.summary["accuracy"] == 1
    assert back.samples() == local.samples()


def test_ray_gives_the_same_results_as_one_process(tmp_path, shared_cluster):
    samples = [[says(row % 3), says(1), says(row % 2)] for row in range(9)]
    build_run(tmp_path / "run", samples, ["1"] * 9, part_rows=4, files=3)
    alone = revote(str(tmp_path / "run"))
    spread = revote(alone.location, out=str(tmp_path / "spread"), address=shared_cluster.address)

    assert spread.summary == alone.summary
    assert spread.results() == alone.results()


def test_the_command_prints_json_alone_starts_no_ray_and_exits_3_on_failures(tmp_path):
    fail_questions(build_run(tmp_path, [[says(1)], []], ["1", "1"]), {1: "Too long."})
    command = [sys.executable, "-X", "importtime", "-m", "manyvote", "vote", tmp_path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 3
    assert json.loads(done.stdout) == json.loads((tmp_path / "summary.json").read_text())
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"ray", "torch", "transformers"}


def test_a_vote_that_was_killed_is_said_to_need_only_another_vote(recorded, tmp_path):
    run = revote(recorded)
    run.folder.delete("summary.json")
    with pytest.raises(InputError, match="vote again"):
        open_run(run.location).results()
    assert revote(run.location).summary == run.summary
