"""Tokens per second from prompt to Parquet, beside bare vLLM, the peers and `generate`.

    python -m benchmarks.throughput [--model NAME] [--data QUESTIONS] [--rounds 3] [--only ...]

Each contender is a process of its own, and they take turns. All get the same model, prompts, n
and exact token count; manyvote is the real `manyvote run`, with top-10 capture on. Time before
the first prompt and after the last write is reported apart, as start-up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

from benchmarks.contenders import Workload
from benchmarks.contenders.peers import peers_python
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.model.files import fetch_weights
from manyvote.jobs.model.finding import resolve_model
from manyvote.jobs.spec import Job
from manyvote.workers.engines.select import is_cpu_vllm
from manyvote.workers.engines.vllm.arguments import engine_arguments, set_environment
from tests.models import tiny_llama

N = 8
PROGRAMS = {
    "bare vLLM": "bare_vllm",
    "vLLM logprobs=10 to Parquet": "bare_vllm",
    "Ray Data LLM": "ray_data",
    "lm-eval": "harness",
    "generate": "generate",
}
PEERS = {"Ray Data LLM": 1.0, "lm-eval": 1.0}


@dataclass(frozen=True)
class Setup:
    engine: str
    questions: int
    tokens: int
    targets: dict[str, float | None]
    """The least that manyvote's rate should be, as a multiple of each contender's."""
    examples: int = 0


SETUPS = {
    "model": Setup("vllm", 8, 64, {"bare vLLM": 0.95, **PEERS}),
    "one-layer": Setup(
        "vllm", 16, 192, {"bare vLLM": None, "vLLM logprobs=10 to Parquet": 1.2, **PEERS}
    ),
    "few-shot": Setup("transformers", 4, 48, {"generate": 1.5}, examples=5),
}


def made_up_questions(count: int) -> list[dict[str, str]]:
    return [
        {
            "question": f"Shop {i} has {17 + i} boxes with {3 + i % 7} pencils in each. It sells "
            f"{5 + i % 11} pencils in the morning and twice as many in the afternoon. How many "
            "pencils does it have left at the end of the day?",
            "answer": f"It starts with {(start := (17 + i) * (3 + i % 7))} pencils and sells "
            f"{(sold := 3 * (5 + i % 11))}, which leaves {start - sold}.\n#### {start - sold}",
        }
        for i in range(count)
    ]


def make_job(setup: Setup, model: Path, data: str | None, scratch: Path) -> Job:
    if not data:
        data = str(scratch / "questions.json")
        Path(data).write_text(json.dumps(made_up_questions(setup.questions + setup.examples)))
    examples = {"source": data, "count": setup.examples} if setup.examples else []
    return Job.model_validate(
        {
            "model": str(model),
            "data": {"source": data, "limit": setup.questions},
            "prompt": {"examples": examples},
            "sampling": {"n": N, "min_tokens": setup.tokens, "max_tokens": setup.tokens},
            "engine": {"name": setup.engine},
            "workers": {"count": 1},
        }
    )


def timed(command: list[str], log: Path, environment: dict[str, str]) -> float:
    began = time.perf_counter()
    with log.open("wb") as file:
        status = subprocess.run(command, stdout=file, stderr=file, env=environment).returncode
    if status:
        raise RuntimeError(log.read_text()[-3000:])
    return time.perf_counter() - began


def run_ours(job: Job, out: Path, environment: dict[str, str]) -> tuple[int, float, float]:
    (out / "job.json").write_text(job.model_dump_json(exclude_unset=True))
    command = [sys.executable, "-m", "manyvote", "run", f"{out}/job.json", "--out", f"{out}/run"]
    wall = timed(command, out / "log", environment)
    manifest = json.loads((out / "run/run.json").read_text())
    assert manifest["engine"]["capture"] == "raw_logits"
    tokens = json.loads((out / "run/summary.json").read_text())["generated_tokens"]
    return tokens, manifest["sampling_seconds"], wall


def run_other(name: str, work: Workload, environment: dict[str, str]) -> tuple[int, float, float]:
    out = Path(work.out)
    (out / "work.json").write_text(json.dumps(asdict(work)))
    python = peers_python() if name in PEERS else sys.executable
    command = [python, "-m", f"benchmarks.contenders.{PROGRAMS[name]}", f"{out}/work.json"]
    wall = timed(command, out / "log", environment | {"HF_HUB_OFFLINE": "1"})
    result = json.loads((out / "result.json").read_text())
    return result["tokens"], result["seconds"], wall


def workload(job: Job, run: Path) -> Workload:
    """The prompts that manyvote rendered, and the engine arguments that it used."""
    assert job.model
    questions = pq.read_table(run / "questions").to_pydict()
    model, cpu = resolve_model(job), is_cpu_vllm()
    set_environment(EngineConfig.of(job), cpu)
    engine = engine_arguments(EngineConfig.of(job), model, Path(job.model), cpu)
    del engine["worker_extension_cls"]
    engine["max_model_len"] = json.loads((run / "run.json").read_text())["engine"]["context"]
    prompts, ids, sampling = questions["prompt"], questions["prompt_token_ids"], job.sampling
    return Workload(
        job.model, prompts, ids, N, sampling.max_tokens, sampling.temperature, engine, ""
    )


def run_setup(
    setup: Setup, job: Job, rounds: int, scratch: Path
) -> dict[str, list[tuple[float, ...]]]:
    """For each contender and round: tokens per second, and the other seconds."""
    results: dict[str, list[tuple[float, ...]]] = {
        name: [] for name in ("manyvote", *setup.targets)
    }
    plain, work = dict(os.environ), None
    for _ in range(rounds):
        for name, figures in results.items():
            out = Path(tempfile.mkdtemp(dir=scratch))
            if name == "manyvote":
                tokens, seconds, wall = run_ours(job, out, plain)
                work = work or workload(job, out / "run")
            else:
                assert work
                mine = replace(work, out=str(out), logprobs=10 if "logprobs" in name else None)
                try:
                    tokens, seconds, wall = run_other(name, mine, dict(os.environ))
                except RuntimeError as error:
                    print(f"{name} did not run:\n{error}", file=sys.stderr)
                    continue
            assert tokens == setup.questions * N * setup.tokens, f"{name} drew {tokens} tokens"
            figures.append((tokens / seconds, wall - seconds))
            print(f"{name}: {tokens / seconds:.0f} tokens/s", file=sys.stderr, flush=True)
    os.environ.clear()
    os.environ.update(plain)
    return results


def print_table(setup: Setup, results: dict[str, list[tuple[float, ...]]]) -> bool:
    ours, met = median(rate for rate, _ in results["manyvote"]), True
    print("| | tokens/s | range | start-up, s | manyvote is | target |\n|---|---|---|---|---|---|")
    for name, figures in results.items():
        target = setup.targets.get(name)
        if not figures:
            print(f"| {name} | did not run | | | | |")
            met = met and not target
            continue
        rates, others = zip(*figures, strict=True)
        ratio = ours / median(rates)
        met = met and ratio >= (target or 0)
        verdict = f"{target}×, {'met' if ratio >= target else 'MISSED'}" if target else ""
        ahead = "" if name == "manyvote" else f"{ratio:.2f}×"
        print(
            f"| {name} | {median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f} "
            f"| {median(others):.0f} | {ahead} | {verdict} |"
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", help="a file of questions and answers; default: made-up ones")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--against", nargs="*", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--scale", type=float, help="times the questions; default: 64 on a GPU")
    parser.add_argument("--threads", type=int, help="of each engine; default: half the cores")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads or max(1, (os.cpu_count() or 1) // 2))
    os.environ.pop("RAY_ADDRESS", None)
    met = True
    for name in args.only:
        setup, tiny = SETUPS[name], name == "one-layer"
        scale = args.scale or (1 if is_cpu_vllm() or setup.engine != "vllm" else 64)
        setup = replace(
            setup,
            questions=max(1, round(setup.questions * scale)),
            targets={other: x for other, x in setup.targets.items() if other in args.against},
        )
        model = tiny_llama() if tiny else fetch_weights(args.model, None, "--model")
        with tempfile.TemporaryDirectory() as scratch:
            job = make_job(setup, model, args.data, Path(scratch))
            results = run_setup(setup, job, args.rounds, Path(scratch))
        print(
            f"\n{'A one-layer model' if tiny else args.model} on {setup.engine}: {setup.questions} "
            f"questions × {N} samples × {setup.tokens} tokens, {setup.examples}-shot, "
            f"medians of {args.rounds}\n"
        )
        met &= print_table(setup, results)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
