"""A job's standing in the queue: how long it has waited, and whether it has had its turn. No Ray.

Taking a GPU back costs a model load, so every span here is measured in loads.
"""

import math
from dataclasses import replace

from .messages import Claim

LOADS_A_TURN = 10
TURN_SECONDS = 5, 3600
"""The shortest and the longest turn. After its turn, a job waits for the longest to pass."""
FINISHING_SECONDS = 5, 300
"""The bounds on a model's load time, for deciding whether a job will end sooner than that."""


class Turns:
    def __init__(self) -> None:
        self.seconds_left: float | None = None
        """The job's own estimate, if it has no more work to come after that."""
        self._load_seconds = 0.0
        self._has_worked = self._is_waiting = False
        self._queued_at, self._working_since = 0.0, math.inf
        self._finishing_since = math.inf
        self._yielded_at = -math.inf, -math.inf
        """When the job gave up workers, the last two times."""

    def yielded(self, now: float) -> None:
        self._yielded_at = self._yielded_at[1], now

    def loaded(self, seconds: float, now: float) -> None:
        """Note that a worker is ready, and that its load took `seconds`."""
        self._load_seconds = max(self._load_seconds, seconds)
        self._working_since, self._has_worked = min(self._working_since, now), True

    def stamp(self, claim: Claim, now: float) -> Claim:
        """Return the claim with the job's standing."""
        is_holding = any(not (held.is_leaving or held.is_idle) for held in claim.held)
        if not is_holding:
            self._working_since = self._finishing_since = math.inf
            self._has_worked &= bool(claim.wanted)  # its next work is new to the queue
            if not self._is_waiting:
                self._queued_at = now
        self._is_waiting = bool(claim.wanted) and not is_holding
        turn = _within(LOADS_A_TURN * self._load_seconds, *TURN_SECONDS)
        return replace(
            claim,
            queued_at=self._queued_at,
            is_due=not self._has_worked or now - self._queued_at >= TURN_SECONDS[1],
            had_turn=now - self._working_since >= turn,
            is_finishing=is_holding and self._is_finishing(now),
            yields_often=now - self._yielded_at[0] < TURN_SECONDS[1],
        )

    def _is_finishing(self, now: float) -> bool:
        """Whether the job will end sooner than a model loads.

        The estimate is believed for at most twice the load time, so a wrong one holds nobody up.
        """
        limit = _within(self._load_seconds, *FINISHING_SECONDS)
        if self.seconds_left is None or self.seconds_left > 2 * limit:
            self._finishing_since = math.inf
            return False
        if self.seconds_left <= limit:
            self._finishing_since = min(self._finishing_since, now)
        return 0 <= now - self._finishing_since < 2 * limit


def _within(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
