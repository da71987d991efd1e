"""What an answer may cost, and a count of those that cost more."""

import hashlib
import threading

LONGEST = 4000
"""The most characters in an answer. Python refuses to convert integers only a little longer."""
DEEPEST = 40
"""The most levels of nesting in a formula."""
CPU_SECONDS = 1.0
"""The most time for evaluating one formula, or for matching a user's pattern against one sample."""

_this_thread = threading.local()


class TooCostly(Exception):
    """Finishing would pass one of the limits."""


def give_up() -> None:
    _this_thread.count = given_up() + 1


def given_up() -> int:
    """Return how many answers and comparisons this thread has abandoned as too costly."""
    return int(getattr(_this_thread, "count", 0))


def abridged(answer: str) -> str:
    """Return a short stand-in for an answer that is too costly to read. Only copies share it."""
    give_up()
    whole = "".join(answer.replace(",", "").split()).strip("$*.").lstrip("0")
    digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()
    return f"{whole[:20]}…{digest[:16]}"
