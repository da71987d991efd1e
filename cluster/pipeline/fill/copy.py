"""Filling a run with another run's samples, or with its own, for a vote under new settings."""

import logging
from collections.abc import Sequence

from ....jobs.answers import Extractor
from ....jobs.errors import InputError
from ....jobs.runs.ballots import with_job
from ....jobs.runs.plan import Plan
from ....jobs.runs.preparing.prepare import stored_manifest
from ....jobs.runs.preparing.recorded import has_rewards
from ....jobs.runs.preparing.resolve import with_prose_vote
from ....jobs.runs.scoring_questions import KEEP_ROWS, lacks_rows
from ....jobs.runs.stored_job import load_stored_functions, without_stored_trust
from ....jobs.scoring.pins import resolve_scorers
from ....jobs.scoring.scorers import scorers_of
from ....jobs.spec.labels import benchmark_of, labels_of
from ....jobs.spec.loading import apply_overrides, is_typed
from ....jobs.spec.sections.trackers import Tracker
from ....jobs.store.contents.images import copy_images
from ....jobs.store.contents.scores import copy_scores
from ....jobs.store.errors import read_errors
from ....jobs.store.index import SampleIndex, read_index
from ....jobs.store.manifest import Manifest, replace_manifest
from ....jobs.store.run_folder import RunFolder
from ....jobs.store.stops import read_stops, write_stops
from ....jobs.store.storage.folder import COPY_DRAFT, VOTE_DRAFT, Folder
from ....jobs.tracking.sending import trackers_of_vote
from ....jobs.voting.support import check_vote
from ...progress.status import Progress
from ...ray.tasks import map_parts
from ..compute import Compute
from ..sharing import Sharing
from .source import Source
from .vote_checks import (
    check_new_scorers,
    refuse_other_ballots,
    refuse_other_samples,
    unconfirmed_scorers,
)

log = logging.getLogger(__name__)


class CopyRun(Source):
    """Copies a run, or votes on it in place.

    Samples never change once they are published, so the run that is copied needs no claim.
    """

    def __init__(self, original: Folder, overrides: Sequence[str], out: Folder | None) -> None:
        self._original, self._overrides = original, overrides
        self._is_in_place = not out or out.is_same(original)
        self.folder = original if self._is_in_place or not out else out
        self.draft_kind = VOTE_DRAFT if self._is_in_place else COPY_DRAFT

    def check(self) -> None:
        stored_manifest(self.folder)

    def prepare(self, draft: Folder) -> Manifest:
        run = _with_overrides(RunFolder(self._original), self._overrides)
        self._index = _index_if_complete(run)
        self.left_out = unconfirmed_scorers(run, self._overrides)
        check_new_scorers(scorers_of(run.manifest), self._original)
        self._trackers = trackers_of_vote(run, self._overrides)
        if set(self.folder.files("samples", ".parquet")) - set(self._index.files):
            raise InputError(
                f"{self.folder} holds samples that {self._original} does not. Give --out a new or "
                "empty folder."
            )
        replace_manifest(draft, run.manifest)
        return run.manifest

    def fill(self, run: RunFolder, progress: Progress, compute: Compute, sharing: Sharing) -> None:
        if self._is_in_place:
            return
        original, target = self._original, run.folder
        for table in ("questions", "errors", "tokenizer"):
            for name in target.files(table):
                target.delete(name)
            for name in original.files(table):
                target.write_bytes(name, original.read_bytes(name))
        copy_images(original, target)
        write_stops(target, read_stops(original))
        for name in sorted({*self._index.files} - {*target.files("samples")}):
            target.copy_from(original, name, name)
        copy_scores(original, target)

    def trackers(self, run: RunFolder) -> Sequence[Tracker]:
        return self._trackers


def _with_overrides(stored: RunFolder, overrides: Sequence[str]) -> RunFolder:
    """Return the run under its new settings, or refuse them."""
    folder, job = stored.folder, apply_overrides(stored.job, overrides)
    refuse_other_samples(stored.job, job)
    if stored.manifest.source == "ensemble":
        refuse_other_ballots(folder, stored.job, job)
    has_new_kind = job.answers.kind != stored.job.answers.kind
    if has_new_kind and not is_typed("vote.method", overrides):
        job = with_prose_vote(job)
    job = without_stored_trust(job, overrides)
    check_vote(job, stored.manifest.engine, has_rewards(stored))
    run = with_job(stored, job)
    manifest = run.manifest
    if job.benchmark != stored.job.benchmark:
        labels = manifest.labels or labels_of(job)
        manifest.labels = labels.model_copy(update={"benchmark": benchmark_of(job)})
    if has_new_kind:
        log.info("Answers: %s.", manifest.kind)
    load_stored_functions(folder, job, overrides)
    Extractor(job.answers, manifest.answer_format)
    manifest.pins = resolve_scorers(job, manifest.pins, manifest.gold_column)
    if any("row" in pin.split() for pin in manifest.pins.values()) and lacks_rows(stored):
        log.warning(
            "Warning: `row` has only the columns that %s kept. For them all: %s", folder, KEEP_ROWS
        )
    return run


def _index_if_complete(run: RunFolder) -> SampleIndex:
    """Return the run's index, or refuse a run that lacks samples which its settings need."""
    folder, job, index = run.folder, run.job, read_index(run.folder)
    again = "Run its job again with the same --out"
    if faulty := index.damaged or index.overlapping():
        fault = "is truncated or damaged" if index.damaged else "repeats another file's samples"
        raise InputError(f"{folder}/{faulty[0]} {fault}. {again} to repair it.")
    plan = Plan(run, None, map_parts, read_errors(folder), any_reading=True)
    if lacking := len(plan.rows):
        raise InputError(
            f"{folder} is not finished for sampling.n={job.sampling.n} and stopping.rule="
            f"{job.stopping.rule}: {lacking:,} of {run.manifest.questions:,} questions lack "
            f"samples, so a score would be wrong. {again} and these settings to draw what is "
            "missing, or vote with a lower sampling.n."
        )
    return index
