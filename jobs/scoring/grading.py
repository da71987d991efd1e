"""Grades answers. This is the last step, and the only one that sees a gold."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..answer_format import AnswerFormat
from ..answers import field_grades, is_correct, matches_odd_gold, normalise_gold


def assuming(verdict: bool, grades: Sequence[bool | None]) -> list[bool]:
    """Return the grades, with `verdict` in place of each that is missing."""
    return [verdict if grade is None else grade for grade in grades]


class Grader:
    """Grades one question's answers, each distinct answer once. A match with any gold is right."""

    def __init__(
        self,
        golds: Sequence[str | None],
        answer_format: AnswerFormat,
        choices: Sequence[str] | None,
    ) -> None:
        self._golds = [gold for gold in golds if gold and gold.strip()]
        self._kind, self._choices = answer_format.kind_for(choices), choices
        self._odd = answer_format.odd_golds and not choices
        self._grades: dict[str | None, bool] = {}
        # Right prose is hardly ever the gold word for word, so only a grader can grade it.
        self.has_gold = bool(self._golds) and self._kind != "free"

    @property
    def unreadable_gold(self) -> bool:
        readable = (normalise_gold(gold, self._kind, self._choices) for gold in self._golds)
        return self.has_gold and not self._odd and not any(readable)

    def is_right(self, answer: str | None, index: int | None = None) -> bool:
        if answer not in self._grades:
            self._grades[answer] = any(self._matches(answer, gold) for gold in self._golds)
        return self._grades[answer]

    def field_grades(self, answer: str | None) -> dict[str, bool]:
        """Grade a JSON answer's fields, by the gold that it comes nearest to."""
        golds = filter(None, (normalise_gold(gold, "json") for gold in self._golds))
        grades = (field_grades(answer, gold) for gold in golds)
        return min(grades, key=lambda own: [*own.values()].count(False), default={})

    def _matches(self, answer: str | None, gold: str) -> bool:
        return answer is not None and (
            is_correct(answer, gold, self._kind, self._choices)
            or (self._odd and matches_odd_gold(answer, gold, self._kind))
        )


@dataclass(frozen=True)
class StoredGrades:
    """Stands in for a `Grader` where tests, a function or a judge have graded each sample."""

    has_gold: bool
    verdicts: Sequence[bool | None]
    """None where the grader failed, or its verdict could not be read."""
    unreadable_gold: bool = False

    def is_right(self, answer: str | None, index: int | None) -> bool | None:
        return index is not None and self.verdicts[index]


Grades = Grader | StoredGrades
