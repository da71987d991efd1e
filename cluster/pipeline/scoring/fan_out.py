"""Where a scorer's cases are worked out: in this process, or on Ray actors once that pays."""

import logging
import time

from ....jobs.errors import InputError
from ....jobs.runs.batches import Batches, Cases, ScoreStream
from ....jobs.scoring.functions import FunctionScorer
from ....jobs.scoring.scorer import Scorer
from ....jobs.spec.keys.callables import held, keep_name
from ....jobs.store.run_folder import RunFolder
from ....workers.scorers import load_scorer, loads_model
from ...ray.connection import ray_is_up
from ..compute import Compute

log = logging.getLogger(__name__)

_WORTH_RAY_SECONDS = 15


def work_through(scorer: Scorer, run: RunFolder, compute: Compute, cases: Cases) -> ScoreStream:
    """Yield a score for each case."""
    batches = Batches(cases())
    if not batches.any_left():
        return
    if isinstance(scorer, FunctionScorer) and scorer.reference in held:
        try:
            yield from _score_locally(scorer, batches, None)
        finally:
            keep_name(scorer.reference)
    elif not (ray_is_up() or compute.address or loads_model(scorer)):
        yield from _score_locally(scorer, batches, run.manifest.questions)
    if not batches.any_left():
        return
    compute.need_ray()
    try:
        yield from compute.scoring_actors(scorer, run.job).work_through(batches)
    except InputError as error:
        if loads_model(scorer):
            raise
        log.warning("A node cannot work out %s, so the driver does. %s", scorer.title, error)
        yield from _score_locally(scorer, batches, None)


def _score_locally(scorer: Scorer, batches: Batches, questions: int | None) -> ScoreStream:
    """Score in this process.

    Given the run's number of `questions`, stop once the work looks long enough to be worth Ray.
    """
    work, first, spent = load_scorer(scorer), batches.waiting[0][0].place.row, 0.0
    while batches.any_left():
        batch, began = batches.waiting.popleft(), time.monotonic()
        done = 0
        yield batch[0].place, None
        for score in work([case.inputs for case in batch]):
            yield batch[done].place, score
            if score is not None:
                done += 1
        batches.record_time(len(batch), seconds := time.monotonic() - began)
        spent += seconds
        share = (batch[-1].place.row + 1 - first) / ((questions or 0) - first or 1)
        if questions and spent > 2 and spent / share > _WORTH_RAY_SECONDS:
            return
