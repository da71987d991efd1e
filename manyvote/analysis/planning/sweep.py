"""A sweep's total, in which a sample that several cells share counts once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...cluster.sweep.grid import Cell
from ...cluster.sweep.order import order_cells
from ...jobs.model.engine_config import EngineConfig
from .projection import Projection


def mark_shared(
    cells: Sequence[Cell], projections: Mapping[str, Projection], questions: Mapping[str, int]
) -> None:
    """Set each projection's `shared_tokens`, by the order in which the sweep draws its cells."""
    for family in order_cells((cell, EngineConfig.of(cell.job)) for cell in cells):
        members = [*family.drawing, *family.covered]
        drawn = np.zeros(max(questions[cell.name] for cell in members))
        for cell in members:
            projection, own = projections[cell.name], drawn[: questions[cell.name]]
            each = projection.generated_tokens / len(own)
            is_covered = cell in family.covered
            shared = projection.generated_tokens if is_covered else np.minimum(own, each).sum()
            projection.shared_tokens = round(shared)
            if not is_covered:
                np.maximum(own, each, out=own)


def total_of(projections: Sequence[Projection]) -> dict[str, Any]:
    """Add up the cells. A figure is None if any cell that draws samples lacks it."""
    drawing = [
        (each, 1 - each.shared_tokens / each.generated_tokens)
        for each in projections
        if each.shared_tokens < each.generated_tokens
    ]

    def drawn(values: Sequence[float | None]) -> float | None:
        if not values or None in values:
            return None
        return sum((value or 0) * share for value, (_, share) in zip(values, drawing, strict=True))

    def tokens(key: str) -> int | None:
        """Add up a figure of tokens. A cell that lacks it counts its `generated_tokens`."""
        if not any(getattr(each, key) for each, _ in drawing):
            return None
        return round(drawn([getattr(e, key) or e.generated_tokens for e, _ in drawing]) or 0)

    # Cells with one pilot err together, so the ends of their ranges add up.
    ranges = [each.generated_tokens_range for each, _ in drawing]
    low, high = (drawn([ends[end] if ends else None for ends in ranges]) for end in (0, 1))
    return {
        "cells": len(projections),
        "generated_tokens": tokens("generated_tokens") or 0,
        "generated_tokens_range": None
        if low is None or high is None
        else [round(low), round(high)],
        "tokens_without_stopping": tokens("tokens_without_stopping"),
        "tokens_if_truncated_run_on": tokens("tokens_if_truncated_run_on"),
        "shared_tokens": sum(each.shared_tokens for each in projections),
        "judge_tokens": sum(each.judge_tokens or 0 for each in projections) or None,
        "judge_prompt_tokens": sum(each.judge_prompt_tokens or 0 for each in projections) or None,
        "gpu_hours": drawn([each.gpu_hours for each, _ in drawing]),
        "hours": drawn([each.hours for each, _ in drawing]),
        "disk_bytes": sum(each.disk_bytes for each in projections),  # each cell keeps a copy
    }
