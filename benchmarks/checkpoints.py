"""What a fault costs, and what checkpoints cost, on 32,000-token traces with top-20 logits.

    python -m benchmarks.checkpoints

One replay worker makes 10,000 tokens per second, 250 at a time, on real Ray. The samples are
first drawn to about 20,000 tokens; each fault then hits a resumed run. Exits with 1 on a miss.
"""

import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from manyvote.jobs.model.finding import resolve_model
from manyvote.jobs.sample import Prompt
from manyvote.jobs.spec import Job
from manyvote.jobs.store.contents.checkpoints import write_checkpoint
from manyvote.jobs.store.contents.status import read_status
from manyvote.jobs.store.manifest import EngineFacts
from manyvote.jobs.store.storage.folder import Folder
from manyvote.workers.draw import Draw
from manyvote.workers.engines.decoding.partial_sample import PartialSample
from manyvote.workers.engines.decoding.stop_and_ban import StopsAndBans
from manyvote.workers.engines.protocol import Request, Settings
from manyvote.workers.worker_run import CHECKPOINT_SECONDS
from tests.clusters import LocalCluster, keep_to_this_machine, wait_until
from tests.models import tiny_llama
from tests.replays import Driver, assert_undisturbed_logits, assert_whole, replay_job, saved_tokens
from tests.simulated_clock import long_traces

RATE, BATCH, LENGTH, K = 10_000, 250, 32_000, 20
MOST_SECONDS = {
    "Ctrl-C": 5,
    "SIGTERM": 5,
    "SIGTERM, and kill -9 after 3 s": 5,
    "a drain notice": 5,
    "kill -9 of the driver": 120,
    "a lost node": 120,
}


def cost(scratch: Path) -> bool:
    """The real engines' path, from a sample's buffers to a file."""
    job = Job(
        model=str(tiny_llama()),
        data={"source": "-"},
        sampling={"max_tokens": LENGTH},
        logits={"top_k": K},
    )
    stops, settings = StopsAndBans(job.sampling, resolve_model(job), None), Settings.of(job)
    draws = [Draw((i, 0), Request(Prompt(i, str(i), [1]), settings, 0, 0)) for i in range(BATCH)]
    partials, folder = (
        [PartialSample(draw.request, stops) for draw in draws],
        Folder(scratch / "cost"),
    )
    ids, scores, rounds, seconds = np.full(K + 1, 99, np.int32), np.ones(K + 4, np.float32), 8, 0.0
    for _ in range(rounds):
        for partial in partials * (CHECKPOINT_SECONDS * RATE // BATCH):
            partial.add(99, 1.0, ids, scores)
        began = time.process_time()
        segments = write_checkpoint(folder, filter(None, (d.unsaved(EngineFacts()) for d in draws)))
        for draw in draws:
            draw.saved = segments[draw.key]
        seconds += time.process_time() - began
    share = seconds / rounds / CHECKPOINT_SECONDS
    written = sum(path.stat().st_size for path in scratch.glob("cost/checkpoints/*"))
    times = written / (rounds * CHECKPOINT_SECONDS * RATE * (ids.nbytes + scores.nbytes))
    print(f"Checkpoints take {share:.1%} of a core, and {times:.3f}× the bytes of the tokens.")
    return share < 0.1 and times < 1.02


def faults(scratch: Path, cluster: LocalCluster) -> bool:
    rows = [row | {"tokens": [LENGTH] * 50} for row in long_traces(BATCH // 50, 50)]
    job = replay_job(scratch, rows, batch=BATCH, step_seconds=BATCH / RATE, synthetic_logits=True)
    job["logits"], folder, met = {"top_k": K}, Folder(scratch / "run"), True
    node, rng = cluster.add_node(num_cpus=1, num_gpus=1), random.Random(0)

    def start(*overrides: str) -> Driver:
        return Driver(
            scratch,
            job,
            folder.location,
            "--address",
            cluster.address,
            "workers.gpus=1",
            *overrides,
        )

    with start("engine.args.step_seconds=0.001") as driver:
        driver.until_status(lambda status: status.tokens > 18_000 * BATCH)
        driver.process.terminate()
        driver.finish(1)
    for fault, most in MOST_SECONDS.items():
        before = saved_tokens(folder)
        with start() as driver:
            driver.until_status(lambda status: status.tokens)
            time.sleep(rng.uniform(1, 2) * CHECKPOINT_SECONDS)
            status = read_status(folder)
            made = status.tokens + RATE * (time.time() - status.updated)
            if fault == "a drain notice":
                cluster.drain_node(node)
                time.sleep(3)
            if fault in ("a drain notice", "a lost node"):
                cluster.kill_node(node)
            elif not fault.startswith("kill"):
                driver.process.send_signal(signal.SIGINT if fault == "Ctrl-C" else signal.SIGTERM)
                time.sleep(3) if "kill" in fault else driver.process.wait(60)
        wait_until(lambda: not cluster.workers(), 30)
        if fault in ("a drain notice", "a lost node"):
            node = cluster.add_node(num_cpus=1, num_gpus=1)
        lost = max(made - (saved_tokens(folder) - before), 0) / RATE
        print(f"{fault}: {lost:.1f} s of tokens lost (target: at most {most})", flush=True)
        met &= lost <= most
    with start("engine.args.step_seconds=0") as driver:
        driver.finish(seconds=300)
    assert_whole(folder.location, rows)
    assert_undisturbed_logits(folder.location)
    print("Every sample is the one that an undisturbed run draws.")
    return met


def main() -> None:
    keep_to_this_machine()
    with tempfile.TemporaryDirectory() as name, LocalCluster(num_cpus=0) as cluster:
        sys.exit(not all([cost(Path(name)), faults(Path(name), cluster)]))


if __name__ == "__main__":
    main()
