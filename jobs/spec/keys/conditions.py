"""The conditions of `data.filter`: a value, a list of values, `null`, or `{min, max}`."""

import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

_ENDS = {"min", "max"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?")
_DATE = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)([T ]\d.*)?")
_MONTH = re.compile(r"\d{4}-(0[1-9]|1[0-2])")


def checked_conditions(given: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted column with its condition. A range without ends is no condition."""
    for name, condition in to_jsonable_python(given, fallback=_as_python).items():
        column = f"{prefix}{name}"
        if not isinstance(condition, dict):
            yield column, _checked_values(column, condition)
        elif not condition.keys() & _ENDS:  # `data.filter.meta.level=5` arrives nested
            yield from checked_conditions(condition, f"{column}.")
        elif ends := _checked_range(column, condition):
            yield column, ends


def describe(conditions: Mapping[str, Any]) -> str:
    """Return the conditions in short, as in `level=3..5, image=null`."""

    def shown(condition: Any) -> str:
        if isinstance(condition, dict):
            return f"{condition.get('min', '')}..{condition.get('max', '')}"
        if isinstance(condition, list):
            return "|".join(map(shown, condition))
        return condition if isinstance(condition, str) else json.dumps(condition)

    return ", ".join(f"{column}={shown(condition)}" for column, condition in conditions.items())


def as_number(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def as_time(text: str) -> str | None:
    """Convert a date or time that starts with its year to fixed-width ISO text in UTC."""
    if not (found := _DATE.fullmatch(text)):
        return None
    year, _, month, day, clock = found.groups("")
    try:
        time = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{clock}")
        in_utc = time.astimezone(UTC) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None
    return in_utc.replace(tzinfo=None).isoformat(timespec="microseconds")


def as_period(text: str) -> str | None:
    """Return the prefix that `as_time` gives to every moment of that month, day or time."""
    if _MONTH.fullmatch(text):
        return text
    time = as_time(text)
    is_day = len(text) <= len("2025-01-01")
    return time.partition("T")[0] if time and is_day else time


def _as_python(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"a condition cannot be of type {type(value).__name__}. Give a value.")
    return value.tolist()


def _checked_values(column: str, condition: Any) -> Any:
    values = condition if isinstance(condition, list) else [condition]
    if not values or any(isinstance(value, list | dict) for value in values):
        raise ValueError(
            f"data.filter.{column} needs a value, a list of values, null, or {{min: A, max: B}}. "
            "For any value, give {}."
        )
    return condition


def _checked_range(column: str, given: dict[str, Any]) -> dict[str, Any]:
    key = f"data.filter.{column}"
    if others := sorted(given.keys() - _ENDS):
        raise ValueError(f"{key} has {others[0]}, and a range has only min and max. Correct it.")
    ends = {end: given[end] for end in ("min", "max") if given.get(end) is not None}
    are_numbers = all(as_number(str(value)) is not None for value in ends.values())
    if not are_numbers and not all(as_period(str(value)) for value in ends.values()):
        raise ValueError(
            f"{key} is {describe({column: ends}).removeprefix(f'{column}=')}. The ends of a range "
            "are both numbers, or both dates such as 2025-01-31. For texts, give a list."
        )
    return ends
