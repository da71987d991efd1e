"""Does a stopping rule's saving in tokens reach the clock?

    python -m benchmarks.stopping_time JOB [KEY=VALUE ...] [--rule auto]

It runs the job whole and then under the rule, with real workers, and compares the time from the
first ready worker to the last stored sample.
"""

import argparse
import tempfile

import manyvote
from manyvote.cluster.ray.connection import ray_connection
from manyvote.jobs.spec.loading import load_job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rule", default="auto")
    options, figures = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, ray_connection():
        for rule in ("none", options.rule):
            job = load_job(options.job, [*options.overrides, f"stopping.rule={rule}"])
            summary = manyvote.run(job, f"{scratch}/{rule}").summary
            tokens, seconds = summary["tokens"], summary["time"]["sampling_seconds"]
            figures.append((tokens["used"], tokens["spent"], seconds))
            print(
                f"{rule:>9}: {tokens['used']:,} tokens used, {tokens['spent']:,} spent, "
                f"{seconds:.1f} s, accuracy {summary['accuracy']}"
            )
    used, spent, seconds = (full / stopped for full, stopped in zip(*figures, strict=True))
    print(f"{used:.2f}x fewer tokens used, {spent:.2f}x fewer spent, {seconds:.2f}x less time")
    print(f"time saving: {seconds / used:.0%} of the token ratio (target: at least 85%)")


if __name__ == "__main__":
    main()
