"""Who may hold which GPUs. Pure policy: no Ray and no clock.

Workers are handed out one at a time, to the neediest job: by priority, then by the GPUs of its
owner, then by its own, then by how long it has waited. A worker is placed whole or not at all. It
goes on free GPUs if it can, and otherwise takes the place of the workers that `_reason` lets it.

Nothing is evicted unless the evictions make room for a worker. Most evictions make the shares
strictly more even, so they cannot go round in a circle. Two kinds can: those between an owner's
workers of different shapes, and those that end a turn. A job that yields often makes neither. So
while no job's needs change, the decisions come to rest.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from .messages import Claim, Grant, Report

_ROUNDING = 1e-6


class _Reason(IntEnum):
    """Why a worker may be evicted. An earlier reason is preferred."""

    IDLE, SHARE, TURN = range(3)


@dataclass(eq=False)
class _Job:
    claim: Claim
    owner: "_Owner"
    queued_at: float
    is_due: bool
    workers: list["_Worker"] = field(default_factory=list)
    """The workers that count towards the job's share: neither idle nor leaving."""
    leaving: int = 0
    yields: list[str] = field(default_factory=list)

    @property
    def gpus(self) -> float:
        return len(self.workers) * self.claim.worker_gpus

    @property
    def wants_more(self) -> bool:
        return not self.claim.is_finishing and len(self.workers) + self.leaving < self.claim.wanted

    def need(self) -> tuple[float, ...]:
        """Return a sort key. The neediest job has the smallest."""
        return -self.owner.priority, self.owner.gpus, self.gpus, self.queued_at

    def go_to_the_back(self) -> None:
        """Move to the back of the queue, as the job's driver will once its last worker is gone."""
        self.queued_at, self.is_due = math.inf, False


@dataclass(eq=False)
class _Owner:
    """One person's jobs of one priority."""

    priority: int
    gpus: float = 0
    jobs: list[_Job] = field(default_factory=list)

    def has_worker_as_wide_as(self, claim: Claim) -> bool:
        return any(
            job.workers and job.claim.gpus >= claim.gpus and job.claim.nodes >= claim.nodes
            for job in self.jobs
        )


@dataclass(eq=False)
class _Worker:
    job: _Job
    name: str
    nodes: tuple[str, ...]
    is_idle: bool = False
    is_planned: bool = False
    """The worker has not started. Only a higher priority takes its place, which costs nothing."""
    device: str | None = None


def allocate(
    capacity: Mapping[str, int],
    reports: Iterable[Report],
    earlier: Mapping[str, Grant],
    names: Iterator[str],
) -> dict[str, Grant]:
    """Return each claim's grant. `capacity` has the GPUs of each node that manyvote may use.

    Whatever the `earlier` grants have not yet done still holds, so GPUs go to the job that they
    were freed for.
    """
    plan = _Plan(capacity)
    jobs = dict(_jobs_of(reports))
    for key, job in jobs.items():
        plan.enter(job, earlier.get(key, Grant()).yields)
    for key, job in sorted(jobs.items(), key=lambda item: item[1].need()):
        plan.keep_starts(job, earlier.get(key, Grant()).starts)
    blocked: set[_Job] = set()
    while wanting := [job for job in jobs.values() if job.wants_more and job not in blocked]:
        job = min(wanting, key=_Job.need)
        if not plan.place(_Worker(job, next(names), (), is_planned=True)):
            blocked.add(job)
    return {
        key: Grant({w.name: w.nodes for w in job.workers if w.is_planned}, tuple(job.yields))
        for key, job in jobs.items()
    }


def _jobs_of(reports: Iterable[Report]) -> Iterator[tuple[str, _Job]]:
    owners: dict[tuple[int, str], _Owner] = {}
    for report in reports:
        owner = owners.setdefault((report.priority, report.owner), _Owner(report.priority))
        for key, claim in report.claims.items():
            owner.jobs.append(job := _Job(claim, owner, claim.queued_at, claim.is_due))
            yield key, job


class _Plan:
    """The cluster as it will be once the leaving workers have left."""

    def __init__(self, capacity: Mapping[str, int]) -> None:
        self._capacity = capacity
        self._spare: dict[str, float] = dict(capacity)
        self._leaving: dict[str, float] = defaultdict(float)
        self._residents: dict[str, list[_Worker]] = {node: [] for node in capacity}
        self._idle: list[_Worker] = []
        self._jobs: list[_Job] = []

    def enter(self, job: _Job, yields: Sequence[str]) -> None:
        self._jobs.append(job)
        for held in job.claim.held:
            worker = _Worker(job, held.name, held.nodes, held.is_idle, device=held.device)
            is_lost = not all(node in self._capacity for node in held.nodes)
            if held.name in yields:
                job.yields.append(held.name)
            is_finishing = job.claim.is_finishing and not held.is_idle
            if held.is_leaving or held.name in yields or is_lost or is_finishing:
                self._note_leaving(worker)
            else:
                self._add(worker)
        if job.leaving and not job.workers:
            job.go_to_the_back()

    def keep_starts(self, job: _Job, starts: Mapping[str, tuple[str, ...]]) -> None:
        begun = {held.name for held in job.claim.held}
        for name, nodes in starts.items():
            worker = _Worker(job, name, nodes, is_planned=True)
            usable = (n in self._capacity and n not in job.claim.avoids for n in nodes)
            is_wanted = name not in begun and job.wants_more and all(usable)
            if is_wanted and all(self._fits(worker, node) for node in nodes):
                self._add(worker)

    def place(self, worker: _Worker) -> bool:
        """Give the worker its nodes, evicting others if need be. Return whether it has them."""
        claim = worker.job.claim
        nodes: list[str] = []
        victims: list[_Worker] = []
        for _ in range(claim.nodes):
            barred = {*nodes, *claim.avoids}
            if not (node := self._free_node(worker, barred)):
                if not (found := self._cheapest_eviction(worker, barred, victims)):
                    return False
                node, victims = found
            nodes.append(node)
        for victim in victims:
            self._evict(victim)
        worker.nodes = tuple(nodes)
        self._add(worker)
        return True

    def _free_node(self, worker: _Worker, barred: set[str]) -> str | None:
        """Choose the fullest node that has room, which keeps others whole for wide workers."""
        job, gpus = worker.job, worker.job.claim.gpus - _ROUNDING

        def preference(node: str) -> tuple[bool, int, float]:
            must_wait = self._spare[node] - self._leaving[node] < gpus
            # Fractions are spread, since two on one GPU are no faster than one.
            siblings = sum(w.job is job for w in self._residents[node]) if gpus < 0.99 else 0
            return must_wait, siblings, self._spare[node]

        roomy = [
            node for node, spare in self._spare.items() if spare >= gpus and node not in barred
        ]
        return next((n for n in sorted(roomy, key=preference) if self._fits(worker, n)), None)

    def _cheapest_eviction(
        self, worker: _Worker, barred: set[str], chosen: list[_Worker]
    ) -> tuple[str, list[_Worker]] | None:
        """Return a node, and `chosen` with the further victims that make room on it."""
        taker = worker.job
        weaker = [j for j in self._jobs if j.workers and _reason(taker, j.workers[0]) is not None]
        candidates = [*self._idle, *(each for job in weaker for each in job.workers)]
        at_best: dict[str, float] = {}
        for each in candidates:
            for node in each.nodes:
                at_best[node] = at_best.get(node, self._spare[node]) + each.job.claim.gpus
        options = []
        for node, gpus in at_best.items():
            is_open = node not in barred and gpus >= taker.claim.gpus - _ROUNDING
            if is_open and (victims := self._victims_on(node, worker, chosen)) is not None:
                ranks = [_rank(taker, victim) for victim in victims]
                loads = sum(not (victim.is_planned or victim.is_idle) for victim in victims)
                worst = max(ranks, default=())
                options.append(((worst[:2], loads, worst), node, victims))
        if not options:
            return None
        _, node, victims = min(options, key=lambda option: option[0])
        return node, [*chosen, *victims]

    def _victims_on(
        self, node: str, worker: _Worker, chosen: list[_Worker]
    ) -> list[_Worker] | None:
        taker, victims = worker.job, list(chosen)
        others = (each for each in self._residents[node] if each not in chosen)
        for other in sorted(others, key=lambda each: _rank(taker, each)):
            if self._fits(worker, node, victims):
                break
            if _reason(taker, other, victims) is not None:
                victims.append(other)
        if not self._fits(worker, node, victims):
            return None
        for victim in reversed(victims[len(chosen) :]):  # a wide victim may make others needless
            if self._fits(worker, node, [other for other in victims if other is not victim]):
                victims.remove(victim)
        return victims[len(chosen) :]

    def _fits(self, worker: _Worker, node: str, without: Sequence[_Worker] = ()) -> bool:
        staying = [each for each in self._residents[node] if each not in without]
        return _whole_gpus([*staying, worker]) <= self._capacity[node]

    def _add(self, worker: _Worker) -> None:
        job = worker.job
        for node in worker.nodes:
            self._residents[node].append(worker)
            self._spare[node] -= job.claim.gpus
        if worker.is_idle:
            self._idle.append(worker)
        else:
            job.workers.append(worker)
            job.owner.gpus = round(job.owner.gpus + job.claim.worker_gpus, 6)

    def _evict(self, worker: _Worker) -> None:
        job = worker.job
        for node in worker.nodes:
            self._residents[node].remove(worker)
            self._spare[node] += job.claim.gpus
        if worker.is_idle:
            self._idle.remove(worker)
        else:
            job.workers.remove(worker)
            job.owner.gpus = round(job.owner.gpus - job.claim.worker_gpus, 6)
        if not worker.is_planned:
            job.yields.append(worker.name)
            self._note_leaving(worker)
        if job.leaving and not job.workers:
            job.go_to_the_back()

    def _note_leaving(self, worker: _Worker) -> None:
        if not worker.is_idle:
            worker.job.leaving += 1
        for node in worker.nodes:
            self._leaving[node] += worker.job.claim.gpus


def _reason(taker: _Job, worker: _Worker, gone: Sequence[_Worker] = ()) -> _Reason | None:
    """Return why `taker` may evict the worker as well as those that are `gone`, or None."""
    holder, size = worker.job, worker.job.claim.worker_gpus
    if worker.is_idle:
        return _Reason.IDLE
    if holder is taker or holder.owner.priority > taker.owner.priority:
        return None
    if holder.owner.priority < taker.owner.priority:
        return _Reason.SHARE
    if worker.is_planned:  # or others would have been evicted for nothing
        return None
    lost = [each.job for each in (*gone, worker) if not each.is_idle]
    theirs, ours = holder.gpus - lost.count(holder) * size, taker.gpus
    # A wide job that has just got its only worker keeps it for a turn, or it would never sample.
    is_safe = theirs < _ROUNDING and size > taker.claim.worker_gpus and not holder.claim.had_turn
    if holder.owner is not taker.owner:
        given_up = sum(job.claim.worker_gpus for job in lost if job.owner is holder.owner)
        theirs, ours = holder.owner.gpus - given_up, taker.owner.gpus
    elif taker.claim.yields_often and holder.claim.shape != taker.claim.shape:
        return None
    if theirs > ours + _ROUNDING and not is_safe:
        return _Reason.SHARE
    return _Reason.TURN if _is_its_turn(taker, holder) else None


def _is_its_turn(taker: _Job, holder: _Job) -> bool:
    """Whether a job that has no worker may take more than its share from `holder`."""
    if taker.workers or taker.claim.yields_often:
        return False
    has_jumped_the_queue = holder.queued_at > taker.queued_at
    if not (has_jumped_the_queue or (taker.is_due and holder.claim.had_turn)):
        return False
    if holder.owner is taker.owner or not taker.owner.gpus:
        return True
    # An owner's jobs take turns with each other, unless others' narrow workers are in the way.
    is_narrower = holder.claim.worker_gpus < taker.claim.worker_gpus
    return is_narrower and not taker.owner.has_worker_as_wide_as(taker.claim)


def _rank(taker: _Job, worker: _Worker) -> tuple[float, ...]:
    """Order victims: by priority and reason, then the largest share, then the newest worker."""
    job = worker.job
    if worker.is_idle:
        return (-math.inf, _Reason.IDLE)
    reason = _reason(taker, worker) or len(_Reason)
    return job.owner.priority, reason, -job.owner.gpus, -job.gpus, -job.workers.index(worker)


def _whole_gpus(workers: Sequence[_Worker]) -> float:
    """Count the GPUs of one node that the workers touch. Ray packs fractions as this does."""
    whole = sum(each.job.claim.gpus for each in workers if each.job.claim.gpus >= 1)
    fractions = [each for each in workers if each.job.claim.gpus < 1]
    used: dict[str, float] = defaultdict(float)
    for worker in sorted(fractions, key=lambda each: each.device is None):
        gpus = worker.job.claim.gpus
        roomy = (device for device in used if used[device] + gpus <= 1 + _ROUNDING)
        used[worker.device or max(roomy, key=used.__getitem__, default=worker.name)] += gpus
    return whole + len(used)
