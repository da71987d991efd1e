"""Sixteen paced workers, one four times slower: the makespan beside the ideal and a static split.

    python -m benchmarks.balance [--seconds 180]

The ideal keeps every slot of every worker busy from the moment that worker was ready. The static
split is computed, not run: the same samples dealt out equally, on the same engines, at no cost.
"""

import argparse
import heapq
import re
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

import manyvote
from tests.replays import recordings, replay_job

WORKERS, BATCH, N, STEP, MEAN_TOKENS, MAX_TOKENS = 16, 16, 8, 0.005, 200, 2048
SLOWDOWN = np.array([4] + [1] * (WORKERS - 1))


def static_makespan(lengths: np.ndarray, ready: np.ndarray) -> float:
    ends = []
    for share, start, slowdown in zip(
        np.array_split(lengths, WORKERS), ready, SLOWDOWN, strict=True
    ):
        slots = [start] * BATCH
        for length in share:
            heapq.heapreplace(slots, slots[0] + length * STEP * slowdown)
        ends.append(max(slots))
    return float(max(ends))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="the run's rough length")
    rates = BATCH / (STEP * SLOWDOWN)
    questions = int(parser.parse_args().seconds * rates.sum() / (N * MEAN_TOKENS))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        pace = {"batch": BATCH, "step_seconds": STEP, "mean_tokens": MEAN_TOKENS}
        job = replay_job(
            scratch, recordings(questions, N), workers={"count": WORKERS}, slowdown=[4], **pace
        )
        job["sampling"]["max_tokens"] = MAX_TOKENS
        run = manyvote.run(job, scratch / "run")
        lengths = run.samples(["generated_tokens"])[0].to_numpy()
        log = next(scratch.glob("run/logs/*-driver.log")).read_text()
    found = {int(n): when for when, n in re.findall(r"(\S+) DEBUG Worker (\d+) is ready", log)}
    ready = np.array([datetime.fromisoformat(found[n]).timestamp() for n in range(WORKERS)])
    ready -= ready.min()
    ideal = brentq(lambda end: rates @ np.maximum(end - ready, 0) - lengths.sum(), 0, 1e6)
    took, static = run.summary["time"]["sampling_seconds"], static_makespan(lengths, ready)
    print(f"{len(lengths):,} samples of mean {lengths.mean():.0f} tokens, longest {lengths.max()}")
    print(f"ideal         {ideal:6.1f} s")
    print(f"manyvote      {took:6.1f} s  {took / ideal:.2f}x (target: at most 1.1x)")
    print(f"static split  {static:6.1f} s  {static / ideal:.2f}x")


if __name__ == "__main__":
    main()
