"""pass@k and the vote on recorded HumanEval samples, each run in the sandbox.

    python -m benchmarks.code DATA

DATA is a folder that holds humaneval-codegen16b.jsonl.gz. Exits 1 if a score misses its target.
"""

import sys
import tempfile
import time
from pathlib import Path

import manyvote
from manyvote.cluster.pipeline.revote import revote

REFERENCE = {"pass@1": (22.12, 0.1), "pass@10": (50.38, 0.3), "pass@100": (73.78, 0.7)}
"""In points, each with how far off it may be."""
LEAST_VOTE = 40


def main(data: str) -> int:
    source = next(Path(data).glob("**/humaneval-codegen16b.jsonl.gz"))
    with tempfile.TemporaryDirectory() as out:
        began = time.monotonic()
        revote(str(source), ["answers.kind=code", "answers.execute=true"], out)
        print(f"{time.monotonic() - began:.0f} s")
        rows = manyvote.table(out, [*REFERENCE, "vote"]).rows
    scores = {row["metric"]: 100 * row["value"] for row in rows}
    for metric, (expected, tolerance) in REFERENCE.items():
        print(f"{metric} {scores[metric]:.2f} (target: {expected} ± {tolerance})")
    print(f"vote {scores['vote']:.2f} (target: at least {LEAST_VOTE})")
    close = all(abs(scores[metric] - to) <= by for metric, (to, by) in REFERENCE.items())
    return int(not close or scores["vote"] < LEAST_VOTE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if sys.argv[1:] else __doc__)
