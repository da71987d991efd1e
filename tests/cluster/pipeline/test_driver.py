"""Whole runs on real Ray: drawing, resuming, growing and refusing."""

import json
import shutil

import duckdb
import pytest

import manyvote
from manyvote.jobs.store.storage.folder import Folder
from tests.replays import Driver, assert_whole, recordings, replay_job, table_of

pytestmark = pytest.mark.usefixtures("on_ray")

TIMINGS = ["queue_seconds", "prefill_seconds", "decode_seconds"]


def sample_files(run):
    return set(run.folder.files("samples"))


def test_a_grown_run_draws_only_what_is_missing_and_equals_a_fresh_one(tmp_path):
    rows = recordings(30, 40)
    job = replay_job(tmp_path, rows[:20], n=6, synthetic_logits=True)
    small = manyvote.run({**job, "data": {**job["data"], "limit": 12}}, tmp_path / "grown")
    assert_whole(small.location, rows[:12], 6)
    before = sample_files(small)

    job = replay_job(tmp_path, rows, synthetic_logits=True)
    grown = manyvote.run(job, tmp_path / "grown")
    fresh = manyvote.run({**job, "workers": {"count": 2}}, tmp_path / "fresh")
    assert_whole(grown.location, rows)
    assert before < sample_files(grown)
    assert grown.samples().drop_columns(TIMINGS) == fresh.samples().drop_columns(TIMINGS)
    assert grown.results() == fresh.results()
    assert len(set(grown.samples()["seed"].to_pylist())) == 30 * 40
    assert grown.summary["capture"] == "synthetic"
    everything = f"'{grown.location}/**/0*.parquet'"
    assert duckdb.sql(f"select count(*) from {everything}").fetchall() == [(30 * 40,)]


@pytest.fixture(scope="module")
def original(tmp_path_factory, shared_cluster):
    folder, rows = tmp_path_factory.mktemp("original"), recordings(10, 8)
    job = replay_job(folder, rows)
    job["sampling"]["max_tokens"] = 100
    return manyvote.run(job, folder / "run", address=shared_cluster.address), rows


@pytest.fixture
def copied(original, tmp_path):
    run, rows = original
    shutil.copytree(run.location, tmp_path / "run")
    job = replay_job(tmp_path, rows)
    job["sampling"]["max_tokens"] = 100
    return manyvote.open_run(tmp_path / "run"), json.loads(json.dumps(rows)), job


def test_a_lower_n_or_limit_votes_on_less_and_deletes_nothing(copied):
    run, rows, job = copied
    files = sample_files(run)
    less = {"sampling": {"n": 3, "max_tokens": 100}, "data": {**job["data"], "limit": 4}}
    again = manyvote.run(job | less, run.location)
    assert again.results()["num_samples"].to_pylist() == [3] * 4
    assert len(table_of(run.location, "results")) == 4
    manyvote.run(job, run.location)
    assert_whole(run.location, rows)
    assert sample_files(run) == files


def test_corrected_gold_is_taken_in_and_draws_nothing(copied, tmp_path):
    run, rows, job = copied
    files = sample_files(run)
    assert run.summary["accuracy"] > 0.5
    replay_job(tmp_path, [row | {"gold": "-1"} for row in rows])
    assert manyvote.run(job, run.location).summary["accuracy"] == 0
    assert sample_files(run) == files


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"logits": {"top_k": 3}}, "logits.top_k was 10 and is 3"),
        ({"sampling": {"max_tokens": 200}}, r"max_tokens was 100 and is 200.*--from"),
        ({"engine": {"name": "replay", "args": {"mean_tokens": 5}}}, "engine.args.mean_tokens"),
    ],
)
def test_a_changed_setting_is_refused_by_name(copied, change, named):
    run, rows, job = copied
    with pytest.raises(manyvote.InputError, match=named):
        manyvote.run(job | change, run.location)
    assert_whole(run.location, rows)


def test_changed_or_reordered_rows_are_refused(copied, tmp_path):
    run, rows, job = copied
    replay_job(tmp_path, [rows[1], rows[0], *rows[2:]])
    with pytest.raises(manyvote.InputError, match="row 0 was question 'q0' and is 'q1'"):
        manyvote.run(job, run.location)
    replay_job(tmp_path, [*rows[:9], rows[9] | {"question": "Other words?"}])
    with pytest.raises(manyvote.InputError, match="prompt of question 'q9' has changed"):
        manyvote.run(job, run.location)
    assert_whole(run.location, rows)


def test_a_folder_of_other_files_is_refused_and_left_alone(tmp_path):
    job = replay_job(tmp_path, recordings(2, 2))
    with pytest.raises(manyvote.InputError, match="not a run folder"):
        manyvote.run(job, tmp_path)
    assert Folder(tmp_path).names() == ["recorded.jsonl"]


def test_a_file_stored_twice_is_counted_once(copied):
    run, rows, job = copied
    name = min(sample_files(run))
    run.folder.write_bytes("samples/copy.parquet", run.folder.read_bytes(name))
    manyvote.run(job, run.location)
    assert_whole(run.location, rows)


def test_continuing_keeps_finished_samples_and_completes_truncated_ones(tmp_path):
    rows = recordings(8, 6)
    job = replay_job(tmp_path, rows)
    short = manyvote.run(job | {"sampling": {"n": 6, "max_tokens": 20}}, tmp_path / "short")
    assert 0.2 < short.summary["truncated_rate"] < 0.8
    longer = job | {"sampling": {"n": 6, "max_tokens": 50}}
    run = manyvote.run(longer, tmp_path / "long", continue_from=short.location)
    assert_whole(run.location, rows)
    beyond = sum(max(tokens - 20, 0) for row in rows for tokens in row["tokens"])
    assert run.folder.read_json("status.json")["tokens"] == beyond


def test_a_stopped_run_is_a_prefix_of_the_full_one_and_extends_to_it(tmp_path):
    rows = recordings(40, 24)
    job = replay_job(tmp_path, rows, step_seconds=0.001, batch=32)
    stopped = manyvote.run(job | {"stopping": {"rule": "beta"}}, tmp_path / "run")
    tokens, files = stopped.summary["tokens"], sample_files(stopped)
    assert tokens["used"] < sum(sum(row["tokens"]) for row in rows) / 2
    assert tokens["spent"] == stopped.folder.read_json("status.json")["tokens"]
    for row, result in zip(rows, stopped.results().to_pylist(), strict=True):
        assert (
            result["answers"]
            == [s.split()[-1][:-1] for s in row["samples"]][: result["num_samples"]]
        )

    for rule in ({"rule": "beta"}, {"rule": "beta", "threshold": 0.8}):
        assert sample_files(manyvote.run(job | {"stopping": rule}, stopped.location)) == files

    stricter = job | {"stopping": {"rule": "decided"}}
    extended = manyvote.run(stricter, stopped.location).results()
    full = manyvote.run(job, stopped.location)
    assert_whole(full.location, rows)
    assert extended["answer"] == full.results()["answer"]
    assert extended == manyvote.run(stricter, stopped.location).results()


def test_failed_questions_exit_3_and_are_tried_again(tmp_path):
    rows, out = recordings(6, 4), tmp_path / "run"
    with Driver(tmp_path, replay_job(tmp_path, rows, refuse=["q2"]), out) as driver:
        assert "6/6 questions" in driver.finish(3)
    assert_whole(out, rows, but=["q2"])
    assert [e["question_id"] for e in table_of(out, "errors")] == ["q2"]
    manyvote.run(replay_job(tmp_path, rows), out)
    assert_whole(out, rows)
    assert table_of(out, "errors") == []


def test_an_engine_that_refuses_everything_stops_the_run(tmp_path):
    rows = recordings(500, 2)
    job = replay_job(tmp_path, rows, refuse=[row["id"] for row in rows])
    with pytest.raises(manyvote.ManyvoteError, match=r"whatever the question.*refused"):
        manyvote.run(job, tmp_path / "run")


def test_a_question_with_no_recorded_sample_is_not_said_to_be_worth_a_retry(tmp_path):
    rows = recordings(2, 2)
    rows[1] |= {"samples": [], "tokens": []}
    with Driver(tmp_path, replay_job(tmp_path, rows), tmp_path / "run") as driver:
        assert "1 failed: errors/ says why." in driver.finish(3)
