"""What the Python tool costs: a new interpreter's first call, its memory, and a job's speed.

    python -m benchmarks.tools [--seconds 40] [--batch 64] [--turn-tokens 50]

The job replays samples of five turns at 10 ms a token, once as they are and once with their four
calls run. Each call sleeps for 0.2 s. An engine that waited for them would keep 76% of its speed at
the default turn length.

The first call factors a number and expands a cube with SymPy, and sums an array with NumPy. Memory
is the processes' proportional set size, without the kernel's page tables.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import psutil

import manyvote
from manyvote.jobs.sandbox.interpreters import Interpreter, InterpreterPool
from manyvote.jobs.spec.sections.answers import AnswersSpec
from tests.replays import replay_job

INTERPRETERS, N, CALLS, STEP = 400, 8, 4, 0.01
FIRST_CALL = """import numpy as np, sympy
x = sympy.Symbol("x")
print(sympy.factorint(360), sympy.expand((x + 1) ** 3), np.arange(10).sum())"""
TURN = "Let me work it out.\n```python\nimport time\ntime.sleep(0.2)\n7\n```\n"


async def interpreters() -> None:
    spec = AnswersSpec()
    pool = InterpreterPool(spec)
    began = time.monotonic()
    await pool.warm_up()
    print(f"warming up            {time.monotonic() - began:6.1f} s, once for a worker")
    seconds = []
    for seed in range(INTERPRETERS):
        began = time.monotonic()
        output, _ = await Interpreter(pool, spec, seed).run(FIRST_CALL)
        seconds.append(time.monotonic() - began)
        assert output.endswith(" 45\n"), output
    processes = psutil.Process().children(recursive=True)
    held = sum(process.memory_full_info().pss for process in processes) / 2**20
    pool.close()
    median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
    print(
        f"first call            {1000 * median:6.0f} ms, 99% within {1000 * slow:.0f} (target: 100)"
    )
    alive = (len(processes) - 2) // 2
    print(f"{alive} live interpreters {held:6.0f} MiB, {held / alive:.1f} each")


def tokens_per_second(arguments: argparse.Namespace, tools: list[str]) -> float:
    """Return the speed of a replayed job on one worker.

    By default the job has 1,024 samples and 64 slots, and makes about 100 calls a second. On 2
    cores of an AMD EPYC, `--batch 256 --turn-tokens 100 --seconds 20` asks for twice as many calls,
    and keeps 49% of its speed. `--batch 256 --turn-tokens 400` keeps 78%, since all 256 samples
    start an interpreter in the same instant.
    """
    tokens = (CALLS + 1) * arguments.turn_tokens
    questions = round(arguments.seconds * arguments.batch / (STEP * tokens * N))
    last = "So the answer is 7.".ljust(len(TURN))
    sample = {"samples": [f"{TURN}```output\n7\n```\n" * CALLS + last] * N, "tokens": [tokens] * N}
    rows = [
        {"id": f"q{row}", "question": f"{row}?", "gold": "7"} | sample for row in range(questions)
    ]
    with tempfile.TemporaryDirectory() as name:
        pace = {"batch": arguments.batch, "step_seconds": STEP, "synthetic_logits": True}
        job = replay_job(Path(name), rows, workers={"count": 1}, **pace)
        job["sampling"]["tools"], job["answers"] = tools, {"execute": True}
        summary = manyvote.run(job, Path(name) / "run").summary
    assert summary["accuracy"] == 1 and summary.get("tool_calls_per_sample", CALLS) == CALLS
    return float(summary["time"]["tokens_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="each run's rough length")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--turn-tokens", type=int, default=50)
    arguments = parser.parse_args()
    asyncio.run(interpreters())
    plain, with_tool = (tokens_per_second(arguments, tools) for tools in ([], ["python"]))
    print(f"without the tool      {plain:6.0f} tokens/s")
    print(f"with it               {with_tool:6.0f} tokens/s, {with_tool / plain:.1%} (target: 90%)")


if __name__ == "__main__":
    main()
