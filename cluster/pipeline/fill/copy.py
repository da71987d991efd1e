"""Scoring and aggregation alone: on a run folder, a file of recorded samples, or several of them.

All that can be refused is refused before a folder's results change.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ....jobs.answers import Extractor
from ....jobs.errors import InputError
from ....jobs.interrupts import sigterm_raises
from ....jobs.runs.asked import KEEP_ROWS, lacks_rows
from ....jobs.runs.ballots import with_job
from ....jobs.runs.plan import Plan
from ....jobs.runs.prepare import stored_manifest
from ....jobs.runs.recorded import has_rewards, import_recorded, recorded_job, resolve_recorded
from ....jobs.runs.resolve import with_prose_vote
from ....jobs.runs.stored_job import load_stored_functions, why_unconfirmed, without_stored_trust
from ....jobs.scoring.pins import resolve_scorers
from ....jobs.scoring.scorer import Scorer
from ....jobs.scoring.scorers import scorers_of
from ....jobs.spec import Job
from ....jobs.spec.answers import READING_KEYS
from ....jobs.spec.loading import apply_overrides, is_typed
from ....jobs.spec.settings.differences import changes
from ....jobs.store.claim import claim
from ....jobs.store.drafts import drafting
from ....jobs.store.errors import read_errors
from ....jobs.store.folder import COPY_DRAFT, RUN_DRAFT, Folder
from ....jobs.store.index import SampleIndex, read_index
from ....jobs.store.manifest import SUMMARY_FILE, Manifest, read_manifest, replace_manifest
from ....jobs.store.run_folder import Run, is_run
from ....jobs.store.scores import NO_SCORE, copy_scores
from ....jobs.store.stops import read_stops, write_stops
from ....jobs.terminal import Say
from ....jobs.tracking.sending import log_run, trackers_of_vote
from ....jobs.voting.support import check_vote
from ....workers.scorers import check_scorers
from ...progress.display import screen
from ...ray.tasks import map_parts
from ..aggregation import FAN_OUT_SAMPLES, aggregate
from ..compute import Compute
from ..scoring.stage import Scoring, has_work

if TYPE_CHECKING:
    from ...ray.pool import Pool

_CODE_KEYS = ("data.tests.", "data.entry_point.", "data.inputs.")
_OF_ANY_VOTE = ("answers.", "scores.", "vote.", "stopping.", "sampling.n.", "log_to.")
_VOTE_KEYS = (*_OF_ANY_VOTE, *_CODE_KEYS)
_FILE_KEYS = (*_OF_ANY_VOTE, "data.", "name.", "model.")
_LONE_KEYS = ("sampling.n.", "log_to.", "name.", "model.", *_CODE_KEYS)
OF_MEMBERS = (*(f"answers.{key}." for key in READING_KEYS), "stopping.", "sampling.")
"""What decides a member's ballots, and so is fixed once an ensemble holds them."""


def revote(
    source: str,
    overrides: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    say: Say = lambda note: None,
    pool: "Pool | None" = None,
) -> Run:
    out = os.fspath(out) if out else None
    with sigterm_raises():
        if is_run(source):
            folder = Folder(source)
            return _vote_on_run(
                folder, Folder(out) if out else folder, overrides, address, say, pool
            )
        return _vote_on_file(source, overrides, out, address, say, pool)


def score_and_aggregate(
    folder: Folder,
    manifest: Manifest,
    confirm_claim: Callable[[], None],
    address: str | None,
    pool: "Pool | None",
    left_out: Sequence[Scorer] = (),
) -> None:
    """The folder keeps its settings and its results until the new ones are whole."""
    with screen() as stderr, ExitStack() as stack:
        compute = Compute(stack, stderr, address, pool)
        if address or (len(manifest.parts) > 1 and read_index(folder).samples >= FAN_OUT_SAMPLES):
            compute.need_ray()
        Scoring(folder, manifest, confirm_claim, compute, left_out).run()
        aggregate(folder, manifest, confirm_claim)


def check_new_scorers(scorers: Sequence[Scorer], *folders: Folder) -> None:
    """One that a finished run has used may have nothing left to do, and so need nothing here."""
    finished = (read_manifest(folder) for folder in folders if folder.exists(SUMMARY_FILE))
    used = {scorer.table(folders[0]) for manifest in finished for scorer in scorers_of(manifest)}
    check_scorers(scorer for scorer in scorers if scorer.table(folders[0]) not in used)


def refuse_unconfirmed(
    folder: Folder, manifest: Manifest, overrides: Sequence[str], say: Say
) -> list[Scorer]:
    """A stored job may not choose where answers go. Returns the scorers that must not be called.

    The vote can do without those, since each of their scores is stored or has had its try.
    """
    left_out = []
    for scorer in scorers_of(manifest):
        if not (reason := why_unconfirmed(scorer, manifest, overrides)):
            continue
        if has_work(scorer, folder, manifest):
            raise InputError(f"{scorer.title} has samples still to score. {reason}")
        parts = (scorer.table(folder).read(manifest.rows(part)) for part in manifest.parts)
        if any(s.status in NO_SCORE for part in parts for s in part.values()):
            say(f"What {scorer.title} failed to score is not tried again. {reason}")
        left_out.append(scorer)
    return left_out


def is_same_folder(one: Folder, other: Folder) -> bool:
    return one.location.rstrip("/") == other.location.rstrip("/") or (
        one.is_local and os.path.realpath(one.root) == os.path.realpath(other.root)
    )


def _vote_on_run(
    source: Folder,
    target: Folder,
    overrides: Sequence[str],
    address: str | None,
    say: Say,
    pool: "Pool | None",
) -> Run:
    in_place = is_same_folder(source, target)
    with ExitStack() as stack:
        # Samples never change once published, so a copy needs no claim on a folder it only reads.
        confirm_claim = stack.enter_context(claim(source)) if in_place else None
        manifest, index = _finished(source, overrides, say)
        left_out = refuse_unconfirmed(source, manifest, overrides, say)
        check_new_scorers(scorers_of(manifest), source)
        trackers = trackers_of_vote(source, manifest.job, overrides, say)
        stored_manifest(target)  # refuses a folder of other files before a lock is left in it
        confirm_claim = confirm_claim or stack.enter_context(claim(target))
        if set(target.files("samples", ".parquet")) - set(index.files):
            raise InputError(
                f"{target} holds samples that {source} does not. Give --out a new or empty folder."
            )
        if not in_place:
            target = stack.enter_context(drafting(target, COPY_DRAFT))
            replace_manifest(target, manifest)
            _copy(source, target, index)
        score_and_aggregate(target, manifest, confirm_claim, address, pool, left_out)
        log_run(target, trackers, say, say)
    return Run(source if in_place else target)


def _vote_on_file(
    source: str,
    overrides: Sequence[str],
    out: str | None,
    address: str | None,
    say: Say,
    pool: "Pool | None",
) -> Run:
    plain = recorded_job(source)
    job = apply_overrides(plain, overrides)
    _check_keys(plain, job, _FILE_KEYS, "recorded samples")
    folder = Folder(out or f"runs/{job.name}")
    # It refuses a folder of other files before a lock is left in it.
    resolved = resolve_recorded(job, stored_manifest(folder))
    for note in resolved.notes:
        say(note)
    check_new_scorers(resolved.scorers, folder)
    with claim(folder) as confirm_claim, drafting(folder, RUN_DRAFT) as draft:
        manifest = import_recorded(draft, resolved, confirm_claim)
        score_and_aggregate(draft, manifest, confirm_claim, address, pool)
        log_run(folder, job.log_to, say, say)
    return Run(folder)


def _check_keys(before: Job, after: Job, allowed: tuple[str, ...], what: str) -> None:
    for key, _, _ in changes(before, after):
        if not f"{key}.".startswith(allowed):
            keys = ", ".join(k[:-1] if k in _LONE_KEYS else f"{k}*" for k in allowed)
            raise InputError(
                f"A vote on {what} cannot change {key}. It takes {keys}. For other keys "
                "use `manyvote run`, which draws only what is missing."
            )


def check_ballots_stay(ensemble: Folder, before: Job, after: Job) -> None:
    for key, _, _ in changes(before, after):
        if f"{key}.".startswith(OF_MEMBERS):
            raise InputError(
                f"{ensemble} holds its members' ballots as they were read, so {key} cannot change. "
                f"Give the members again, with {key}=VALUE."
            )


def _with_overrides(
    folder: Folder, stored: Manifest, overrides: Sequence[str], say: Say
) -> Manifest:
    job = apply_overrides(stored.job, overrides)
    _check_keys(stored.job, job, _VOTE_KEYS, "a run folder")
    if stored.members:
        check_ballots_stay(folder, stored.job, job)
    if job.answers.kind != stored.job.answers.kind and not is_typed("vote.method", overrides):
        job = with_prose_vote(job)
    job = without_stored_trust(job, overrides, say)
    check_vote(job, stored.engine, has_rewards(folder, stored))
    manifest = with_job(folder, stored, job)
    if job.answers.kind != stored.job.answers.kind:
        say(f"Answers: {manifest.kind}.")
    load_stored_functions(folder, job, overrides, say)
    Extractor(job.answers, manifest.answer_format)
    manifest.pins = resolve_scorers(job, stored.pins, stored.gold_column)
    reads_rows = any("row" in pin.split() for pin in manifest.pins.values())
    if reads_rows and lacks_rows(folder, stored):
        say(f"Warning: `row` has only the columns that {folder} kept. For them all: {KEEP_ROWS}")
    return manifest


def _finished(folder: Folder, overrides: Sequence[str], say: Say) -> tuple[Manifest, SampleIndex]:
    """The run under its new settings, if it holds every sample that they need."""
    manifest = _with_overrides(folder, read_manifest(folder), overrides, say)
    index = read_index(folder)
    again = "Run its job again with the same --out"
    if faulty := index.damaged or index.overlapping():
        fault = "is truncated or damaged" if index.damaged else "repeats another file's samples"
        raise InputError(f"{folder}/{faulty[0]} {fault}. {again} to repair it.")
    errors = read_errors(folder)
    missing = Plan(folder, manifest, None, map_parts, any_reading=True).rows.tolist()
    if lacking := sum(row not in errors for row in missing):
        job = manifest.job
        raise InputError(
            f"{folder} is not finished for sampling.n={job.sampling.n} and stopping.rule="
            f"{job.stopping.rule}: {lacking:,} of {manifest.questions:,} questions lack samples, "
            f"so a score would be wrong. {again} and these settings to draw what is missing, or "
            "vote with a lower sampling.n."
        )
    return manifest, index


def _copy(source: Folder, target: Folder, index: SampleIndex) -> None:
    tables = ("questions", "errors", "tokenizer")
    for name in (name for table in tables for name in target.files(table)):
        target.delete(name)
    write_stops(target, read_stops(source))
    have = set(target.files("samples"))
    names = [name for table in tables for name in source.files(table)]
    for name in names:
        target.write_bytes(name, source.read_bytes(name))
    for name in (name for name in index.files if name not in have):
        target.copy_from(source, name, name)
    copy_scores(source, target)
