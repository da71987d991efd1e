"""From `manyvote run` to its first token, beside Ray's start and then the engine's.

    python -m benchmarks.first_token [--model NAME] [--rounds 3]

The other side is a script that starts Ray, builds vLLM's `AsyncLLM` in its own process, both with
our arguments, and draws one token. Ours is timed to the moment that a one-token sample is in the
run folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from manyvote.cluster.ray.connection import private_environment
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.model.files import fetch_weights
from manyvote.jobs.model.finding import resolve_model
from manyvote.jobs.spec import Job
from manyvote.workers.engines.select import is_cpu_vllm
from manyvote.workers.engines.vllm.arguments import engine_arguments, set_environment
from tests.replays import Driver

BARE = """
import asyncio, json, os, sys, time

async def main():
    import ray
    ray.init(address="local", include_dashboard=False, object_store_memory=256 << 20)
    os.environ["HOME"] = os.environ["MANYVOTE_REAL_HOME"]
    from vllm import AsyncEngineArgs, SamplingParams
    from vllm.v1.engine.async_llm import AsyncLLM
    llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**json.loads(sys.argv[1])))
    async for _ in llm.generate("1 + 1?", SamplingParams(max_tokens=1), "0"):
        print("FIRST", time.time(), flush=True)
    llm.shutdown()
    ray.shutdown()

if __name__ == "__main__":
    asyncio.run(main())
"""


def ours(job: Job, scratch: Path, environment: dict[str, str]) -> float:
    started = time.time()
    with Driver(
        scratch, job.model_dump(exclude_unset=True), scratch / "run", env=environment
    ) as driver:
        driver.finish(seconds=3600)
    return next(scratch.glob("run/samples/*")).stat().st_mtime - started


def bare(arguments: dict[str, object], scratch: Path) -> float:
    (scratch / "bare.py").write_text(BARE)
    command = [sys.executable, scratch / "bare.py", json.dumps(arguments)]
    environment, started = os.environ | private_environment(scratch), time.time()
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return float(output.stdout.partition("FIRST")[2].split()[0]) - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    options, plain = parser.parse_args(), dict(os.environ)
    weights = fetch_weights(options.model, None, "model")
    with tempfile.TemporaryDirectory() as name:
        Path(name, "q.jsonl").write_text('{"question": "1 + 1?"}\n')
        job = Job.model_validate(
            {
                "model": str(weights),
                "data": {"source": f"{name}/q.jsonl"},
                "sampling": {"n": 1, "max_tokens": 1},
                "engine": {"name": "vllm"},
                "workers": {"count": 1},
            }
        )
        model, cpu = resolve_model(job), is_cpu_vllm()
        set_environment(EngineConfig.of(job), cpu)
        arguments = engine_arguments(EngineConfig.of(job), model, weights, cpu)
        del arguments["worker_extension_cls"]
        rounds = [
            (
                ours(job, Path(tempfile.mkdtemp(dir=name)), plain),
                bare(arguments, Path(tempfile.mkdtemp(dir=name))),
            )
            for _ in range(options.rounds)
        ]
    mine, theirs = map(median, zip(*rounds, strict=True))
    print(f"manyvote {mine:.1f} s; Ray, then the engine {theirs:.1f} s")
    print(f"{mine / theirs:.2f}x (target: at most 1.1x)")


if __name__ == "__main__":
    main()
