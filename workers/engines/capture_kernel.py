"""`capture.scan` as one GPU kernel: one read of the logits, and no float32 copy of any of them."""

import logging

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import capture

BLOCK = 4096


@triton.jit  # type: ignore[untyped-decorator]
def kernel(  # type: ignore[no-untyped-def]
    logits, stride, size, temperatures, maxima, figures, BLOCK: tl.constexpr, GROUP: tl.constexpr
):
    """Scan one row per program. The sums are relative to `top`, the largest logit so far."""
    row = tl.program_id(0).to(tl.int64)
    groups = size // GROUP
    temperature = tl.load(temperatures + row)
    scale = 1 / tl.where(temperature > 0, temperature, 1.0)
    top = tl.full((), -1e30, tl.float32)
    total = tl.zeros((), tl.float32)
    weighted = tl.zeros((), tl.float32)
    tempered = tl.zeros((), tl.float32)
    plain = tl.zeros((), tl.float32)
    allowed = tl.zeros((), tl.int32)
    for start in range(0, size, BLOCK):
        group = start // GROUP + tl.arange(0, BLOCK // GROUP)
        column = group[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
        inside = column < size
        block = tl.load(logits + row * stride + column, inside, float("-inf")).to(tl.float32)
        largest = tl.max(block, 1)
        tl.store(maxima + row * groups + group, largest, group < groups)
        new_top = tl.maximum(top, tl.max(largest, 0))
        rise = tl.maximum(top - new_top, -80.0)
        shifted = tl.maximum(block - new_top, -80.0)
        weights = tl.exp(shifted)
        weighted = (weighted + rise * total) * tl.exp(rise) + tl.sum(weights * shifted)
        total = total * tl.exp(rise) + tl.sum(weights)
        tempered *= tl.exp((top - new_top) * scale)
        tempered += tl.sum(tl.exp((block - new_top) * scale))
        counts = ~(block == float("-inf"))  # a NaN counts, so that it shows in the mean
        plain += tl.sum(tl.where(counts, block, 0.0))
        allowed += tl.sum(counts.to(tl.int32))
        top = new_top
    tl.store(figures + row * 4, top + tl.log(total))
    tl.store(figures + row * 4 + 1, tl.log(total) - weighted / total)
    tl.store(figures + row * 4 + 2, plain / allowed)
    tl.store(figures + row * 4 + 3, top * scale + tl.log(tempered))


def scan(logits: Tensor, temperatures: Tensor) -> tuple[Tensor, Tensor]:
    rows, size = logits.shape
    maxima = logits.new_empty((rows, size // capture.GROUP), dtype=torch.float32)
    figures = logits.new_empty((rows, 4), dtype=torch.float32)
    kernel[(rows,)](
        logits, logits.stride(0), size, temperatures, maxima, figures, BLOCK, capture.GROUP
    )
    return maxima, figures


def agrees(logits: Tensor, temperatures: Tensor) -> bool:
    """Whether the kernel runs on this device and gives torch's figures. Waits for the device."""
    try:
        pairs = zip(scan(logits, temperatures), capture.scan(logits, temperatures), strict=True)
        return all(torch.allclose(ours, theirs.float(), 1e-4, 1e-3) for ours, theirs in pairs)
    except Exception:
        logging.getLogger(__name__).exception("The capture's kernel does not run here.")
        return False
