"""Keys and values of several sequences, written in place: a step copies nothing that is there."""

import torch
from torch import Tensor

Layers = list[tuple[Tensor, Tensor]]
"""Each attention layer's keys and values, (sequences, heads, tokens, features)."""


class KVCache:
    """Sequences fill the first slots, each from its start. What lies beyond is stale but finite."""

    def __init__(self, like: Layers) -> None:
        self.lengths: list[int] = []
        self.layers = [
            (keys[:0, :, :0].clone(), values[:0, :, :0].clone()) for keys, values in like
        ]

    def used(self, layer: int) -> tuple[Tensor, Tensor]:
        keys, values = self.layers[layer]
        part = slice(len(self.lengths)), slice(None), slice(max(self.lengths))
        return keys[part], values[part]

    def sequence(self, slot: int) -> Layers:
        """Return views of one sequence."""
        part = slice(slot, slot + 1), slice(None), slice(self.lengths[slot])
        return [(keys[part], values[part]) for keys, values in self.layers]

    @property
    def room(self) -> int:
        """How many tokens its tensors have memory for."""
        slots, _, length, _ = self.layers[0][0].shape
        return slots * length

    def append(self, sequence: Layers) -> None:
        slot, length = len(self.lengths), sequence[0][0].shape[2]
        self.lengths.append(length)
        self.reserve()
        for stored, new in zip(self.layers, sequence, strict=True):
            for tensor, part in zip(stored, new, strict=True):
                tensor[slot, :, :length] = part[0]

    def remove(self, slot: int) -> None:
        """Remove a sequence, and move the last sequence into its slot."""
        length = self.lengths.pop()
        if slot < (last := len(self.lengths)):
            self.lengths[slot] = length
            for layer in self.layers:
                for tensor in layer:
                    if last < len(tensor):  # else it has no token yet, and so no place
                        tensor[slot, :, :length] = tensor[last, :, :length]

    def reserve(self) -> None:
        """Fit the tensors to `lengths`, with a quarter to spare so that this is seldom a copy."""
        slots, length = len(self.lengths), max(self.lengths)
        had_slots, _, had_length, _ = self.layers[0][0].shape
        new_slots, new_length = slots + slots // 4, length + max(64, length // 4)
        fits = slots <= had_slots and length <= had_length
        if fits and had_slots * had_length <= 2 * new_slots * new_length:
            return
        for index, (keys, values) in enumerate(self.layers):  # one at a time, to hold less
            self.layers[index] = (
                _resized(keys, new_slots, new_length),
                _resized(values, new_slots, new_length),
            )


def _resized(old: Tensor, slots: int, length: int) -> Tensor:
    new = torch.zeros(
        (slots, old.shape[1], length, old.shape[3]), dtype=old.dtype, device=old.device
    )
    kept = old[:slots, :, :length]
    new[: len(kept), :, : kept.shape[2]] = kept
    return new
