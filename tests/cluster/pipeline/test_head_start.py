"""The model loads while the questions are prepared."""

from pathlib import Path

import pytest

import manyvote
from manyvote.cluster.pipeline.fill import head_start
from manyvote.jobs.runs.preparing import prepare
from tests.clusters import wait_until
from tests.replays import assert_whole, recordings, replay_job

ROWS = recordings(2100, 1, tokens=2)
"""Two parts."""


@pytest.fixture
def before_last_part(on_ray, monkeypatch):
    """Make any preparing count as slow, and call a function once an engine has started."""
    question_tables = prepare.question_tables
    monkeypatch.setattr(head_start, "SLOW_SECONDS", 0)

    def before_last_part(call):
        def tables(*arguments):
            first, last = question_tables(*arguments)
            yield first
            (worker,) = wait_until(on_ray.workers, 60)
            output = Path(f"/proc/{worker.pid}/fd/1")
            wait_until(lambda: "Started the replay engine" in output.read_text(), 60)
            call()
            yield last

        monkeypatch.setattr(prepare, "question_tables", tables)

    return before_last_part


def test_the_worker_that_started_early_draws_the_samples(before_last_part, on_ray, tmp_path):
    before_last_part(lambda: None)
    manyvote.run(replay_job(tmp_path, ROWS), out := tmp_path / "run")
    assert_whole(out, ROWS)
    (log,) = out.glob("logs/*-worker-*.log")
    assert log.read_text().count("Starting the replay engine") <= 1
    wait_until(lambda: not on_ray.workers(), 15)


def test_a_late_refusal_ends_that_worker(before_last_part, on_ray, tmp_path):
    def refuse():
        raise manyvote.InputError("The template refuses the last prompt.")

    before_last_part(refuse)
    with pytest.raises(manyvote.InputError, match="last prompt"):
        manyvote.run(replay_job(tmp_path, ROWS), tmp_path / "run")
    wait_until(lambda: not on_ray.workers(), 15)
