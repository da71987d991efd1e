"""The fast batch: rows of many prompts, which join and leave at any step.

A prompt is computed and stored once for all its samples, and what it has in common with the
prompt before it (few-shot examples, say) is not computed again. Nor is a sample that goes on after
a tool call, while the memory that no row uses has room for it.
"""

import logging
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from . import attention
from .batch import last_logits
from .kv_cache import KVCache, Layers

_PREFILL_CHUNK = 256
_PARKED_PER_ROW = 2


class PrefixBatch:
    """Admits only as many rows as fit in `memory` bytes when all grow to their longest."""

    def __init__(self, model: Any, most_rows: int, memory: int) -> None:
        self._model, self._most_rows = model, most_rows
        self._recent: tuple[Sequence[int], Layers] = ((), [])
        self._parked: dict[tuple[int, ...], Layers] = {}
        self._prefill([0])
        layers = self._recent[1]
        self._tokens = memory // sum(keys.nbytes + values.nbytes for keys, values in layers)
        self._prompts, self._own = KVCache(layers), KVCache(layers)
        self._first_logits: list[tuple[Sequence[int], Tensor]] = []
        self._prompt_of: list[int] = []

    def capacity(self, longest: int) -> int:
        return max(1, min(self._most_rows, self._tokens // longest))

    def rows_that_fit(self, prompt_tokens: int, longest: int, taken: float) -> int:
        lengths = [*self._prompts.lengths, prompt_tokens]
        fit = (int(self._tokens * (1 - taken)) - len(lengths) * max(lengths)) // longest
        rows = len(self._prompt_of)
        return max(min(fit, self._most_rows) - rows, 0 if rows else 1)

    def share(self, longest: int) -> float:
        prompts = len(self._prompts.lengths) * max(self._prompts.lengths, default=0)
        return (prompts + len(self._prompt_of) * longest) / max(self._tokens, 1)

    def add(self, prompt: Sequence[int], rows: int) -> tuple[Tensor, int]:
        held = [tokens for tokens, _ in self._first_logits]
        if prompt in held:
            slot, reused = held.index(prompt), len(prompt)
        else:
            logits, reused = self._prefill(prompt)
            slot = len(held)
            self._prompts.append(self._recent[1])
            self._first_logits.append((prompt, logits))
        self._prompt_of += [slot] * rows
        self._own.lengths += [0] * rows
        return self._first_logits[slot][1], reused

    def step(self, tokens: Sequence[int]) -> Tensor:
        self._own.lengths = [length + 1 for length in self._own.lengths]
        self._own.reserve()
        self._trim_parked()
        decode = attention.Decode(self._prompts, self._own, self._prompt_of)
        return self._forward([[token] for token in tokens], decode.positions, decode)

    def park(self, row: int, tokens: Sequence[int]) -> None:
        parts = [self._prompts.sequence(self._prompt_of[row])]
        if self._own.lengths[row]:
            parts.append(self._own.sequence(row))
        self._parked[tuple(tokens)] = [
            (
                torch.cat([keys for keys, _ in layer], 2),
                torch.cat([values for _, values in layer], 2),
            )
            for layer in zip(*parts, strict=True)
        ]
        self._trim_parked()

    def _trim_parked(self) -> None:
        """Drop the oldest parked rows. Most were a sample's last turn, which nothing follows."""
        free = self._tokens - self._prompts.room - self._own.room
        while self._parked and (
            len(self._parked) > _PARKED_PER_ROW * self._most_rows
            or sum(map(len, self._parked)) > free
        ):
            del self._parked[next(iter(self._parked))]

    def drop(self, rows: Collection[int]) -> list[int]:
        order = list(range(len(self._prompt_of)))
        for row in sorted(rows, reverse=True):
            self._own.remove(row)
            order[row] = order[-1]
            order.pop()
        self._prompt_of = [self._prompt_of[row] for row in order]
        for slot in reversed(range(len(self._first_logits))):
            if slot not in self._prompt_of:
                self._prompts.remove(slot)
                self._first_logits[slot] = self._first_logits[-1]
                self._first_logits.pop()
                last = len(self._first_logits)
                self._prompt_of = [slot if old == last else old for old in self._prompt_of]
        if not order:  # another adapter's batch may need the memory
            self._prompts, self._own = KVCache(self._recent[1]), KVCache(self._recent[1])
        return order

    def _prefill(self, prompt: Sequence[int]) -> tuple[Tensor, int]:
        before, layers = self._recent
        start = tuple(prompt[:-1])
        if earlier := [tokens for tokens in self._parked if start[: len(tokens)] == tokens]:
            layers = self._parked.pop(before := max(earlier, key=len))
        pairs = zip(before, prompt[:-1], strict=False)
        reused = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        layers = [(keys[:, :, :reused], values[:, :, :reused]) for keys, values in layers]
        for first in range(reused, len(prompt), _PREFILL_CHUNK):
            chunk = prompt[first : first + _PREFILL_CHUNK]
            positions = torch.arange(first, first + len(chunk), device=self._model.device)
            prefill = attention.Prefill(layers)
            logits = self._forward([chunk], positions[None], prefill)
            layers, self.windows = prefill.layers, prefill.windows
        self._recent = prompt, layers
        return logits, reused

    def _forward(self, tokens: Sequence[Sequence[int]], positions: Tensor, attend: Any) -> Tensor:
        output = last_logits(
            self._model, tokens, position_ids=positions, use_cache=False, manyvote_pass=attend
        )
        logits: Tensor = output.logits[:, -1]
        return logits


def share_prompts(model: Any, most_rows: int, memory: int) -> PrefixBatch | None:
    """Return a `PrefixBatch`, if it gives the same logits as the model's own forward pass."""
    config = model.config.get_text_config()
    kinds = getattr(config, "layer_types", None)
    rope = str(getattr(config, "rope_parameters", None))
    if (
        not model.is_backend_compatible()
        or not set(kinds or ()) <= {"full_attention", "sliding_attention"}
        or "dynamic" in rope  # these two scale positions by the longest row of the batch
        or "longrope" in rope
        or len({weights.device for weights in model.parameters()}) > 1
    ):
        return None
    window = getattr(config, "sliding_window", None) or None
    windows = [
        window if kind == "sliding_attention" else None
        for kind in kinds or ["sliding_attention"] * config.num_hidden_layers
    ]
    tokens = [token % config.vocab_size for token in range(300, 1000, 100)]
    usual = model.config._attn_implementation
    try:
        model.set_attn_implementation("eager")  # the fused kinds leave out Gemma's soft cap
        expected = last_logits(model, [tokens]).logits[0, -1].float()
        model.set_attn_implementation(attention.NAME)
        batch = PrefixBatch(model, most_rows, memory)
        batch.add(tokens[:-2], 1)
        batch.step(tokens[-2:-1])
        error = (batch.step(tokens[-1:])[0].float() - expected).abs().mean() / expected.std()
        batch.drop([0])
        if batch.windows == windows and error < (1e-3 if model.dtype == torch.float32 else 0.05):
            return batch
    except Exception:  # a model may do anything around its attention
        logging.getLogger(__name__).info("Prompts cannot be shared.", exc_info=True)
    model.set_attn_implementation(usual)
    return None
