"""Free places in a batch go to the samples that a stopping rule is likeliest to need.

Pure policy, over all the runs that share a worker.
"""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from ....jobs.sample import SampleKey
from .leases import Queue
from .question import OpenQuestion

WASTE_WEIGHT = 0.15
"""A needless sample only slows its batch, while one that is started late holds up the whole run.
In benchmarks/long_traces.py, 1 makes close votes slower than the full vote and 0.03 wastes time."""
_AWAY_FROM_SIBLINGS = 0.7
"""The weight of a chance on a worker other than the question's home. A lower weight costs time."""


class _Offer(NamedTuple):
    """A question's next sample. The smallest offer is taken first."""

    rank: float
    run: int
    row: int
    chance: float
    question: OpenQuestion


def worth_drawing(chance: float, batch: int, cheap_capacity: float) -> bool:
    """Whether a sample with this chance of being needed saves more time than it costs.

    Drawing ahead saves the fixed part of a step's time, and adds to the part that grows.
    """
    cost = WASTE_WEIGHT * batch
    return chance >= cost / (cost + cheap_capacity)


def lease_ahead(
    queues: Sequence[Queue], worker: int, free: int, cheap_capacity: float, workers: int = 1
) -> list[list[SampleKey]]:
    """Lease uncertain samples, within the worker's fair share. Return them by queue."""

    def offer(run: int, question: OpenQuestion) -> list[_Offer]:
        if not question.vote or question.suspect or not question.waiting_below(question.limit):
            return []
        chance = question.vote.chance(question.waiting[0])
        rank = chance if question.home == worker else chance * _AWAY_FROM_SIBLINGS
        return [_Offer(-rank, run, question.row, chance, question)]

    tasks: list[list[SampleKey]] = [[] for _ in queues]
    batch = sum(queue.running(worker) for queue in queues)
    most = min(batch + free, math.ceil(sum(queue.unfinished for queue in queues) / workers))
    if (
        batch >= most
        or not cheap_capacity
        or any(q.has_due or q.is_on_trial(worker) for q in queues)
    ):
        return tasks
    offers = sorted(
        found
        for run, queue in enumerate(queues)
        for question in queue.unsettled()
        for found in offer(run, question)
    )
    while offers and batch < most and worth_drawing(offers[0].chance, batch, cheap_capacity):
        _, run, _, _, question = heapq.heappop(offers)
        tasks[run] += queues[run].lease_next(worker, question)
        batch += 1
        for found in offer(run, question):
            heapq.heappush(offers, found)
    return tasks
