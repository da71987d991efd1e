"""Our own random draw, in the sampler of vLLM 0.32.

vLLM's draw costs more than a small model's forward pass, and its random numbers start over when a
sample is continued. The sampler of 0.35 has neither fault, also on a CPU.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from ...decoding.token_sampling import draw_tokens, in_groups
from .arguments import FORCED


class OwnDraw:
    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._ahead = 0
        self._is_wanted: list[bool] | None = None

    @contextmanager
    def ahead(self, tokens: int, is_wanted: list[bool]) -> Iterator[None]:
        """Draw for the position that many drafts further on, and only for the rows wanted."""
        self._ahead, self._is_wanted = tokens, is_wanted
        try:
            yield
        finally:
            self._ahead, self._is_wanted = 0, None

    def __call__(
        self, logits: Tensor, generators: dict[int, Any], k: Tensor | None, p: Tensor | None
    ) -> tuple[Tensor, None]:
        """Draw from logits to which temperature and min-p are already applied."""
        count, batch = len(logits), self._runner.input_batch
        top_k = [0] * count if k is None else k.tolist()
        top_p = [1.0] * count if p is None else p.tolist()
        is_wanted = self._is_wanted or [True] * count
        positions = batch.num_tokens_no_spec[:count] + self._ahead

        def alike(own: Tensor, rows: list[int]) -> Tensor:
            if not is_wanted[rows[0]]:
                return own.new_zeros(len(rows)).long()
            seeds = [
                generators[r].initial_seed() if r in generators else secrets.randbits(63)
                for r in rows
            ]
            at = positions[rows].tolist()
            return draw_tokens(own, seeds, at, top_k=top_k[rows[0]], top_p=top_p[rows[0]])

        tokens = in_groups(logits, list(zip(top_k, top_p, is_wanted, strict=True)), alike)
        for row, name in enumerate(batch.req_ids):
            request = self._runner.requests[name]
            forced = (request.sampling_params.extra_args or {}).get(FORCED, ())
            if (place := positions[row] - len(request.prompt_token_ids)) < len(forced):
                tokens[row] = forced[place]
        return tokens, None
