"""Keeps adapters off the base model's rows, in the CPU build of vLLM 0.32.

Such a row has the adapter index -1, which that version reads as the last slot when the batch also
holds an adapter's rows. Version 0.35 masks them itself.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor


@cache
def mask_base_rows() -> None:
    from vllm.lora.ops.torch_ops import lora_ops
    from vllm.lora.punica_wrapper import punica_cpu

    for module in (lora_ops, punica_cpu):
        for name in ("bgmv_expand", "bgmv_expand_slice"):
            setattr(module, name, _masked(getattr(module, name)))


def _masked(expand: Callable[..., None]) -> Callable[..., None]:
    def masked(
        inputs: Tensor, weights: Tensor, output: Tensor, slots: Tensor, *more: Any, **named: Any
    ) -> None:
        expand(inputs.masked_fill(slots[:, None] < 0, 0), weights, output, slots, *more, **named)

    return masked
