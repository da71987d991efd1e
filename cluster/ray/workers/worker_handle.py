"""One worker as the driver sees it: an actor on each of its nodes, and one call outstanding.

The first actor does the work. The others only hold their ranks of the model.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Any, Self

import ray

from ....jobs.errors import ManyvoteError
from ....jobs.store.storage.claim import this_process
from ....workers.actor import Worker
from ....workers.messages import Call, Load, Reply, Whereabouts
from ..reservations import Reservation
from ..tasks import result_of

_ASIDE = "aside"  # a thread of its own, as a loading engine blocks the actor's


class Phase(StrEnum):
    PLACING = "placing"
    LOADING = "loading"
    READY = "ready"
    CLOSING = "closing"


class WorkerActor(Worker):
    async def whereabouts(self, nodes: int) -> Whereabouts:
        host = ray.util.get_node_ip_address()
        devices = ray.get_runtime_context().get_accelerator_ids().get("GPU") or [None]
        return Whereabouts(devices[0], self.meeting_at(host, nodes))

    async def follow(self, load: Load) -> None:
        await self.hold_ranks(load, ray.util.get_node_ip_address())


@cache
def _actor_class() -> Any:
    return ray.remote(concurrency_groups={_ASIDE: 1})(WorkerActor)


@dataclass(eq=False)
class WorkerHandle:
    number: int
    reservation: Reservation
    actor: Any
    followers: list[Any]
    call: Any
    phase: Phase = Phase.PLACING
    entered_at: float = field(default_factory=time.monotonic)
    silent_seconds: float = 0
    """Time since the worker entered its phase, or last showed that it is not stuck."""
    opens: str | None = None
    """The run that the worker was last opened with."""
    last: Reply = field(default_factory=Reply)
    made_tokens: bool = False
    may_draft: bool = False
    """Its engine may have a drafter that the job did not insist on."""
    kept_from: Phase | None = None
    """For a worker that was kept warm: `READY` if it has its model, else `LOADING`."""
    stopping: bool = False
    """The worker gets no more work, and ends once it has saved what it holds."""
    following: list[Any] = field(default_factory=list)
    """The followers' calls, which last for as long as their ranks do."""
    doing: str = "starting workers"
    _asking: Any = None

    @classmethod
    def start(cls, number: int, reservation: Reservation, start_seconds: float) -> Self:
        nodes, driver = reservation.nodes, this_process()
        actor, *followers = (
            _actor_class()
            .options(**reservation.options(rank))
            .remote(number, driver, start_seconds, node, rank)
            for rank, node in enumerate(nodes)
        )
        return cls(number, reservation, actor, followers, actor.whereabouts.remote(len(nodes)))

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.reservation.nodes

    def activity(self) -> str:
        """Return what the worker last said it was doing, without blocking, and ask it again."""
        if self._asking and _is_done(self._asking):
            with suppress(ray.exceptions.RayError):  # its call for work will say so too
                self.doing = ray.get(self._asking) or self.doing
            self._asking = None
        if self.phase is Phase.LOADING and not self._asking:
            self._asking = self.actor.doing.options(concurrency_group=_ASIDE).remote()
        return self.doing

    @property
    def has_replied(self) -> bool:
        return _is_done(self.call)

    def result(self) -> Any:
        """Return what the worker's call came back with. A fault is returned, and not raised."""
        return _outcome(self.call)

    def take_follower_fault(self) -> Exception | None:
        """Return why the ranks on another node have ended, if they have.

        Each fault is returned only once.
        """
        if not (ended := next(filter(_is_done, self.following), None)):
            return None
        self.following = []
        fault: Exception = _outcome(ended)
        return fault

    def step(self, call: Call) -> None:
        self.call = self.actor.step.remote(call)

    def stop(self, at_once: bool = True) -> None:
        """Give the worker no more work.

        With `at_once`, it also checkpoints its samples and hands them back.
        """
        self.stopping = self.reservation.is_leaving = True
        if at_once:
            self.actor.stop.remote()

    def enter(self, phase: Phase, call: Any) -> None:
        self.phase, self.call, self.silent_seconds = phase, call, 0
        self.entered_at = time.monotonic()

    def kill(self) -> None:
        for actor in (self.actor, *self.followers):
            ray.kill(actor)


def _is_done(call: Any) -> bool:
    return bool(ray.wait([call], timeout=0)[0])


def _outcome(call: Any) -> Any:
    try:
        return result_of(call)
    except (ManyvoteError, ray.exceptions.RayError) as error:
        return error
