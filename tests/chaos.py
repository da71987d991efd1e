"""Runs under seeded random faults, checked against the recordings that they replay."""

import contextlib
import random
import signal
import time
from collections import Counter

import psutil
import ray

from manyvote.cluster.ray.allocator.actor import find_allocator
from tests.clusters import is_alive, wait_until
from tests.replays import (
    Driver,
    assert_undisturbed_logits,
    assert_whole,
    recordings,
    replay_job,
    stop_of,
    table_of,
)
from tests.sharing import UNPACED, free_gpus
from tests.simulated_clock import long_traces

WEIGHTS = {
    "kill a worker": 5,
    "freeze a worker": 2,
    "pause the driver": 1,
    "SIGINT": 1,
    "SIGTERM": 1,
    "SIGKILL": 2,
    "truncate a file": 1,
}
SHARING_WEIGHTS = {
    "kill a worker": 3,
    "kill the allocator": 3,
    "freeze the allocator": 1,
    "an urgent job": 2,
    "pause a driver": 1,
    "SIGTERM": 1,
    "SIGKILL": 3,
}
JOBS = {
    "narrow": ("ada", []),
    "capped": ("bob", ["workers.count=1"]),
    "wide": ("cy", ["workers.tensor_parallel_size=2"]),
    "low": ("ada", ["workers.priority=-1"]),
}
LONG_PACE = {"batch": 8, "step_seconds": 0.0002, "synthetic_logits": True}


def run_with_faults(cluster, scratch, out, count, seed, nodes=False, long=False):
    """Returns how many of each fault were done. With `nodes`, nodes also join, drain and leave.

    With `long`, traces run through several faults, under a stopping rule and with logits.
    """
    rng, done = random.Random(seed), Counter()
    weights = WEIGHTS | {"a node joins or leaves": 2 * nodes, "a node drains": nodes}
    weights["truncate a checkpoint"] = long
    rows = recordings(100 + 60 * count, 4, seed=seed)
    job = replay_job(scratch, rows, workers={"stall_seconds": 4}, batch=8, step_seconds=0.02)
    if long:
        rows = long_traces(4 + 3 * count, 8, seed)
        job = replay_job(scratch, rows, None, job["workers"], {"rule": "auto"}, **LONG_PACE)
        job["logits"] = {"top_k": 1}
    extra_node, driver = None, None

    def start(*arguments):
        return Driver(scratch, job, out, "--address", cluster.address, *arguments)

    try:
        for fault in rng.choices(list(weights), list(weights.values()), k=count):
            driver = driver or start(f"workers.count={rng.randint(1, 3)}")
            driver.until_files(len(driver.folder.files("samples")) + 1)
            time.sleep(rng.random())
            if fault.endswith("a worker"):
                victim = rng.choice(driver.until(cluster.workers))
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.kill() if fault == "kill a worker" else victim.suspend()
            elif fault == "pause the driver":
                driver.process.suspend()
                time.sleep(5)
                driver.process.resume()
            elif fault == "a node joins or leaves":
                extra_node = (
                    cluster.kill_node(extra_node) if extra_node else cluster.add_node(num_cpus=1)
                )
            elif fault == "a node drains":
                node, extra_node = extra_node or cluster.add_node(num_cpus=1), None
                time.sleep(4)
                cluster.drain_node(node)
                time.sleep(2)
                cluster.kill_node(node)
            else:
                driver.process.send_signal(getattr(signal, fault, signal.SIGKILL))
                driver.process.wait(60)
                assert "Traceback" not in driver.output, driver.output
                files = driver.folder.files("samples" if fault.endswith("file") else "checkpoints")
                if fault.startswith("truncate") and files:
                    name = rng.choice(files)
                    content = driver.folder.read_bytes(name)
                    driver.folder.write_bytes(name, content[: rng.randrange(len(content))])
                driver = None
            done[fault] += 1
    finally:
        if driver and driver.process.poll() is None:
            driver.process.kill()
            driver.process.wait()
    with start("engine.args.step_seconds=0", "engine.args.batch=256") as last:
        last.finish()
    (_assert_stopped_as_undisturbed if long else assert_whole)(out, rows)
    assert not last.folder.files("checkpoints")
    return done


def _assert_stopped_as_undisturbed(out, rows):
    used = [stop_of(row, "auto") for row in rows]
    assert [result["num_samples"] for result in table_of(out, "results", ["num_samples"])] == used
    stored = table_of(out, "samples", ["row", "sample_index", "text", "generated_tokens"])
    assert len({(sample["row"], sample["sample_index"]) for sample in stored}) == len(stored)
    for row, index, text, tokens in map(dict.values, stored):
        assert (text, tokens) == (rows[row]["samples"][index], rows[row]["tokens"][index])
    assert_undisturbed_logits(out)


def share_with_faults(team, count, seed, nodes=False):
    """Keep several jobs on one cluster through `count` faults, and return how many of each.

    After each, every GPU must be put to work again. With `nodes`, a node also joins and leaves.
    """
    rng, done, extra_node = random.Random(seed), Counter(), None
    weights = SHARING_WEIGHTS | {"a node joins or leaves": 2 * nodes}

    def start(name, *more):
        owner, settings = JOBS[name]
        return team.start(name, *settings, *more, owner=owner, seconds=200 + 40 * count)

    drivers = {name: start(name) for name in JOBS}
    for fault in rng.choices(list(weights), list(weights.values()), k=count):
        _wait_until_every_gpu_works(team, drivers, gpus=4 if extra_node else 2)
        time.sleep(rng.random())
        name = rng.choice(list(JOBS))
        if fault == "kill a worker":
            with contextlib.suppress(psutil.NoSuchProcess):
                rng.choice(wait_until(team.cluster.workers)).kill()
        elif fault == "kill the allocator":
            ray.kill(wait_until(find_allocator))
        elif fault == "freeze the allocator":
            (frozen := wait_until(lambda: team.cluster.actors("Allocator"))[0]).suspend()
            wait_until(lambda process=frozen: not is_alive(process))
        elif fault == "an urgent job":
            with team.urgent(rng.choice([1, 2])):
                time.sleep(1)
        elif fault == "pause a driver":
            drivers[name].process.suspend()
            time.sleep(12)
            drivers[name].process.resume()
        elif fault == "a node joins or leaves":
            cluster = team.cluster
            extra_node = (
                cluster.kill_node(extra_node)
                if extra_node
                else cluster.add_node(num_cpus=1, num_gpus=2)
            )
        else:
            drivers[name].process.send_signal(getattr(signal, fault))
            drivers[name].process.wait(60)
            assert "Traceback" not in drivers[name].output, drivers[name].output
            drivers[name] = start(name)
        done[fault] += 1
    _wait_until_every_gpu_works(team, drivers, gpus=4 if extra_node else 2)
    for driver in drivers.values():
        driver.process.terminate()
    for driver in drivers.values():
        driver.finish(1)
    for name, driver in [(name, start(name, *UNPACED)) for name in JOBS]:
        driver.finish(seconds=600)
        team.assert_undisturbed(name)
    return done


def _wait_until_every_gpu_works(team, drivers, gpus):
    def is_full():
        for driver in drivers.values():
            assert driver.process.poll() is None, driver.output
        jobs = team.jobs()
        if jobs.keys() != drivers.keys() or sum(job["gpus"] for job in jobs.values()) != gpus:
            return False
        ready = {name: drivers[name].status.workers * (1 + (name == "wide")) for name in jobs}
        return ready == {name: job["gpus"] for name, job in jobs.items()} and not free_gpus()

    wait_until(is_full, 120, "every GPU to work")
