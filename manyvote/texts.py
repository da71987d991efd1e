"""Grading and voting on texts from anywhere, with no run, model or cluster."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from manyvote.jobs.answers import Classes, Extractor, decide_kind, is_correct
from manyvote.jobs.errors import InputError
from manyvote.jobs.spec.answers import AnswersSpec, Kind

_SPECS = {kind: AnswersSpec(kind=kind) for kind in get_args(Kind)}


@dataclass(frozen=True)
class Vote:
    """The outcome of a majority vote."""

    answer: str | None
    """The winning answer, normalised. None if no text gave one."""
    votes: int
    """How many texts gave it."""
    text: str | None
    """The first text that gave it, or the first of all if none did. None if there were none."""


def grade(
    text: str | None,
    gold: str | int | float | bool,
    kind: Kind = "auto",
    choices: Sequence[str] | None = None,
) -> bool:
    """Whether the answer in `text` is `gold`. `auto` takes the kind from `gold` and `choices`."""
    spec, truth = _spec(kind, choices), None if gold is None else str(gold)
    kind = decide_kind(spec, [truth], choices is not None and len(choices) > 0)
    answer = Extractor(spec, kind).read(text or "", choices)
    return is_correct(answer.value, truth, kind, choices)


def vote(
    texts: Iterable[str | None], kind: Kind = "auto", choices: Sequence[str] | None = None
) -> Vote:
    """The most frequent answer in `texts`.

    Equivalent answers pool, a text with no answer abstains, and a tie goes to the one seen first.
    """
    if isinstance(texts, str):
        raise InputError("vote takes a list of texts, and was given one text. Pass [text].")
    spec = _spec(kind, choices)
    kind = decide_kind(spec, [], choices is not None and len(choices) > 0)
    extractor, classes, samples = Extractor(spec, kind), Classes(kind), list(texts)
    values = [extractor.read(text or "", choices).value for text in samples]
    ballots = [classes.add(value) for value in values]
    tally = Counter(ballot for ballot in ballots if ballot is not None)
    if not tally:
        return Vote(None, 0, samples[0] if samples else None)
    winner, votes = tally.most_common(1)[0]  # equal counts stay in order of first appearance
    first = ballots.index(winner)
    return Vote(values[first], votes, samples[first])


def _spec(kind: Kind, choices: Sequence[str] | None) -> AnswersSpec:
    if kind not in _SPECS:
        raise InputError(f"kind is {kind!r}. Use one of {', '.join(_SPECS)}.")
    if isinstance(choices, str):
        raise InputError("choices is one string. Pass a list with the text of each option.")
    return _SPECS[kind]
