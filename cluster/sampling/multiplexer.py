"""Several runs on the same workers: which are open on each, and whose samples fill it. No Ray.

Earlier runs go first, and no run draws ahead while another has certain samples to draw. A crash
that several runs were in blames no question: those runs go on one at a time, where the usual blame
finds the cause.
"""

from collections import defaultdict
from collections.abc import Mapping
from enum import Enum, auto

from ...jobs.sample import SampleKey
from ...workers.messages import Call, Reply, Task
from .queue.draw_ahead import lease_ahead
from .queue.leases import Room, left_to_faster
from .run_sampler import RunSampler


class Upcoming(Enum):
    """What follows the current runs."""

    NOTHING = auto()
    PREPARING = auto()
    WAITING = auto()


class Multiplexer:
    def __init__(self, runs: list[RunSampler]) -> None:
        self.runs = runs
        """In order of arrival."""
        self.worker_count = 1
        """How many workers the work is shared among."""
        self.expects_more = False
        """Whether another run is about to come, whose certain samples could fill free places."""
        self._left_to_faster: dict[int, int] = {}

    @property
    def drawing(self) -> list[RunSampler]:
        """The runs whose samples may be leased now."""
        going = [run for run in self.runs if not run.stopping]
        if going and going[0].runs_alone:
            return going[:1]
        return [run for run in going if not run.runs_alone]

    def weigh_workers(self, paces: Mapping[int, float], capacity: int) -> None:
        self._left_to_faster = left_to_faster(paces, capacity)

    def lose(self, worker: int, crash: str | None) -> None:
        """Take back a dead worker's leases. `crash` is the cause, if a question may be to blame."""
        in_engine = [r for r in self.runs if worker in r.joining or r.queue.holds_any(worker)]
        suspects = in_engine if crash else []
        for run in self.runs:
            run.runs_alone |= run in suspects
            with run.isolating_errors():
                run.lose(worker, crash if len(suspects) == 1 else None)

    def next_call(self, worker: int, reply: Reply, stopping: bool = False) -> Call | None:
        """Return the worker's next call, or None if no run has any more use for it.

        A worker that is `stopping` gets no new work.
        """
        drawing, joins = [] if stopping else self.drawing, []
        for run in drawing:
            is_new = worker not in run.open_on and worker not in run.joining
            has_work = run.queue.waiting if worker in run.known_to else run.shareable
            if is_new and has_work and not run.runs_alone:
                run.joining.add(worker)
                joins.append(run.context)
        leased, tasks = self._lease(worker, reply, drawing), {}
        for run in self.runs:
            if worker in run.joining and run in drawing:
                tasks[run.name] = Task()
            elif worker not in run.open_on or reply.updates[run.name].stopped:
                run.leave(worker)
            elif run.stopping:
                tasks[run.name] = Task(stop=True)
            elif run.queue.holds_any(worker) or (run in drawing and not run.queue.is_spare(worker)):
                tasks[run.name] = Task()  # in case the run's own task cannot be made
                with run.isolating_errors():
                    tasks[run.name] = run.task(worker, leased[run])
            else:
                run.takes_new_workers &= run not in drawing
                run.leave(worker)
        return Call(tasks, joins) if tasks else None

    def _lease(
        self, worker: int, reply: Reply, drawing: list[RunSampler]
    ) -> defaultdict[RunSampler, list[SampleKey]]:
        leased: defaultdict[RunSampler, list[SampleKey]] = defaultdict(list)
        waiting = sum(run.queue.waiting for run in drawing)
        here = [run for run in drawing if worker in run.open_on]
        demands = {run: reply.updates[run.name].demand for run in here}
        if waiting < self._left_to_faster.get(worker, 0):
            demands = dict.fromkeys(here, 0)
        taking, taken = [run for run in here if demands[run] > 0], 0
        for run in taking:
            room = Room(demands[run] - taken, reply.cheap_capacity)
            with run.isolating_errors():
                leased[run] = run.queue.lease(worker, room, self.worker_count)
            taken += len(leased[run])
        if not self.expects_more and not any(worker in run.joining for run in drawing):
            queues = [run.queue for run in taking]
            free = min([reply.free, *(demands[run] for run in taking)]) - taken
            ahead = lease_ahead(queues, worker, free, reply.cheap_capacity, self.worker_count)
            for run, keys in zip(taking, ahead, strict=True):
                leased[run] += keys
                taken += len(keys)
        is_half_empty = reply.cheap_capacity and 2 * (reply.free - taken) >= reply.capacity
        for run in here:
            if worker not in run.known_to and is_half_empty and run.plan.can_continue:
                run.queue.share_with(worker, self.worker_count)
            run.known_to.add(worker)
        return leased
