"""From logits to tokens, in vLLM's order: bans, bias, penalty, temperature, min-p, top-k, top-p.

A token's randomness is a hash of its sample's seed and its position alone. So a sample is the
same in any batch, and a continued sample is the one that a longer run would have drawn.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from manyvote.jobs.spec.decoding import SamplingSpec
from manyvote.workers.engines.rules import Rules

_BITS = math.log2(math.e)  # exp2 is twice as fast as exp


def adjust(
    logits: Tensor, rules: Rules, samples: Sequence[Sequence[int]], seen: Tensor | None
) -> Tensor:
    """A float32 copy, biased and with bans. `seen` marks each row's tokens so far, if penalised."""
    sampling = rules.sampling
    logits = logits.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    if bias := sampling.logit_bias:
        logits[:, list(bias)] += logits.new_tensor(list(bias.values()))
    if seen is not None:
        penalty = sampling.repetition_penalty
        values = logits[seen]
        logits[seen] = torch.where(values > 0, values / penalty, values * penalty)
    if rules.bad_words or sampling.min_tokens:
        bans = [(row, token) for row, ids in enumerate(samples) for token in rules.banned(ids)]
        if bans:
            logits[tuple(torch.tensor(bans, device=logits.device).T)] = -math.inf
    return logits


def choose(
    logits: Tensor, sampling: SamplingSpec, seeds: Sequence[int], positions: Sequence[int]
) -> Tensor:
    """One token a row. Overwrites `logits`."""
    if sampling.temperature == 0:
        return logits.argmax(1)
    temperature = max(sampling.temperature, 0.01)  # as in vLLM
    weights = logits.sub_(logits.amax(1, keepdim=True)).mul_(_BITS / temperature).exp2_()
    if sampling.min_p:
        weights.masked_fill_(weights < sampling.min_p, 0)
    if 0 < sampling.top_k < weights.shape[1]:
        weights.masked_fill_(weights < weights.topk(sampling.top_k).values[:, -1:], 0)
    if sampling.top_p < 1:
        weights.masked_fill_(weights < _least_in_nucleus(weights, sampling.top_p), 0)
    return _race(weights, seeds, positions)


def _least_in_nucleus(weights: Tensor, top_p: float) -> Tensor:
    """Sorts only as far as it must: most nuclei are a few tokens."""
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


def _race(weights: Tensor, seeds: Sequence[int], positions: Sequence[int]) -> Tensor:
    """Draw in proportion to `weights`: a group of tokens, then a token of that group.

    Each is an exponential race, whose winner rounding errors almost never change (they often
    would in a cumulative sum), and two rounds need only the square root of the random numbers.
    """
    rows, size = weights.shape
    width = 1 << size.bit_length() // 2
    if size % width:
        weights = torch.nn.functional.pad(weights, (0, -size % width))
    grouped = weights.view(rows, -1, width)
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
