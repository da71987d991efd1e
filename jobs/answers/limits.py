"""What an answer may cost, and a count of those that cost more."""

import hashlib
import threading

LONGEST = 4000
"""Characters in an answer. Python refuses to convert integers only a little longer."""
DEEPEST = 40
"""Levels of nesting in a formula."""
CPU_SECONDS = 1.0
"""For evaluating one formula, or matching a user's pattern against one sample."""

_lock = threading.Lock()
_count = 0


class TooCostly(Exception):
    """Finishing would pass one of the limits."""


def give_up() -> None:
    global _count
    with _lock:
        _count += 1


def given_up() -> int:
    """How many answers and comparisons this process has abandoned as too costly."""
    return _count


def abridged(answer: str) -> str:
    """A short stand-in for an answer that is too costly to read, equal only to its own copies."""
    give_up()
    whole = "".join(answer.replace(",", "").split()).strip("$*.").lstrip("0")
    digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()
    return f"{whole[:20]}…{digest[:16]}"
