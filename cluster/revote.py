"""Aggregation alone, with no model: on a run folder, or on a file of recorded samples.

All that can be refused is refused before a folder's results change.
"""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from ..jobs.answers import Extractor
from ..jobs.errors import InputError
from ..jobs.runs.ballots import with_job
from ..jobs.runs.plan import Plan
from ..jobs.runs.prepare import stored_manifest
from ..jobs.runs.recorded import has_rewards, import_recorded, recorded_job, resolve_recorded
from ..jobs.runs.run import Run, is_run
from ..jobs.runs.stored_function import load_stored_function
from ..jobs.spec import Job
from ..jobs.spec.loading import apply_overrides
from ..jobs.spec.settings.differences import changes
from ..jobs.store.claim import claim
from ..jobs.store.errors import read_errors
from ..jobs.store.folder import Folder
from ..jobs.store.index import SampleIndex, read_index
from ..jobs.store.manifest import (
    Manifest,
    read_manifest,
    replace_manifest,
)
from ..jobs.store.stops import read_stops, write_stops
from ..jobs.terminal import Say
from ..jobs.voting.support import check_vote
from .aggregation import FAN_OUT_SAMPLES, aggregate
from .ray.session import ray_session
from .ray.tasks import map_parts
from .tracking.sending import log_run, trackers_of_vote

_VOTE_KEYS = ("answers.", "vote.", "stopping.", "sampling.n.", "log_to.")
_FILE_KEYS = (*_VOTE_KEYS, "data.", "name.")
_LONE_KEYS = ("sampling.n.", "log_to.", "name.")


def revote(
    source: str,
    overrides: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    say: Say = lambda note: None,
) -> Run:
    out = os.fspath(out) if out else None
    if is_run(source):
        folder = Folder(source)
        return _vote_on_run(folder, Folder(out) if out else folder, overrides, address, say)
    return _vote_on_file(source, overrides, out, address, say)


def _vote_on_run(
    source: Folder, target: Folder, overrides: Sequence[str], address: str | None, say: Say
) -> Run:
    in_place = source.location.rstrip("/") == target.location.rstrip("/") or (
        source.is_local and os.path.realpath(source.root) == os.path.realpath(target.root)
    )
    with ExitStack() as stack:
        # Samples never change once published, so a copy needs no claim on a folder it only reads.
        confirm_claim = stack.enter_context(claim(source)) if in_place else None
        manifest, index = _finished(source, overrides, say)
        trackers = trackers_of_vote(source, manifest.job, overrides, say)
        stored_manifest(target)  # refuses a folder of other files before a lock is left in it
        confirm_claim = confirm_claim or stack.enter_context(claim(target))
        if set(target.files("samples", ".parquet")) - set(index.files):
            raise InputError(
                f"{target} holds samples that {source} does not. Give --out a new or empty folder."
            )
        stack.enter_context(_ray_if_large(manifest, index, address))
        replace_manifest(target, manifest)
        if not in_place:
            _copy(source, target, index)
        aggregate(target, manifest, confirm_claim)
        log_run(target, trackers, say, say)
    return Run(source if in_place else target)


def _vote_on_file(
    source: str, overrides: Sequence[str], out: str | None, address: str | None, say: Say
) -> Run:
    plain = recorded_job(source)
    job = apply_overrides(plain, overrides)
    _check_keys(plain, job, _FILE_KEYS, "recorded samples")
    resolved = resolve_recorded(job)
    for note in resolved.notes:
        say(note)
    folder = Folder(out or f"runs/{job.name}")
    stored_manifest(folder)  # refuses a folder of other files before a lock is left in it
    with claim(folder) as confirm_claim:
        manifest = import_recorded(folder, resolved, confirm_claim)
        with _ray_if_large(manifest, read_index(folder), address):
            aggregate(folder, manifest, confirm_claim)
        log_run(folder, job.log_to, say, say)
    return Run(folder)


def _ray_if_large(
    manifest: Manifest, index: SampleIndex, address: str | None
) -> AbstractContextManager[None]:
    large = index.samples >= FAN_OUT_SAMPLES and len(manifest.parts) > 1
    return ray_session(address) if large or address else nullcontext()


def _check_keys(before: Job, after: Job, allowed: tuple[str, ...], what: str) -> None:
    for key, _, _ in changes(before, after):
        if not f"{key}.".startswith(allowed):
            keys = ", ".join(k[:-1] if k in _LONE_KEYS else f"{k}*" for k in allowed)
            raise InputError(
                f"A vote on {what} cannot change {key}. It takes {keys}. For other keys "
                "use `manyvote run`, which draws only what is missing."
            )


def _with_overrides(
    folder: Folder, stored: Manifest, overrides: Sequence[str], say: Say
) -> Manifest:
    job = apply_overrides(stored.job, overrides)
    _check_keys(stored.job, job, _VOTE_KEYS, "a run folder")
    check_vote(job, stored.engine, has_rewards(folder, stored))
    manifest = with_job(folder, stored, job)
    if job.answers.kind != stored.job.answers.kind:
        say(f"Answers: {manifest.kind}.")
    load_stored_function(folder, job, overrides, say)
    Extractor(job.answers, manifest.answer_format)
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
