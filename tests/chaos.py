"""One run under seeded random faults, checked against the recordings that it replays."""

import contextlib
import random
import signal
import time
from collections import Counter

import psutil

from tests.replays import Driver, assert_whole, recordings, replay_job

WEIGHTS = {
    "kill a worker": 5,
    "freeze a worker": 2,
    "pause the driver": 1,
    "SIGINT": 1,
    "SIGTERM": 1,
    "SIGKILL": 2,
    "truncate a file": 1,
}


def run_with_faults(cluster, scratch, out, count, seed, nodes=False):
    """Returns how many of each fault were done. With `nodes`, nodes also join and leave."""
    rng, done = random.Random(seed), Counter()
    weights = WEIGHTS | {"a node joins or leaves": 2 * nodes}
    rows = recordings(100 + 60 * count, 4, seed=seed)
    job = replay_job(scratch, rows, workers={"stall_seconds": 4}, batch=8, step_seconds=0.02)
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
            else:
                driver.process.send_signal(getattr(signal, fault, signal.SIGKILL))
                driver.process.wait(60)
                assert "Traceback" not in driver.output, driver.output
                if fault == "truncate a file":
                    name = rng.choice(driver.folder.files("samples"))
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
    assert_whole(out, rows)
    return done
