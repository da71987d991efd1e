"""A run takes the samples that another has drawn, and ends up as if it had drawn them itself.

It takes only those that it would use, and only of questions with the same id and prompt. They are
staged and published like any others, with no model.
"""

import json
import logging
import sys
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ....jobs.errors import InputError
from ....jobs.masking import without_secrets
from ....jobs.runs.ballots import part_ballots, read_ballots, rescore, stops_of
from ....jobs.runs.plan import Plan
from ....jobs.runs.resume_check import check_same_engine
from ....jobs.sample import SampleKey
from ....jobs.scoring.confidence import confidences
from ....jobs.spec import Job
from ....jobs.store.folder import Folder
from ....jobs.store.index import SampleIndex, read_index
from ....jobs.store.manifest import Manifest, read_manifest, write_manifest
from ....jobs.store.parquet import DamagedFileError
from ....jobs.store.questions import read_part, row_reader
from ....jobs.store.samples import published_path, read_samples, stage_samples, to_records
from ....jobs.store.tokenizer import read_tokenizer
from ....jobs.voting.ballots import BallotReader
from ...ray.tasks import is_small, map_calls

log = logging.getLogger(__name__)

_AFTER_SAMPLING = ("name", "answers", "scores", "vote", "stopping", "log_to")


def sampling_key(job: Job) -> str:
    """Equal for jobs that differ only in how many samples they use, and what they make of them."""
    values = job.model_dump(mode="json", exclude={*_AFTER_SAMPLING})
    for key in ("limit", "tests", "entry_point", "inputs"):
        del values["data"][key]
    if not job.sampling.use_beam_search:
        del values["sampling"]["n"]
    return json.dumps(without_secrets(values), sort_keys=True)


def copy_samples(plan: Plan, source: Folder, confirm_claim: Callable[[], None]) -> bool:
    """Whether `source` had any that the plan lacks. What cannot be read there is left to draw."""
    folder, manifest, copied = plan.folder, plan.manifest, False
    try:
        theirs, index = read_manifest(source), read_index(source)
        mine = manifest.model_copy(update={"engine": manifest.engine or theirs.engine})
        if not _can_mix(folder, mine, theirs) or index.overlapping():
            return False
        reread = (mine.job.answers, mine.answers) != (theirs.job.answers, theirs.answers)
        calls = (
            (mine, source, file, None if is_whole and not reread else keys, reread)
            for file, keys, is_whole in _lacking(plan, index, _wanted(plan, source, theirs, index))
        )
        for name in map_calls(_stage, folder, calls, is_small(theirs, index)):
            if not copied:
                log.info("Taking the samples that %s has drawn.", source)
                manifest.engine, manifest.continued, copied = mine.engine, True, True
                manifest.hardware = manifest.hardware or theirs.hardware
                write_manifest(folder, manifest)
            folder.move(f"staging/{name}", published_path(name), confirm_claim)
    except (InputError, DamagedFileError, FileNotFoundError) as error:
        log.debug("No more samples are taken from %s: %s", source, error)
    return copied


def _can_mix(folder: Folder, mine: Manifest, theirs: Manifest) -> bool:
    if not (mine.engine and theirs.engine) or sampling_key(mine.job) != sampling_key(theirs.job):
        return False
    check_same_engine(folder, mine.engine, theirs.engine, sys.maxsize)
    return bool(mine.samples_schema == theirs.samples_schema)


def _wanted(plan: Plan, source: Folder, theirs: Manifest, index: SampleIndex) -> NDArray[np.int32]:
    """By row: the run would use the samples below this index."""
    folder, manifest = plan.folder, plan.manifest
    wanted: NDArray[np.int32] = np.zeros_like(plan.caps)
    shared = min(manifest.questions, theirs.questions)
    wanted[plan.rows] = plan.caps[plan.rows]
    asked = (_prompts(*run)[:shared].columns for run in ((folder, manifest), (source, theirs)))
    for own, other in zip(*asked, strict=True):
        wanted[:shared] *= pc.equal(own, other).to_numpy()
    wanted[shared:] = 0
    if plan.has_rule:
        rows = [manifest.rows(part) for part in manifest.parts]
        calls = (
            (manifest, part, plan.index.files_of(some), source, index.files_of(some))
            for part, some in enumerate(rows)
        )
        stops = np.concatenate([*map_calls(_stops, folder, calls, is_small(theirs, index))])
        wanted = np.where(stops, np.minimum(wanted, stops), wanted)
    return wanted


def _prompts(folder: Folder, manifest: Manifest) -> pa.Table:
    columns = ["question_id", "prompt_hash"]
    return pa.concat_tables(read_part(folder, manifest, part, columns) for part in manifest.parts)


def _stops(
    folder: Folder, manifest: Manifest, part: int, own: list[str], source: Folder, files: list[str]
) -> list[int]:
    """Where the run's rule fires on its own samples and the source's together."""
    job, rows = manifest.job, manifest.rows(part)
    choices = read_part(folder, manifest, part, ["choices"])[0].to_pylist()
    ballots, _ = read_ballots(source, manifest, files, rows, choices)
    if job.stopping.signal == "margin":  # as it will be stored here
        rescore(source, rows, ballots, "margin", job.vote)
        for ballot in (ballot for samples in ballots.values() for ballot in samples.values()):
            ballot.stored_scores = None
    for row, samples in part_ballots(folder, manifest, part, own).items():
        ballots[row] |= samples
    return stops_of(folder, manifest, part, ballots)


def _lacking(
    plan: Plan, index: SampleIndex, wanted: NDArray[np.int32]
) -> Iterator[tuple[str, list[SampleKey], bool]]:
    """Each file that has samples to take: those samples, and whether they are all that it has."""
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
    folder: Folder,
    manifest: Manifest,
    source: Folder,
    file: str,
    keys: Collection[SampleKey] | None,
    reread: bool,
) -> str:
    """With `reread`, answers are read another way here, which moves the margin that is stored."""
    if keys is None:
        name = f"{PurePosixPath(file).stem.partition('-')[0]}-{uuid.uuid4().hex[:16]}"
        folder.copy_from(source, file, f"staging/{name}")
        return name
    tables = read_samples(source, [file], range(manifest.questions), only=keys)
    records = [record for table in tables for record in to_records(table)]
    if reread:
        assert manifest.engine
        reader = BallotReader(manifest.job.answers, manifest.answer_format)
        choices, spelling = row_reader(folder, manifest, ["choices"]), read_tokenizer(folder)
        for place, record in enumerate(records):
            span = reader.read(record.sample, *choices(record.row)).span
            scores = confidences(record.sample, span, spelling, manifest.engine.vocab_size)
            records[place] = replace(record, scores=scores)
    return stage_samples(folder, records, manifest.samples_schema)
