"""The drivers' latest reports, and the decision on them. No Ray.

The next reports rebuild a ledger's whole state, so a new ledger can take over at any time. GPUs
that are in use and that nobody reports are left alone, whoever holds them.
"""

import math
import statistics
import uuid
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from ....jobs.formatting import counted
from ..nodes import Node
from .decision import allocate
from .messages import Claim, Grant, Report

SILENCE_SECONDS = 10
"""A driver that has not reported for this long is forgotten."""
_READINGS = 9
_NAMED_HOLDERS = 4


class Ledger:
    def __init__(self) -> None:
        self.reports: dict[str, Report] = {}
        """By driver."""
        self.foreign_gpus = 0
        self._reported_at: dict[str, float] = {}
        self._grants: dict[str, Grant] = {}
        self._unreported: dict[str, deque[float]] = {}
        self._names = iter(lambda: uuid.uuid4().hex[:12], None)

    def note(self, driver: str, report: Report, now: float) -> None:
        self.reports[driver], self._reported_at[driver] = report, now

    def forget(self, driver: str) -> None:
        self.reports.pop(driver, None)
        self._reported_at.pop(driver, None)

    def decide(self, nodes: Sequence[Node], now: float) -> None:
        for driver in [
            name for name, at in self._reported_at.items() if now - at > SILENCE_SECONDS
        ]:
            self.forget(driver)
        capacity = self.capacity(nodes)
        self._grants = allocate(capacity, self.reports.values(), self._grants, self._names)

    def capacity(self, nodes: Sequence[Node]) -> dict[str, int]:
        """Return, for each node, how many GPUs are free or held by manyvote.

        Reports and Ray's own count lag by different amounts, so this takes the median of several
        readings.
        """
        reported: dict[str, float] = defaultdict(float)
        for report in self.reports.values():
            for claim in report.claims.values():
                for node in (node for held in claim.held for node in held.nodes):
                    reported[node] += claim.gpus
        earlier, self._unreported, capacity = self._unreported, {}, {}
        for each in filter(lambda each: each.gpus, nodes):
            readings = self._unreported[each.id] = earlier.get(each.id, deque(maxlen=_READINGS))
            readings.append(max(each.gpus - each.free_gpus - reported[each.id], 0))
            capacity[each.id] = int(each.gpus) - math.ceil(statistics.median_low(readings) - 1e-3)
        self.foreign_gpus = sum(int(each.gpus) for each in nodes) - sum(capacity.values())
        return capacity

    def grants(self, driver: str) -> dict[str, Grant]:
        """Return the grant of each of the driver's claims that has been decided on."""
        return {
            key: replace(self._grants[key], holders=self._holders(driver, claim))
            for key, claim in self.reports[driver].claims.items()
            if key in self._grants
        }

    def _holders(self, driver: str, claim: Claim) -> str:
        if not claim.wanted or any(not held.is_leaving for held in claim.held):
            return ""
        others = [each for name, each in self.reports.items() if name != driver and each.held_gpus]
        others.sort(key=lambda each: (-each.held_gpus, each.id))
        parts = [
            f"{each.id} ({each.owner}, priority {each.priority}) holds {each.held_gpus:g}"
            for each in others[:_NAMED_HOLDERS]
        ]
        if rest := others[_NAMED_HOLDERS:]:
            gpus = sum(each.held_gpus for each in rest)
            parts.append(f"{gpus:g} are with {counted(len(rest), 'other job')}")
        if self.foreign_gpus:
            parts.append(f"something outside the queue holds {self.foreign_gpus}")
        return "; ".join(parts)
