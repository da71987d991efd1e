"""How large a job is, before anything is drawn."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..spec import Job

MEASURED_QUESTIONS = 10_000
PART_ROWS = 1_000
_ROOM_TO_REASON = 2_048

QuestionKey = tuple[str, int]
"""Equal for the same question in two jobs, whatever their models and prompts."""


class QuestionSize(NamedTuple):
    key: QuestionKey
    samples: int
    """The most samples that the question may get."""
    prompt_tokens: int | None
    room: int
    """The most tokens that a sample may have. 0 if the prompt fills the context."""


def question_keys(table: pa.Table) -> list[QuestionKey]:
    """Return each question's key. Ids are often positions, so it also has the text or gold."""
    columns = (table[name].to_pylist() for name in ("question_id", "question", "gold"))
    return [(name, hash(text or gold)) for name, text, gold in zip(*columns, strict=True)]


def question_sizes(tables: Iterable[pa.Table], job: Job, context: int | None) -> list[QuestionSize]:
    """Measure a job's first questions. Each table has `PART_ROWS` rows."""
    n, cap = job.sampling.n, job.sampling.limit
    sizes = []
    for table in itertools.islice(tables, MEASURED_QUESTIONS // PART_ROWS):
        prompts = pc.list_value_length(table["prompt_token_ids"]).to_pylist()
        recorded = pc.list_value_length(table["recorded_samples"]).to_pylist()
        for key, prompt, held in zip(question_keys(table), prompts, recorded, strict=True):
            room = max(0, min(cap, context - prompt)) if context and prompt is not None else cap
            sizes.append(QuestionSize(key, n if held is None else min(n, held), prompt, room))
    return sizes


def uncompressed_token_bytes(top_k: int) -> int:
    """Count a token's text, and four bytes for each number that is stored with it."""
    return 4 + 4 * (2 * top_k + 5 if top_k else 1)


def estimate(
    sizes: Sequence[QuestionSize], count: int, job: Job, context: int | None
) -> dict[str, Any]:
    """Return upper bounds for `count` questions, scaled up from the first ones."""
    cap, measured = job.sampling.limit, len(sizes)
    prompts = [size.prompt_tokens for size in sizes if size.prompt_tokens is not None]
    limits = [size.room for size in sizes if size.prompt_tokens is not None]
    tokens = sum(size.samples * size.room for size in sizes)
    # With no limit of the job's own, any context is the limit, and only a nearly full one is short.
    enough = job.sampling.max_tokens or min(_ROOM_TO_REASON, (context or cap) // 4)
    scale, is_recorded = count / measured, job.is_recorded
    token_bytes = uncompressed_token_bytes(job.logits.top_k)
    return {
        "questions": count,
        "measured_questions": measured,
        "samples": round(sum(size.samples for size in sizes if size.room) * scale),
        "prompt_tokens": round(sum(prompts) * scale) if prompts else None,
        "longest_prompt": max(prompts, default=None),
        "context": context,
        "too_long": limits.count(0),
        "shortened": sum(0 < limit < enough for limit in limits),
        "enough_room": enough,
        "max_generated_tokens": None if is_recorded else round(tokens * scale),
        "max_bytes": None if is_recorded else round(tokens * scale) * token_bytes,
    }
