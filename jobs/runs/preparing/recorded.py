"""A file of recorded samples becomes a run folder, with no engine, worker or Ray.

Voting on such a file and simulating it both start here. The rows are those that the `replay`
engine would draw, without its timings.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from ...interrupts import check_cancelled
from ...sample import sample_seed
from ...spec import Job
from ...spec.labels import file_stem
from ...spec.loading import apply_overrides, load_job
from ...store.contents.questions import read_column, recorded_reader
from ...store.contents.samples import Record, published_path, stage_samples
from ...store.errors import NOT_RECORDED, write_errors
from ...store.find import LISTINGS, refuse_many_runs
from ...store.manifest import REPORT_FILE, EngineFacts, Manifest, write_manifest
from ...store.run_folder import RunFolder
from ...store.storage.claim import LOCK_FILE
from ...store.storage.folder import Folder
from ..plan import sound_index
from .resolve import ResolvedJob, resolve_job

FILE_CHARACTERS = 2**25
_BESIDE_RUNS = {*LISTINGS, REPORT_FILE, LOCK_FILE}


def recorded_job(source: str) -> Job:
    if os.path.isdir(source) or (source.startswith(("s3://", "gs://")) and "*" not in source):
        folder = Folder(source)
        with suppress(FileNotFoundError, NotADirectoryError):
            files = {name.lstrip("/") for name in folder.modified("")}
            if files <= _BESIDE_RUNS:
                refuse_many_runs(folder)
    name = file_stem(PurePosixPath(source.partition("?")[0]).name) or "recorded"
    return load_job({"name": name, "data": {"source": source}, "engine": {"name": "replay"}})


def resolve_recorded(job: Job, earlier: Manifest | None = None) -> ResolvedJob:
    """Resolve a job on recorded samples. Unless it sets `sampling.n`, it uses them all."""
    resolved = resolve_job(job, None, earlier)
    if "n" in job.sampling.model_fields_set:
        return resolved
    every = f"sampling.n={max(resolved.questions.most_samples, 1)}"
    return replace(resolved, job=apply_overrides(resolved.job, [every]))


def import_recorded(run: RunFolder) -> None:
    """Store the samples that `questions/` holds and `samples/` lacks. Call it under the claim."""
    folder, manifest = run.folder, run.manifest
    manifest.engine = manifest.engine or EngineFacts()
    write_manifest(folder, manifest)
    stored, recorded = sound_index(folder), recorded_reader(run, parts=1)
    sampling, errors, size = manifest.job.sampling, {}, 0
    records: list[Record] = []
    for row, question_id in enumerate(read_column(run, "question_id")):
        check_cancelled()
        if not (samples := recorded(row)):
            errors[row] = question_id, NOT_RECORDED
        for gap in stored.gaps(row, min(sampling.n, len(samples))):
            for index in range(*gap):
                seed = sample_seed(sampling.seed, question_id, index)
                records.append(Record(row, question_id, index, seed, samples[index]))
                size += len(samples[index].text) + 256
        if records and (
            size >= FILE_CHARACTERS or row == manifest.rows(row // manifest.part_rows)[-1]
        ):
            name = stage_samples(folder, records, manifest.samples_schema)
            folder.move(f"staging/{name}", published_path(name), run.confirm_claim)
            records, size = [], 0
    write_errors(folder, errors)


def has_rewards(run: RunFolder) -> bool:
    rewards = read_column(run, "recorded_rewards")
    known = (reward is not None for each in rewards for reward in each or ())
    return run.manifest.is_recorded and any(known)
