"""Faults, done to real processes. Each must end with every sample stored exactly once."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import manyvote
from manyvote.jobs.store.index import read_index
from manyvote.jobs.store.storage import claim
from tests.chaos import run_with_faults
from tests.clusters import is_alive, wait_until
from tests.replays import Driver, assert_whole, recordings, replay_job

ROWS = recordings(40, 4)
# One worker makes 8 samples of about 20 tokens at once, so it needs about 6 s for ROWS.
PACE = {"batch": 8, "step_seconds": 0.015}


def status_of(out):
    command = [sys.executable, "-m", "manyvote", "status", out, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def test_a_killed_worker_is_replaced_and_a_second_driver_is_refused(on_ray, tmp_path, anywhere):
    job = replay_job(tmp_path, ROWS, **PACE)
    with Driver(tmp_path, job, anywhere) as driver:
        driver.until_files()
        (first,) = on_ray.workers()
        first.kill()
        with pytest.raises(claim.BusyError):
            manyvote.run(job, anywhere)
        live = status_of(anywhere)
        assert (live["state"], live["driver_alive"]) == ("sampling", True)
        assert "its process died" in driver.finish() and "raylet" not in driver.output
    assert_whole(anywhere, ROWS)
    ended = status_of(anywhere)
    assert (ended["state"], ended["driver_alive"], ended["samples"]) == ("finished", False, 160)
    assert ended["workers_lost"] == 1 <= ended["retries"]
    wait_until(lambda: not on_ray.workers(), 10)


def test_a_hung_worker_that_wakes_stores_nothing(on_ray, tmp_path, anywhere):
    job = replay_job(tmp_path, ROWS, workers={"stall_seconds": 3}, **PACE)
    with Driver(tmp_path, job, anywhere) as driver:
        driver.until_files()
        (sleeper,) = on_ray.workers()
        sleeper.suspend()
        driver.until(lambda: "made no token" in driver.output)
        if is_alive(sleeper):
            sleeper.resume()
        driver.finish()
    assert_whole(anywhere, ROWS)
    wait_until(lambda: not is_alive(sleeper), 10)


def test_a_slow_load_and_a_long_sample_are_not_taken_for_a_hang(on_ray, tmp_path):
    rows = [recordings(1, 1)[0] | {"tokens": [30_000]}]
    job = replay_job(
        tmp_path, rows, workers={"stall_seconds": 2.5}, load_seconds=3, step_seconds=4 / 30_000
    )
    run = manyvote.run(job, tmp_path / "run")
    assert_whole(run.location, rows)
    assert run.folder.read_json("status.json")["workers_lost"] == 0


def test_signals_and_a_truncated_file_cost_only_work_in_flight(on_ray, tmp_path, anywhere):
    job, stored = replay_job(tmp_path, ROWS, **PACE), []
    for sent, exit_status in [(signal.SIGINT, 130), (signal.SIGTERM, 1), (signal.SIGKILL, -9)]:
        with Driver(tmp_path, job, anywhere) as driver:
            driver.until_files(len(stored) + 1)
            driver.process.send_signal(sent)
            output = driver.finish(exit_status)
        assert sent == signal.SIGKILL or "run the same command" in output
        before, stored = stored, driver.folder.files("samples")
        assert set(before) < set(stored)
        wait_until(lambda: not on_ray.workers(), 10)
    dead = status_of(anywhere)
    assert (dead["state"], dead["driver_alive"]) == ("interrupted", False)

    driver.folder.write_bytes(stored[0], driver.folder.read_bytes(stored[0])[:-100])
    with Driver(tmp_path, job, anywhere, "workers.count=2", "engine.args.batch=64") as driver:
        assert f"{stored[0]} is truncated" in driver.finish()
    assert set(stored[1:]) < set(driver.folder.files("samples"))
    assert_whole(anywhere, ROWS)


def test_a_driver_killed_during_aggregation_leaves_no_summary(on_ray, tmp_path):
    rows, out = recordings(5000, 2), tmp_path / "run"
    job = replay_job(tmp_path, rows)
    with Driver(tmp_path, job, out) as driver:
        driver.until(lambda: driver.folder.files("results"))
        driver.process.kill()
    assert not (out / "summary.json").exists()
    files = driver.folder.files("samples")
    manyvote.run(job, out)
    assert_whole(out, rows)
    assert driver.folder.files("samples") == files


@pytest.mark.ray
def test_a_private_ray_stays_on_loopback_and_dies_with_its_driver(tmp_path):
    plain = {k: v for k, v in os.environ.items() if not k.startswith("RAY_") or "USAGE" in k}
    job = replay_job(tmp_path, ROWS, **PACE)
    with Driver(tmp_path, job, tmp_path / "run", env=plain | {"HOME": str(tmp_path)}) as driver:
        driver.until_files()
        family = driver.process.children(recursive=True)
        assert {"raylet", "gcs_server"} < {process.name() for process in filter(is_alive, family)}
        listeners = {
            connection.laddr.ip
            for process in (driver.process, *filter(is_alive, family))
            for connection in process.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN
        }
        driver.process.kill()
    assert listeners and listeners <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    wait_until(lambda: not any(map(is_alive, family)), 5)


def test_a_question_that_kills_the_engine_is_isolated(on_ray, tmp_path):
    rows = recordings(4, 2)
    run = manyvote.run(replay_job(tmp_path, rows, crash_on=["q1"]), tmp_path / "run")
    assert_whole(run.location, rows, but=["q1"])
    assert "stopped the engine" in run.results()["error"][1].as_py()
    manyvote.run(replay_job(tmp_path, rows), run.location)
    assert_whole(run.location, rows)


def test_a_storage_outage_is_waited_out_and_no_secret_is_stored(on_ray, s3, tmp_path):
    out, logs = "s3://runs/outage", set(Path(tempfile.gettempdir()).glob("manyvote-*.log"))
    with Driver(tmp_path, replay_job(tmp_path, ROWS, **PACE), out) as driver:
        driver.until_files()
        with s3.outage():
            driver.until(lambda: "is failing; retrying" in driver.output)
            time.sleep(2)
        assert "is lost" not in driver.finish()
    assert_whole(out, ROWS)
    for name in ["run.json", "status.json", "summary.json", *driver.folder.files("logs")]:
        assert s3.SECRET.encode() not in driver.folder.read_bytes(name)
    assert set(Path(tempfile.gettempdir()).glob("manyvote-*.log")) <= logs


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_run_with_the_cause(on_ray, tmp_path, small_disk):
    job, out = replay_job(tmp_path, ROWS, **PACE), small_disk / "run"
    with Driver(tmp_path, job, out) as driver:
        driver.until_files()
        with (small_disk / "filler").open("wb", buffering=0) as filler:
            filler.write(bytes(4 << 20))
        assert "is full" in driver.finish(1)
    (small_disk / "filler").unlink()
    assert read_index(driver.folder).samples > 0
    manyvote.run(replay_job(tmp_path, ROWS), out)
    assert_whole(out, ROWS)


@pytest.mark.parametrize("long", [False, True])
def test_a_short_seeded_chaos_run_loses_and_doubles_nothing(on_ray, tmp_path, long):
    faults = run_with_faults(on_ray, tmp_path, str(tmp_path / "run"), count=6, seed=1, long=long)
    assert faults.total() == 6 and len(faults) > 2
