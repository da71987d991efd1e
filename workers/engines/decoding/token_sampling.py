"""From logits to tokens, in vLLM's order: temperature, min-p, top-k, top-p, a random draw.

A token's randomness is a hash of its sample's seed and its position alone. So a sample is the
same in any batch, and a continued sample is the one that a longer run would have drawn.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ....jobs.sample import as_drawn

_BITS = math.log2(math.e)  # exp2 is twice as fast as exp


def draw_tokens(
    logits: Tensor,
    seeds: Sequence[int],
    positions: Sequence[int],
    temperature: float = 1,
    min_p: float = 0,
    top_k: int = 0,
    top_p: float = 1,
) -> Tensor:
    """Draw one token per row of float32 `logits`, which are overwritten."""
    if temperature == 0:
        return logits.argmax(1)
    scale = _BITS / as_drawn(temperature)
    weights = logits.sub_(logits.amax(1, keepdim=True)).mul_(scale).exp2_()
    if min_p:
        weights.masked_fill_(weights < min_p, 0)
    if 0 < top_k < weights.shape[1]:
        weights.masked_fill_(weights < weights.topk(top_k).values[:, -1:], 0)
    if top_p < 1:
        weights.masked_fill_(weights < _least_in_nucleus(weights, top_p), 0)
    return _draw(weights, seeds, positions)


def in_groups(
    logits: Tensor, settings: Sequence[Hashable], draw: Callable[[Tensor, list[int]], Tensor]
) -> Tensor:
    """Draw one token per row. `draw` gets rows of equal `settings` together, with their places."""
    groups = defaultdict(list)
    for row, own in enumerate(settings):
        groups[own].append(row)
    tokens = logits.new_empty(len(logits), dtype=torch.long)
    for rows in groups.values():
        tokens[rows] = draw(logits[rows] if len(groups) > 1 else logits, rows)
    return tokens


def _least_in_nucleus(weights: Tensor, top_p: float) -> Tensor:
    """Find the nucleus's least probability. Most nuclei are tiny, so sort only as far as needed."""
    size = weights.shape[1]
    wanted = weights.sum(1, keepdim=True) * top_p
    least = torch.zeros_like(wanted)
    rows, k = torch.arange(len(weights), device=weights.device), 64
    while len(rows):
        top = weights[rows].topk(min(k, size)).values
        short = (top.cumsum(1) < wanted[rows]).sum(1, keepdim=True)
        least[rows] = top.gather(1, short.clamp(max=top.shape[1] - 1))
        rows, k = rows[short[:, 0] == k] if k < size else rows[:0], k * 32
    return least


def _draw(weights: Tensor, seeds: Sequence[int], positions: Sequence[int]) -> Tensor:
    """Draw in proportion to `weights`: a group of tokens, then a token of that group.

    Each is a Gumbel-max draw, whose outcome rounding errors almost never change (they often
    would in a cumulative sum), and two rounds need only the square root of the random numbers.
    """
    rows, size = weights.shape
    width = 1 << (size.bit_length() // 2)
    if size % width:
        weights = torch.nn.functional.pad(weights, (0, -size % width))
    grouped = weights.reshape(rows, -1, width)
    noise = torch.from_numpy(_exponentials(seeds, positions, grouped.shape[1] + width))
    noise = noise.to(weights.device)
    group = (grouped.sum(2) / noise[:, width:]).argmax(1)
    members = grouped[torch.arange(rows, device=weights.device), group]
    return group * width + (members / noise[:, :width]).argmax(1)


def _exponentials(
    seeds: Sequence[int], positions: Sequence[int], count: int
) -> NDArray[np.float32]:
    draws = np.stack(
        [
            np.random.default_rng((seed, position)).standard_exponential(count)
            for seed, position in zip(seeds, positions, strict=True)
        ]
    )
    return np.maximum(draws, 1e-30).astype(np.float32)
