"""What a sweep costs beside one cell, beside a bare script, and beside full votes run in turn.

    python -m benchmarks.sweep [cells] [suite] [simulated] [--model NAME] [--data QUESTIONS]

`cells` and `suite` time whole processes on real vLLM, start-up included, and the contenders take
turns. `simulated` runs the product's scheduling under a simulated clock. Exits with 1 on a miss.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.long_traces import PACES, STEP
from benchmarks.throughput import N, made_up_questions, run_other, timed, workload
from manyvote import open_run
from manyvote.jobs.model.files import fetch_weights
from manyvote.workers.engines.select import is_cpu_vllm
from tests.replays import replay_job
from tests.simulated_clock import long_traces, run_simulated, run_together

TWELVE_CELLS, BESIDE_BARE, BESIDE_FULL_VOTES = 1.8, 1.05, 0.4


def run_sweep(
    options: argparse.Namespace, folder: Path, sets: int, size: int, n: int, tokens: int
) -> float:
    """Seconds for a cell on each of `sets` data sets. They share no sample."""
    rows = made_up_questions(sets * size)
    if options.data:
        rows = list(map(json.loads, options.data.read_text().splitlines()))
    sources = [folder / f"set{number:02d}.json" for number in range(sets)]
    for number, source in enumerate(sources):
        source.write_text(json.dumps(rows[number * size : (number + 1) * size]))
    job: dict[str, Any] = {
        "model": str(fetch_weights(options.model, None, "--model")),
        "sampling": {"n": n, "min_tokens": tokens, "max_tokens": tokens},
        "engine": {"name": "vllm"},
        "workers": {"count": 1},
        "data": {"source": str(sources[0])},
    }
    if sets > 1:
        job["sweep"] = {"data.source": list(map(str, sources))}
    (folder / "job.json").write_text(json.dumps(job))
    command = [sys.executable, "-m", "manyvote", "run", f"{folder}/job.json"]
    seconds = timed([*command, "--out", f"{folder}/out"], folder / "log", options.environment)
    summaries = [json.loads(path.read_text()) for path in folder.glob("out/**/summary.json")]
    assert [s["generated_tokens"] for s in summaries] == [size * n * tokens] * sets
    return seconds


def report(what: str, ours: list[float], theirs: list[float], target: float) -> bool:
    ratio = median(ours) / median(theirs)
    mine, other = (f"{median(t):.1f} s ({min(t):.1f} to {max(t):.1f})" for t in (ours, theirs))
    verdict = "met" if ratio <= target else "MISSED"
    print(f"| {what} | {mine} | {other} | {ratio:.2f}× | {target}×, {verdict} |", flush=True)
    return ratio <= target


def cells(options: argparse.Namespace, scratch: Path) -> bool:
    times: dict[int, list[float]] = {12: [], 1: []}
    for _ in range(options.rounds):
        for count, seconds in times.items():
            seconds.append(run_sweep(options, Path(tempfile.mkdtemp(dir=scratch)), count, 2, 2, 8))
    return report("12 tiny cells, beside one", times[12], times[1], TWELVE_CELLS)


def suite(options: argparse.Namespace, scratch: Path) -> bool:
    size, ours, work = options.questions or (8 if is_cpu_vllm() else 512), [], None
    theirs: dict[str, list[float]] = {"bare vLLM": [], "lm-eval": []}
    for _ in range(options.rounds):
        ours.append(run_sweep(options, out := Path(tempfile.mkdtemp(dir=scratch)), 5, size, N, 64))
        if not work:
            runs = sorted(path.parent for path in out.glob("out/*/run.json"))
            each = [workload(open_run(run).job, run) for run in runs]
            prompts = [prompt for one in each for prompt in one.prompts]
            ids = [prompt for one in each for prompt in one.prompt_token_ids]
            work = replace(each[0], prompts=prompts, prompt_token_ids=ids, data_sets=5)
        for name, seconds in theirs.items():
            mine = replace(work, out=tempfile.mkdtemp(dir=scratch))
            tokens, _, wall = run_other(name, mine, dict(os.environ))
            assert tokens == 5 * size * N * 64
            seconds.append(wall)
    bare = report("five data sets, beside bare vLLM", ours, theirs["bare vLLM"], BESIDE_BARE)
    return report("five data sets, beside lm-eval", ours, theirs["lm-eval"], 1) and bare


def simulated(options: argparse.Namespace, scratch: Path) -> bool:
    met = True
    for pace, args in PACES.items():
        ours, theirs = [], []
        for first in range(0, 5 * options.rounds, 5):
            jobs, full = {}, 0.0
            for seed in range(first, first + 5):
                folder = Path(tempfile.mkdtemp(dir=scratch))
                rows = long_traces(seed=seed)
                job = replay_job(folder, rows, batch=128, step_seconds=STEP, **args)
                full += run_simulated(job, folder / "full", [0] * 8).seconds
                jobs[folder / "auto"] = job | {"stopping": {"rule": "auto"}}
            outcomes = run_together(jobs, [0] * 8)
            assert not any(outcome.plan.samples for outcome in outcomes)
            ours.append(max(outcome.seconds for outcome in outcomes))
            theirs.append(full)
        what = f"five cells under `auto`, beside full votes in turn; {pace} step time"
        met &= report(what, ours, theirs, BESIDE_FULL_VOTES)
    return met


def main() -> None:
    sections = {section.__name__: section for section in (cells, suite, simulated)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sections", nargs="*", choices=[[], *sections])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, help="JSON Lines of questions; default: made-up ones")
    parser.add_argument("--questions", type=int, help="in each data set of the suite")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // 2))
    os.environ.pop("RAY_ADDRESS", None)
    options.environment = dict(os.environ)  # before the contenders' engine variables are added
    print("| | the sweep | the other | ratio | target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        chosen = options.sections or sections
        if missed := [name for name in chosen if not sections[name](options, Path(scratch))]:
            sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
