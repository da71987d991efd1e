"""What a user may give for many runs: folders, URIs, and the files of sweeps and schedules."""

import os
from contextlib import suppress
from dataclasses import replace

from ..cluster.schedule.spec import is_schedule, load_schedule
from ..cluster.sweep.cells import planned
from ..cluster.sweep.grid import load_grid
from ..jobs.errors import InputError
from ..jobs.runs.cells import Found, FoundCell, cells_in, found_cell
from ..jobs.store.find import LISTINGS
from ..jobs.store.storage.folder import Folder

_FILES = (".yaml", ".yml", ".json")


def find_cells(*sources: str | os.PathLike[str], keep_deleted: bool = False) -> Found:
    """Find the runs of these sources.

    A schedule means its latest tick. A sweep's file means the folder that it has without `--out`.
    With `keep_deleted`, a checkpoint that is gone keeps the last run that it had.
    """
    if not sources:
        raise InputError("No run was given. Give runs, or a folder that holds them.")
    each = [_cells_of(os.fspath(source), keep_deleted) for source in sources]
    if len(each) == 1:
        return each[0]
    cells: dict[str, FoundCell] = {}
    for cell in (cell for found in each for cell in found.cells):
        cells.setdefault(cell.folder.location, replace(cell, name=str(cell.folder)))
    return Found(list(cells.values()), None, [note for found in each for note in found.notes])


def folder_of(source: str) -> Folder:
    """Return the folder in which a source's runs are."""
    path = os.path.expanduser(source)
    if not os.path.isfile(path):
        return Folder(source)
    if os.path.basename(path) in LISTINGS:
        beside = Folder(os.path.dirname(path) or ".")
        with suppress(ValueError, TypeError):  # a user's own sweep file may have that name
            if "cells" in beside.read_json(os.path.basename(path)):
                return beside
    if not path.endswith(_FILES):
        raise InputError(f"{source} is not a sweep's or a schedule's file. Give a folder of runs.")
    if is_schedule(source):
        return Folder(load_schedule(source).root)
    return Folder(f"runs/{load_grid(source).name}")


def _cells_of(source: str, keep_deleted: bool) -> Found:
    folder = folder_of(source)
    if (found := cells_in(folder, keep_deleted)).cells:
        return found
    if not os.path.isfile(os.path.expanduser(source)):
        raise InputError(
            f"{folder} is not a run folder, and there is no run in it. Give the folder that "
            "--out named, a schedule's root or file, or any folder that holds runs."
        )
    schedule = load_schedule(source) if is_schedule(source) else None
    grid = load_grid(schedule.job, schedule.overrides) if schedule else load_grid(source)
    cells = [found_cell(folder, c.name, planned(c) | {"job": c.job}) for c in grid.cells()]
    note = f"Nothing has run in {folder}. If --out named another folder, give that."
    return Found(cells, folder, [note])
