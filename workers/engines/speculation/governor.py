"""Chooses how many drafts a step checks, by which number has been fastest. It is pure policy.

Drafts are nearly free while a step waits for memory, and cost as much as tokens once it is bound by
arithmetic. Which holds depends on the device, the model, the batch and its lengths, so the governor
assumes nothing. It keeps one level, and now and then tries another for a few steps.

A step that also reads long prompts measures nothing, so a long stretch of those ends the drafts.
"""

import math
from collections import defaultdict, deque
from dataclasses import dataclass

MOST_ROWS = 1024
"""A step with more rows is bound by arithmetic on any device, so no level may take it there."""

_TRY_STEPS, _REST_STEPS = 3, 6
_FADE = 0.995  # of what a try has shown, with each step
_PACE_FADE = 0.8
_NOISE = 0.6  # of one sample's tokens in one step, as a share of their mean
_MOST_SAMPLES = 32  # a step's time has a noise of its own, which a larger batch does not lessen
_LEAST_GAIN = 1.01
_MOST_DRIFT = 0.3
_BLIND_STEPS = 64


def levels_up_to(most: int) -> list[int]:
    """Return the numbers of drafts to choose from. On a GPU each needs its own CUDA graphs."""
    return sorted({0, min(1, most), most})


@dataclass(slots=True)
class _Mean:
    total: float = 0
    weight: float = 0

    def add(self, value: float, weight: float) -> None:
        self.total += value * weight
        self.weight += weight

    def fade(self, share: float) -> None:
        self.total *= share
        self.weight *= share

    @property
    def value(self) -> float:
        return self.total / self.weight

    @property
    def error(self) -> float:
        return _NOISE / math.sqrt(self.weight)


class Governor:
    def __init__(self, most: int) -> None:
        self._levels, self._batch, self._blind_steps = levels_up_to(most), 0, 0
        self._pace_at_try = 1.0
        self._planned: deque[int] = deque()
        self._keep(0)

    def choose(self, batch: int) -> int:
        """Return how many tokens to draft for each of a step's samples."""
        usable = [level for level in self._levels if not level or batch * (1 + level) <= MOST_ROWS]
        self._blind_steps += 1
        if self._blind_steps > _BLIND_STEPS or batch >= 2 * self._batch:
            self._batch = batch
            self._keep(0)
        elif batch <= self._batch / 2 or self.level not in usable:
            self._batch = batch
            self._keep(min(self.level, usable[-1]))
        for gain in self._gains.values():
            gain.fade(_FADE)
        if not self._planned and self._pace.weight > 1:
            self._plan_a_try(usable)
        return min(self._planned.popleft(), usable[-1]) if self._planned else self.level

    def observe(self, level: int, batch: int, tokens: int, seconds: float) -> None:
        """Take in a step that both checked and drafted at `level`, and did little else."""
        self._blind_steps, pace = 0, tokens / batch / seconds
        if level == self.level:
            self._pace.fade(_PACE_FADE)
            self._pace.add(pace, 1)
            if self._gains and self._has_pace_changed(batch):
                self._gains.clear()
        elif self._pace.weight:
            self._pace_at_try = self._pace.value
            gain = self._gains[level]
            gain.add(pace / self._pace.value, min(batch, _MOST_SAMPLES))
            if gain.value - gain.error / 2 > (_LEAST_GAIN if level > self.level else 1):
                before = self.level
                self._pace_at_try *= gain.value
                self._keep(level)
                self._gains[before].add(1 / gain.value, gain.weight)

    def _has_pace_changed(self, batch: int) -> bool:
        """Whether the work has changed so much since the last try that the tries say nothing."""
        error = _NOISE / math.sqrt(batch * self._pace.weight)
        return abs(math.log(self._pace.value / self._pace_at_try)) > _MOST_DRIFT + 2 * error

    def _keep(self, level: int) -> None:
        self.level = level
        self._pace = _Mean()
        """A sample's tokens a second at that level, over the last few steps."""
        self._gains: dict[int, _Mean] = defaultdict(_Mean)
        """The pace at each other level, as a multiple of the pace around the time of its tries."""
        self._planned.clear()

    def _plan_a_try(self, usable: list[int]) -> None:
        """Try the next level up or down, if it may well be better, given how little is known."""

        def hope(level: int) -> float:
            gain = self._gains[level]
            return gain.value + gain.error if gain.weight else math.inf

        place = usable.index(self.level)
        others = [*usable[place + 1 : place + 2], *usable[:place][-1:]]
        if others and hope(best := max(others, key=hope)) > 1:
            self._planned += [best] * _TRY_STEPS + [self.level] * _REST_STEPS
