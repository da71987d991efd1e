"""The queue on real Ray, with two nodes of four declared GPUs and the replay engine.

    python -m benchmarks.sharing [--seconds 60]

First a long job fills the cluster, and short ones arrive: how soon does each begin to load? Then
eight jobs of mixed sizes arrive five seconds apart, and share the GPUs until all have ended. A GPU
counts as busy only while a loaded worker samples on it.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.clusters import LocalCluster, keep_to_this_machine

GPUS, SIZE = 8, "workers.tensor_parallel_size"
MIXED = [  # owner, GPUs of a worker, most workers, priority, and work in units of --seconds
    ("ada", 1, 8, 0, 12),
    ("bob", 2, 4, 0, 4),
    ("cy", 4, 1, 0, 2),
    ("ada", 1, 2, 0, 3),
    ("dee", 8, 1, 0, 1),
    ("bob", 1, 1, 1, 1),
    ("cy", 2, 2, 0, 2),
    ("dee", 1, 8, -1, 12),
]


def arrivals(team) -> None:
    long = team.start("long", seconds=20_000, trace_seconds=20)
    for number, size in enumerate([1, 1, 2, 4, 1]):
        long.until_status(lambda status: status.workers == GPUS)
        started, settings = time.monotonic(), ["workers.count=1", f"{SIZE}={size}"]
        new = team.start(f"new{number}", *settings, owner="bob", seconds=4)
        new.until_status(lambda status: status.workers)
        print(f"A worker of {size} runs {time.monotonic() - started:.1f} s after its command.")
        new.finish()
    long.process.terminate()
    long.finish(1)


def mixed(team, seconds: float) -> None:
    drivers, busy, held, started = {}, [], [], time.monotonic()
    while len(drivers) < len(MIXED) or any(d.process.poll() is None for d in drivers.values()):
        if (number := len(drivers)) < len(MIXED) and time.monotonic() - started >= 5 * number:
            owner, size, count, priority, work = MIXED[number]
            settings = [f"{SIZE}={size}", f"workers.count={count}", f"workers.priority={priority}"]
            name = f"mixed{number}"
            drivers[name] = team.start(
                name, *settings, owner=owner, seconds=work * seconds, trace_seconds=5
            )
        time.sleep(0.5)
        jobs = team.jobs().values()
        if sum(job["gpus_wanted"] for job in jobs) > GPUS:
            sizes = zip(drivers.values(), MIXED, strict=False)
            busy.append(min(sum(d.status.workers * shape[1] for d, shape in sizes) / GPUS, 1))
            held.append(sum(job["gpus"] for job in jobs) / GPUS)
    yields = sum(driver.finish().count("needs its GPUs") for driver in drivers.values())
    for name in drivers:
        team.assert_undisturbed(name)
    print(
        f"Eight jobs took {time.monotonic() - started:.0f} s, with {yields} pre-emptions. While "
        f"work waited, the GPUs were {statistics.mean(held):.1%} held and "
        f"{statistics.mean(busy):.1%} busy."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="the smallest job's work")
    options = parser.parse_args()
    keep_to_this_machine()
    from tests.sharing import Team

    with LocalCluster(num_cpus=2, num_gpus=4) as cluster, tempfile.TemporaryDirectory() as name:
        cluster.add_node(num_cpus=2, num_gpus=4)
        with Team(cluster, Path(name)) as team:
            arrivals(team)
            mixed(team, options.seconds)


if __name__ == "__main__":
    main()
