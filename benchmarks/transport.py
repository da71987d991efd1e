"""What a token costs on its way from vLLM's sampler to a finished sample, with and without capture.

    python -m benchmarks.transport [--rows 1024] [--steps 100] [--rounds 5]

The official 0.35 wheel's own scheduler takes made-up sampler output, and its own encoder, decoder
and output processor carry it on, as between the engine's process and the worker. It counts CPU
time. The socket, the model and the scheduling of the next step are left out.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from tests.official_vllm import official_environment, plan_kv_cache

K, MOST, LEAST = 10, 2.5, 3
STAGES = ("scheduler", "encode", "decode", "worker")
NONE, CAPTURE = "no capture", "capture, top 10"
FALLBACK, THEIRS = "`logprobs=10`, our output hook", "`logprobs=10`, flat, vLLM's own processor"


def make_scheduler(rows: int) -> Any:
    from vllm import AsyncEngineArgs
    from vllm.v1.structured_output import StructuredOutputManager

    from tests.models import tiny_llama

    config = AsyncEngineArgs(
        model=str(tiny_llama()),
        max_num_seqs=rows,
        max_num_batched_tokens=16 * rows,
        block_size=32,
        enable_prefix_caching=False,
        async_scheduling=False,
    ).create_engine_config()
    cache = plan_kv_cache(config, rows << 20)
    config.cache_config.num_gpu_blocks = cache.num_blocks
    kind = config.scheduler_config.get_scheduler_cls()
    return kind(config, cache, StructuredOutputManager(config), 32, collect_stats=True)


def one_round(mode: str, scheduler: Any, rows: int, steps: int) -> Counter[str]:
    """Microseconds per token in each stage."""
    import torch
    from vllm.v1.engine import EngineCoreOutputs, EngineCoreRequest
    from vllm.v1.engine.input_processor import InputProcessor
    from vllm.v1.engine.output_processor import OutputProcessor
    from vllm.v1.outputs import LogprobsTensors, ModelRunnerOutput
    from vllm.v1.request import Request as Scheduled
    from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

    from manyvote.jobs.model.finding import resolve_model
    from manyvote.jobs.sample import Prompt
    from manyvote.jobs.spec import Job
    from manyvote.workers.engines.decoding.partial_sample import WHOLE_VOCABULARY, PartialSample
    from manyvote.workers.engines.decoding.stop_and_ban import StopsAndBans
    from manyvote.workers.engines.protocol import Request, Settings
    from manyvote.workers.engines.vllm.arguments import sampling_params
    from manyvote.workers.engines.vllm.output_hook import OutputHook
    from manyvote.workers.engines.vllm.sampler import StepCapture

    model = scheduler.vllm_config.model_config.model
    job = Job(model=model, data={"source": "unused"}, sampling={"max_tokens": steps})
    stops = StopsAndBans(job.sampling, resolve_model(job), None)
    settings = Settings(job.sampling, 0 if mode == NONE else K)
    processor, partials = OutputProcessor(None, collect_stats=True), []
    hook = None if mode == THEIRS else OutputHook(processor)
    for row in range(rows):
        partials.append(PartialSample(Request(Prompt(row, "", [5]), settings, 0, 0), stops))
        logprobs = {NONE: None, CAPTURE: 0}.get(mode, K)
        params = sampling_params(stops, seed=row, max_tokens=steps, logprobs=logprobs)
        params.flat_logprobs = mode == THEIRS
        name = hook.open(partials[-1]) if hook else str(row)
        request = EngineCoreRequest(name, [5], None, params, None, 0.0, None, None, None)
        InputProcessor.assign_request_id(request)
        processor.add_request(request, None)
        scheduler.add_request(Scheduled.from_engine_core_request(request, None))

    encoder, decoder, seconds = MsgpackEncoder(), MsgpackDecoder(EngineCoreOutputs), Counter[str]()

    @contextmanager
    def timed(stage: str) -> Iterator[None]:
        began = time.process_time()
        yield
        seconds[stage] += time.process_time() - began

    for _ in range(steps):
        scheduled = scheduler.schedule()
        names = list(scheduled.num_scheduled_tokens)
        ids = torch.randint(20, 49_152, (rows, K + 1))
        scores = -torch.rand(rows, K + 1 + len(WHOLE_VOCABULARY) * (mode == CAPTURE))
        sampled, narrow, ranks = ids[:, :1].tolist(), ids.int(), ids[:, 0].contiguous()
        with timed("scheduler"):
            if mode == CAPTURE:
                lists = StepCapture(narrow, scores, list(names)).tolists()
            else:
                lists = None if mode == NONE else LogprobsTensors(ids, scores, ranks).tolists()
            output = ModelRunnerOutput(names, sampled, lists)
            (message,) = scheduler.update_from_output(scheduled, output).values()
        with timed("encode"):
            frames = [bytes(frame) for frame in encoder.encode(message)]
        with timed("decode"):
            outputs = decoder.decode(frames).outputs
        with timed("worker"):
            for start in range(0, len(outputs), 128):  # as vLLM's output handler does
                processor.process_outputs(outputs[start : start + 128], 1.0, None)
    assert not processor.has_unfinished_requests()
    if hook:
        with timed("worker"):
            samples = [partial.finish() for partial in partials]
        assert all(sample.generated_tokens == steps for sample in samples)
        assert mode == NONE or all(s.tokens["top_ids"].shape == (steps, K) for s in samples)
    return Counter({stage: seconds[stage] / rows / steps * 1e6 for stage in STAGES})


def measure(rows: int, steps: int, rounds: int) -> bool:
    scheduler, modes = make_scheduler(rows), (NONE, CAPTURE, FALLBACK, THEIRS)
    for mode in modes:
        one_round(mode, scheduler, rows, 2)
    gc.freeze()  # as both of the engine's processes do
    taken = [{m: one_round(m, scheduler, rows, steps) for m in modes} for _ in range(rounds)]
    costs = {m: {s: median(each[m][s] for each in taken) for s in STAGES} for m in modes}
    # The scheduler's own bookkeeping is no part of a message, and would flatter the first ratio.
    path = {m: sum(costs[m].values()) - costs[NONE]["scheduler"] for m in modes}
    print(f"| µs per token, {rows:,} rows | {' | '.join(STAGES)} | messages |\n" + "|---" * 6 + "|")
    for mode, stages in costs.items():
        print(f"| {mode} | {' | '.join(f'{x:.1f}' for x in (*stages.values(), path[mode]))} |")
    more, less = path[CAPTURE] / path[NONE], min(path[FALLBACK], path[THEIRS]) / path[CAPTURE]
    in_worker = costs[CAPTURE]["decode"] + costs[CAPTURE]["worker"]
    print(
        f"\nCapture costs {more:.2f}× no capture (target: at most {MOST}×), and is {less:.1f}× "
        f"cheaper than the cheaper `logprobs=10` (target: at least {LEAST}×). The worker's event "
        f"loop takes {1e6 / in_worker:,.0f} tokens per CPU second."
    )
    return more <= MOST and less >= LEAST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if os.environ.get("VLLM_TARGET_DEVICE") == "cpu":
        sys.exit(0 if measure(args.rows, args.steps, args.rounds) else 1)
    with tempfile.TemporaryDirectory() as scratch:
        environment = official_environment(Path(scratch)) | {"VLLM_LOGGING_LEVEL": "CRITICAL"}
        command = [sys.executable, "-m", "benchmarks.transport", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=environment).returncode)


if __name__ == "__main__":
    main()
