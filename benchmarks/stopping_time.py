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
    """Time a job whole, and then under a rule.

    These measurements add to the Time section of docs/stopping.md. None is from a GPU.

    GPQA Diamond by Phi-4-reasoning was replayed at `batch=64`, `step_seconds=0.00008` and a cap of
    64. `auto` used 6.06× fewer tokens, spent 5.44× fewer, and took 5.31× less time.

    The rest is from `python -m benchmarks.long_traces`, where 60% of the questions are easy and 20%
    hard. With 1,000 questions, `auto` spent 6.41× fewer tokens. A growing step takes twice as long
    with 110,000 tokens in the batch. Each figure below is a share of the full vote's time. The last
    column is from `simulated --hard`, and is the worst of any rule and set of questions. With a
    constant step, that column is 0.94, 0.96, 0.98 and 0.99. The targets are 1.05, and 0.5 for
    `auto` at 8 × 32.

    | Step | Workers × batch | `decided` | `window` | `beta` | `certified` | `auto` | All hard |
    |---|---|---|---|---|---|---|---|
    | growing | 1 × 32 | 0.66 | 0.35 | 0.25 | 0.38 | 0.17 | 0.95 |
    | growing | 1 × 128 | 0.66 | 0.36 | 0.28 | 0.39 | 0.20 | 0.96 |
    | growing | 8 × 32 | 0.69 | 0.42 | 0.37 | 0.43 | 0.32 | 0.98 |
    | growing | 8 × 128 | 0.71 | 0.52 | 0.47 | 0.53 | 0.37 | 1.01 |

    On real Ray, with the first set of questions and a faster step (2 cores of an Intel Xeon):

    | Step | Workers × batch | `decided` | `auto` |
    |---|---|---|---|
    | constant | 8 × 32 | 0.71 | 0.39 |
    | constant | 8 × 128 | 0.83 | 0.76 |
    | growing | 8 × 32 | 0.69 | 0.33 |
    | growing | 8 × 128 | 0.72 | 0.36 |
    """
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
