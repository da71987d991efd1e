"""What is stored about a step's raw logits, in the rows that `PartialSample` takes.

Nothing here changes the logits, waits for the device, or copies the whole batch.
"""

import math

import torch
from torch import Tensor

GROUP = 64
"""The k largest logits lie in the k groups with the largest maxima, which is far less to sort."""

# How many logits are widened to float32 at a time. A CPU is fastest on what fits its cache.
_CHUNK = {"cpu": 1 << 18}
_DEVICE_CHUNK = 1 << 24
_LN2 = math.log(2)


def capture(logits: Tensor, sampled: Tensor, k: int, temperatures: Tensor) -> tuple[Tensor, Tensor]:
    """Return (rows, k + 1) int32 ids and (rows, k + 5) float32 scores of a step's logits."""
    return pack(logits, sampled, k, *scan(logits, temperatures))


def scan(logits: Tensor, temperatures: Tensor) -> tuple[Tensor, Tensor]:
    """Return each whole group's maximum, and each row's `WHOLE_VOCABULARY`.

    The mean leaves out the tokens that the model rules out with -inf. A greedy row's temperature
    counts as 1.
    """
    rows, size = logits.shape
    step = max(1, _CHUNK.get(logits.device.type, _DEVICE_CHUNK) // size)
    whole = size - size % GROUP
    temperatures = temperatures.where(temperatures > 0, 1)
    scales = (1 / _LN2 / temperatures)[:, None]
    maxima = logits.new_empty((rows, whole // GROUP))
    sums = logits.new_empty((5, rows), dtype=torch.float32)
    scratch = logits.new_empty((2, min(step, rows), size), dtype=torch.float32)
    for start in range(0, rows, step):
        some = slice(start, start + step)
        chunk, found = logits[some], maxima[some]
        top, total, weighted, mean, tempered = sums[:, some]
        shifted, weights = scratch[:, : len(chunk)]
        torch.amax(torch.unflatten(chunk[:, :whole], 1, (whole // GROUP, GROUP)), 2, out=found)
        top.copy_(torch.cat((found, chunk[:, whole:]), 1).amax(1))
        torch.sub(chunk, top[:, None], out=shifted)
        torch.mean(shifted, 1, out=mean)
        if not logits.is_cpu or mean.isinf().any():  # asking a GPU would wait for it
            torch.nan_to_num(shifted, math.nan, neginf=0, out=weights)
            torch.div(weights.sum(1), size - shifted.isneginf().sum(1), out=mean)
        # In bits, as exp2 is twice as fast as exp. The floor keeps out -inf and slow denormals.
        torch.mul(shifted, scales[some], out=weights).clamp_(min=-100)
        torch.sum(weights.exp2_(), 1, out=tempered)
        shifted.mul_(1 / _LN2).clamp_(min=-100)
        torch.sum(torch.exp2(shifted, out=weights), 1, out=total)
        torch.sum(weights.mul_(shifted), 1, out=weighted)
    top, total, weighted, mean, tempered = sums
    log_total = total.log()
    entropy = log_total - _LN2 * weighted / total
    return maxima, torch.stack(
        (top + log_total, entropy, top + mean, top / temperatures + tempered.log()), 1
    )


def pack(
    logits: Tensor, sampled: Tensor, k: int, maxima: Tensor, figures: Tensor
) -> tuple[Tensor, Tensor]:
    rows, size = logits.shape
    if maxima.shape[1] < 4 * k:
        top = logits.topk(k).indices
    else:
        groups = maxima.topk(k, sorted=False).indices
        within = torch.arange(GROUP, device=logits.device)
        candidates = (groups[:, :, None] * GROUP + within).flatten(1)
        if size % GROUP:
            rest = within[: size % GROUP] + (size - size % GROUP)
            candidates = torch.cat((candidates, rest.expand(rows, -1)), 1)
        top = candidates.gather(1, logits.gather(1, candidates).topk(k).indices)
    ids = torch.cat((sampled.view(rows, 1).long(), top), 1)
    return ids.int(), torch.cat((logits.gather(1, ids).float(), figures), 1)
