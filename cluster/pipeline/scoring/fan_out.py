"""A scorer's cases, in batches of about a second: in this process, or on Ray actors.

A batch that is lost with its actor is tried again case by case, so only the one at fault fails.
"""

import itertools
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from ....jobs.errors import InputError, ManyvoteError
from ....jobs.runs.scores import Case
from ....jobs.scoring.functions import FunctionScorer
from ....jobs.scoring.scorer import Inputs, Scorer
from ....jobs.spec import Job
from ....jobs.spec.callables import held, keep_name
from ....jobs.spec.engine import EngineSpec
from ....jobs.store.manifest import Manifest
from ....jobs.store.scores import Place, Score
from ....workers.engines.select import gpus_per_worker
from ....workers.environment import Environment
from ....workers.scorers import load_scorer, loads_model, warn_if_large
from ...ray.connection import ray_is_up
from ...ray.tasks import result_of
from ..compute import Compute

log = logging.getLogger(__name__)

Scores = Generator[tuple[Place, Score | None], None, None]
"""A place that comes without a score is still being worked on."""

_LARGEST_BATCH = 256
_WORTH_RAY_SECONDS = 15
_SECONDS_AN_ACTOR = 1
"""Of work done, for each further actor that is started."""
_MOST_LOSSES_IN_A_ROW = 8
_REPORT_SECONDS = 2


class _Batches:
    def __init__(self, cases: Iterator[Case]) -> None:
        self._cases, self._size = cases, 1
        self.waiting: deque[list[Case]] = deque()

    def any_left(self) -> bool:
        if not self.waiting and (batch := list(itertools.islice(self._cases, self._size))):
            self.waiting.append(batch)
        return bool(self.waiting)

    def took(self, size: int, seconds: float) -> None:
        fitting = int(size / max(seconds, 1e-3))
        self._size = max(min(fitting, 2 * self._size, _LARGEST_BATCH), self._size // 2, 1)


def work_through(
    scorer: Scorer, cases: Iterator[Case], manifest: Manifest, compute: Compute
) -> Scores:
    batches = _Batches(cases)
    if not batches.any_left():
        return
    if isinstance(scorer, FunctionScorer) and scorer.reference in held:
        try:
            yield from _here(scorer, batches, None)
        finally:
            keep_name(scorer.reference)
    elif not (ray_is_up() or compute.address or loads_model(scorer)):
        yield from _here(scorer, batches, manifest.questions)
    if not batches.any_left():
        return
    compute.need_ray()
    try:
        yield from _Actors(scorer, manifest, compute).work_through(batches)
    except InputError as error:
        if loads_model(scorer):
            raise
        log.warning("A node cannot work out %s, so the driver does. %s", scorer.title, error)
        yield from _here(scorer, batches, None)


def _here(scorer: Scorer, batches: _Batches, questions: int | None) -> Scores:
    """Given the number of `questions`, it stops once the rest is worth starting Ray for."""
    work, first, spent = load_scorer(scorer), batches.waiting[0][0].place.row, 0.0
    while batches.any_left():
        batch, began = batches.waiting.popleft(), time.monotonic()
        done = 0
        yield batch[0].place, None
        for score in work([case.inputs for case in batch]):
            yield batch[done].place, score
            done += score is not None
        batches.took(len(batch), seconds := time.monotonic() - began)
        spent += seconds
        share = (batch[-1].place.row + 1 - first) / ((questions or 0) - first or 1)
        if questions and spent > 2 and spent / share > _WORTH_RAY_SECONDS:
            return


class ScoringActor:
    def load(self, environment: Environment, scorer: Scorer, threads: int) -> None:
        environment.enter()
        os.environ |= {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "PASSIVE"}
        self._work = load_scorer(scorer)

    def score(self, batch: Sequence[Inputs]) -> tuple[list[Score], float]:
        """While a case lasts, it returns the scores so far. An empty batch goes on from there."""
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
    """A scoring model goes where a Transformers engine would, even on a cluster that is at zero."""
    workers = job.workers.model_copy(update={"tensor_parallel_size": 1})
    like = job.model_copy(update={"engine": EngineSpec(name="transformers"), "workers": workers})
    return gpus_per_worker(like, cluster_has_gpus) > 0


class _Actors:
    """One for each GPU or node that a model can use. Else one for each CPU, added as work lasts."""

    def __init__(self, scorer: Scorer, manifest: Manifest, compute: Compute) -> None:
        import ray

        self._scorer, self._keeps = scorer, loads_model(scorer)
        resources, job = ray.cluster_resources(), manifest.job
        self._environment = Environment.of(job, "")
        cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
        on_gpus = self._keeps and _uses_gpus(job, bool(gpus))
        nodes = sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
        self._most = max(gpus if on_gpus else nodes if self._keeps else cpus, 1)
        self._threads = max(cpus // self._most, 1)
        self._wanted = self._most if self._keeps else 1
        # A sliver keeps them off a head that has no CPU, and never waits for an engine's. For a
        # model it also has an autoscaler add a node.
        needs_node = bool(cpus or (self._keeps and job.workers.max_count))
        self._class = ray.remote(
            num_cpus=0.001 if needs_node and not on_gpus else 0,
            num_gpus=int(on_gpus),
            scheduling_strategy="SPREAD",
        )(ScoringActor)
        if on_gpus:
            compute.end_engine()
        self._idle = compute.actors_of(scorer) if self._keeps else []
        if self._keeps and not self._idle:
            log.info("Loading the model of %s%s.", scorer.title, " on each free GPU" * on_gpus)
            if not on_gpus:
                warn_if_large(scorer)
        self._calls: dict[Any, tuple[Any, list[Case]]] = {}
        """Each actor at work, with its batch. One that is loading has none."""
        self._losses: Counter[Place] = Counter()
        self._losses_in_a_row, self._worked = 0, 0.0

    def work_through(self, batches: _Batches) -> Scores:
        import ray

        try:
            while batches.any_left() or any(batch for _, batch in self._calls.values()):
                self._hand_out(batches)
                for call in ray.wait(list(self._calls), timeout=0.2)[0]:
                    yield from self._hear(call, batches)
                if places := [batch[0].place for _, batch in self._calls.values() if batch]:
                    yield min(places), None
        finally:
            batches.waiting.extend(batch for _, batch in self._calls.values() if batch)
            busy = [actor for actor, _ in self._calls.values()]
            for actor in [*busy, *([] if self._keeps else self._idle)] if ray_is_up() else ():
                ray.kill(actor)

    def _hand_out(self, batches: _Batches) -> None:
        while self._idle and batches.any_left():
            actor, batch = self._idle.pop(), batches.waiting.popleft()
            self._calls[actor.score.remote([case.inputs for case in batch])] = actor, batch
        while len(self._calls) < self._wanted and batches.any_left():
            actor = self._class.remote()
            load = actor.load.remote(self._environment, self._scorer, self._threads)
            self._calls[load] = actor, []

    def _hear(self, call: Any, batches: _Batches) -> Iterator[tuple[Place, Score]]:
        import ray

        actor, batch = self._calls.pop(call)
        try:
            result = result_of(call)
        except ray.exceptions.RayError as error:
            ray.kill(actor)
            yield from self._lose(
                batch, batches, str(getattr(error, "cause", None) or "its process died")
            )
            return
        except ManyvoteError:
            self._calls[call] = actor, batch
            raise
        scores, seconds = result or ([], 0)
        if rest := batch[len(scores) :]:
            self._calls[actor.score.remote([])] = actor, rest
        else:
            self._idle.append(actor)
        if batch:
            batches.took(len(batch), seconds)
            self._losses_in_a_row, self._worked = 0, self._worked + seconds
            self._wanted = min(
                max(self._wanted, int(self._worked / _SECONDS_AN_ACTOR) + 1), self._most
            )
            yield from zip((case.place for case in batch), scores, strict=False)

    def _lose(
        self, batch: list[Case], batches: _Batches, cause: str
    ) -> Iterator[tuple[Place, Score]]:
        self._losses_in_a_row += 1
        if self._losses_in_a_row > max(_MOST_LOSSES_IN_A_ROW, 2 * self._wanted):
            raise ManyvoteError(
                f"{self._scorer.title} keeps failing ({cause[:300]}). Fix that and run the same "
                "command again: stored samples and scores are kept."
            )
        self._losses.update(case.place for case in batch if len(batch) == 1)
        if len(batch) == 1 and self._losses[batch[0].place] > 1:
            yield batch[0].place, Score(output=cause[:300], status="failed")
        else:
            batches.waiting.extend([case] for case in batch)
