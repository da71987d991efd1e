"""The scheduler with real sessions and replay engines, under a simulated clock."""

import numpy as np
import pytest

import manyvote
from manyvote.cluster.pipeline.aggregation import aggregate
from manyvote.cluster.pipeline.revote import revote
from manyvote.jobs.store.errors import write_errors
from manyvote.workers.worker_run import CHECKPOINT_SECONDS
from tests.replays import recordings, replay_job, saved_tokens, stop_of, table_of
from tests.simulated_clock import long_traces, run_simulated, run_together

RULES = ["decided", "window", "beta", "certified", "auto"]
TIMES = ["queue_seconds", "prefill_seconds", "decode_seconds"]
TRACES = long_traces(4, 8, mean=3000, longest=6000)
PACE = {"batch": 8, "step_seconds": 0.025, "synthetic_logits": True}


def finished(outcome):
    plan = outcome.plan
    assert not plan.samples and not plan.folder.files("checkpoints")
    write_errors(plan.folder, {})
    aggregate(plan.run)
    return manyvote.open_run(plan.folder.location)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    run = finished(run_simulated(replay_job(folder, TRACES, **PACE), folder / "run"))
    return run.samples().drop_columns(TIMES), run.summary["tokens"]["spent"]


@pytest.mark.parametrize("rule", RULES)
def test_where_every_token_costs_no_needless_sample_is_drawn(tmp_path, rule):
    rows = recordings(30, 20)
    job = replay_job(tmp_path, rows, stopping={"rule": rule}, batch=16)
    outcome = run_simulated(job, tmp_path / "run", [0, 0])
    wanted = [(r, index) for r, row in enumerate(rows) for index in range(stop_of(row, rule))]
    stored = table_of(tmp_path / "run", "samples", ["row", "sample_index"])
    assert sorted(tuple(sample.values()) for sample in stored) == wanted
    assert outcome.tokens.total() == sum(rows[r]["tokens"][index] for r, index in wanted)


@pytest.mark.parametrize("rule", RULES)
def test_spreading_and_drawing_ahead_change_no_result_and_every_token_is_counted(tmp_path, rule):
    rows = long_traces(10, 32)
    job = replay_job(tmp_path, rows, stopping={"rule": rule}, batch=64, step_seconds=0.001)
    outcome = run_simulated(job, tmp_path / "run", [0, 0, 0, 3])
    run = finished(outcome)
    assert run.results()["num_samples"].to_pylist() == [stop_of(row, rule) for row in rows]
    tokens = run.summary["tokens"]
    assert tokens["spent"] == outcome.tokens.total() and min(outcome.tokens.values()) > 0
    assert tokens["aborted"] > 0 and tokens["stored"] > tokens["used"]


@pytest.mark.parametrize("growing", [{}, {"doubling_tokens": 110_000}])
def test_auto_takes_half_the_simulated_time_of_the_full_vote(tmp_path, growing):
    def seconds(rule):
        job = replay_job(
            tmp_path,
            long_traces(),
            stopping={"rule": rule},
            batch=32,
            step_seconds=0.0003,
            **growing,
        )
        return run_simulated(job, tmp_path / rule, [0] * 8).seconds

    assert seconds("auto") <= 0.5 * seconds("none")


def test_five_overlapping_runs_under_auto_beat_five_full_votes_and_stop_where_they_would(tmp_path):
    sets, jobs = [long_traces(seed=seed) for seed in range(5)], {}
    for number, rows in enumerate(sets):
        (folder := tmp_path / str(number)).mkdir()
        jobs[folder / "run"] = replay_job(
            folder, rows, stopping={"rule": "auto"}, batch=128, step_seconds=0.0001
        )
    outcomes = run_together(jobs, [0] * 8)
    for rows, outcome in zip(sets, outcomes, strict=True):
        assert outcome.plan.used.tolist() == [stop_of(row, "auto") for row in rows]
        assert finished(outcome).summary["tokens"]["spent"] == outcome.tokens.total()
    full = run_simulated(jobs[folder / "run"] | {"stopping": {}}, tmp_path / "full", [0] * 8)
    assert max(outcome.seconds for outcome in outcomes) <= 0.4 * 5 * full.seconds


def test_a_late_worker_takes_over_running_samples_and_no_token_is_drawn_twice(
    tmp_path, undisturbed
):
    job = replay_job(tmp_path, TRACES, **PACE | {"batch": 64})
    outcome = run_simulated(job, tmp_path / "run", [0, 20])
    assert outcome.tokens[1] > outcome.tokens.total() / 4
    assert (finished(outcome).samples().drop_columns(TIMES), outcome.tokens.total()) == undisturbed


def test_a_killed_worker_costs_only_its_tokens_since_the_last_checkpoint(tmp_path, undisturbed):
    job = replay_job(tmp_path, TRACES, **PACE)
    outcome = run_simulated(job, tmp_path / "run", [0, 0, 100], kills={0: 58, 1: 131})
    assert finished(outcome).samples().drop_columns(TIMES) == undisturbed[0]
    a_second = PACE["batch"] / PACE["step_seconds"]
    assert 0 < outcome.tokens.total() - undisturbed[1] < 2 * 2 * CHECKPOINT_SECONDS * a_second


def test_stops_at_any_moment_cost_nothing_and_write_each_token_once(tmp_path, undisturbed):
    job, made, sizes = replay_job(tmp_path, TRACES, **PACE), 0, {}
    for stop_at, workers in ((7, 1), (44, 3), (19, 2)):
        outcome = run_simulated(job, tmp_path / "run", [0] * workers, stop_at=stop_at)
        made += outcome.tokens.total()
        assert saved_tokens(outcome.plan.folder) == made
        sizes |= {path: path.stat().st_size for path in tmp_path.glob("run/checkpoints/*")}
    assert sum(sizes.values()) < 1.05 * made * 4 * (2 * 10 + 5)
    stored = outcome.plan.index
    assert any(len(stored.gaps(row, 8)) > 1 for row in range(4))  # some wait for no earlier one
    outcome = run_simulated(job, tmp_path / "run")
    made += outcome.tokens.total()
    assert (finished(outcome).samples().drop_columns(TIMES), made) == undisturbed


def test_a_damaged_or_missing_checkpoint_only_costs_its_tokens(tmp_path, undisturbed):
    job = replay_job(tmp_path, TRACES, **PACE)
    run_simulated(job, tmp_path / "run", [0, 0], stop_at=50)
    files = sorted(tmp_path.glob("run/checkpoints/*"), key=lambda path: path.stat().st_mtime_ns)
    content = np.frombuffer(files[0].read_bytes(), np.uint8).copy()
    content[1000:-2000:5000] ^= 1
    files[0].write_bytes(content.tobytes())
    files[3].write_bytes(files[3].read_bytes()[:-20])
    files[-2].unlink()
    outcome = run_simulated(job, tmp_path / "run")
    assert finished(outcome).samples().drop_columns(TIMES) == undisturbed[0]
    assert outcome.tokens.total() < undisturbed[1]


def test_another_job_never_continues_the_checkpoints_that_a_folder_holds(tmp_path):
    job = replay_job(tmp_path, TRACES, **PACE)
    assert not run_simulated(job, tmp_path / "run", stop_at=3).plan.index.samples
    outcome = run_simulated(job | {"logits": {"top_k": 3}}, tmp_path / "run", [0, 0])
    assert finished(outcome).summary["tokens"]["spent"] == outcome.tokens.total()


def test_tokens_are_counted_as_aborted_though_nothing_is_stored_after_them(tmp_path):
    rows = [long_traces(1, 8, skills=[1])[0] | {"tokens": [100] * 3 + [9000] * 5}]
    job = replay_job(tmp_path, rows, stopping={"rule": "auto"}, step_seconds=1)
    outcome = run_simulated(job, tmp_path / "run", [0] * 4)
    tokens = finished(outcome).summary["tokens"]
    assert (tokens["stored"], tokens["aborted"]) == (300, outcome.tokens.total() - 300) != (300, 0)


def test_answers_read_anew_draw_what_a_fresh_run_would_but_a_vote_needs_nothing(tmp_path):
    rows = recordings(20, 16)
    for row in rows:
        row["samples"][:2] = [f"So we get {row['gold']}."] * 2
    job = replay_job(tmp_path, rows, stopping={"rule": "auto"})
    finished(run_simulated(job, tmp_path / "run"))
    voted = revote(str(tmp_path / "run"), ["answers.strict=true"]).summary
    assert voted["stopping"]["stopped_by"]["exhausted"] > 5
    assert any("`manyvote run` the job" in warning for warning in voted["warnings"])
    strict = job | {"answers": {"strict": True}}
    again, fresh = (finished(run_simulated(strict, tmp_path / name)) for name in ("run", "fresh"))
    assert again.results() == fresh.results()


def test_a_score_stops_sampling_where_it_stops_aggregation(tmp_path):
    rng = np.random.default_rng(0)
    rows = [row | {"rewards": rng.normal(size=32).tolist()} for row in recordings(40, 32)]
    used = {}
    for evidence in ("length", "rewards"):
        job = replay_job(tmp_path, rows, stopping={"rule": "auto", "evidence": evidence})
        summary = finished(run_simulated(job, tmp_path / evidence)).summary
        assert "exhausted" not in summary["stopping"]["stopped_by"]
        used[evidence] = summary["samples"]
        assert used[evidence] == summary["samples_stored"]
    assert used["length"] != used["rewards"]
