"""Real vLLM with and without drafts: the same samples, and at what speed.

    python -m benchmarks.speculation [--model NAME] [--data QUESTIONS] [--rounds 3] [--official]

An engine for each `engine.speculation` stays loaded, and they take turns. Each round has new
questions, so a drafter knows only what a running job would have taught it. Samples end by
themselves, and a new one starts as each ends. With `--official`, the engine is the official wheel's
GPU runner under Triton's interpreter, whose speed means nothing.
Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.throughput import made_up_questions
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.model.files import fetch_weights
from manyvote.jobs.model.finding import resolve_model
from manyvote.jobs.sample import Prompt, Sample, sample_seed
from manyvote.jobs.spec import Job
from manyvote.workers.engines import Engine, start_engine
from manyvote.workers.engines.protocol import Request, Settings
from tests.official_vllm import official_environment

MODES = "off", "auto", "siblings"
LEAST_TOKENS_PER_STEP, LARGEST_ERROR = 1.3, 1e-3
INSTRUCTION = "\nReason step by step, and put your final answer in \\boxed{}."


@dataclass(frozen=True)
class Shape:
    in_flight: int
    questions: int
    n: int
    target: float
    """The least speed of `auto`, as a multiple of that of `off`."""


SHAPES = {4: Shape(4, 3, 4, 1.15), 64: Shape(64, 10, 8, 0.97)}
INTERPRETED = Shape(4, 1, 4, 0)


@dataclass
class Results:
    seconds: list[float] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(request.tokens_made for request in self.requests)

    @property
    def tokens_per_step(self) -> float:
        return self.tokens / (self.tokens - sum(request.drafts_kept for request in self.requests))


async def draw(engine: Engine, requests: list[Request], in_flight: int, into: Results) -> None:
    slots = asyncio.Semaphore(in_flight)

    async def one(request: Request) -> Sample:
        async with slots:
            return await engine.generate(request)

    began = time.perf_counter()
    into.samples += await asyncio.gather(*map(one, requests))
    into.seconds.append(time.perf_counter() - began)
    into.requests += requests


def largest_error(model: torch.nn.Module, results: Results) -> float:
    """Compare the first samples' captured logits with those of a plain forward pass."""
    errors = []
    for request, sample in zip(results.requests[:4], results.samples, strict=False):
        prompt, got = list(request.prompt.token_ids or ()), sample.tokens
        with torch.no_grad():
            logits = model(torch.tensor([prompt + got["token_ids"][:-1].tolist()])).logits
        logits = logits[0, len(prompt) - 1 :]
        errors.append(np.abs(logits.topk(10).values.numpy() - got["top_logits"]).max())
        errors.append(np.abs(logits.logsumexp(1).numpy() - got["logsumexp"]).max())
    return float(max(errors))


def report(shape: Shape, by_mode: dict[str, Results], model: torch.nn.Module) -> bool:
    off, met = by_mode["off"], True
    for mode, results in by_mode.items():
        pairs = zip(results.samples, off.samples, strict=True)
        equal = sum(np.array_equal(a.tokens["token_ids"], b.tokens["token_ids"]) for a, b in pairs)
        ratios = [plain / own for plain, own in zip(off.seconds, results.seconds, strict=True)]
        error, speed = largest_error(model, results), median(ratios)
        is_met = equal == len(off.samples) and error <= LARGEST_ERROR
        is_met &= mode != "auto" or speed >= shape.target
        is_met &= mode != "siblings" or results.tokens_per_step >= LEAST_TOKENS_PER_STEP
        print(
            f"| {shape.in_flight} | `{mode}` | {results.tokens / sum(results.seconds):.0f} "
            f"| {speed:.2f}× | {min(ratios):.2f} to {max(ratios):.2f} "
            f"| {results.tokens_per_step:.2f} | {equal} of {len(off.samples)} | {error:.0e} "
            f"| {'met' if is_met else 'MISSED'} |",
            flush=True,
        )
        met &= is_met
    return met


async def measure(args: argparse.Namespace) -> bool:
    folder = fetch_weights(args.model, None, "--model")
    sampling = {"max_tokens": args.max_tokens}
    common = {"model": str(folder), "data": {"source": "unused"}, "sampling": sampling}
    engine_args = {"dtype": "float32", "kv_cache_memory_bytes": 1 << 30}
    if args.official:
        extension = "tests.workers.engines.interpreted.Extension"
        engine_args |= {"max_num_seqs": 4, "worker_extension_cls": extension}
    engine = {"name": "vllm", "args": engine_args}
    jobs = {mode: Job(**common, engine=engine | {"speculation": mode}) for mode in args.modes}
    engines = {mode: await start_engine(EngineConfig.of(job)) for mode, job in jobs.items()}
    settings, tokenizer = Settings.of(jobs["off"]), resolve_model(jobs["off"]).tokenizer
    rows = map(json.loads, args.data.open()) if args.data else made_up_questions(1000)
    questions, outcomes = enumerate(row["question"] for row in rows), {}

    def next_prompt() -> Prompt:
        row, question = next(questions)
        turn = [{"role": "user", "content": question + INSTRUCTION}]
        ids = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
        return Prompt(row, str(row), ids)

    for each in engines.values():
        await each.prepare(settings)
    for shape in [INTERPRETED] if args.official else map(SHAPES.__getitem__, args.in_flight):
        outcomes[shape] = {mode: Results() for mode in engines}
        for _ in range(args.rounds):
            prompts = [next_prompt() for _ in range(shape.questions)]
            for mode, each in engines.items():
                requests = [
                    Request(prompt, settings, index, sample_seed(0, prompt.question_id, index))
                    for prompt in prompts
                    for index in range(shape.n)
                ]
                await draw(each, requests, shape.in_flight, outcomes[shape][mode])
    for each in engines.values():
        await each.close()
    print(
        "\n| in flight | speculation | tokens/s | speed | range | tokens per step "
        "| samples equal to `off` | largest logit error | targets |\n" + "|---" * 9 + "|"
    )
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return all([report(shape, by_mode, model) for shape, by_mode in outcomes.items()])  # noqa: C419


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, help="JSON Lines of questions; default: made-up ones")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, default=200)
    parser.add_argument("--in-flight", type=int, nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="`off` first")
    parser.add_argument("--threads", type=int, help="of each engine; default: half the cores")
    parser.add_argument("--official", action="store_true")
    args = parser.parse_args()
    if args.official and "TRITON_INTERPRET" not in os.environ:
        with tempfile.TemporaryDirectory() as scratch:
            again = [sys.executable, "-m", "benchmarks.speculation", *sys.argv[1:]]
            sys.exit(subprocess.run(again, env=official_environment(Path(scratch))).returncode)
    if args.official:
        args.modes, args.rounds, args.max_tokens = ["off", "siblings"], 1, 64
    os.environ["OMP_NUM_THREADS"] = str(args.threads or max(1, (os.cpu_count() or 1) // 2))
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    sys.exit(0 if asyncio.run(measure(args)) else 1)


if __name__ == "__main__":
    main()
