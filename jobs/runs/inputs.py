"""The files on this machine that a job reads."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import ManyvoteError
from ..spec import Job
from ..spec.loading import given_paths
from ..store.find import is_run
from ..store.manifest import Manifest, read_manifest
from ..store.storage.folder import Folder

TABLE_SUFFIXES = (".csv", ".jsonl", ".ndjson", ".parquet")
_DATA_KEYS = ("source", "join")


def data_inputs(job: Job) -> list[str]:
    """List the job's questions, samples and examples, as absolute paths and globs."""
    paths = given_paths(job.model_dump(mode="json"))
    return list(_found_here(holder[key] for holder, key in paths if key in _DATA_KEYS))


def job_inputs(job: Job) -> list[str]:
    """List the job's data and its models' files, but no table that only lies beside a model."""
    named = [holder[key] for holder, key in given_paths(job.model_dump(mode="json"))]
    named += [str(job.engine.args.get("tokenizer") or "")]
    files = (file for folder in _found_here(named) for file in Path(folder).glob("*.*"))
    return [*data_inputs(job), *(str(f) for f in files if f.suffix not in TABLE_SUFFIXES)]


def run_inputs(manifest: Manifest) -> list[str]:
    """List the inputs that the run recorded, its job's, and those of an ensemble's members."""
    found = [*manifest.inputs, *job_inputs(manifest.job)]
    for member in _found_here(member.run for member in manifest.members):
        if is_run(member):
            with suppress(ManyvoteError):
                theirs = read_manifest(Folder(member))
                found += [*theirs.inputs, *job_inputs(theirs.job)]
        else:
            found.append(member)
    return found


def _found_here(names: Iterable[str]) -> Iterator[str]:
    """Yield, as absolute paths, the names that exist on this machine.

    A relative name starts from the working folder, as it does in a run.
    """
    for path in (os.path.expanduser(name.removeprefix("file://")) for name in names):
        if os.path.exists(path):
            yield os.path.abspath(path)
        elif "://" not in path and next(glob.iglob(path, recursive=True), None):
            yield os.path.normpath(os.path.join(glob.escape(os.getcwd()), path))
