"""The built-in score tables, and how many verdicts a score may lack."""

from collections.abc import Sequence

TESTS, GRADER = "answers.tests", "answers.grader"
OUTPUTS, SIMILARITY, CHOICE = "vote.outputs", "vote.similarity", "vote.judge"
"""The built-in tables. A user's name has no dot."""

MOST_UNGRADED = 0.005
"""A score is withheld if missing verdicts could move it by more than this."""


def is_too_wide(bounds: Sequence[float] | None) -> bool:
    """Whether a score that missing verdicts could put anywhere in `bounds` is incomplete."""
    return bounds is not None and round(bounds[1] - bounds[0], 9) > MOST_UNGRADED


def pass_rate(grades: Sequence[bool | None] | None) -> float | None:
    """Return the share of a question's samples that are right, among those with a verdict."""
    verdicts = [grade for grade in grades or () if grade is not None]
    return sum(verdicts) / len(verdicts) if verdicts else None
