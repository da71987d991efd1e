"""What 3 drafts add to a decode step on long traces, and so what they gain.

    python -m benchmarks.draft_step [--samples 4 20] [--context 20000] [--tokens-per-step 2]

It needs torch, triton and numpy alone, and no model. The step is that of `benchmarks.capture`: a
model of Qwen3-8B's shape with random weights, whose attention reads a sample's cache once for all
its rows. The capture and the drafter are the product's own. On a GPU the drafter is also held to
never waiting for the device. Without one, everything runs once at a small size, untimed.
"""

import argparse
import os
import sys
from collections.abc import Callable

import torch

from benchmarks.capture import DEVICE, ON_GPU, K, decode_step, engines_module, milliseconds

VOCABULARY, DRAFTS = (151_936 if ON_GPU else 4096), 3
MOST_TIME = 0.55


def whole_step(samples: int, context: int, drafts: int) -> Callable[[], object]:
    plain, kernel = engines_module("capture"), engines_module("capture_kernel")
    model, rows = decode_step(samples, VOCABULARY, context, 1 + drafts), samples * (1 + drafts)
    logits = torch.randn(rows, VOCABULARY, device=DEVICE, dtype=torch.bfloat16)
    temperatures = torch.ones(rows, device=DEVICE)
    return lambda: plain.pack(logits, model(), K, *kernel.scan(logits, temperatures))


def drafter_step(samples: int, context: int) -> Callable[[], object]:
    drafter = engines_module("speculation.drafter").Drafter(
        samples, VOCABULARY, torch.device(DEVICE)
    )
    for slot in range(samples):
        drafter.begin(slot, torch.randint(2000, (context,)).tolist(), 100)
    slots = torch.arange(samples, device=DEVICE)

    def step() -> object:
        tokens = torch.randint(2000, (samples, 1 + DRAFTS), device=DEVICE)
        drafter.learn(slots, tokens, slots % (1 + DRAFTS) + 1, tokens, is_drafting=True)
        return drafter.draft(slots, DRAFTS)

    if ON_GPU:
        torch.cuda.set_sync_debug_mode("error")
        step()
        torch.cuda.set_sync_debug_mode("default")
    return step


def measure(samples: int, context: int, tokens_per_step: float) -> bool:
    without = milliseconds(whole_step(samples, context, 0))
    model, drafter = whole_step(samples, context, DRAFTS), drafter_step(samples, context)
    drafted = milliseconds(lambda: (model(), drafter()))
    alone = milliseconds(drafter)
    share = drafted / without / tokens_per_step
    times = f"{without:.1f} | {drafted:.1f} | {alone:.2f} | {share:.2f}"
    print(f"| {samples} | {context:,} | {times if ON_GPU else 'ran | ran | ran |'} |")
    return not ON_GPU or share <= MOST_TIME


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, nargs="+", default=[4, 20] if ON_GPU else [2])
    parser.add_argument("--context", type=int, default=20_000 if ON_GPU else 200)
    parser.add_argument("--tokens-per-step", type=float, default=2)
    args = parser.parse_args()
    if not ON_GPU:
        os.environ["TRITON_INTERPRET"] = "1"
    torch.manual_seed(0)
    print(torch.cuda.get_device_name() if ON_GPU else "No GPU: a small size, untimed", end="\n\n")
    print(
        "| samples | context | step, ms | with 3 drafts and the drafter, ms | drafter alone, ms "
        f"| time at {args.tokens_per_step:g} tokens per step |\n" + "|---" * 6 + "|"
    )
    met = [measure(samples, args.context, args.tokens_per_step) for samples in args.samples]
    sys.exit(0 if met[-1] else f"The largest batch missed the target of {MOST_TIME}.")


if __name__ == "__main__":
    main()
