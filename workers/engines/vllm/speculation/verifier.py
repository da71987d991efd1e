"""Checks drafts by drawing every position with the ordinary seeded sampler.

A draft is kept while it equals the draw, so the sample is the one that is drawn without drafts.
vLLM's own verifier keeps the distribution, but not the sample.
"""

from typing import Any

import torch
from torch import Tensor


def verify_by_matching(verifier: Any) -> None:
    """Replace the heart of the runner's verifier. It still splits a step into chunks that fit."""
    sampler, width = verifier.sampler, verifier.num_speculative_steps + 1

    def verify(
        logits: Tensor,
        _draft_logits: Any,
        inputs: Tensor,
        positions: Tensor,
        bounds: Tensor,
        slots: Tensor,
        slots_on_host: Any,
        slot_of_row: Tensor,
        place_of_row: Tensor,
        lengths: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        drawn, processed = sampler.sample(
            logits, slot_of_row, slots, slots_on_host, positions, inputs, place_of_row, lengths
        )
        rows, is_own = rows_by_request(bounds, width)
        tokens = drawn[rows].long()
        matches = (tokens[:, :-1] == inputs[rows[:, 1:]]) & is_own[:, 1:]
        counts = (matches.cumprod(1).sum(1) + 1).int()
        if forcing := sampler.trace_replay_state:
            forcing.apply_trace_to_verified(tokens, counts, inputs, bounds, slots)
        return processed, tokens, counts

    verifier._verify = verify


def rows_by_request(bounds: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Return `width` rows of the step for each request, and which of them it really has.

    Request i has the rows from `bounds[i]` up to `bounds[i + 1]`. Its last row fills the rest.
    """
    rows, stops = bounds[:-1, None] + torch.arange(width, device=bounds.device), bounds[1:, None]
    return torch.minimum(rows, stops - 1), rows < stops
