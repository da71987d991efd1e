"""Made-up jobs that do at once what the allocator grants them, on a made-up clock."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field, replace

from manyvote.cluster.ray.allocator.decision import allocate
from manyvote.cluster.ray.allocator.messages import Claim, Held, Report
from manyvote.cluster.ray.allocator.turns import Turns

LOAD_SECONDS = 60
SHAPES = [(1, 1)] * 6 + [(2, 1), (2, 1), (4, 1), (8, 1), (8, 2), (4, 2), (0.5, 1), (0.25, 1)]


@dataclass(eq=False)
class Job:
    name: str
    wanted: int
    gpus: float = 1
    nodes: int = 1
    owner: str = "ada"
    priority: int = 0
    avoids: tuple = ()
    held: list = field(default_factory=list)
    turns: Turns = field(default_factory=Turns)
    evictions: int = 0

    @property
    def size(self):
        return self.gpus * self.nodes

    @property
    def working(self):
        return [each for each in self.held if not (each.is_leaving or each.is_idle)]


class Queue:
    def __init__(self, capacity, *jobs):
        self.capacity = {f"n{number}": gpus for number, gpus in enumerate(capacity)}
        self.jobs, self.now, self.grants = list(jobs), 0.0, {}
        self._names = map(str, itertools.count())

    def used(self, counts=lambda job, held: True):
        used = Counter()
        for job in self.jobs:
            for node in (node for held in job.held if counts(job, held) for node in held.nodes):
                used[node] += job.gpus
        return used

    def decide(self):
        reports = []
        for job in self.jobs:
            self.now += 0.001
            claim = Claim(job.gpus, job.nodes, job.wanted, tuple(job.held), job.avoids)
            claims = {job.name: job.turns.stamp(claim, self.now)}
            reports.append(Report(job.name, job.owner, job.priority, claims))
        self.grants = allocate(self.capacity, reports, self.grants, self._names)
        return self.grants

    def round(self, is_slow=lambda job: False):
        """Decide once, and have each job act, unless it is slow. Return whether any had to."""
        grants, was_leaving = self.decide(), False
        acting = [job for job in self.jobs if not is_slow(job)]
        for job in self.jobs:
            was_leaving |= any(held.is_leaving for held in job.held)
        for job in acting:
            yields = grants[job.name].yields
            staying = (held for held in job.held if not held.is_leaving)
            job.held = [replace(held, is_leaving=held.name in yields) for held in staying]
            if evicted := sum(held.is_leaving for held in job.held):
                job.evictions += evicted
                job.turns.yielded(self.now)
        used = self.used()
        for job in acting:
            for name, nodes in grants[job.name].starts.items():
                if all(
                    used[node] + job.gpus <= self.capacity[node] for node in nodes
                ):  # as Ray does
                    used.update(dict.fromkeys(nodes, job.gpus))
                    job.held.append(Held(name, nodes))
                    job.turns.loaded(LOAD_SECONDS, self.now)
        return was_leaving or any(grant.starts or grant.yields for grant in grants.values())

    def settle(self, rounds=40):
        for _ in range(rounds):
            if not self.round():
                return {job.name: len(job.working) for job in self.jobs}
        raise AssertionError("the decisions do not come to rest")

    def add(self, *jobs, after=0):
        self.now += after
        self.jobs += jobs
        return self.settle()


def random_jobs(rng: random.Random, count, most, shapes=SHAPES, first=0):
    return [
        Job(
            f"j{first + number}",
            rng.randint(1, rng.choice([2, most])),
            *rng.choice(shapes),
            owner=f"o{rng.randrange(count // 4 + 2)}",
            priority=rng.choice([0, 0, 0, 0, 0, 0, 1, -1]),
        )
        for number in range(count)
    ]
