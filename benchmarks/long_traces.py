"""Is stopping early ever slower than the full vote, on 30 questions x 64 traces of 20,000 tokens?

    python -m benchmarks.long_traces [SECTION ...] [--seeds 3] [--hard | --recorded FILE]

`simulated` and `plenty` run the product's scheduler, sessions and replay engine under a simulated
clock; `ray` runs whole jobs on real Ray, at a faster pace. The questions are made up, unless FILE
gives recorded ones. Exits with 1 if a target is missed.
"""

import argparse
import gzip
import itertools
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from manyvote.cluster.pipeline.driver import run_job
from manyvote.jobs.spec.loading import load_job
from tests.clusters import warm_workers
from tests.replays import replay_job
from tests.simulated_clock import AIME, long_traces, run_simulated

RULES = ("decided", "window", "beta", "certified", "auto")
STEP = 0.001
"""25 times a GPU's pace: there are fewer idle calls to simulate, and each delay weighs more."""
PACES: dict[str, dict[str, float]] = {"constant": {}, "growing": {"doubling_tokens": 110_000}}
"""An 8B model in bfloat16 has as many bytes of weights as of KV cache for 110,000 tokens."""
NEVER_OVER, AUTO_AT_8_BY_32 = 1.05, 0.5
"""The second is for the usual mix of questions alone."""

Rows = list[dict[str, Any]]


def simulate(rows: Rows, rule: str, workers: int, **args: float) -> tuple[float, int, int]:
    """Seconds, tokens spent, and tokens that the vote used."""
    with tempfile.TemporaryDirectory() as name:
        job = replay_job(Path(name), rows, 64, stopping={"rule": rule}, step_seconds=STEP, **args)
        outcome = run_simulated(job, f"{name}/run", [0] * workers)
    assert not outcome.plan.samples
    taken = zip(rows, outcome.plan.used, strict=True)
    used = sum(sum(row["tokens"][: count or 64]) for row, count in taken)
    return outcome.seconds, outcome.tokens.total(), used


def simulated(sets: list[Rows], auto_target: float) -> bool:
    print("\n| step time | workers × batch |", *(f"`{rule}` |" for rule in RULES), "worst |")
    print("|---" * (len(RULES) + 3) + "|")
    met = True
    for pace, workers, batch in itertools.product(PACES, (1, 8), (32, 128)):
        times = {
            rule: [simulate(rows, rule, workers, batch=batch, **PACES[pace])[0] for rows in sets]
            for rule in ("none", *RULES)
        }
        ratios = {
            r: [t / full for t, full in zip(times[r], times["none"], strict=True)] for r in RULES
        }
        worst = max(map(max, ratios.values()))
        cells = (f"{fmean(ratios[rule]):.2f} |" for rule in RULES)
        print(f"| {pace} | {workers} × {batch} |", *cells, f"{worst:.2f} |", flush=True)
        met &= worst <= NEVER_OVER
        met &= (workers, batch) != (8, 32) or fmean(ratios["auto"]) <= auto_target
    return met


def plenty(*_: object) -> bool:
    rows, met = long_traces(1000), True
    print("\n| 1,000 questions, `auto` | fewer tokens used | fewer spent | less time |")
    print("|---" * 4 + "|")
    for pace, args in PACES.items():
        full, stopped = (simulate(rows, rule, 1, batch=128, **args) for rule in ("none", "auto"))
        seconds, spent, used = (whole / part for whole, part in zip(full, stopped, strict=True))
        print(f"| {pace}, 1 × 128 | {used:.2f}× | {spent:.2f}× | {seconds:.2f}× |", flush=True)
        met &= spent >= 0.95 * used
    return met


def ray(sets: list[Rows], auto_target: float) -> bool:
    print("\n| on Ray | full vote | `decided` | `auto` |\n|---|---|---|---|")
    met, steps = True, {"constant": 0.0005, "growing": 0.0001}
    with warm_workers(), tempfile.TemporaryDirectory() as name:
        runs = (f"{name}/{number}" for number in itertools.count())

        def seconds(rule: str, **args: float) -> float:
            job = replay_job(Path(name), sets[0], 64, {"count": 8}, {"rule": rule}, **args)
            run = run_job(load_job(job), next(runs))
            return float(run.summary["time"]["sampling_seconds"])

        for pace, batch in itertools.product(PACES, (32, 128)):
            args = {"batch": batch, "step_seconds": steps[pace], **PACES[pace]}
            seconds("auto", **args)  # starts the workers
            full, decided, auto = (seconds(rule, **args) for rule in ("none", "decided", "auto"))
            ratios = f"{decided / full:.2f} | {auto / full:.2f} |"
            print(f"| {pace}, 8 × {batch} | {full:.0f} s | {ratios}", flush=True)
            met &= max(decided, auto) <= NEVER_OVER * full
            met &= batch != 32 or auto <= auto_target * full
    return met


def main() -> None:
    sections = {section.__name__: section for section in (simulated, plenty, ray)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sections", nargs="*", choices=[[], *sections])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--hard", action="store_true", help="every question is a close vote")
    parser.add_argument("--recorded", type=Path, help="gzipped JSON Lines with samples and tokens")
    options = parser.parse_args()
    skills = (0.3,) if options.hard else AIME
    sets = [long_traces(seed=seed, skills=skills) for seed in range(options.seeds)]
    if options.recorded:
        sets = [list(map(json.loads, gzip.decompress(options.recorded.read_bytes()).splitlines()))]
    target = NEVER_OVER if options.hard or options.recorded else AUTO_AT_8_BY_32
    chosen = options.sections or sections
    if missed := [name for name in chosen if not sections[name](sets, target)]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
