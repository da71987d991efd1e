"""One question's stopping decision, shared by the driver, aggregation and `simulate`.

It is pure: the same samples in the same order stop at the same place, on any machine.
"""

from dataclasses import dataclass

from ...spec.sections.stopping import StoppingSpec
from .auto import Auto
from .rules import Beta, Certified, Window
from .tally import Tally


@dataclass(frozen=True)
class Stop:
    reason: str
    """The rule's name, `decided` or `cap`."""
    error_bound: float | None = None
    """Under `certified`, whatever the reason: the smallest delta that certifies the leader."""


class Stopper:
    """Fed a question's samples in index order. Samples after the stop are ignored."""

    def __init__(self, spec: StoppingSpec, cap: int) -> None:
        self.stop: Stop | None = None
        self.signal = spec.signal
        self._name = spec.rule
        self._rule = _rule(spec, cap)
        self._cap = cap
        self._tally = Tally()

    @property
    def used(self) -> int:
        """How many samples the vote is over so far."""
        return self._tally.samples

    @property
    def needed(self) -> int:
        """How many more samples will be used whatever they say: at least 1 until it stops."""
        if self.stop:
            return 0
        tally = self._tally
        left = self._cap - tally.samples
        if self._name == "none":
            return left
        most = min(left, (left - tally.first + tally.second) // 2 + 1)
        if rule := self._rule:
            return next((ahead for ahead in range(1, most) if rule.could_fire(tally, ahead)), most)
        return most

    def add(
        self, answer_class: int | None, tokens: int | None = None, score: float | None = None
    ) -> None:
        """Count the next sample: its answer (None abstains), length and `signal`, if known."""
        if self.stop:
            return
        tally, rule = self._tally, self._rule
        # Ranking evidence takes a pass over the samples, so only the rule that reads it pays.
        tally.add(answer_class, rule.evidence(tokens, score) if isinstance(rule, Auto) else None)
        left = self._cap - tally.samples
        reason: str
        if left <= 0:
            reason = "cap"
        elif rule and rule.could_fire(tally, 0):
            reason = self._name
        elif self._name != "none" and tally.first - tally.second > left:
            reason = "decided"
        else:
            return
        self.stop = Stop(reason, rule.error_bound(tally) if isinstance(rule, Certified) else None)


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
