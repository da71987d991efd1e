"""The `auto` rule: stop when the lead clears a bar that falls as samples are spent.

A vote that is still close after many samples is between answers that are about equally likely
to be right, so settling it buys little: hence the falling bar. In long reasoning, the shorter
of a question's traces are more often right, so their votes count for more in the lead; or those
with the higher score, if a job names one. Such evidence only decides when to stop.
benchmarks/stopping.py tests the constants on models that they were not chosen on.
"""

import math
from functools import lru_cache

from ...spec.sections.stopping import StoppingSpec
from .tally import Standing, Tally

BAR = 1.5
"""The lead, in standard deviations, that ends a question at its start."""
HORIZON = 64
"""By default the bar reaches zero here, or at a later cap: a small cap is no reason to rush."""
LENGTH_WEIGHT = 0.6
"""The shortest sample's vote counts up to this much more, and the longest one's this much less."""
SCORE_WEIGHT = 0.9
"""As `LENGTH_WEIGHT`, for a score. A user names a score because it has proved better."""
LONG_TRACES = (3_000, 12_000)
"""Length counts for nothing below the first mean length, and in full above the second. Among
short samples it is no evidence: there the shortest have often skipped a step."""


class Auto:
    def __init__(self, spec: StoppingSpec, cap: int) -> None:
        # Samples grow with the square of the bar, so tokens follow the effort.
        self._bar = BAR * math.sqrt(spec.effort)
        self._horizon = spec.horizon or max(cap, HORIZON)
        self._by_length = spec.evidence == "length"
        self._weight = LENGTH_WEIGHT if self._by_length else SCORE_WEIGHT

    def evidence(self, tokens: int | None, score: float | None) -> float | None:
        return (tokens and -tokens) if self._by_length else score

    def could_fire(self, tally: Tally, ahead: int) -> bool:
        bar = self._bar * (1 - (tally.samples + ahead) / self._horizon)
        if ahead:
            return _could_clear(tally.standing(), ahead, bar, self._weight)
        if tally.leader is None:
            return False
        fade = length_fade(-tally.mean_evidence) if self._by_length else 1
        weight, advantage = self._weight * fade / tally.samples, tally.advantage[tally.leader]
        for rival_votes, rival_advantage in _rivals(tally, tally.leader):
            if _lead(tally.first, rival_votes, weight * (advantage - rival_advantage)) < bar:
                return False
        return True


def length_fade(mean_tokens: float) -> float:
    """Return the weight of length in a question: 0 among short samples, 1 among long traces."""
    low, high = LONG_TRACES
    return min(1.0, math.log(max(mean_tokens, low) / low) / math.log(high / low))


def _lead(votes: int, rival_votes: int, bonus: float) -> float:
    return (votes - rival_votes + bonus) / math.sqrt(votes + rival_votes + 1)


def _rivals(tally: Tally | Standing, answer: int) -> list[tuple[int, int]]:
    """Return the other answers' votes and advantage, or else those of an answer not yet seen."""
    rivals = list(zip(tally.votes, tally.advantage, strict=True))
    del rivals[answer : answer + 1]
    return rivals or [(0, 0)]


@lru_cache(maxsize=1 << 12)
def _could_clear(tally: Standing, ahead: int, bar: float, most_weight: float) -> bool:
    """Whether any answer, seen or not, could clear the bar if all new evidence favoured it.

    New samples that do not vote for that answer are assumed to abstain. That is its best case:
    while `most_weight` is below 1, a rival's vote costs more than its evidence could give back.
    """
    samples = tally.samples + ahead
    weight = most_weight / samples
    answers = [*zip(tally.votes, tally.advantage, strict=True), (0, 0)]
    for answer, (votes, advantage) in enumerate(answers):
        most, rival = votes + ahead, tally.second if answer == tally.leader else tally.first
        if most < tally.first or _lead(most, rival, most_weight * (most + rival)) < bar:
            continue
        rivals = _rivals(tally, answer)
        for final in range(most, max(votes, tally.first, 1) - 1, -1):
            best = advantage + final * (samples - final) - votes * (tally.samples - votes)
            if all(
                _lead(final, rival, weight * max(0, best - worst + rival * ahead)) >= bar
                for rival, worst in rivals
            ):
                return True
    return False
