"""Several acceptable answers, in the shapes that data sets give them."""

from typing import Any

_ANSWER_KEYS = (
    "value",
    "text",
    "answer",
    "target",
    "aliases",
    "alias",
    "normalized_value",
    "normalized_aliases",
)


def acceptable_golds(value: Any) -> list[Any] | None:
    """Return the golds in a list or an object with aliases, the main one first; else None."""
    if isinstance(value, dict):
        keys = [key for key in _ANSWER_KEYS if key in value]
        return acceptable_golds([value[key] for key in keys]) if keys else None
    if not isinstance(value, list):
        return [value]
    golds = []
    for item in value:
        if (inner := acceptable_golds(item)) is None:
            return None
        golds += inner
    return golds
