"""Run the benchmarks one after another. This is `make bench`.

    python -m benchmarks [--model NAME] [--rounds 3] [--recorded FILE ...]

A step that misses its target, or breaks, stops no other. The last lines list every step, and the
exit status is 1 if any of them failed.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path


def steps(options: argparse.Namespace, demo: str) -> Iterator[list[str]]:
    """Yield each step's module and arguments. Two steps read a run of the demo in `demo`."""
    model, rounds = ["--model", options.model], ["--rounds", str(options.rounds)]
    for name in ("capture", "draft_step", "draft_clock", "transport"):
        yield [f"benchmarks.{name}"]
    for name in ("throughput", "speculation", "reload", "sweep", "first_token"):
        yield [f"benchmarks.{name}", *model, *rounds]
    if not options.gpu:
        yield ["benchmarks.speculation", *model, "--official"]
    yield ["benchmarks.session", *model]
    yield ["manyvote", "run", "demo", f"model={options.model}", "engine.name=vllm", "--out", demo]
    yield ["benchmarks.worker_path", demo]
    for recorded in (demo, *options.recorded):
        yield ["benchmarks.drafts", recorded]
    if files := [recorded for recorded in options.recorded if Path(recorded).is_file()]:
        yield ["benchmarks.pilot", *files]
    for name in ("memory_in_flight", "revote", "growth", "driver", "sharing", "tools", "labelling"):
        yield [f"benchmarks.{name}"]
    yield ["benchmarks.labelling", *model]
    yield ["benchmarks.report"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3, help="of each comparison with a peer")
    parser.add_argument("--recorded", nargs="*", default=[], help="files, or run folders")
    parser.add_argument("--gpu", action="store_true", help="vLLM's official wheel is installed")
    options = parser.parse_args()
    lines, failed = [], 0
    with tempfile.TemporaryDirectory() as demo:
        for step in steps(options, demo):
            print(f"\n== python -m {shlex.join(step)}", flush=True)
            began = time.monotonic()
            status = subprocess.run([sys.executable, "-m", *step]).returncode
            minutes = (time.monotonic() - began) / 60
            failed += bool(status)
            lines.append(f"{'FAILED' if status else 'ok':6} {minutes:5.1f} min  {shlex.join(step)}")
    print("", *lines, sep="\n")
    sys.exit(f"{failed} of {len(lines)} steps missed a target or broke." if failed else 0)


if __name__ == "__main__":
    main()
