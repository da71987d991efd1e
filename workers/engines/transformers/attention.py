"""Attention that reads a prompt's keys once for all of its samples.

It is plugged into Transformers' attention interface, and keeps keys and values itself. Each
forward pass gets a `Prefill` or a `Decode`, which the model's layers call in order.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from .kv_cache import KVCache, Layers

NAME = "manyvote"


class Prefill:
    """A stretch of one prompt, after the part whose keys and values are `past`."""

    def __init__(self, past: Layers) -> None:
        self._past = past
        self.layers: Layers = []
        self.windows: list[int | None] = []

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, window: int | None, cap: float | None
    ) -> Tensor:
        if self._past:
            keys, values = self._past[len(self.layers)]
            key, value = torch.cat((keys, key), 2), torch.cat((values, value), 2)
        self.layers.append((key, value))
        self.windows.append(window)
        _, heads, new, features = query.shape
        positions = torch.arange(key.shape[2], device=key.device)
        hidden = _hidden(positions[-new:, None] - positions, window)
        scores = query.reshape(1, key.shape[1], -1, features) @ key.mT
        weights = _weights(scores.view(1, heads, new, -1), hidden, cap)
        return (weights.view_as(scores) @ value).view(1, heads, new, -1)


class Decode:
    """One new token for each row of `own`. Row i continues prompt `prompt_of[i]` of `prompts`."""

    def __init__(self, prompts: KVCache, own: KVCache, prompt_of: Sequence[int]) -> None:
        self._prompts, self._own, self._layer = prompts, own, 0
        device = own.layers[0][0].device
        counts, places = [0] * len(prompts.lengths), []
        for prompt in prompt_of:
            places.append(counts[prompt])
            counts[prompt] += 1
        self._siblings = max(counts)
        self._prompt_of, self._place, self._row, self._slot, before = torch.tensor(
            [
                list(prompt_of),
                places,
                list(range(len(places))),
                [length - 1 for length in own.lengths],
                [prompts.lengths[prompt] for prompt in prompt_of],
            ],
            device=device,
        )
        self.positions = (before + self._slot)[:, None]
        in_prompt = torch.arange(max(prompts.lengths), device=device)
        in_own = torch.arange(max(own.lengths), device=device)
        to_prompt = (self.positions - in_prompt).masked_fill(in_prompt >= before[:, None], -1)
        self._distance = torch.cat((to_prompt, self._slot[:, None] - in_own), 1)[:, None, None]
        self._hidden: dict[int | None, Tensor] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, window: int | None, cap: float | None
    ) -> Tensor:
        prompt_keys, prompt_values = self._prompts.used(self._layer)
        keys, values = self._own.used(self._layer)
        self._layer += 1
        keys[self._row, :, self._slot] = key[:, :, 0]
        values[self._row, :, self._slot] = value[:, :, 0]
        if window not in self._hidden:
            self._hidden[window] = _hidden(self._distance, window)
        rows, heads, _, features = query.shape
        query = query.reshape(rows, key.shape[1], -1, features)
        scores = torch.cat((self._times_prompt(query, prompt_keys.mT), query @ keys.mT), 3)
        weights = _weights(scores, self._hidden[window], cap)
        shared = prompt_keys.shape[2]
        mixed = self._times_prompt(weights[..., :shared], prompt_values)
        return (mixed + weights[..., shared:] @ values).reshape(rows, heads, 1, -1)

    def _times_prompt(self, by_row: Tensor, by_prompt: Tensor) -> Tensor:
        """Multiply each row by its prompt's matrix. A prompt's rows are stacked in one product."""
        _, heads, group, features = by_row.shape
        stacked = by_row.new_zeros((len(by_prompt), heads, self._siblings, group, features))
        stacked[self._prompt_of, :, self._place] = by_row
        product = torch.unflatten(stacked.flatten(2, 3) @ by_prompt, 2, (self._siblings, group))
        return product[self._prompt_of, :, self._place]


def _hidden(distance: Tensor, window: int | None) -> Tensor:
    return (distance < 0) | (distance >= window) if window else distance < 0


def _weights(scores: Tensor, hidden: Tensor, cap: float | None) -> Tensor:
    if cap:
        scores = scores.div_(cap).tanh_().mul_(cap)
    scores.masked_fill_(hidden, -math.inf)
    return scores.softmax(-1, dtype=torch.float32).to(scores.dtype)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    manyvote_pass: Prefill | Decode,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    others.pop("position_ids", None)
    if any(isinstance(other, Tensor) for other in (attention_mask, *others.values())):
        raise NotImplementedError("this model's attention has a mask, a bias or sinks of its own")
    query = query * (query.shape[-1] ** -0.5 if scaling is None else scaling)
    output = manyvote_pass(query, key, value, sliding_window, softcap)
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attend)
