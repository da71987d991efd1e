"""A scorer on Ray actors, whose results the driver stores.

A batch that is lost with its actor is tried again case by case, so only the case at fault fails.
A model on GPUs takes them through the cluster's queue, and yields one between two batches.
"""

import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import ray

from ...jobs.errors import ManyvoteError
from ...jobs.formatting import counted
from ...jobs.runs.batches import Batches, ScoreStream
from ...jobs.runs.scores import Case
from ...jobs.scoring.scorer import BULK, Bulk, Inputs, Scorer
from ...jobs.spec import Job
from ...jobs.spec.sections.engine import EngineSpec
from ...jobs.store.contents.scores import Place, Score
from ...workers.engines.select import gpus_per_worker
from ...workers.environment import Environment
from ...workers.scorers import load_scorer, loads_model, warn_if_large
from .allocator.actor import ROUND_SECONDS
from .allocator.seat import Seat
from .nodes import live_nodes
from .placement import SLIVER_OF_A_CPU, Resources
from .reservations import Reservation, Reservations
from .tasks import result_of

log = logging.getLogger(__name__)

_SECONDS_AN_ACTOR = 1
"""Each time that this much work is done, one more actor is started."""
_MOST_LOSSES_IN_A_ROW = 8
_REPORT_SECONDS = 2
_POLL_SECONDS = 0.2


class ScoringActor:
    def load(self, environment: Environment, scorer: Scorer, threads: int) -> None:
        environment.enter()
        os.environ |= {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "PASSIVE"}
        self._work = load_scorer(scorer)

    def score(self, batch: Sequence[Inputs]) -> tuple[list[Score], float]:
        """Score a batch, and return the scores and the seconds that they took.

        If a case is slow, return the scores so far. A call with an empty batch then continues.
        """
        began, scores = time.monotonic(), []
        if batch:
            self._running = iter(self._work(batch))
        for score in self._running:
            if score:
                scores.append(score)
            elif time.monotonic() - began > _REPORT_SECONDS:
                break
        return scores, time.monotonic() - began


def _uses_gpus(job: Job, cluster_has_gpus: bool) -> bool:
    """Whether a scoring model gets GPUs. It goes where a Transformers engine would."""
    workers = job.workers.model_copy(
        update={"tensor_parallel_size": 1, "pipeline_parallel_size": 1}
    )
    like = job.model_copy(update={"engine": EngineSpec(name="transformers"), "workers": workers})
    return gpus_per_worker(like, cluster_has_gpus) > 0


def actor_limit(job: Job, loads_model: bool, gpus: int, nodes: int, cpus: int) -> int:
    """Return how many actors a scorer may have. `gpus` is 0 if its model runs on CPUs.

    A model gets one for each GPU or node, within what the job's workers may hold.
    """
    if not loads_model:
        return max(cpus, 1)
    room = gpus or nodes
    return max(min(room, job.workers.copies_within(1) or room), 1)


class ScoringActors:
    """One scorer's actors. Those without a model are added one by one while the work lasts."""

    def __init__(self, scorer: Scorer, job: Job, seat: Seat) -> None:
        self.scorer, has_model = scorer, loads_model(scorer)
        self._environment, resources = Environment.of(job, ""), ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        self.need_gpus = has_model and _uses_gpus(job, bool(gpus))
        nodes = sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
        self._most = actor_limit(job, has_model, gpus if self.need_gpus else 0, nodes, cpus)
        self._threads = max(cpus // max(self._most, nodes), 1)
        self._wanted = self._most if has_model else 1
        # A sliver of a CPU keeps actors off a head that has none, and never waits for an engine's.
        # For a model it also has an autoscaler add a node.
        needs_node = bool(cpus or (has_model and job.workers.max_count))
        self._class = ray.remote(
            num_cpus=SLIVER_OF_A_CPU if needs_node else 0, scheduling_strategy="SPREAD"
        )(ScoringActor)
        self._seat, self._grows = seat, bool(job.workers.max_count)
        self._reservations = Reservations(seat, Resources(gpus=1))
        self._reserved: dict[Any, Reservation] = {}
        """By actor."""
        self._reserved_at = -math.inf
        self._lock = threading.Lock()
        """Held while the actors score. At other times the seat's thread tends them."""
        if has_model:
            where = f" on up to {counted(self._most, 'GPU')}" if self.need_gpus else ""
            log.info("Loading the model of %s%s.", scorer.title, where)
            if not self.need_gpus:
                warn_if_large(scorer)
        self._idle: list[Any] = []
        self._calls: dict[Any, tuple[Any, list[Case]]] = {}
        """Each actor at work, with its batch. An actor that is loading has an empty one."""
        self._losses: Counter[Place] = Counter()
        self._losses_in_a_row, self._worked = 0, 0.0
        self._loading_since: dict[Any, float] = {}
        self._read_bulk, self._shared = scorer.bulk_reader(), lru_cache(1)(self._share)
        if self.need_gpus:
            seat.overview.own_priority = job.workers.priority
            seat.idle_chores.append(self._tend_idle)

    def work_through(self, batches: Batches) -> ScoreStream:
        """Score every batch. Idle actors stay, with their model, for another run."""
        self._losses.clear()
        self._losses_in_a_row = 0
        with self._lock:
            try:
                while batches.any_left() or any(batch for _, batch in self._calls.values()):
                    self._hand_out(batches)
                    if not self._calls:  # no actor has a GPU yet
                        time.sleep(_POLL_SECONDS)
                        yield batches.waiting[0][0].place, None
                        continue
                    for call in ray.wait(list(self._calls), timeout=_POLL_SECONDS)[0]:
                        yield from self._handle_result(call, batches)
                    if places := [batch[0].place for _, batch in self._calls.values() if batch]:
                        yield min(places), None
            finally:
                batches.waiting.extend(batch for _, batch in self._calls.values() if batch)
                while self._calls:
                    self._end(self._calls.popitem()[1][0])
                for reservation in self._reserved.values():
                    reservation.unused_since = time.monotonic()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._end(self._idle.pop())
            self._reservations.close()
            self._shared.cache_clear()
            if self._tend_idle in self._seat.idle_chores:
                self._seat.idle_chores.remove(self._tend_idle)

    def _hand_out(self, batches: Batches) -> None:
        if self.need_gpus:
            for reservation in self._reserved.values():
                reservation.unused_since = math.inf
            self._reserve(self._wanted if batches.any_left() else len(self._reserved))
        while self._idle and batches.any_left():
            inputs = [self._as_sent(case.inputs) for case in batches.waiting[0]]
            actor, batch = self._idle.pop(), batches.waiting.popleft()
            self._calls[actor.score.remote(inputs)] = actor, batch
        while not self.need_gpus and len(self._calls) < self._wanted and batches.any_left():
            self._load(self._class.remote())

    def _as_sent(self, inputs: Inputs) -> Inputs:
        return inputs | {BULK: self._shared(inputs[BULK])} if BULK in inputs else inputs

    def _share(self, bulk: Bulk) -> Bulk:
        """Put the bulk in the object store, once for all its samples.

        No node then needs to see its source.
        """
        return replace(bulk, fetch=partial(ray.get, ray.put(self._read_bulk(bulk.place))))

    def _load(self, actor: Any) -> None:
        self._loading_since[actor] = time.monotonic()
        self._calls[actor.load.remote(self._environment, self.scorer, self._threads)] = actor, []

    def _reserve(self, wanted: int) -> None:
        """Start an actor on each new GPU. End those that must yield, once they have no batch."""
        if time.monotonic() - self._reserved_at >= ROUND_SECONDS:
            self._reserved_at, nodes = time.monotonic(), live_nodes()
            for reservation in self._reservations.update(wanted, nodes, grows=self._grows):
                actor = self._class.options(**reservation.options()).remote()
                self._reserved[actor] = reservation
                self._load(actor)
        for call, (actor, batch) in list(self._calls.items()):
            if not batch and self._reserved[actor].must_yield:
                del self._calls[call]
                self._end(actor)
        for actor in [actor for actor in self._idle if self._reserved[actor].must_yield]:
            self._idle.remove(actor)
            self._end(actor)

    def _tend_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                if self._tend_idle in self._seat.idle_chores:
                    self._reserve(sum(not each.is_idle for each in self._reserved.values()))
            finally:
                self._lock.release()

    def _end(self, actor: Any) -> None:
        self._loading_since.pop(actor, None)
        reservation = self._reserved.pop(actor, None)
        if self._seat.is_open:
            ray.kill(actor)
            if reservation:
                self._reservations.release(reservation)

    def _handle_result(self, call: Any, batches: Batches) -> Iterator[tuple[Place, Score]]:
        actor, batch = self._calls.pop(call)
        try:
            result = result_of(call)
        except ray.exceptions.RayError as error:
            self._end(actor)
            cause = str(getattr(error, "cause", None) or "its process died")
            yield from self._handle_loss(batch, batches, cause)
            return
        except ManyvoteError:
            self._calls[call] = actor, batch
            raise
        scores, seconds = result or ([], 0)
        if began := self._loading_since.pop(actor, None):
            self._reservations.turns.loaded(time.monotonic() - began, time.time())
        if rest := batch[len(scores) :]:
            self._calls[actor.score.remote([])] = actor, rest
        else:
            self._idle.append(actor)
        if batch:
            batches.record_time(len(batch), seconds)
            self._losses_in_a_row, self._worked = 0, self._worked + seconds
            earned = int(self._worked / _SECONDS_AN_ACTOR) + 1
            self._wanted = min(max(self._wanted, earned), self._most)
            yield from zip((case.place for case in batch), scores, strict=False)

    def _handle_loss(
        self, batch: list[Case], batches: Batches, cause: str
    ) -> Iterator[tuple[Place, Score]]:
        self._losses_in_a_row += 1
        if self._losses_in_a_row > max(_MOST_LOSSES_IN_A_ROW, 2 * self._wanted):
            raise ManyvoteError(
                f"{self.scorer.title} keeps failing ({cause[:300]}). Fix that and run the same "
                "command again: stored samples and scores are kept."
            )
        if len(batch) == 1:
            self._losses[batch[0].place] += 1
        if len(batch) == 1 and self._losses[batch[0].place] > 1:
            yield batch[0].place, Score(output=cause[:300], status="failed")
        else:
            batches.waiting.extend([case] for case in batch)
