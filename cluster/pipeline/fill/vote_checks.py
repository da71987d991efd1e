"""What a new vote may change, and which scorers of a stored job it may call."""

import logging
from collections.abc import Sequence

from ....jobs.errors import InputError
from ....jobs.runs.stored_job import why_unconfirmed
from ....jobs.scoring.scorer import Scorer
from ....jobs.scoring.scorers import scorers_of
from ....jobs.spec import Job
from ....jobs.spec.changes import changes
from ....jobs.spec.keys.effects import Effect
from ....jobs.store.contents.scores import NO_SCORE
from ....jobs.store.manifest import SUMMARY_FILE, read_manifest
from ....jobs.store.run_folder import RunFolder
from ....jobs.store.storage.folder import Folder
from ....workers.scorers import check_scorers
from ..scoring.stage import cases_to_score

log = logging.getLogger(__name__)

_OF_ANY_VOTE = "answers.*, scores.*, vote.*, stopping.*, sampling.n, workers.*, benchmark, log_to"


def refuse_other_samples(before: Job, after: Job, reads_data: bool = False) -> None:
    """Refuse a key that needs new samples. With `reads_data`, `data.*` and `model` may change."""
    for key, _, _, effect in changes(before, after):
        is_of_data = key.startswith("data.") and effect is not Effect.SCORES
        if reads_data and (is_of_data or key == "model"):
            continue
        if is_of_data or effect in (Effect.QUESTIONS, Effect.SAMPLES, Effect.DRAWING):
            what = "recorded samples" if reads_data else "a run folder"
            more = (
                "data.*, name, model" if reads_data else "data.tests, data.entry_point, data.inputs"
            )
            raise InputError(
                f"A vote on {what} cannot change {key}. It takes {_OF_ANY_VOTE}, {more}. For "
                "other keys use `manyvote run`, which draws only what is missing."
            )


def refuse_other_ballots(ensemble: Folder, before: Job, after: Job) -> None:
    """Refuse a key that decides a member's ballots, which are fixed once an ensemble holds them."""
    for change in changes(before, after, Effect.READING, Effect.EXTENT):
        raise InputError(
            f"{ensemble} holds its members' ballots as they were read, so {change.key} cannot "
            f"change. Give the members again, with {change.key}=VALUE."
        )


def check_new_scorers(scorers: Sequence[Scorer], *folders: Folder) -> None:
    """Check the scorers that none of these runs has used. A used scorer may have no work left."""
    finished = (read_manifest(folder) for folder in folders if folder.exists(SUMMARY_FILE))
    used = {scorer.table(folders[0]) for manifest in finished for scorer in scorers_of(manifest)}
    check_scorers(scorer for scorer in scorers if scorer.table(folders[0]) not in used)


def unconfirmed_scorers(run: RunFolder, overrides: Sequence[str]) -> list[Scorer]:
    """Return the scorers that must not be called, since a stored job may not choose an address.

    The vote can do without a scorer whose scores are all stored or were already tried. If the vote
    needs any other score from such a scorer, it is refused.
    """
    left_out = []
    for scorer in scorers_of(run.manifest):
        if not (reason := why_unconfirmed(scorer, run.manifest, overrides)):
            continue
        if any(not case.earlier for case in cases_to_score(scorer, run)):
            raise InputError(f"{scorer.title} has samples still to score. {reason}")
        table = scorer.table(run.folder)
        parts = (table.read(run.manifest.rows(part)) for part in run.manifest.parts)
        if any(score.status in NO_SCORE for part in parts for score in part.values()):
            log.info("What %s failed to score is not tried again. %s", scorer.title, reason)
        left_out.append(scorer)
    return left_out
