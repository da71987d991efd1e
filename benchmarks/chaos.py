"""Runs through 200 random faults on real processes: is any sample lost or doubled?

python -m benchmarks.chaos [--faults 200] [--seed 0] [--long | --shared]
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.clusters import LocalCluster, keep_to_this_machine, wait_until


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--long", action="store_true", help="20,000-token traces, under auto")
    parser.add_argument("--shared", action="store_true", help="four jobs that share the GPUs")
    options, started = parser.parse_args(), time.monotonic()
    keep_to_this_machine()
    from tests.chaos import run_with_faults, share_with_faults
    from tests.sharing import Team

    with (
        LocalCluster(num_cpus=2, num_gpus=2 * options.shared) as cluster,
        tempfile.TemporaryDirectory() as name,
    ):
        if options.shared:
            with Team(cluster, Path(name)) as team:
                done = share_with_faults(team, options.faults, options.seed, nodes=True)
        else:
            done = run_with_faults(
                cluster, Path(name), f"{name}/run", options.faults, options.seed, True, options.long
            )
        wait_until(lambda: not cluster.workers(), 15, "the workers to end")
    for fault, count in done.most_common():
        print(f"{count:4} x {fault}")
    print(f"Nothing lost, doubled or left running, after {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
