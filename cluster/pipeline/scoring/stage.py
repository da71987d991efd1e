"""The scoring stage: between the samples and the vote, whatever is missing from `scores/`.

Scores are stored every few seconds, and on the way out for any reason.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from ....jobs.model.engine_config import EngineConfig
from ....jobs.runs.scores import Case, missing_cases
from ....jobs.scoring.judges.judge import Judge
from ....jobs.scoring.scorer import Scorer
from ....jobs.scoring.scorers import scorers_of
from ....jobs.store.folder import Folder
from ....jobs.store.index import read_index
from ....jobs.store.manifest import Manifest
from ....jobs.store.scores import Place, Score
from ....workers.scorers import loads_model
from ...progress.display import phase
from ...ray.tasks import map_parts
from ..compute import Compute
from ..fill.draw import Attempt
from .fan_out import Scores, work_through
from .first_calls import AllFailedError, spread_first, unless_all_fail
from .judging import Cases, ask

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 3


def has_work(scorer: Scorer, folder: Folder, manifest: Manifest) -> bool:
    """Whether the vote cannot do without it. It can where all that is left has had a try."""
    return any(not case.earlier for case in _missing(scorer, folder, manifest))


def _missing(scorer: Scorer, folder: Folder, manifest: Manifest) -> Iterator[Case]:
    work = partial(missing_cases, scorer)
    for cases in map_parts(work, folder, manifest, read_index(folder), manifest.parts):
        yield from cases


class Scoring:
    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        confirm_claim: Callable[[], None],
        compute: Compute,
        left_out: Sequence[Scorer] = (),
    ) -> None:
        """Those that are `left_out` are not called, even to try again what failed."""
        self._folder, self._manifest, self._confirm_claim = folder, manifest, confirm_claim
        self._compute, scorers = compute, [s for s in scorers_of(manifest) if s not in left_out]
        judges = [scorer for scorer in scorers if isinstance(scorer, Judge)]
        engine = EngineConfig.of(manifest.job) if judges else None
        self.own_judges = [j for j in judges if engine and engine.serves(EngineConfig.of(j.job))]
        """Those that the run's own workers can serve."""
        others = sorted(
            (j for j in judges if j not in self.own_judges), key=lambda j: j.job.model or ""
        )
        self.other_models: list[Scorer] = [*others, *filter(loads_model, scorers)]
        self.without_model = [s for s in scorers if s not in (*self.own_judges, *self.other_models)]

    def run(self, scorers: Sequence[Scorer] | None = None) -> None:
        """By default all, in an order that holds no GPU for work that needs none."""
        every = [*self.own_judges, *self.other_models, *self.without_model]
        for scorer in every if scorers is None else scorers:
            if isinstance(scorer, Judge):
                self.judge(scorer, partial(self._compute.draw, keep_warm=True))
            else:
                self._compute.release()
                self._score(scorer, partial(self._work_through, scorer))
        self._compute.release()

    def judge(self, judge: Judge, draw: Callable[[Attempt], None]) -> None:
        self._score(judge, lambda cases: ask(judge, cases, self._folder, self._compute, draw))

    def _work_through(self, scorer: Scorer, cases: Cases) -> Scores:
        return work_through(scorer, cases(), self._manifest, self._compute)

    def _score(self, scorer: Scorer, work: Callable[[Cases], Scores]) -> None:
        table = scorer.table(self._folder)
        table.forget_failures()
        missing = partial(_missing, scorer, self._folder, self._manifest)
        scores = work(lambda: spread_first(missing()))
        try:
            self._store(scorer, scores if table.has_any_score() else unless_all_fail(scores))
        except AllFailedError as error:
            name = scorer.key if isinstance(scorer, Judge) else scorer.title
            log.warning("%s is called no further, since %s", name, error)
            skipped = Score(output=f"not called, since {error}", status="failed")
            self._store(scorer, ((case.place, skipped) for case in missing()))

    def _store(self, scorer: Scorer, scores: Scores) -> None:
        table = scorer.table(self._folder)
        held: dict[Place, Score] = {}
        committed, count = time.monotonic(), 0

        def commit() -> None:
            ready = dict(held)
            held.clear()
            self._confirm_claim()
            table.write(ready)

        try:
            with phase(f"scoring {scorer.title}") as display, closing(scores):
                for place, score in scores:
                    if score:
                        held[place], count = score, count + 1
                    if held and (now := time.monotonic()) - committed >= _COMMIT_SECONDS:
                        commit()
                        committed = now
                    if display:
                        where = f"question {place.row + 1:,} of {self._manifest.questions:,}"
                        display.detail = f"{count:,} done, at {where}"
        finally:
            if held:
                commit()
