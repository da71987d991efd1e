"""The one path from samples to ballots: read each, then pool a question's in index order.

It is pure and sees no gold, so the driver, aggregation, `simulate` and `manyvote.vote` cannot
disagree. Comparing answers can take a second: keep it off an engine's event loop.

Aggregation reads a sample once, for every method and both strictnesses. A worker reads it at most
once as it is drawn. The driver compares answers on its loop, where a hard symbolic pair can hold up
new tasks until the comparison's time limit.
"""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from ..answer_format import AnswerFormat, Kind
from ..answers import (
    Answer,
    Classes,
    Extractor,
    Fields,
    OwnText,
    fields_of,
    units_agree,
    with_unit,
)
from ..sample import Sample
from ..scoring.auroc import auroc
from ..spec.sections.answers import AnswersSpec
from ..spec.sections.stopping import StoppingSpec
from ..spec.sections.vote import VoteSpec
from .stopping import Stopper

_DIGIT = re.compile(r"\d")
_NO_RULE, _PLAIN = StoppingSpec(), VoteSpec()


@dataclass(slots=True)
class Ballot:
    """All that a vote may know of a sample. It holds no text."""

    answer: str | None
    """The normalised answer. A ballot with None abstains."""
    answer_class: int | None = None
    """Equal for equivalent answers of a question, once `Ballots` has pooled them."""
    tokens: int = 0
    scores: dict[str, float | None] = field(default_factory=dict)
    stored_scores: dict[str, float | None] | None = None
    """The scores that a stopping rule read. Set only if a vote has had a score computed again."""
    outputs: tuple[str | None, ...] | None = None
    """The sample's output for each input, if samples pool by output. None agrees with nothing."""
    forced: bool = False
    """The sample ran out of its thinking budget."""
    fallback: bool = False
    """The ballot only breaks a tie, or votes if no other did. For a stopping rule it abstains."""
    source: str = ""
    """The file that holds the sample."""
    other_answer: str | None = None
    """The answer with `answers.strict` the other way round."""
    found_by: str = "none"
    span: tuple[int, int] | None = None
    """The answer's own characters, marked or not."""
    stale_margin: bool = False
    """The stored margin is over other characters than `span`."""
    ended_by: str = "stop_token"
    unclosed: bool = False
    """The sample never closed its think block."""
    text_hash: int = 0
    text_size: int = 0
    unit: str | None = None
    """A unit that the sample stated. `answer` omits it until a gold or another ballot needs it."""
    fields: Fields | None = None
    """A JSON answer's fields, once `Ballots` has pooled it. Each field has a vote of its own."""

    @property
    def in_full(self) -> str | None:
        return self.answer and with_unit(self.answer, self.unit)

    def show_unit(self) -> None:
        self.other_answer = self.other_answer and with_unit(self.other_answer, self.unit)
        self.answer, self.unit = self.in_full, None

    def count_in(self, stopper: Stopper) -> None:
        score = stopper.signal and (self.stored_scores or self.scores).get(stopper.signal)
        if self.fallback:
            stopper.add(None, self.tokens, score)
        else:
            stopper.add(self.answer_class, self.tokens, score, self.fields)


class BallotReader:
    def __init__(
        self, spec: AnswersSpec, answer_format: AnswerFormat, vote: VoteSpec = _PLAIN
    ) -> None:
        self._extractor, self._strict = Extractor(spec, answer_format), spec.strict
        self._forced_fall_back = vote.forced == "fallback"
        self._shows_units = answer_format.units_in_golds

    def read(
        self,
        sample: Sample,
        choices: Sequence[str] | None = None,
        entry_point: str | None = None,
        tested_names: Sequence[str] = (),
        question: str = "",
    ) -> Ballot:
        if sample.void:  # a custom function might find an answer even in no text
            return self.cast(sample, Answer(None, sample.ended_by))
        own = OwnText(sample.text, sample.calls) if sample.calls else None
        text = own.text if own else sample.text
        found = self._extractor.read(
            text, choices, sample.truncated, entry_point, tested_names, question
        )
        if own and found.span:
            found = replace(found, span=own.in_sample(found.span))
            # A value that it only mentioned before a call is work in progress.
            if not found.marked and found.span and found.span[0] < sample.calls[-1].inserted_end:
                found = Answer(None, "truncated" if sample.truncated else "tool_call")
        return self.cast(sample, found)

    def cast(self, sample: Sample, found: Answer) -> Ballot:
        text, marked = sample.text, found.value if found.marked else None
        ballot = Ballot(
            answer=marked if self._strict else found.value,
            other_answer=found.value if self._strict else marked,
            tokens=sample.generated_tokens or 0,
            forced=sample.forced,
            fallback=sample.forced and self._forced_fall_back,
            found_by=found.found_by,
            span=own_span(text, found),
            ended_by=sample.ended_by,
            unclosed=found.unclosed,
            text_hash=hash(text),
            text_size=len(text),
            unit=found.unit,
        )
        if self._shows_units:
            ballot.show_unit()
        return ballot


class Ballots:
    """One question's ballots, pooled into classes as they come, until its stopping rule fires."""

    def __init__(self, kind: Kind, rule: StoppingSpec = _NO_RULE, cap: int = sys.maxsize) -> None:
        self.counted: list[Ballot] = []
        self.stopper = Stopper(rule, cap)
        self._classes, self._has_fields = Classes(kind), kind == "json"
        self._units: set[str] = set()
        self._units_differ = False

    def add(self, ballots: Iterable[Ballot]) -> Self:
        """Add the next ballots in index order, and take none from `ballots` after the stop."""
        waiting = iter(ballots)
        while not self.stopper.stop and (ballot := next(waiting, None)):
            ballot.answer_class = self._classes.add(ballot.in_full)
            if self._has_fields and ballot.answer is not None:
                ballot.fields = fields_of(ballot.answer)
            self.counted.append(ballot)
            ballot.count_in(self.stopper)
            if ballot.unit:
                self._note_unit(ballot, ballot.unit)
        return self

    def _note_unit(self, ballot: Ballot, unit: str) -> None:
        """Note a ballot's unit. Once two units disagree, every answer shows its own unit."""
        if self._units_differ:
            ballot.show_unit()
        elif all(units_agree(unit, other) for other in self._units):
            self._units.add(unit)
        else:
            self._units_differ = True
            for each in self.counted:
                each.show_unit()


def pool_by_output(ballots: Sequence[Ballot], outputs: Sequence[Sequence[str | None]]) -> None:
    """Make one class of ballots with the same outputs. A ballot with no output abstains."""
    classes: dict[tuple[str | None, ...], int] = {}
    for ballot, own in zip(ballots, outputs, strict=True):
        votes = ballot.answer is not None and any(output is not None for output in own)
        ballot.outputs, ballot.fields = tuple(own) if votes else (), None
        ballot.answer_class = classes.setdefault(ballot.outputs, len(classes)) if votes else None


def field_classes(ballots: Sequence[Ballot]) -> dict[str, list[int | None]]:
    """Return, for each field that some ballot has, every ballot's class in that field."""
    paths = dict.fromkeys(path for ballot in ballots for path in ballot.fields or ())
    classes = {}
    for path in paths:
        numbers: dict[Hashable, int] = {}
        classes[path] = [
            None if b.fields is None else numbers.setdefault(b.fields.get(path), len(numbers))
            for b in ballots
        ]
    return classes


def spellings(ballots: Iterable[Ballot]) -> dict[int | None, str | None]:
    """Return each class's commonest answer, by which the class is shown and graded.

    The order of the ballots does not change the result.
    """
    counts = Counter((ballot.answer_class, ballot.answer) for ballot in ballots)
    return dict(sorted(counts, key=lambda key: (counts[key], -len(key[1] or ""), key[1] or "")))


def evidence_aurocs(ballots: Sequence[Ballot], right: Sequence[bool]) -> dict[str, float]:
    """Return the AUROC of shortness and of each score, among a question's answered samples."""
    graded = [pair for pair in zip(ballots, right, strict=True) if pair[0].answer is not None]
    if len({is_right for _, is_right in graded}) < 2:
        return {}
    found: dict[str, float | None] = {"length": auroc((-b.tokens, r) for b, r in graded)}
    for signal in graded[0][0].scores:
        found[signal] = auroc(((b.stored_scores or b.scores)[signal], r) for b, r in graded)
    return {evidence: value for evidence, value in found.items() if value is not None}


def in_order(by_index: Mapping[int, Ballot], start: int = 0) -> Iterator[Ballot]:
    """Return the ballots from `start` up to the first index that is missing."""
    indices = itertools.takewhile(by_index.__contains__, itertools.count(start))
    return map(by_index.__getitem__, indices)


def own_span(text: str, answer: Answer) -> tuple[int, int] | None:
    """Return the answer's own characters: of "Answer: she has 10 apples left", only the 10."""
    span, value = answer.span, answer.value
    if not (span and value and _DIGIT.search(value)):
        return span
    before, found, after = text[span[0] : span[1]].partition(value)
    if not found or _DIGIT.search(before + after):
        return span
    return span[0] + len(before), span[1] - len(after)
