"""How `manyvote check --pilot` prints a projection."""

from collections.abc import Iterator
from typing import Any

from ...jobs.formatting import count, plus_minus, rough_duration

Figures = dict[str, Any]
"""A job's projection, or a sweep's total."""
Fact = tuple[str, str | None]

ON_THE_RERUN_RANGE = (
    "The rerun range is how far sample accuracy moves when the same questions are sampled again. "
    "It shrinks with n. The question interval does not: only more questions narrow it."
)


def cost_facts(figures: Figures, why_no_gpu_hours: str | None) -> Iterator[Fact]:
    from rich.filesize import decimal

    tokens = f"about {_rounded(figures['generated_tokens'])}"
    if ends := figures["generated_tokens_range"]:
        tokens += f" (95% range {_rounded(ends[0])} to {_rounded(ends[1])})"
    yield "Projected tokens", tokens
    if most := figures["tokens_if_truncated_run_on"]:
        yield "", f"or {_rounded(most)} if the pilot's truncated samples run on to the job's limit"
    if whole := figures["tokens_without_stopping"]:
        yield "Without stopping", f"about {_rounded(whole)} tokens"
    if shared := figures["shared_tokens"]:
        yield "Shared", f"about {_rounded(shared)} more tokens are copied between cells, not drawn"
    if figures["judge_tokens"]:
        written, read = (_rounded(figures[key]) for key in ("judge_tokens", "judge_prompt_tokens"))
        yield "Judges' tokens", f"about {written} generated, and {read} of prompts"
    if figures["gpu_hours"] is not None:
        yield "GPU-hours", f"about {_hours(figures['gpu_hours'])}, at the pilot's speed"
    elif why_no_gpu_hours:
        yield "GPU-hours", f"no figure, because {why_no_gpu_hours}"
    if hours := figures["hours"]:
        yield "Sampling time", f"about {rough_duration(3600 * hours)} on the pilot's workers"
    yield "Projected disk", f"about {decimal(figures['disk_bytes'])}"


def precision_facts(projection: Figures, n: int) -> Iterator[Fact]:
    if why := projection["unknown"].get("rerun_range"):
        yield "Rerun range", f"no figure, because {why}"
        return
    stops = projection["tokens_without_stopping"] is not None
    at = "under the stopping rule, at any n" if stops else f"at n={n:,}"
    yield "Rerun range", f"{plus_minus(projection['rerun_range'])} points of sample accuracy {at}"
    needs = f"sampling.n={projection['n_for_one_point']}{' stopping.rule=none' if stops else ''}"
    yield (
        "For ±1 point",
        f"{needs}, about {_rounded(projection['tokens_for_one_point'] or 0)} tokens",
    )


def projection_columns(projection: Figures | None) -> dict[str, str | None]:
    """Return a cell's columns in a sweep's table."""
    figures = projection or {}
    tokens, hours, rerun = map(figures.get, ("generated_tokens", "gpu_hours", "rerun_range"))
    return {
        "Tokens": "no pilot" if tokens is None else _rounded(tokens),
        "GPU-hours": None if hours is None else _hours(hours),
        "Rerun": None if rerun is None else plus_minus(rerun),
        "n for ±1": count(figures.get("n_for_one_point")),
    }


def _rounded(tokens: int) -> str:
    """Keep three digits, since a projection has no more."""
    return f"{round(tokens, min(3 - len(str(tokens)), 0)):,}"


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"
