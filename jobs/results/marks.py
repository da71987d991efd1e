"""What is written beside a run's score, wherever the score is shown.

Each function takes `Run.summary`, which also marks a summary that an earlier release wrote.
"""

from collections.abc import Mapping
from typing import Any

from .diagnosis import MANY

INCOMPLETE = "incomplete"


def is_incomplete(summary: Mapping[str, Any]) -> bool:
    """Whether `accuracy` is withheld, as ungraded questions could move it by over half a point."""
    return bool(summary.get("incomplete"))


def marks(summary: Mapping[str, Any]) -> list[str]:
    """Return the marks of the vote's accuracy, such as "incomplete" and "38% truncated"."""
    found = [INCOMPLETE if is_incomplete(summary) else None, truncation_mark(summary)]
    return [mark for mark in found if mark]


def truncation_mark(summary: Mapping[str, Any]) -> str | None:
    """Return a mark if many samples were cut off, or pile up at one length as if they were."""
    if (share := summary.get("truncated_rate") or 0) >= MANY:
        return f"{share:.0%} truncated"
    pile = (summary.get("lengths") or {}).get("cap")
    if pile and (share := pile["samples"] / summary["samples"]) >= MANY:
        return f"probably {share:.0%} truncated"
    return None
