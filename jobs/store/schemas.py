"""The columns of a run folder's tables. They are released: add to them, never change them."""

from collections.abc import Sequence

import pyarrow as pa

_ints, _floats, _strings = pa.list_(pa.int32()), pa.list_(pa.float32()), pa.list_(pa.string())

TEMPERED = "tempered_logsumexp"
"""The logsumexp of the logits divided by the job's temperature. An old run lacks the column."""

TOKENS = pa.schema(
    [
        ("token_ids", _ints),
        ("token_logits", _floats),
        ("top_ids", pa.list_(_ints)),
        ("top_logits", pa.list_(_floats)),
        ("logsumexp", _floats),
        ("entropy", _floats),
        ("mean_logit", _floats),
        ("token_logprobs", _floats),
        ("top_logprobs", pa.list_(_floats)),
        (TEMPERED, _floats),
    ]
)
"""One list entry for each generated token. What a run's engine cannot give is null."""

SCORES = pa.schema(
    [
        ("confidence_logprob", pa.float64()),
        ("confidence_entropy", pa.float64()),
        ("confidence_self_certainty", pa.float64()),
        ("confidence_deepconf", pa.float64()),
        ("confidence_logtoku", pa.float64()),
        ("confidence_margin", pa.float64()),
        ("answer_start", pa.int32()),
        ("answer_end", pa.int32()),
    ]
)
"""Worked out once as a sample is stored, so that voting need not read its logits."""

SAMPLES = pa.schema(
    [
        ("row", pa.int64()),
        ("question_id", pa.string()),
        ("sample_index", pa.int32()),
        ("seed", pa.int64()),
        ("text", pa.string()),
        ("finish_reason", pa.string()),
        ("stop_reason", pa.string()),
        ("ended_by", pa.string()),
        ("prompt_tokens", pa.int32()),
        ("cached_tokens", pa.int32()),
        ("generated_tokens", pa.int32()),
        ("queue_seconds", pa.float64()),
        ("prefill_seconds", pa.float64()),
        ("decode_seconds", pa.float64()),
        ("reward", pa.float64()),
        *SCORES,
        *TOKENS,
    ]
)
FORCED = pa.field("forced", pa.bool_())
"""Follows `SAMPLES` in a run with a thinking budget."""
TOKEN_BYTES = pa.schema(
    [("token_bytes", pa.list_(pa.binary())), ("top_bytes", pa.list_(pa.list_(pa.binary())))]
)
"""Follow `SAMPLES` in a run whose engine gives no token ids."""
INSERTED = pa.field("inserted", pa.list_(pa.bool_()))
_CALL = [
    *((name, pa.string()) for name in ("code", "output", "status", "role")),
    *((name, pa.int32()) for name in ("start", "inserted_start", "inserted_end", "token_end")),
]
TOOLS = pa.schema(
    [
        ("tool_calls", pa.int32()),
        ("calls", pa.list_(pa.struct(_CALL))),
        ("inserted_tokens", pa.int32()),
        INSERTED,
    ]
)
"""Follow `SAMPLES` in a run with `sampling.tools`. An inserted token's logits are NaN."""
PER_TOKEN = [*TOKENS.names, *TOKEN_BYTES.names, INSERTED.name]

QUESTIONS = pa.schema(
    [
        ("row", pa.int64()),
        ("question_id", pa.string()),
        ("question", pa.string()),
        ("gold", pa.string()),
        ("choices", _strings),
        ("messages", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))),
        ("prompt", pa.string()),
        ("prompt_token_ids", _ints),
        ("prompt_hash", pa.string()),
        ("recorded_samples", _strings),
        ("recorded_tokens", _ints),
        ("recorded_rewards", pa.list_(pa.float64())),
        ("recorded_truncated", pa.list_(pa.bool_())),
        ("other_golds", _strings),
        ("row_json", pa.string()),
        ("prompt_images", _strings),
        ("prompt_fault", pa.string()),
    ]
)
"""The `keep` columns follow these. `recorded_*` is what the `replay` engine serves."""
ENSEMBLE = pa.schema(
    [
        ("ballot_members", _ints),
        ("ballot_answers", _strings),
        ("ballot_rules", _strings),
        ("ballots_unbiased", pa.int32()),
        ("member_winners", _ints),
        ("member_composites", _strings),
    ]
)
"""Follow `QUESTIONS` in a vote over several runs."""

RESULTS = pa.schema(
    [
        ("row", pa.int64()),
        ("question_id", pa.string()),
        ("question", pa.string()),
        ("gold", pa.string()),
        ("answer", pa.string()),
        ("correct", pa.bool_()),
        ("votes", pa.int32()),
        ("num_samples", pa.int32()),
        ("agreement", pa.float64()),
        ("tied", pa.bool_()),
        ("tally", pa.list_(pa.struct([("answer", pa.string()), ("votes", pa.int32())]))),
        ("answers", _strings),
        ("answer_rules", _strings),
        ("samples_correct", pa.list_(pa.bool_())),
        ("pass_rate", pa.float64()),
        ("tokens_used", pa.int64()),
        ("stopped_by", pa.string()),
        ("error_bound", pa.float64()),
        ("error", pa.string()),
        ("sample_index", pa.int32()),
        ("text", pa.string()),
        *TOKENS,
    ]
)
"""The `keep` columns follow these."""
FIELDS = pa.schema(
    [("field_agreement", pa.map_(pa.string(), pa.float64())), ("composite", pa.bool_())]
)
"""Follow `RESULTS` in a run whose answers are JSON."""
_SCORE = [("name", pa.string()), ("value", pa.float64()), ("output", pa.string())]
SCORED = pa.schema(
    [
        ("samples_vote", _ints),
        ("samples_scores", pa.list_(pa.list_(pa.struct([*_SCORE, ("status", pa.string())])))),
    ]
)
"""Follow `RESULTS` in a run with stored scores."""

STORED_SCORES = pa.schema(
    [
        ("row", pa.int64()),
        ("sample_index", pa.int32()),
        ("settings", pa.string()),
        ("key", pa.string()),
        ("value", pa.float64()),
        ("output", pa.string()),
        ("status", pa.string()),
        ("vector", _floats),
        ("prompt_tokens", pa.int32()),
        ("generated_tokens", pa.int32()),
    ]
)

ERRORS = pa.schema(
    [
        ("row", pa.int64()),
        ("question_id", pa.string()),
        ("error", pa.string()),
        ("code", pa.string()),
    ]
)


def score_column(signal: str) -> str:
    return "reward" if signal == "rewards" else f"confidence_{signal}"


def kept_names(columns: Sequence[str]) -> list[str]:
    """Name `data.keep` columns in the run folder. A name that is taken gets `data.` before it."""
    tables = (QUESTIONS, ENSEMBLE, RESULTS, FIELDS, SCORED, [INSERTED])
    taken = {field.name.casefold() for table in tables for field in table}  # as query engines do
    names = []
    for name in columns:
        while name.casefold() in taken:
            name = f"data.{name}"
        taken.add(name.casefold())
        names.append(name)
    return names
