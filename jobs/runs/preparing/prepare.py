"""From a resolved job to a run folder that is ready for samples.

All that can be refused is refused here, before the folder changes.
"""

import os
import platform
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...data.dataset import Dataset
from ...errors import InputError, ManyvoteError
from ...model.finding import Model
from ...prompts.questions import question_tables
from ...spec import Job
from ...store.contents.checkpoints import FOLDER as CHECKPOINTS
from ...store.contents.status import read_status
from ...store.errors import retryable_failures
from ...store.find import MANIFEST_FILE
from ...store.index import read_index
from ...store.manifest import SUMMARY_FILE, Manifest, part_path, read_manifest, replace_manifest
from ...store.stops import STOPS_FILE
from ...store.storage.claim import LOCK_FILE
from ...store.storage.folder import Folder
from ...store.storage.parquet import DamagedFileError, encode, read_table
from ..ballots import with_thinking
from ..inputs import data_inputs
from .resolve import ResolvedJob, resolve_settings
from .resume_check import check_continues, check_same_context, check_same_job, differences
from .stamps import questions_stamp
from .stored_prompts import KEPT_PROMPTS, with_stored_prompts

_PART_BYTES, _PART_TOKENS, _PART_PAIRS, _ENOUGH_PARTS = 2**25, 2**23, 2**21, 256
_BEFORE_THE_MANIFEST = {LOCK_FILE, "claims", "staging", "logs", "status.json", "lost+found"}
MEMBERS = "members"
"""The subfolder for the members that an ensemble made itself."""


def stored_manifest(folder: Folder) -> Manifest | None:
    """Return the folder's manifest, or None if it is free. Refuse a folder of other files."""
    if folder.is_local and os.path.isfile(folder.root):
        raise InputError(f"{folder} is a file. Give --out a folder.")
    names = {name for name in folder.names() if not name.startswith(".")}
    if MANIFEST_FILE in names:
        return read_manifest(folder)
    if others := sorted(names - _BEFORE_THE_MANIFEST - {MEMBERS}):
        raise InputError(
            f"{folder} is not a run folder, and it already holds {others[0]}. "
            "Give --out a new or empty folder."
        )
    return None


def source_to_resume(folder: Folder) -> Folder | None:
    """Return the run that an unfinished one continues. `prepare_run` checks it again."""
    stored = stored_manifest(folder)
    if not stored or not stored.continued_from:
        return None
    if folder.exists(SUMMARY_FILE) and not retryable_failures(folder):
        return None
    try:
        read_manifest(source := Folder(stored.continued_from))
    except ManyvoteError:
        raise InputError(
            f"{folder} continues {stored.continued_from}, which cannot be opened. Give --from its "
            "location, with any login. If it is gone, use another --out."
        ) from None
    return source


def prepare_run(
    folder: Folder,
    resolved: ResolvedJob,
    source: Folder | None = None,
    data: str | None = None,
    on_part: Callable[[Job, float], None] = lambda job, share: None,
) -> Manifest:
    """Make the folder hold the job's questions. Call it under the folder's claim.

    `source` is the run whose truncated samples this one continues. `data` is the `data_version`
    from before the job was resolved, which lets a later attempt reuse these questions. If some
    question has no sample yet, `on_part` is called after each part with the share that is prepared.
    """
    job, stored, model = resolved.job, stored_manifest(folder), resolved.model
    if stored and stored.source == "ensemble":
        raise InputError(f"{folder} holds a vote over several runs. Use another --out.")
    sampled, goes_on = read_index(folder).sampled_rows(), stored is not None
    if stored and len(sampled):
        templater = model.processor if resolved.questions.images else model.tokenizer
        check_same_job(folder, stored.job, job, has_template=templater is not None)
        if stored.job.engine.args.get("max_model_len") != job.engine.args.get("max_model_len"):
            check_same_context(folder, model.context)
    elif stored:  # with no sample to contradict, any job may take the folder
        goes_on, stored = differences(stored.job, job).keys() <= {"sampling.max_tokens"}, None
    manifest = _new_manifest(resolved, stored)
    if goes_on:
        _add_time_of_killed_driver(folder, manifest)
    guards = [(folder, manifest.part_rows, sampled)] if stored else []
    if source:
        earlier = read_manifest(source)
        check_continues(source, earlier.job, job)
        check_same_context(source, model.context, continuing=True)
        guards.append((source, earlier.part_rows, read_index(source).sampled_rows()))
        manifest.engine = manifest.engine or earlier.engine
    manifest.continued |= bool(source or manifest.continued_from)
    manifest.continued_from = source.location if source else None
    with tempfile.TemporaryFile() as spool, ThreadPoolExecutor(1) as encoder:
        sizes: list[Future[int]] = []
        tables = question_tables(
            resolved.questions, job, model.tokenizer, manifest.part_rows, model.processor
        )
        for part, table in enumerate(tables):
            if begun := (folder if stored else source):
                kept = with_stored_prompts(table, begun, job)
                if kept is not table and KEPT_PROMPTS not in manifest.warnings:
                    manifest.warnings = [*manifest.warnings, KEPT_PROMPTS]
                table = kept
            if part == 0:
                manifest.answers = with_thinking(resolved.answer_format, job, table)
            for guard in guards:
                _check_same_questions(table, *guard)
            if stored and len(table) < manifest.part_rows:
                table = _with_rows_past_the_limit(table, folder, part)
            if sizes:
                sizes[-1].result()  # so that at most one part waits in memory
            sizes.append(encoder.submit(_append, spool, table))
            if len(sampled) < manifest.questions:
                on_part(job, (part + 1) / len(manifest.parts))
        sizes[-1].result()
        replace_manifest(folder, manifest)
        _delete_files(folder, "staging")
        if not goes_on:
            _delete_files(folder, CHECKPOINTS)
        if not stored:
            _delete_files(folder, "questions", "errors")
            folder.delete(STOPS_FILE)
        resolved.questions.images.store(folder, keeps_others=bool(stored or folder.draft))
        spool.seek(0)
        for part, size in enumerate(sizes):
            folder.write_bytes(part_path("questions", part), spool.read(size.result()))
    for name, content in model.tokenizer_files().items():
        folder.write_bytes(f"tokenizer/{name}", content)
    if data and not resolved.questions.images.may_change:
        manifest.prepared_from = questions_stamp(folder, job, model, resolved.pins, data)
    return manifest


def _append(file: IO[bytes], table: pa.Table) -> int:
    return file.write(encode(table.schema, [table]))


def reusable_preparation(folder: Folder, job: Job, data: str) -> tuple[Manifest, Model] | None:
    """If the folder holds the questions that the job would make, return its new manifest and model.

    `job` has its engine selected, and `data` is its `data_version`.
    """
    stored = stored_manifest(folder)
    if not stored or not stored.prepared_from or stored.continued_from:
        return None
    job, model, pins = resolve_settings(job, stored)
    if stored.prepared_from != questions_stamp(folder, job, model, pins, data):
        return None
    return stored.model_copy(update={"job": job}), model


def resume_prepared(folder: Folder, manifest: Manifest) -> None:
    """Make a folder whose questions are reused ready for samples. Call it under the claim."""
    _add_time_of_killed_driver(folder, manifest)
    replace_manifest(folder, manifest)
    _delete_files(folder, "staging")


def _add_time_of_killed_driver(folder: Folder, manifest: Manifest) -> None:
    """Take the sampling time and steps that a killed driver left only in `status.json`."""
    if status := read_status(folder):
        manifest.sampling_seconds = max(manifest.sampling_seconds, status.sampling_seconds)
        manifest.step_counts = max(manifest.step_counts, status.step_counts)


def _delete_files(folder: Folder, *subfolders: str) -> None:
    for subfolder in subfolders:
        for name in folder.files(subfolder):
            folder.delete(name)


def _new_manifest(resolved: ResolvedJob, stored: Manifest | None) -> Manifest:
    job, count = resolved.job, resolved.questions.count
    now: dict[str, Any] = {"job": job, "kind": resolved.answer_format.kind, "questions": count}
    now |= {"warnings": resolved.questions.warnings, "pins": resolved.pins}
    now |= {"gold_column": resolved.questions.gold_column, "inputs": data_inputs(job)}
    now |= {"answers": resolved.answer_format, "prepared_from": None}
    now["kept"] = [field.name for field in resolved.questions.kept.fields().values()]
    now["has_images"] = bool(resolved.questions.images)
    now["most_recorded"] = resolved.questions.most_samples
    now["source"] = "recorded" if job.is_recorded else "drawn"
    if stored:
        return stored.model_copy(update=now)
    by_rows = _PART_BYTES * count // max(resolved.questions.row_bytes, 1)
    if job.vote.method == "similarity":  # it holds a figure for each pair of a question's samples
        by_rows = min(by_rows, _PART_PAIRS // job.sampling.n**2)
    libraries = ("manyvote", "ray", "pyarrow", "transformers", "datasets")
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        part_rows=min(_part_rows(job, resolved.questions), max(by_rows, 1)),
        versions={"python": platform.python_version(), **_versions(libraries)},
        tempered=True,
        **now,
    )


def _part_rows(job: Job, questions: Dataset) -> int:
    """Size a part so that its answers and recorded texts fit in memory."""
    n, longest = job.sampling.n, job.sampling.planned_tokens
    if job.is_scored and not job.sampling.max_tokens:  # scorers hold a part's texts in memory
        longest *= 4
    if job.is_recorded:
        by_size = _PART_BYTES * questions.count // max(questions.recorded_bytes, 1)
        return max(min(max(2**18 // n, 64), 2048, by_size), 1)
    if (by_size := _PART_TOKENS // (n * longest)) < 64:
        return min(max(by_size, -(-questions.count // _ENOUGH_PARTS)), 64)
    return max(min(2**22 // longest, 2**18 // n, 2048), 64)


def _versions(libraries: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for name in libraries:
        with suppress(ImportError):  # shipped code has no package record
            found[name] = version(name)
    return found


def _read_part(folder: Folder, part: int, columns: list[str] | None = None) -> pa.Table | None:
    try:
        return read_table(folder, part_path("questions", part), columns)
    except (FileNotFoundError, DamagedFileError):
        return None


def _check_same_questions(
    table: pa.Table, folder: Folder, part_rows: int, sampled: NDArray[np.int32]
) -> None:
    """Refuse a new prompt for a row that has samples, or a new id, since the id seeded them."""
    columns = ["row", "question_id", "prompt_hash"]
    rows = table["row"].to_numpy()
    for part in range(rows[0] // part_rows, rows[-1] // part_rows + 1):
        if (old := _read_part(folder, part, columns)) is None:
            continue
        old_rows = old["row"].to_numpy()
        old = old.filter(np.isin(old_rows, sampled) & np.isin(old_rows, rows))
        new = table.select(columns).take(old["row"].to_numpy() - rows[0])
        for column in columns[1:]:
            if (at := pc.index(pc.equal(old[column], new[column]), False).as_py()) >= 0:
                was, now = old["question_id"][at].as_py(), new["question_id"][at].as_py()
                if was == now and table["messages"][0].is_valid and _was_plain(folder, part):
                    raise InputError(
                        f"{folder} holds samples of plain-text prompts, and this job's go through "
                        "a chat template. Use another --out, or go on with prompt.chat=false."
                    )
                change = (
                    f"row {old['row'][at]} was question {was!r} and is {now!r} (rows may be "
                    "appended, not inserted, removed or reordered; check data.filter too)"
                    if was != now
                    else f"the prompt of question {now!r} has changed (its text or images, the "
                    "prompt section or the chat template)"
                )
                raise InputError(
                    f"{folder} holds samples of another job: {change}. "
                    "Use another --out, or put the old data and prompt back. CHANGELOG.md has the "
                    "settings for an earlier release's prompts."
                )


def _was_plain(folder: Folder, part: int) -> bool:
    old = _read_part(folder, part, ["messages"])
    return old is not None and not old["messages"][0].is_valid


def _with_rows_past_the_limit(table: pa.Table, folder: Folder, part: int) -> pa.Table:
    """Keep the questions past a lowered `data.limit`, since their samples stay."""
    old = _read_part(folder, part)
    if old is None or len(old) <= len(table):
        return table
    old = old.slice(len(table))
    columns = [
        old[field.name] if field in list(old.schema) else pa.nulls(len(old), field.type)
        for field in table.schema
    ]
    return pa.concat_tables([table, pa.table(columns, schema=table.schema)])


def is_in_working_dir(path: str) -> bool:
    """Whether a path is in a Ray job's working folder, which Ray deletes after the job."""
    return "/runtime_resources/" in path


def refuse_working_dir(folder: Folder) -> None:
    if folder.is_local and is_in_working_dir(Path(folder.location).resolve().as_posix()):
        raise InputError(
            f"{folder} lies in Ray's temporary working folder, and would vanish with it. Give "
            "--out an absolute path that the cluster's nodes share, or an s3:// or gs:// URI."
        )
