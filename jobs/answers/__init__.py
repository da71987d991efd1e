"""Reading an answer from a sample, and deciding when two answers are the same."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from manyvote.jobs.spec.answers import AnswersSpec, Kind

_MARKED = re.compile(
    r"(?i)<finalanswer>([^<]*)|\\boxed\{(.*)\}|(?:answer is|answer:|####|\nA:) *(.+)"
)
_NUMBER = re.compile(r"-?\d[\d,]{0,40}(?:\.\d{1,40})?")


@dataclass(frozen=True)
class Answer:
    value: str | None
    rule: str
    marked: bool
    span: tuple[int, int] | None


def _normalise(text: str, kind: Kind) -> str | None:
    if kind in ("number", "auto") and (found := _NUMBER.search(text)):
        return str(Fraction(found[0].replace(",", "")))
    return text.strip(" .$*()").casefold() or None


class Extractor:
    def __init__(self, spec: AnswersSpec, kind: Kind) -> None:
        self._spec, self._kind = spec, kind

    def read(
        self, text: str, choices: Sequence[str] | None = None, truncated: bool = False
    ) -> Answer:
        for found in reversed(list(_MARKED.finditer(text))):
            group = found.lastindex or 0
            return Answer(_normalise(found[group], self._kind), "phrase", True, found.span(group))
        if not (truncated or self._spec.strict):
            for found in reversed(list(_NUMBER.finditer(text))):
                return Answer(_normalise(found[0], self._kind), "concluding", False, found.span())
        return Answer(None, "none", False, None)


class Classes:
    def __init__(self, kind: Kind) -> None:
        self._seen: dict[str, int] = {}

    def add(self, value: str | None) -> int | None:
        return None if value is None else self._seen.setdefault(value, len(self._seen))


def normalise_gold(gold: str | None, kind: Kind, choices: Sequence[str] | None = None) -> str | None:
    return None if gold is None else _normalise(gold.rpartition("####")[2], kind)


def is_correct(
    value: str | None, gold: str | None, kind: Kind, choices: Sequence[str] | None = None
) -> bool:
    return value is not None and value == normalise_gold(gold, kind, choices)


def decide_kind(spec: AnswersSpec, golds: Iterable[str | None], has_choices: bool) -> Kind:
    return "choice" if spec.kind == "auto" and has_choices else spec.kind


def given_up() -> int:
    return 0
