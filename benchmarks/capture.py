"""The capture's kernel: its figures in bfloat16 against float64, and its time beside a decode step.

    python -m benchmarks.capture [--vocabularies 151936 262144] [--rows 256 1024]

It needs torch, triton and numpy alone, and no model. The step is that of a model of Qwen3-8B's
shape with random weights, 256 tokens of context a row, and a Gumbel draw. Longer contexts make a
step slower, and leave the capture as it is. Without a GPU the kernel is checked on a few rows
under Triton's interpreter, and no time is given.
"""

import argparse
import itertools
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from types import ModuleType

import torch
from torch import Tensor
from torch.nn import functional

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
K, TOLERANCE = 10, 1e-3
HIDDEN, INNER, LAYERS = (4096, 12_288, 36) if ON_GPU else (512, 512, 1)
HEAD, QUERIES_A_KEY, CONTEXT = 128, 4, 256


def engines_module(name: str) -> ModuleType:
    """By way of a bare package, as the real one's `__init__` imports the rest of manyvote."""
    package = sys.modules.setdefault("engines", ModuleType("engines"))
    package.__path__ = [str(Path(__file__).parents[1] / "workers" / "engines")]
    return import_module(f"engines.{name}")


def made_up_logits(rows: int, size: int) -> Tensor:
    """Flat rows and peaked ones, some with tokens ruled out, cut from a padded matrix as vLLM's."""
    logits = torch.randn(rows, size + 64, device=DEVICE)[:, :size].mul_(3)
    logits[::2, torch.randint(size, (5,), device=DEVICE)] += 22
    logits[::3, 40:200] = -torch.inf
    padded = torch.empty(rows, size + 64, device=DEVICE, dtype=torch.bfloat16)
    return padded[:, :size].copy_(logits)


def largest_error(logits: Tensor, temperatures: Tensor, ids: Tensor, scores: Tensor) -> float:
    """Infinite unless the top k are exact."""
    errors = []
    for some in torch.arange(len(logits), device=DEVICE).split(64):
        exact, got = logits[some].double(), scores[some].double()
        named = torch.equal(got[:, : K + 1], exact.gather(1, ids[some].long()))
        if not (named and torch.equal(got[:, 1 : K + 1], exact.topk(K).values)):
            return torch.inf
        figures = (
            exact.logsumexp(1),
            torch.special.entr(exact.softmax(1)).sum(1),
            exact.where(exact.isfinite(), torch.nan).nanmean(1),
            (exact / temperatures[some, None]).logsumexp(1),
        )
        errors.append((got[:, K + 1 :] - torch.stack(figures, 1)).abs().max())
    return float(torch.stack(errors).max())


def decode_step(
    samples: int, size: int, context: int = CONTEXT, width: int = 1
) -> Callable[[], Tensor]:
    """Every layer reads one layer's weights and cache, which are too large to stay in L2.

    Each sample has `width` rows.
    """
    rows = samples * width

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16).mul_(shape[-1] ** -0.5)

    heads = HIDDEN // HEAD // QUERIES_A_KEY
    qkv, out = random(HIDDEN + 2 * heads * HEAD, HIDDEN), random(HIDDEN, HIDDEN)
    up, down, head = random(2 * INNER, HIDDEN), random(HIDDEN, INNER), random(size, HIDDEN)
    keys, values, start = *random(2, samples, heads, context, HEAD), random(rows, HIDDEN)

    def step() -> Tensor:
        hidden = start
        for _ in range(LAYERS):
            queries = functional.linear(functional.rms_norm(hidden, [HIDDEN]), qkv)[:, :HIDDEN]
            queries = queries.reshape(samples, heads, width * QUERIES_A_KEY, HEAD)
            seen = functional.scaled_dot_product_attention(queries, keys, values)
            hidden = hidden + functional.linear(seen.reshape(rows, HIDDEN), out)
            gate, inner = functional.linear(functional.rms_norm(hidden, [HIDDEN]), up).chunk(2, 1)
            hidden = hidden + functional.linear(functional.silu(gate) * inner, down)
        logits = functional.linear(hidden, head).float()
        return logits.sub_(torch.empty_like(logits).exponential_().log_()).argmax(1)

    return step


def milliseconds(work: Callable[[], object]) -> float:
    """The median of 5 rounds of 10 calls, after a round that warms up."""
    rounds, calls = [], 10 if ON_GPU else 1
    for _ in range(6 if ON_GPU else 2):
        began = time.perf_counter()
        for _ in range(calls):
            work()
        getattr(torch, DEVICE).synchronize()
        rounds.append((time.perf_counter() - began) / calls * 1000)
    return median(rounds[1:])


def measure(rows: int, size: int) -> bool:
    plain, kernel = engines_module("capture"), engines_module("capture_kernel")
    logits, sampled = made_up_logits(rows, size), torch.randint(200, size, (rows,), device=DEVICE)
    temperatures = torch.tensor([0.6, 1, 0.2, 1.5], device=DEVICE).repeat(rows)[:rows]

    def with_kernel() -> tuple[Tensor, Tensor]:
        return plain.pack(logits, sampled, K, *kernel.scan(logits, temperatures))

    error = largest_error(logits, temperatures, *with_kernel())
    ours, without_kernel, step = map(
        milliseconds,
        (
            with_kernel,
            lambda: plain.capture(logits, sampled, K, temperatures),
            decode_step(rows, size),
        ),
    )
    times = f"{ours:.2f} | {without_kernel:.2f} | {step:.1f} | {ours / step:.1%}"
    print(
        f"| {size:,} | {rows:,} | {error:.1e} | {'passed' if error <= TOLERANCE else 'FAILED'} "
        f"| {times if ON_GPU else '| | |'} |",
        flush=True,
    )
    return error <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--vocabularies", type=int, nargs="+", default=[151_936, 262_144])
    parser.add_argument("--rows", type=int, nargs="+", default=[256, 1024] if ON_GPU else [4])
    args = parser.parse_args()
    if not ON_GPU:
        os.environ["TRITON_INTERPRET"] = "1"
    torch.manual_seed(0)
    device = torch.cuda.get_device_name() if ON_GPU else "No GPU: Triton's interpreter, untimed"
    print(f"{device}; torch {torch.__version__}, triton {import_module('triton').__version__}\n")
    print(
        f"| vocabulary | rows | largest error | at most {TOLERANCE:g} | capture, ms "
        "| without the kernel, ms | decode step, ms | capture of a step |\n" + "|---" * 8 + "|"
    )
    passed = [measure(rows, size) for size, rows in itertools.product(args.vocabularies, args.rows)]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
