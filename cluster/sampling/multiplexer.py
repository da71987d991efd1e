"""Several runs on the same workers: which are open on each, and whose samples fill it. No Ray.

Earlier runs go first, and no run draws ahead while another has certain samples to draw. A crash
that several runs were in blames no question: those runs go on one at a time, where the usual blame
finds the cause.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from ...jobs.sample import SampleKey
from ...workers.messages import Call, Reply, RunContext, Task
from .queue.draw_ahead import lease_ahead
from .queue.leases import Room, left_to_faster
from .scheduler import Scheduler


@dataclass(eq=False)
class Share:
    """One run's part in the workers."""

    context: RunContext
    scheduler: Scheduler
    turn: Callable[[], AbstractContextManager[None]] = nullcontext
    """Around what reads its folder. It may take an error as this run's alone, and stop the run."""
    alone: bool = False
    """It may harm an engine, so it waits until it is first, and then no other run is drawn."""
    stopping: bool = False
    """It draws no more, and its workers are saving what they hold."""
    open_on: set[int] = field(default_factory=set)
    joining: set[int] = field(default_factory=set)
    known: set[int] = field(default_factory=set)
    """The workers that have had their first chance to take over its running samples."""

    def opened(self, worker: int) -> None:
        self.joining.discard(worker)
        self.open_on.add(worker)

    def left(self, worker: int) -> None:
        self.joining.discard(worker)
        self.open_on.discard(worker)

    @property
    def shareable(self) -> int:
        """Samples that one more worker could draw or take over."""
        queue = self.scheduler.queue
        return queue.unfinished if self.scheduler.takes_newcomers else queue.waiting


class Multiplexer:
    def __init__(self) -> None:
        self.shares: list[Share] = []
        self.sharers = 1
        """How many workers the work is shared among."""
        self.expects_more = False
        """Whether another run is about to come, whose certain samples could fill free slots."""
        self._left_to_faster: dict[int, int] = {}

    def add(self, share: Share) -> None:
        share.alone = share.scheduler.queue.blame.any_crashed_before
        self.shares.append(share)

    @property
    def drawing(self) -> list[Share]:
        """The runs whose samples may be leased now."""
        going = [share for share in self.shares if not share.stopping]
        return going[:1] if going and going[0].alone else [s for s in going if not s.alone]

    def weigh_workers(self, paces: Mapping[int, float], capacity: int) -> None:
        self._left_to_faster = left_to_faster(paces, capacity)

    def suspects(self, worker: int) -> list[Share]:
        """The runs that were in the worker's engine."""
        return [
            s for s in self.shares if worker in s.joining or s.scheduler.queue.holds_any(worker)
        ]

    def next_call(self, worker: int, reply: Reply, stopping: bool = False) -> Call | None:
        """None if no run has any more use for the worker. One that is `stopping` gets no work."""
        drawing, joins = [] if stopping else self.drawing, []
        for share in drawing:
            is_new = worker not in share.open_on and worker not in share.joining
            has_work = share.scheduler.queue.waiting if worker in share.known else share.shareable
            if is_new and has_work and not share.alone:
                share.joining.add(worker)
                joins.append(share.context)
        leased, tasks = self._lease(worker, reply, drawing), {}
        for share in self.shares:
            name, queue = share.context.name, share.scheduler.queue
            if worker in share.joining and share in drawing:
                tasks[name] = Task()
            elif worker not in share.open_on or reply.updates[name].stopped:
                share.left(worker)
            elif share.stopping:
                tasks[name] = Task(stop=True)
            elif queue.holds_any(worker) or (share in drawing and not queue.is_spare(worker)):
                tasks[name] = Task()
                with share.turn():
                    tasks[name] = share.scheduler.task(worker, leased[share])
            else:
                share.scheduler.takes_newcomers &= share not in drawing
                share.left(worker)
        return Call(tasks, joins) if tasks else None

    def _lease(
        self, worker: int, reply: Reply, drawing: list[Share]
    ) -> defaultdict[Share, list[SampleKey]]:
        leased: defaultdict[Share, list[SampleKey]] = defaultdict(list)
        waiting = sum(share.scheduler.queue.waiting for share in drawing)
        here = [share for share in drawing if worker in share.open_on]
        demands = {share: reply.updates[share.context.name].demand for share in here}
        if waiting < self._left_to_faster.get(worker, 0):
            demands = dict.fromkeys(here, 0)
        taking, taken = [share for share in here if demands[share] > 0], 0
        for share in taking:
            room = Room(demands[share] - taken, reply.cheap_capacity)
            with share.turn():
                leased[share] = share.scheduler.queue.lease(worker, room, self.sharers)
            taken += len(leased[share])
        if not self.expects_more and not any(worker in share.joining for share in drawing):
            queues = [share.scheduler.queue for share in taking]
            free = min([reply.free, *(demands[share] for share in taking)]) - taken
            ahead = lease_ahead(queues, worker, free, reply.cheap_capacity, self.sharers)
            for share, keys in zip(taking, ahead, strict=True):
                leased[share] += keys
                taken += len(keys)
        is_half_empty = reply.cheap_capacity and 2 * (reply.free - taken) >= reply.capacity
        for share in here:
            if worker not in share.known and is_half_empty and share.scheduler.can_continue:
                share.scheduler.queue.share_with(worker, self.sharers)
            share.known.add(worker)
        return leased
