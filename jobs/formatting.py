"""How numbers are written, on pages and in the terminal. An unknown is a dash, never a zero."""

import json
from collections.abc import Sequence
from typing import Any

UNKNOWN = "–"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    # Rounding must not turn a few into none, or most into all.
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def points(difference: float | None) -> str:
    if difference is None:
        return UNKNOWN
    digits = 2 if 0 < abs(difference) < 0.0005 else 1
    return f"{difference * 100:+.{digits}f}" if difference else "0.0"


def plus_minus(half_width: float) -> str:
    return f"±{points(half_width).removeprefix('+')}"


def interval(ends: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(f"{100 * end:{sign}.1f}" for end in ends) if ends else UNKNOWN


def count(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    return f"{number:,.0f}" if number >= 100 or number == int(number) else f"{number:.1f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def compact(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.4g}{suffix}"
    return f"{number:g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for least, size, unit in ((7200, 3600, "h"), (120, 60, "min"), (1, 1, "s")):
        if seconds >= least:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds * 1000:.1f} ms"


def rough_duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{max(seconds, 1):.0f} s"


def setting(value: Any) -> str:
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def clip(text: str | None, most: int) -> str | None:
    return text if text is None or len(text) <= most else f"{text[:most]}…"


def short_gold(gold: str | None) -> str | None:
    """Return the value after a worked solution's `####`, or else the whole gold."""
    return gold and gold.rpartition("####")[2].lstrip()


def listed(*parts: str | float | None) -> str:
    """Join the parts that are not empty with commas."""
    return ", ".join(str(part) for part in parts if part)
