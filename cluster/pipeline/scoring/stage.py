"""The scoring stage: it works out what `scores/` lacks, after sampling and before the vote.

Scores are stored every few seconds, and when the stage ends for any reason.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from ....jobs.interrupts import check_cancelled
from ....jobs.model.engine_config import EngineConfig
from ....jobs.runs.batches import Cases, ScoreStream
from ....jobs.runs.parts import parts_of
from ....jobs.runs.scores import Case, missing_cases
from ....jobs.scoring.judges.judge import Judge
from ....jobs.scoring.scorer import Scorer
from ....jobs.scoring.scorers import scorers_of
from ....jobs.store.contents.scores import Score, copy_scores
from ....jobs.store.index import read_index
from ....jobs.store.run_folder import RunFolder
from ....workers.scorers import loads_model
from ...progress.display import phase
from ...ray.tasks import map_parts
from ..compute import Compute
from ..sharing import Siblings
from .fan_out import work_through
from .first_calls import AllFailedError, spread_first, unless_all_fail
from .judging import JudgeRuns, RunJudge

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 3


def cases_to_score(scorer: Scorer, run: RunFolder) -> Iterator[Case]:
    """Yield the work that `scores/` lacks, and the verdicts there that could not be read."""
    parts = parts_of(run, read_index(run.folder))
    for cases in map_parts(partial(missing_cases, scorer), parts):
        yield from cases


class Scoring:
    """A run's scorers, by the model that each needs."""

    def __init__(self, run: RunFolder, compute: Compute, run_judge: RunJudge) -> None:
        self._run, self._compute, self._run_judge = run, compute, run_judge
        scorers = scorers_of(run.manifest)
        judges = [scorer for scorer in scorers if isinstance(scorer, Judge)]
        engine = EngineConfig.of(run.job) if judges else None
        self.own_judges = [j for j in judges if engine and engine.serves(EngineConfig.of(j.job))]
        """The judges that the run's own workers can serve."""
        others = sorted(
            (j for j in judges if j not in self.own_judges), key=lambda j: j.job.model or ""
        )
        self.other_models: list[Scorer] = [*others, *filter(loads_model, scorers)]
        self.without_model = [s for s in scorers if s not in (*self.own_judges, *self.other_models)]

    def run(
        self, scorers: Sequence[Scorer], left_out: Sequence[Scorer], siblings: Siblings
    ) -> None:
        """Work out what these scorers lack, after taking what sibling runs have worked out."""
        scorers, dispatcher = [s for s in scorers if s not in left_out], self._compute.dispatcher
        if not scorers:
            return
        for sibling in siblings(self._run):
            copy_scores(sibling, self._run.folder)
        with dispatcher.holding():
            for judge in (scorer for scorer in scorers if isinstance(scorer, Judge)):
                runs = JudgeRuns(judge, self._run.folder, self._compute, self._run_judge)
                self._score(judge, runs.ask)
        for scorer in (scorer for scorer in scorers if not isinstance(scorer, Judge)):
            self._score(scorer, partial(work_through, scorer, self._run, self._compute))
            if not (loads_model(scorer) and dispatcher.is_held):  # no later run needs its GPUs
                self._compute.end_scoring_actors()

    def _score(self, scorer: Scorer, work: Callable[[Cases], ScoreStream]) -> None:
        table = scorer.table(self._run.folder)
        table.forget_failures()
        missing = partial(cases_to_score, scorer, self._run)
        scores = work(lambda: spread_first(missing()))
        try:
            self._store(scorer, scores if table.has_any_score() else unless_all_fail(scores))
        except AllFailedError as error:
            name = scorer.key if isinstance(scorer, Judge) else scorer.title
            log.warning("%s is called no further, since %s", name, error)
            skipped = Score(output=f"not called, since {error}", status="failed")
            self._store(scorer, ((case.place, skipped) for case in missing()))

    def _store(self, scorer: Scorer, scores: ScoreStream) -> None:
        table = scorer.table(self._run.folder)
        held, committed, count = table.new_mapping(), time.monotonic(), 0

        def commit() -> None:
            nonlocal held
            ready, held = held, table.new_mapping()
            self._run.confirm_claim()
            table.write(ready)

        try:
            with phase(f"scoring {scorer.title}") as display, closing(scores):
                for place, score in scores:
                    if score:
                        held[place], count = score, count + 1
                    if (now := time.monotonic()) - committed >= _COMMIT_SECONDS and held:
                        commit()
                        committed = now
                    check_cancelled()
                    if display:
                        where = f"question {place.row + 1:,} of {self._run.manifest.questions:,}"
                        display.detail = f"{count:,} done, at {where}"
        finally:
            if held:
                commit()
