"""The placement groups of one kind of worker: asked for, waited for, and given up.

Each worker has a group of its own, which Ray places whole or not at all. A group for GPUs goes on
the nodes that the allocator names. To ask the autoscaler for a node, a group rules out every
present node. Unlike a resource request, such a group dies with the driver.
"""

import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .allocator.messages import Claim, Grant, Held
from .allocator.seat import Seat
from .allocator.turns import Turns
from .nodes import Node
from .placement import Resources, describe, pick_cpu_nodes

log = logging.getLogger(__name__)

_NODE_LABEL = "ray.io/node-id"
_IDLE_SECONDS = 5
"""A warm worker keeps its job's share for this long, since the next run is often on its way."""
_QUIET_SECONDS, _REPEAT_SECONDS = 2, 60


@dataclass(eq=False)
class Reservation:
    name: str
    group: Any
    nodes: tuple[str, ...]
    """Empty while it waits for the autoscaler."""
    device: str | None = None
    unused_since: float = math.inf
    is_leaving: bool = False
    must_yield: bool = False

    def options(self, part: int = 0) -> dict[str, Any]:
        """Return the options of an actor that takes the reservation on one of its nodes."""
        bundle = self.group.bundle_specs[part]
        return {
            "num_cpus": bundle.get("CPU", 0),
            "num_gpus": bundle.get("GPU", 0),
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self.group, part),
        }

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - self.unused_since > _IDLE_SECONDS


class Reservations:
    def __init__(self, seat: Seat, resources: Resources) -> None:
        self.resources, self.turns = resources, Turns()
        self.lacking = 0
        """How many of the wanted reservations are missing."""
        self._seat, self._key = seat, uuid.uuid4().hex
        self._held: list[Reservation] = []
        self._pending: list[Reservation] = []
        self._nodes_present: set[str] = set()
        self._updated_at, self._waited, self._explained_at = time.monotonic(), 0.0, -math.inf

    def update(
        self, wanted: int, nodes: Sequence[Node], avoided: Collection[str] = (), grows: bool = False
    ) -> list[Reservation]:
        """Work towards `wanted` reservations in use, and return those that have just been placed.

        The caller must `release` each, and soon if it `must_yield`. With `grows`, the autoscaler
        is asked for what the cluster cannot give.
        """
        placed = self._collect(wanted, patience=0)
        usable = [node for node in nodes if node.id not in avoided]
        if self.resources.gpus:
            grant = self._seat.ask(self._key, self._claim(wanted, avoided), nodes)
        else:
            grant = self._place_on_cpus(wanted, usable, stack=grows)
        self._note_yields(grant.yields)
        is_new = self._follow(grant, wanted, {node.id for node in usable})
        self._ask_autoscaler(wanted if grows else 0, {node.id for node in nodes})
        placed += self._collect(wanted, patience=0.1) if is_new else []
        self.lacking = max(wanted - self._in_use(), 0)
        self._explain_wait(wanted, grant, usable)
        return placed

    def release(self, reservation: Reservation) -> None:
        (self._held if reservation in self._held else self._pending).remove(reservation)
        ray.util.remove_placement_group(reservation.group)

    def close(self) -> None:
        """Give up everything, and leave the queue until the next `update`."""
        self._seat.withdraw(self._key)
        self._end_wait()
        for reservation in [*self._held, *self._pending] if self._seat.is_open else ():
            self.release(reservation)

    def _in_use(self) -> int:
        return sum(not (each.is_leaving or each.is_idle) for each in self._held)

    def _collect(self, wanted: int, patience: float) -> list[Reservation]:
        """Take the groups that Ray has placed, and that are still wanted."""
        placed: list[Reservation] = []
        if patience:
            self._pending[0].group.wait(patience)  # the newest
        for each in list(self._pending):
            table = ray.util.placement_group_table(each.group)
            if self._in_use() >= wanted:
                self.release(each)
            elif table["state"] == "CREATED":
                each.nodes = tuple(node for _, node in sorted(table["bundles_to_node_id"].items()))
                self._pending.remove(each)
                self._held.append(each)
                placed.append(each)
        return placed

    def _note_yields(self, names: Collection[str]) -> None:
        told = [each for each in self._held if each.name in names and not each.must_yield]
        for each in told:
            each.must_yield = True
        if not all(each.is_idle for each in told):
            self.turns.yielded(time.time())

    def _claim(self, wanted: int, avoided: Collection[str]) -> Claim:
        held = (Held(r.name, r.nodes, r.is_idle, r.is_leaving, r.device) for r in self._held)
        claim = Claim(
            self.resources.gpus, self.resources.nodes, wanted, tuple(held), tuple(avoided)
        )
        return self.turns.stamp(claim, time.time())

    def _place_on_cpus(self, wanted: int, nodes: Sequence[Node], stack: bool) -> Grant:
        """Grant what the allocator would. CPU workers share their nodes, so they need no queue."""
        starts = {each.name: each.nodes for each in self._pending if each.nodes}
        while self._in_use() + len(starts) < wanted:
            taken = [*(each.nodes for each in self._held), *starts.values()]
            ours = Counter(node for each in taken for node in each)
            if not (chosen := pick_cpu_nodes(self.resources, nodes, ours, stack)):
                break
            starts[uuid.uuid4().hex] = chosen
        return Grant(starts)

    def _follow(self, grant: Grant, wanted: int, usable: set[str]) -> bool:
        """Make the groups that wait for given nodes match the grant. Return whether any is new."""
        begun = {each.name for each in self._held}
        starts = [n for n, nodes in grant.starts.items() if n not in begun and usable >= {*nodes}]
        starts = starts[: max(wanted - self._in_use(), 0)]
        for each in [each for each in self._pending if each.nodes]:
            if each.name in starts:
                starts.remove(each.name)
            else:
                self.release(each)
        for name in starts:
            group = self._group(grant.starts[name])
            self._pending.insert(0, Reservation(name, group, grant.starts[name]))
        return bool(starts)

    def _ask_autoscaler(self, wanted: int, present: set[str]) -> None:
        """Keep a group waiting for a new node, for each worker that has no place.

        The group rules out the present nodes, or it would take GPUs that were freed for another
        job.
        """
        asking = [each for each in self._pending if not each.nodes]
        count = max(wanted - self._in_use() - (len(self._pending) - len(asking)), 0)
        kept = min(count, len(asking)) if present <= self._nodes_present else 0
        for each in asking[kept:]:
            self.release(each)
        self._nodes_present = self._nodes_present if kept else present
        elsewhere = [f"!in({','.join(sorted(self._nodes_present))})"] * self.resources.nodes
        for _ in range(count - kept):
            self._pending.append(Reservation(uuid.uuid4().hex, self._group(elsewhere), ()))

    def _group(self, selectors: Sequence[str]) -> Any:
        return ray.util.placement_group(
            [self.resources.bundle for _ in selectors],
            "STRICT_SPREAD" if len(selectors) > 1 else "PACK",
            bundle_label_selector=[{_NODE_LABEL: selector} for selector in selectors],
        )

    def _explain_wait(self, wanted: int, grant: Grant, nodes: Sequence[Node]) -> None:
        overview, now = self._seat.overview, time.monotonic()
        elapsed, self._updated_at = now - self._updated_at, now
        if not wanted or self._in_use():
            self._end_wait()
            return
        elapsed = elapsed if self._waited else 1e-3  # the wait has only just begun
        self._waited += elapsed
        overview.waited_seconds += elapsed
        before, overview.waits_for = overview.waits_for, self._awaited(grant, nodes)
        is_news = before != overview.waits_for and now - self._explained_at > _REPEAT_SECONDS
        is_known = grant.holders or not self.resources.room(nodes)
        if is_known and self._waited > _QUIET_SECONDS and (is_news or self._explained_at < 0):
            log.warning("Waiting for %s.", overview.waits_for)
            self._explained_at = now

    def _end_wait(self) -> None:
        if self._waited:
            self._seat.overview.waits_for, self._waited, self._explained_at = None, 0, -math.inf

    def _awaited(self, grant: Grant, nodes: Sequence[Node]) -> str:
        resources = self.resources
        if not resources.room(nodes):
            return f"{resources.wanted_nodes} free; the cluster has {describe(nodes)}"
        return f"{resources}: {grant.holders}" if grant.holders else str(resources)
