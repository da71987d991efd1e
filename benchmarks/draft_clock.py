"""A model, not a measurement: an AIME-shaped job with and without drafts, on the simulated clock.

    python -m benchmarks.draft_clock [--tokens-per-step 2]

The product's queue and workers draw 30 questions × 64 traces of 20,000 tokens. The engine is a
formula for Qwen3-8B in bfloat16 on an H100. A step reads the weights and the batch's KV cache
once, whatever its rows. Drafts add the drafter's time, and each row's sampling and capture.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.replays import replay_job
from tests.simulated_clock import long_traces, run_simulated

BYTES_A_SECOND, WEIGHT_BYTES, CACHE_BYTES_A_TOKEN = 2.7e12, 16.4e9, 147_456
WORKERS, BATCH, DRAFTS = 8, 32, 3
"""A batch of all ages then holds about the 400,000 tokens that the GPU has room for."""
DRAFTER_SECONDS, ROW_SECONDS = 1e-3, 5e-6
ROW_ARITHMETIC_SECONDS = 2 * 8.2e9 / 600e12
"""A row's matrix products. Below some 200 rows, a GPU does them while it waits for the weights."""
FASTER = 25  # the clock's pace: there are fewer idle calls to simulate
MOST_TIME = 0.55


def job_seconds(rule: str, added_seconds: float, tokens_per_step: float) -> float:
    fixed = WEIGHT_BYTES / BYTES_A_SECOND + added_seconds
    pace = {
        "step_seconds": fixed / tokens_per_step / FASTER,
        "doubling_tokens": fixed * BYTES_A_SECOND / CACHE_BYTES_A_TOKEN,
    }
    with tempfile.TemporaryDirectory() as name:
        job = replay_job(Path(name), long_traces(), 64, None, {"rule": rule}, batch=BATCH, **pace)
        return float(run_simulated(job, f"{name}/run", [0] * WORKERS).seconds * FASTER)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tokens-per-step", type=float, default=2)
    gain, rows = parser.parse_args().tokens_per_step, BATCH * DRAFTS
    added = DRAFTER_SECONDS + rows * ROW_SECONDS
    print(
        f"A model of {WORKERS} H100s, at {gain:g} tokens per step\n\n| stopping rule "
        "| without drafts, s | with drafts | if no arithmetic were hidden |\n|---|---|---|---|"
    )
    shares = {}
    for rule in ("none", "auto"):
        plain = job_seconds(rule, 0, 1)
        shares[rule] = job_seconds(rule, added, gain) / plain
        at_worst = job_seconds(rule, added + rows * ROW_ARITHMETIC_SECONDS, gain) / plain
        print(f"| `{rule}` | {plain:,.0f} | {shares[rule]:.2f}× | {at_worst:.2f}× |", flush=True)
    sys.exit(0 if shares["none"] <= MOST_TIME else f"Missed the target of {MOST_TIME}×.")


if __name__ == "__main__":
    main()
