"""One question's stopping decision, shared by the driver, aggregation and `simulate`.

It is pure: the same samples in the same order stop at the same place, on any machine.
"""

from dataclasses import dataclass

from ...answers import Fields
from ...spec.sections.stopping import StoppingSpec
from .auto import Auto
from .rules import Beta, Certified, Window
from .tally import Tally

_ANSWERED = 0
"""In a field's tally, the vote of an answer that leaves the field out."""


@dataclass(frozen=True)
class Stop:
    reason: str
    """The rule's name, `decided` or `cap`."""
    error_bound: float | None = None
    """Under `certified`, whatever the reason: the smallest delta that certifies the leader."""


class Stopper:
    """Takes a question's samples in index order, and ignores those after the stop."""

    def __init__(self, spec: StoppingSpec, cap: int) -> None:
        self.stop: Stop | None = None
        self.signal = spec.signal
        self._name = spec.rule
        self._rule = _rule(spec, cap)
        self._cap = cap
        self._tally = Tally()
        """Counts the answers. If answers have fields, it counts only whether a sample answered."""
        self._fields: dict[str, Tally] = {}
        self._history: list[tuple[int | None, float | None]] = []
        """Each sample's vote and evidence so far, which start the tally of a field seen late."""

    @property
    def used(self) -> int:
        """How many samples the vote is over so far."""
        return self._tally.samples

    @property
    def needed(self) -> int:
        """How many more samples will be used whatever they say: at least 1 until the vote stops."""
        if self.stop:
            return 0
        if self._name == "none":
            return self._cap - self.used
        return max(1, *map(self._needed_by, self._tallies()))

    def _tallies(self) -> list[Tally]:
        return [self._tally, *self._fields.values()]

    def _needed_by(self, tally: Tally) -> int:
        left = self._cap - tally.samples
        most = min(left, (left - tally.first + tally.second) // 2 + 1)
        if rule := self._rule:
            return next((ahead for ahead in range(1, most) if rule.could_fire(tally, ahead)), most)
        return most

    def add(
        self,
        answer_class: int | None,
        tokens: int | None = None,
        score: float | None = None,
        fields: Fields | None = None,
    ) -> None:
        """Count the next sample: its answer (None abstains), length and `signal`, if known.

        Answers with `fields` stop once every field is settled, whether or not any two are equal.
        """
        if self.stop:
            return
        rule = self._rule
        # Ranking evidence takes a pass over the samples, so only the rule that reads it pays.
        evidence = rule.evidence(tokens, score) if isinstance(rule, Auto) else None
        answer = answer_class if fields is None else _ANSWERED
        self._tally.add(answer, evidence)
        if self._name != "none":
            self._add_fields(fields, evidence)
            self._history.append((answer, evidence))
        if reason := self._reason():
            bounds = map(rule.error_bound, self._tallies()) if isinstance(rule, Certified) else ()
            self.stop = Stop(reason, max(bounds, default=None))

    def _add_fields(self, fields: Fields | None, evidence: float | None) -> None:
        for path in (fields or {}).keys() - self._fields.keys():
            self._fields[path] = tally = Tally()
            for earlier in self._history:
                tally.add(*earlier)
        for path, tally in self._fields.items():
            if fields is None:
                tally.add(None, evidence)
            else:
                value = fields.get(path)
                tally.add(_ANSWERED if value is None else (value,), evidence)

    def _reason(self) -> str | None:
        """Say why the question stops here, if it does."""
        left, rule = self._cap - self.used, self._rule
        if left <= 0:
            return "cap"
        if self._name == "none":
            return None
        unsettled = [t for t in self._tallies() if not (rule and rule.could_fire(t, 0))]
        if not unsettled:
            return self._name
        return "decided" if all(t.first - t.second > left for t in unsettled) else None


def _rule(spec: StoppingSpec, cap: int) -> Window | Beta | Certified | Auto | None:
    match spec.rule:
        case "window":
            return Window(spec.window)
        case "beta":
            return Beta(spec.threshold)
        case "certified":
            return Certified(spec.delta)
        case "auto":
            return Auto(spec, cap)
    return None
