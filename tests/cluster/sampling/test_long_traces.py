"""Faults in the middle of long traces, on real Ray. Each run must end as if undisturbed."""

import signal
import time

import pytest

import manyvote
from manyvote.jobs.store.contents.status import read_status
from manyvote.jobs.store.storage.folder import Folder
from tests.clusters import LocalCluster, wait_until
from tests.replays import (
    Driver,
    assert_undisturbed_logits,
    assert_whole,
    replay_job,
    saved_tokens,
)
from tests.simulated_clock import long_traces

LENGTH = 32_000


def job_of(folder, lengths, **args):
    """One question, with a sample of each length."""
    rows = [long_traces(1, len(lengths))[0] | {"tokens": lengths}]
    job = replay_job(folder, rows, synthetic_logits=True, **args)
    return rows, job | {"logits": {"top_k": 20}}


def finish(job, out, rows):
    """Returns the tokens that this took."""
    manyvote.run(job | {"engine": {"name": "replay", "args": {"synthetic_logits": True}}}, out)
    assert_whole(out, rows)
    assert_undisturbed_logits(out)
    assert not Folder(out).files("checkpoints")
    return read_status(Folder(out)).tokens


def test_sigterm_stores_what_waits_behind_a_slow_sample_and_checkpoints_the_rest(
    on_ray, tmp_path, anywhere
):
    lengths = [10 * LENGTH, *[LENGTH] * 7]
    rows, job = job_of(tmp_path, lengths, step_seconds=1 / 10_000)
    with Driver(tmp_path, job, anywhere) as driver:
        driver.until_status(lambda status: status.tokens > 8 * LENGTH)
        driver.process.terminate()
        output = driver.finish(1)
    made = read_status(driver.folder).tokens
    assert manyvote.open_run(anywhere).samples(["sample_index"])[0].to_pylist() == [*range(1, 8)]
    said = f"Every finished sample is stored, and 1 more ({made - 7 * LENGTH:,} tokens)"
    assert said in output
    assert made + finish(job, anywhere, rows) == sum(lengths)


def test_the_three_seconds_of_a_stopped_ray_job_save_more_than_can_be_encoded(on_ray, tmp_path):
    rows, job = job_of(tmp_path, [LENGTH] * 64, step_seconds=1 / 3000)
    with Driver(tmp_path, job, tmp_path / "run") as driver:
        driver.until_status(lambda status: status.tokens == 64 * LENGTH)
        driver.process.terminate()
        time.sleep(3)
    wait_until(lambda: not on_ray.workers(), 15)
    assert finish(job, tmp_path / "run", rows) == 0


def test_a_killed_worker_and_a_killed_driver_lose_only_the_latest_tokens(on_ray, tmp_path):
    rows, job = job_of(tmp_path, [2 * LENGTH] * 16, step_seconds=1 / 3000)
    with Driver(tmp_path, job, tmp_path / "run") as driver:
        driver.until(lambda: driver.folder.files("checkpoints"))
        time.sleep(1)
        first = saved_tokens(driver.folder)
        on_ray.workers()[0].kill()
        driver.until(lambda: saved_tokens(driver.folder) > first)  # it goes on, not over
        driver.process.kill()
    wait_until(lambda: not on_ray.workers(), 15)
    saved = saved_tokens(driver.folder)
    assert saved > 1.5 * first
    assert saved + finish(job, tmp_path / "run", rows) == 32 * LENGTH


@pytest.mark.ray
def test_a_new_node_takes_a_share_and_a_draining_one_hands_over_its_own(tmp_path):
    rows, job = job_of(tmp_path, [LENGTH] * 16, step_seconds=1 / 1000)
    rows.append(rows[0] | {"id": "again"})
    replay_job(tmp_path, rows)
    out = tmp_path / "run"
    with LocalCluster(num_cpus=0) as cluster:
        spot = cluster.add_node(num_cpus=1, num_gpus=1)
        with Driver(tmp_path, job, out, "--address", cluster.address) as driver:
            driver.until_status(lambda status: status.tokens)
            cluster.add_node(num_cpus=1, num_gpus=1)
            driver.until_status(lambda status: status.workers == 2)
            cluster.drain_node(spot)
            driver.until(lambda: not cluster.workers(spot), 20)
            cluster.kill_node(spot)
            output = driver.finish()
    status = read_status(driver.folder)
    assert "its node is draining" in output
    assert (status.tokens, status.workers_lost) == (32 * LENGTH, 0)
    assert_whole(out, rows)
    assert_undisturbed_logits(out)


def test_sigterm_in_a_storage_outage_says_that_work_was_lost(on_ray, s3, tmp_path):
    out = "s3://runs/stopped-in-outage"
    rows, job = job_of(tmp_path, [LENGTH] * 2, step_seconds=1 / 500)
    with Driver(tmp_path, job, out) as driver:
        driver.until_status(lambda status: status.tokens)
        with s3.outage():
            driver.process.send_signal(signal.SIGTERM)
            output = driver.finish(1, seconds=30)  # Kubernetes' grace
    assert "Not all could be saved" in output and "Every finished" not in output
    wait_until(lambda: not on_ray.workers(), 15)
    assert finish(job, out, rows) == 2 * LENGTH
