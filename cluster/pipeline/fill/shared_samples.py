"""A run takes the samples that another has drawn, and ends up as if it had drawn them itself.

The run takes only samples that it would use, from questions with the same id and prompt. The
samples are staged and published like any others, and no model is loaded.
"""

import json
import logging
import sys
import uuid
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from ....jobs.errors import InputError
from ....jobs.runs.ballots import part_ballots, read_ballots, rescore, stops_of
from ....jobs.runs.parts import Part, bare_part
from ....jobs.runs.plan import Plan
from ....jobs.runs.preparing.resume_check import check_same_engine
from ....jobs.sample import SampleKey
from ....jobs.scoring.confidence import confidences
from ....jobs.spec import Job
from ....jobs.spec.changes import settings
from ....jobs.spec.keys.effects import Effect
from ....jobs.store.contents.questions import row_reader
from ....jobs.store.contents.samples import published_path, read_samples, stage_samples, to_records
from ....jobs.store.contents.tokenizer import read_tokenizer
from ....jobs.store.index import SampleIndex, read_index
from ....jobs.store.manifest import write_manifest
from ....jobs.store.run_folder import RunFolder, read_part
from ....jobs.store.storage.folder import Folder
from ....jobs.store.storage.parquet import DamagedFileError
from ....jobs.voting.ballots import BallotReader
from ...ray.tasks import map_calls

log = logging.getLogger(__name__)


def sampling_key(job: Job) -> str:
    """Return a key that is equal for jobs which draw the same samples, in the same way.

    Jobs that differ in their workers may be meant to be timed, so each draws its own.
    """
    deciding = settings(job, Effect.QUESTIONS, Effect.SAMPLES, Effect.DRAWING)
    return json.dumps([deciding, job.workers.model_dump(mode="json")], sort_keys=True)


def copy_samples(plan: Plan, source: Folder) -> bool:
    """Copy the samples that the plan lacks and `source` has, and return whether there were any.

    What cannot be read there is left to be drawn.
    """
    folder, manifest, copied = plan.folder, plan.manifest, False
    try:
        theirs, index = RunFolder(source), read_index(source)
        engine = manifest.engine or theirs.manifest.engine
        mine = RunFolder(folder, manifest.model_copy(update={"engine": engine}))
        if not _can_mix(mine, theirs) or index.overlapping():
            return False
        reread = mine.manifest.reading != theirs.manifest.reading
        calls = (
            (mine, source, file, None if is_whole and not reread else keys, reread)
            for file, keys, is_whole in _lacking(plan, index, _wanted(plan, theirs, index))
        )
        for name in map_calls(_stage, mine, calls):
            if not copied:
                log.info("Taking the samples that %s has drawn.", source)
                manifest.engine, manifest.continued, copied = engine, True, True
                manifest.hardware = manifest.hardware or theirs.manifest.hardware
                write_manifest(folder, manifest)
            folder.move(f"staging/{name}", published_path(name), plan.run.confirm_claim)
    except (InputError, DamagedFileError, FileNotFoundError) as error:
        log.debug("No more samples are taken from %s: %s", source, error)
    return copied


def _can_mix(mine: RunFolder, theirs: RunFolder) -> bool:
    engine, their_engine = mine.manifest.engine, theirs.manifest.engine
    if not (engine and their_engine) or sampling_key(mine.job) != sampling_key(theirs.job):
        return False
    check_same_engine(mine.folder, engine, their_engine, sys.maxsize)
    return bool(mine.manifest.samples_schema == theirs.manifest.samples_schema)


def _wanted(plan: Plan, theirs: RunFolder, index: SampleIndex) -> NDArray[np.int32]:
    """Return, for each row, the index below which the run would use the other run's samples."""
    run, parts = plan.run, plan.manifest.parts
    wanted: NDArray[np.int32] = np.zeros_like(plan.caps)
    shared = min(run.manifest.questions, theirs.manifest.questions)
    wanted[plan.rows] = plan.caps[plan.rows]
    for column in ("question_id", "prompt_hash"):
        own, other = (each.questions([column])[0][:shared] for each in (run, theirs))
        wanted[:shared] *= pc.equal(own, other).to_numpy()
    wanted[shared:] = 0
    if plan.has_rule:
        own_parts = (bare_part(run, plan.index, number) for number in parts)
        calls = ((part, theirs.folder, index.files_of(part.rows)) for part in own_parts)
        stops = np.concatenate([*map_calls(_stops, run, calls)])
        wanted = np.where(stops, np.minimum(wanted, stops), wanted)
    return wanted


def _stops(part: Part, source: Folder, files: list[str]) -> list[int]:
    """Return where the run's rule fires on its own samples and the source's together."""
    run, job = part.run, part.run.job
    choices = read_part(run, part.number, ["choices"])[0].to_pylist()
    ballots, _ = read_ballots(RunFolder(source, run.manifest), files, part.rows, choices)
    if job.stopping.signal == "margin":  # as it will be stored here
        rescore(source, part.rows, ballots, "margin", job.vote)
        for ballot in (ballot for samples in ballots.values() for ballot in samples.values()):
            ballot.stored_scores = None
    for row, samples in part_ballots(part).items():
        ballots[row] |= samples
    return stops_of(run, part.number, ballots)


def _lacking(
    plan: Plan, index: SampleIndex, wanted: NDArray[np.int32]
) -> Iterator[tuple[str, list[SampleKey], bool]]:
    """Yield each file with samples to take, their keys, and whether they are the whole file."""
    for file in index.files:
        ranges = index.ranges_in(file)
        keys = [
            (row, sample)
            for row, first, stop in ranges
            if row < len(wanted)
            for start, end in plan.index.gaps(row, min(stop, wanted[row]))
            for sample in range(max(start, first), end)
        ]
        if keys:
            yield file, keys, len(keys) == sum(stop - first for _, first, stop in ranges)


def _stage(
    run: RunFolder,
    source: Folder,
    file: str,
    keys: Collection[SampleKey] | None,
    reread: bool,
) -> str:
    """Stage some samples of a file, or all of them, and return the staged file's name.

    With `reread`, this run reads answers another way, so the stored margin is worked out again.
    """
    folder, manifest = run.folder, run.manifest
    if keys is None:
        name = f"{PurePosixPath(file).stem.partition('-')[0]}-{uuid.uuid4().hex[:16]}"
        folder.copy_from(source, file, f"staging/{name}")
        return name
    tables = read_samples(source, [file], range(manifest.questions), only=keys)
    records = [record for table in tables for record in to_records(table)]
    if reread:
        assert manifest.engine
        reader = BallotReader(manifest.job.answers, manifest.answer_format)
        choices, spelling = row_reader(run, ["choices"]), read_tokenizer(folder)
        for place, record in enumerate(records):
            span = reader.read(record.sample, *choices(record.row)).span
            scores = confidences(record.sample, span, spelling, manifest.engine.vocab_size)
            records[place] = replace(record, scores=scores)
    return stage_samples(folder, records, manifest.samples_schema)
