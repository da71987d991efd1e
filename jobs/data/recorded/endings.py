"""Whether a recorded sample was cut short, from a flag or from an engine's finish reason."""

from typing import Any

from .. import names
from ..rows import Row, as_text, fold_name

_CUT = names.folded(
    "length max_tokens max_output_tokens max_new_tokens max_completion_tokens max_length "
    "model_length model_context_window_exceeded context context_length limit token_limit "
    "repetition truncated cut_off incomplete abort aborted cancelled timeout error"
)
_WHOLE = names.folded(
    "stop stopped eos eos_token eot end end_turn end_of_text stop_sequence stop_token stop_string "
    "word complete completed finished done success tool_call tool_calls tool_use function_call "
    "content_filter content_filtered safety recitation refusal other"
)
_UNSTATED = ("", "none", "null", "nan", "na", "n/a", "unknown")
_FLAGS = dict.fromkeys(("true", "yes", "t", "y", "1", "1.0"), True)
_FLAGS |= dict.fromkeys(("false", "no", "f", "n", "0", "0.0"), False)


def is_truncated(value: Any, column: str, row: Row) -> bool | None:
    """Return None where the file does not say. Refuse a value that could mean either."""
    if value is None:
        return None
    if isinstance(value, dict):  # SGLang's {"type": "length"}
        value = value.get("type", value)
    word = fold_name(as_text(value) or "").removeprefix("finishreason").lstrip(".")
    name = fold_name(column.rpartition(".")[2]).rstrip("0123456789")
    if word in _UNSTATED:
        return None
    if word in _CUT or word in _WHOLE:
        return word in _CUT
    # As a finish reason, a number is some engine's own code.
    if word in _FLAGS and not (word[0].isdigit() and "reason" in name):
        return _FLAGS[word] != (name in names.FINISHED)
    raise row.refuse(
        f"has {str(value)[:40]!r} in {column}, which does not say whether the sample was cut "
        "short. Write length or stop (or true or false), or set data.finish_reason=false."
    )
