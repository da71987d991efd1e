"""Ray unpacks a job's working folder on each node, and deletes it some time after the job."""

from pathlib import Path

from manyvote.jobs.errors import InputError
from manyvote.jobs.store.folder import Folder


def would_vanish(path: str) -> bool:
    return "/runtime_resources/" in path


def refuse_vanishing(folder: Folder) -> None:
    if folder.is_local and would_vanish(Path(folder.location).resolve().as_posix()):
        raise InputError(
            f"{folder} lies in Ray's temporary working folder, and would vanish with it. Give "
            "--out an absolute path that the cluster's nodes share, or an s3:// or gs:// URI."
        )
