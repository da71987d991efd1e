"""The samples that are decoded together, and a batch that suits every model."""

import inspect
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor


class Batch(Protocol):
    """Holds one row per sample, with the model's memory of it."""

    def capacity(self, longest: int) -> int:
        """How many rows it holds, if each may grow by `longest` tokens."""

    def rows_that_fit(self, prompt_tokens: int, longest: int, taken: float) -> int:
        """How many rows of such a prompt may join now. An empty batch takes at least one.

        `taken` is the share of the memory that other batches hold.
        """

    def share(self, longest: int) -> float:
        """Return the share of the memory that its rows may come to hold."""

    def add(self, prompt: Sequence[int], rows: int) -> tuple[Tensor, int]:
        """Append rows. Return their first logits, (1, vocabulary), and the tokens reused."""

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Feed each row its token, and return the next logits."""

    def park(self, row: int, tokens: Sequence[int]) -> None:
        """Keep a row's memory of `tokens` while there is room, for a prompt that continues it."""

    def drop(self, rows: Collection[int]) -> list[int]:
        """Remove rows, and return those that remain, in their new order."""


def last_logits(model: Any, tokens: Sequence[Sequence[int]], **arguments: Any) -> Any:
    """Run a forward pass, with logits for the last position alone if the model allows that."""
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        arguments["logits_to_keep"] = 1
    return model(torch.tensor(tokens, device=model.device), **arguments)


class PlainBatch:
    """One prompt's samples at a time, on the model's own cache, be it attention or recurrent."""

    def __init__(self, model: Any, most_rows: int) -> None:
        self._model, self._most_rows = model, most_rows
        self._cache: dict[str, Any] = {}
        self._rows = 0

    def capacity(self, longest: int) -> int:
        return self._most_rows

    def rows_that_fit(self, prompt_tokens: int, longest: int, taken: float) -> int:
        return 0 if self._rows else max(int(self._most_rows * (1 - taken)), 1)

    def share(self, longest: int) -> float:
        return self._rows / self._most_rows

    def add(self, prompt: Sequence[int], rows: int) -> tuple[Tensor, int]:
        logits = self._forward([prompt])
        self._select([0] * rows)
        return logits, 0

    def step(self, tokens: Sequence[int]) -> Tensor:
        return self._forward([[token] for token in tokens])

    def park(self, row: int, tokens: Sequence[int]) -> None:
        """Keep nothing: a model's own cache cannot be taken apart."""

    def drop(self, rows: Collection[int]) -> list[int]:
        kept = [row for row in range(self._rows) if row not in rows]
        self._select(kept)
        return kept

    def _forward(self, tokens: Sequence[Sequence[int]], **inputs: Any) -> Tensor:
        output = last_logits(self._model, tokens, use_cache=True, **self._cache, **inputs)
        self._cache = {k: output[k] for k in ("past_key_values", "cache_params") if k in output}
        if not self._cache:
            raise NotImplementedError("it returns no cache to decode with")
        logits: Tensor = output.logits[:, -1]
        return logits

    def _select(self, rows: list[int]) -> None:
        self._rows = len(rows)
        if not rows:
            self._cache = {}
        for cache in self._cache.values():
            cache.reorder_cache(torch.tensor(rows, device=self._model.device))
