"""The one place that tells what a folder holds: a run, many runs, or neither."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from ..errors import InputError
from ..naming import natural
from .storage.folder import Folder, StorageError

MANIFEST_FILE = "run.json"
CELLS_FILE = "cells.json"
"""The cells of a sweep or a tick, written before any of them runs."""
TABLE_FILE = "sweep.json"
"""How a sweep's cells ended, written last."""
TICK_FILE = "tick.json"
"""How a tick's cells ended, written last. A tick without it was interrupted."""
LISTINGS = (CELLS_FILE, TABLE_FILE, TICK_FILE)
TICK_NAME = "%Y-%m-%dT%H%M%SZ"
"""In UTC, because local names would repeat an hour each autumn and change with the file's zone."""

_MOST_FOLDERS_TRIED = 200


class Visit(NamedTuple):
    """A folder that `walk` has listed."""

    name: str
    """Its path under the folder where the walk began. Empty if it is that folder."""
    folder: Folder
    entries: list[str]

    @property
    def is_run(self) -> bool:
        return MANIFEST_FILE in self.entries


def holds_run(folder: Folder) -> bool:
    return folder.exists(MANIFEST_FILE)


def is_run(source: str) -> bool:
    """Whether a source, which may also be a file, a glob or a hub name, is a run folder."""
    if "://" not in source:
        return os.path.isfile(os.path.join(os.path.expanduser(source), MANIFEST_FILE))
    is_store = source.startswith(("s3://", "gs://", "file://")) and "*" not in source
    return is_store and holds_run(Folder(source))


def walk(
    folder: Folder,
    depth: int = 4,
    choose: Callable[[Visit, list[str]], list[str]] = lambda visit, children: children,
    name: str = "",
) -> Iterator[Visit]:
    """Visit a folder and those below it, but none inside a run. `choose` may leave some out."""
    try:
        visit = Visit(name, folder, folder.names())
    except (FileNotFoundError, NotADirectoryError):
        return
    yield visit
    if depth and visit.entries and not visit.is_run:
        children = sorted((c for c in folder.folders() if not c.startswith(".")), key=natural)
        for child in choose(visit, children):
            yield from walk(folder.child(child), depth - 1, choose, f"{name}/{child}".lstrip("/"))


def refuse_many_runs(folder: Folder) -> None:
    """Refuse a folder of runs, such as a sweep's or a tick's, where one run is wanted."""
    with suppress(StorageError):
        visits = islice(walk(folder, 2, lambda _, children: children[::-1]), _MOST_FOLDERS_TRIED)
        run = next((visit.folder for visit in visits if visit.is_run), None)
        if run or folder.exists(CELLS_FILE):
            example = f", such as {run}" if run else ""
            raise InputError(
                f"{folder} is not a run folder, but a folder of runs. Give one of them{example}. "
                "`manyvote status` lists them all, and `manyvote table` gives their scores."
            )


def is_tick_name(name: str) -> bool:
    try:
        return datetime.strptime(name, TICK_NAME).strftime(TICK_NAME) == name
    except ValueError:
        return False
