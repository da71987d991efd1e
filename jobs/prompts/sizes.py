"""How large a job is, before anything is drawn."""

import itertools
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..spec import Job

MEASURED_QUESTIONS = 10_000
PART_ROWS = 1_000
_ROOM_TO_REASON = 2_048


def estimate(
    tables: Iterable[pa.Table], count: int, job: Job, context: int | None
) -> dict[str, Any]:
    """Return upper bounds, scaled up from the first questions. Each table has `PART_ROWS` rows."""
    n, cap = job.sampling.n, job.sampling.limit
    prompts: list[int] = []
    samples = measured = 0
    for table in itertools.islice(tables, MEASURED_QUESTIONS // PART_ROWS):
        measured += len(table)
        prompts += pc.list_value_length(table["prompt_token_ids"]).drop_null().to_pylist()
        for recorded in pc.list_value_length(table["recorded_samples"]).to_pylist():
            samples += n if recorded is None else min(n, recorded)
    limits = [max(0, min(cap, context - length)) if context else cap for length in prompts]
    tokens = n * (sum(limits) if prompts else cap * measured)
    # With no limit of the job's own, any context is the limit, and only a nearly full one is short.
    enough = job.sampling.max_tokens or min(_ROOM_TO_REASON, (context or cap) // 4)
    scale, is_recorded = count / measured, job.is_recorded
    # Before compression: a token's text, and four bytes for each number that is stored with it.
    token_bytes = 4 + 4 * (2 * job.logits.top_k + 5 if job.logits.top_k else 1)
    return {
        "questions": count,
        "measured_questions": measured,
        "samples": round((samples - n * limits.count(0)) * scale),
        "prompt_tokens": round(sum(prompts) * scale) if prompts else None,
        "longest_prompt": max(prompts, default=None),
        "context": context,
        "too_long": limits.count(0),
        "shortened": sum(0 < limit < enough for limit in limits),
        "enough_room": enough,
        "max_generated_tokens": None if is_recorded else round(tokens * scale),
        "max_bytes": None if is_recorded else round(tokens * scale) * token_bytes,
    }
