"""A file or folder that the user names: written whole or not at all, and never over an input."""

import fnmatch
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from ...jobs.errors import InputError
from ...jobs.runs.inputs import TABLE_SUFFIXES
from ...jobs.spec import Job
from ...jobs.spec.settings.parsing import read_settings
from ...jobs.store.find import MANIFEST_FILE
from ...jobs.store.manifest import REPORT_FILE
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import DRAFTED

_RUN_ENTRIES = {
    *DRAFTED,
    *(entry for entries in DRAFTED.values() for entry in entries),
    *("tokenizer", "staging", "checkpoints", "scores", "judges", "members", "damaged", "logs"),
    *("claims", "driver.lock", "status.json", "tracking.json", "gate.json"),
}
_RECORDS = {"sweep.json", "cells.json", "tick.json"}
_DATASET_ENTRY = re.compile(r"dataset_info\.json|state\.json|(data|cache)-.*\.arrow")
_SETTINGS = {*Job.model_fields, "sweep", "job", "benchmark"}
_PAGE_TITLE = " · manyvote</title>".encode()

_SCRATCH = ".manyvote-"


def check_export_target(target: Path, inputs: Iterable[str], force: bool) -> None:
    """Refuse what a job reads or a run holds; and without `force`, anything else that exists."""
    path = _local_path(target)
    _refuse_run_files(target, path, _RUN_ENTRIES)
    refuse_inputs(target, inputs)
    if os.path.isfile(path) and (path.suffix == ".py" or _holds_settings(path)):
        raise InputError(f"{target} is a job's file or a Python module. Give another path.")
    _check_replaceable(target, path)
    if _holds_anything(path) and not force:
        raise InputError(
            f"{target} exists. Give another path, or replace it with --force (force=True)."
        )


def refuse_inputs(target: Path, inputs: Iterable[str]) -> None:
    path = _local_path(target)
    for source in sorted(inputs):
        if _is_read(path, source):
            raise InputError(
                f"The job reads {source}, so exporting to {target} would change its input. "
                "Give another path."
            )


def write_page(target: Path, page: bytes | memoryview) -> None:
    """Write a web page. It replaces only a page of ours, which can always be made again."""
    path = _local_path(target)
    _refuse_run_files(target, path, _RUN_ENTRIES - {REPORT_FILE})
    if _holds_anything(path) and not _is_our_page(path):
        raise InputError(
            f"{target} exists, and is not a page that manyvote wrote. Give a new path."
        )
    with replacing(target) as temporary:
        temporary.write_bytes(page)


@contextmanager
def replacing(target: Path, *runs: RunFolder) -> Iterator[Path]:
    """Yield a path to write, which then replaces `target`. `runs` are read meanwhile."""
    path = _local_path(target)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path.parent)
        with (
            tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=path.parent) as scratch,
            filelock.FileLock(Path(scratch, "lock")),
        ):
            temporary = Path(scratch, "temporary")
            yield temporary
            if path.is_dir() and temporary.is_dir():
                path.rename(Path(scratch, "old"))
            temporary.replace(path)
    except OSError as error:
        roots = [Path(run.location).resolve() for run in runs]
        if error.filename and any(map(Path(error.filename).is_relative_to, roots)):
            raise
        cause = error.strerror or error
        raise InputError(f"Cannot write {target}: {cause}. Give another path.") from None


def _remove_abandoned(folder: Path) -> None:
    """Remove the half-written files of killed exports, which no longer hold their lock."""
    for half_written in folder.glob(f"{_SCRATCH}*/temporary*"):
        with suppress(OSError), filelock.FileLock(half_written.with_name("lock"), timeout=0):
            if not half_written.with_name("old").exists():  # that would be the user's own data
                shutil.rmtree(half_written.parent)


def _local_path(target: Path) -> Path:
    if re.match(r"\w{2,}:/", target.as_posix()):
        raise InputError("That is a URI. Give a local path, and copy the result from there.")
    return Path(os.path.realpath(os.path.expanduser(target)))


def _refuse_run_files(target: Path, path: Path, entries: set[str]) -> None:
    """Refuse a file of any run, sweep or tick, even of one that is not being read."""
    # A run's own entry may be a link to another disk, so the path is also taken as it is written.
    for spelled in (path, Path(os.path.abspath(os.path.expanduser(target)))):
        for root in (spelled, *spelled.parents):
            inside = set(spelled.relative_to(root).parts[:1])
            is_run = os.path.isfile(root / MANIFEST_FILE) and os.path.isdir(root / "questions")
            if is_run and inside <= entries:
                raise InputError(f"{target} is part of the run in {root}. Give another path.")
    if path.name in _RECORDS:
        raise InputError(f"{target} is named as a sweep's or a tick's record. Give another path.")


def _is_read(path: Path, source: str) -> bool:
    """Whether `source` is or holds the path, lies inside it, or would match it once written."""
    pattern = glob.escape(source) if os.path.exists(source) else source
    matches = glob.glob(pattern, recursive=True)
    linked = [link for match in matches for link in _links_inside(match)]
    for found in (Path(os.path.realpath(each)) for each in (*matches, *linked)):
        if path.is_relative_to(found) or found.is_relative_to(path):
            return True
        with suppress(OSError):
            if path.samefile(found):
                return True
    folders, name = os.path.split(pattern)
    beside = map(os.path.realpath, glob.iglob(folders, recursive=True))
    return fnmatch.fnmatchcase(path.name, name) and str(path.parent) in beside


def _links_inside(folder: str) -> Iterator[str]:
    return filter(os.path.islink, glob.iglob(f"{glob.escape(folder)}/**", recursive=True))


def _holds_settings(path: Path) -> bool:
    """Whether the file is a job, sweep or schedule. A run does not record which file began it."""
    if path.suffix in TABLE_SUFFIXES:
        return False
    try:
        keys = {str(key).partition(".")[0] for key in read_settings(path, Job)}
    except InputError:
        return False
    return bool(keys) and (keys <= _SETTINGS or {"job", "cron"} <= keys)


def _check_replaceable(target: Path, path: Path) -> None:
    if os.path.isdir(path):
        if not all(map(_DATASET_ENTRY.fullmatch, os.listdir(path))):
            raise InputError(f"{target} is a folder that holds other files. Give a new path.")
    elif os.path.exists(path) and not path.is_file():
        raise InputError(f"{target} is not a regular file. Give a file's path.")


def _holds_anything(path: Path) -> bool:
    """Whether a path is a file, or a folder that is not empty."""
    return bool(os.listdir(path)) if os.path.isdir(path) else os.path.exists(path)


def _is_our_page(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _PAGE_TITLE in file.read(1 << 16)
    return False
