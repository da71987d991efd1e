"""The published rules. Each answers one question: how soon could it fire?

`could_fire(tally, ahead)` is exact for `ahead == 0`, and otherwise true whenever some `ahead`
further samples would make the rule fire. Stopping and drawing ahead thus share one formula.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from .tally import Tally

# The leader's share of a two-way vote, as `certified` bets on it. Any shares above a half are
# valid; these cover close votes and unanimous ones alike.
_BETS = (0.6, 0.7, 0.8, 0.9, 0.99)


@dataclass(frozen=True)
class Window:
    """Li et al. 2024: samples come in blocks, and a unanimous block ends the question."""

    size: int

    def could_fire(self, tally: Tally, ahead: int) -> bool:
        return (tally.samples + ahead) % self.size == 0 and tally.streak + ahead >= self.size


@dataclass(frozen=True)
class Beta:
    """Aggarwal et al. 2023: the leader probably beats the runner-up, under a flat prior."""

    threshold: float

    def could_fire(self, tally: Tally, ahead: int) -> bool:
        return _chance_of_leading(tally.first + ahead, tally.second) >= self.threshold


@dataclass(frozen=True)
class Certified:
    """An anytime-valid test that the leader is the model's most likely answer.

    The j-th answer to appear is given 1 / (j (j + 1)) of the error, which sums to one however
    many answers there are. The sample that introduced it is not counted, because it chose the
    hypothesis. From then on its votes are bet against those of the true mode, which, seen or
    not, has no more than the runner-up. If it is not the mode, the bettor's wealth is a
    supermartingale, and Ville's inequality bounds the chance that it ever grows large.
    """

    delta: float

    def could_fire(self, tally: Tally, ahead: int) -> bool:
        if not ahead:
            return self.error_bound(tally) <= self.delta
        for answer, votes in enumerate([*tally.votes, 0]):
            rival = tally.second if answer == tally.leader else tally.first
            if votes + ahead > rival and _error_bound(votes + ahead, rival, answer) <= self.delta:
                return True
        return False

    def error_bound(self, tally: Tally) -> float:
        return (
            1.0 if tally.leader is None else _error_bound(tally.first, tally.second, tally.leader)
        )


@lru_cache(maxsize=1 << 16)
def _chance_of_leading(first: int, second: int) -> float:
    """Return P(Binomial(first + second + 1, 1/2) <= first). Integers keep ties exact."""
    trials = first + second + 1
    tail, ways = 0, 1
    for count in range(second + 1):
        tail += ways
        ways = ways * (trials - count) // (count + 1)
    return 1 - tail / (1 << trials)


@lru_cache(maxsize=1 << 16)
def _error_bound(first: int, second: int, leader: int) -> float:
    logs = [(first - 1) * math.log(2 * bet) + second * math.log(2 - 2 * bet) for bet in _BETS]
    top = max(logs)
    log_wealth = top + math.log(sum(math.exp(log - top) for log in logs) / len(logs))
    return math.exp(min(0.0, math.log((leader + 1) * (leader + 2)) - log_wealth))
