"""The runs of a sweep, a tick, a schedule or any folder, found from the folders alone.

A cell that was planned is listed whether or not it began, and a damaged run hides no other.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from ..cluster.schedule.past import TICK_FILE
from ..cluster.schedule.spec import is_schedule, load_schedule
from ..cluster.schedule.ticks import is_tick_name
from ..cluster.sweep.cells import CellRecord, planned
from ..cluster.sweep.grid import Grid, load_grid
from ..jobs.errors import InputError, ManyvoteError
from ..jobs.naming import natural
from ..jobs.spec import Job
from ..jobs.spec.answers import AnswersSpec
from ..jobs.store.folder import Folder
from ..jobs.store.manifest import CELLS_FILE, MANIFEST_FILE, SUMMARY_FILE, TABLE_FILE, read_manifest
from ..jobs.store.status import read_status
from .table.cell import Found, FoundCell
from .table.labels import labelled

_DEPTH = 4
_FILES = (".yaml", ".yml", ".json")


def find_cells(*sources: str | os.PathLike[str]) -> Found:
    """A source is a folder or URI, or a sweep's or a schedule's file. A schedule means its latest
    tick, and a sweep's file the folder that it has without `--out`."""
    cells: dict[str, FoundCell] = {}
    notes: list[str] = []
    folder = None
    for source in sources:
        folder, grid = folder_of(os.fspath(source))
        found = list(_search(folder, "", _DEPTH, notes))
        if [cell.name for cell in found] == [""]:
            found = [_as_planned(found[0])]
        if grid and not found:
            notes.append(f"Nothing has run in {folder}. If --out named another folder, give that.")
            found = [_cell(folder, cell.name, _as_read(planned(cell))) for cell in grid.cells()]
        if not found:
            raise InputError(
                f"{folder} is not a run folder, and there is no run in it. Give the folder that "
                "--out named, a schedule's root or file, or any folder that holds runs."
            )
        for cell in found:
            name = str(cell.folder) if len(sources) > 1 else cell.name
            cells.setdefault(cell.folder.location, replace(cell, name=name))
    if not folder:
        raise InputError("No run was given. Give runs, or a folder that holds them.")
    only = _latest_tick(folder) or folder if len(sources) == 1 else None
    return Found(labelled(list(cells.values())), only, notes)


def folder_of(source: str) -> tuple[Folder, Grid | None]:
    """Where a source's runs are, and the jobs that a file would run there."""
    path = os.path.expanduser(source)
    if not os.path.isfile(path):
        return Folder(source), None
    if os.path.basename(path) in (TABLE_FILE, TICK_FILE, CELLS_FILE):
        beside = Folder(os.path.dirname(path) or ".")
        with suppress(ValueError, TypeError):  # a user's own sweep file may have that name
            if "cells" in beside.read_json(os.path.basename(path)):
                return beside, None
    if not path.endswith(_FILES):
        raise InputError(f"{source} is not a sweep's or a schedule's file. Give a folder of runs.")
    if is_schedule(source):
        schedule = load_schedule(source)
        root = Folder(schedule.root)
        return root, None if _latest_tick(root) else load_grid(schedule.job, schedule.overrides)
    grid = load_grid(source)
    return Folder(f"runs/{grid.name}"), grid


def _names(folder: Folder) -> list[str]:
    try:
        return folder.names()
    except (FileNotFoundError, NotADirectoryError):
        return []


def _latest_tick(root: Folder) -> Folder | None:
    """A tick that ended before it planned anything does not count."""
    for tick in map(root.child, sorted(filter(is_tick_name, _names(root)), reverse=True)):
        if MANIFEST_FILE in (names := tick.names()) or _records(tick, names):
            return tick
    return None


def _search(folder: Folder, name: str, depth: int, notes: list[str]) -> Iterator[FoundCell]:
    names = _names(folder)
    ticks = list(filter(is_tick_name, names))
    if ticks and (tick := _latest_tick(folder)):
        if len(ticks) > 1:
            notes.append(
                f"This is {tick}, the latest of {len(ticks):,} ticks. Give an earlier tick's "
                "folder for its runs; `manyvote history` lists them all."
            )
        yield from _search(tick, name, depth, notes)
    records = _records(folder, names)
    if MANIFEST_FILE in names:
        records.setdefault("", {})
    for cell, record in records.items():
        yield _cell(folder, cell, record, f"{name}/{cell}".strip("/"))
    if names and depth and "" not in records:
        for entry in sorted({*folder.folders()} - {*records, *ticks}, key=natural):
            if not entry.startswith("."):
                inner = f"{name}/{entry}".lstrip("/")
                for found in _search(folder.child(entry), inner, depth - 1, notes):
                    yield replace(found, is_unlisted=True) if records else found


def _records(folder: Folder, names: Sequence[str]) -> dict[str, CellRecord]:
    """What was planned, and over that how it ended. The first release wrote only the latter."""
    records: dict[str, CellRecord] = {}
    for file in (CELLS_FILE, TABLE_FILE, TICK_FILE):
        try:
            content = folder.read_json(file) if file in names else {}
            for row in content.get("cells", ()) if isinstance(content, dict) else ():
                records.setdefault(row["cell"], {}).update(_as_read(row), file=file)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{folder}/{file} is damaged. Restore or delete it.") from None
    return records


def _as_read(row: CellRecord) -> CellRecord:
    return row | {"job": Job.model_validate(row["job"])} if "job" in row else row


def _cell(parent: Folder, cell: str, record: CellRecord, name: str | None = None) -> FoundCell:
    folder = parent.child(cell)
    if record.get("state") == "unchanged":
        folder = _earlier(parent, record["location"], cell)
    found = FoundCell(
        cell if name is None else name,
        folder,
        "missing",
        record.get("job"),
        model=record.get("model"),
        benchmark=record.get("benchmark") or "",
        axes=record.get("axes", {}) if cell else None,
    )
    failure = record["error"] if record.get("state") == "failed" else None
    if not folder.exists(MANIFEST_FILE):
        return replace(found, state="failed", error=failure) if failure else found
    try:
        wanted, found = found.job, replace(found, job=read_manifest(folder).job)
    except InputError as error:
        return replace(found, state="failed", error=str(error))
    if folder.exists(SUMMARY_FILE):
        # A cell that refused a changed job, or has not come to it, holds the results of the old.
        waits = record.get("file") == CELLS_FILE and _extent(wanted) != _extent(found.job)
        doubted = failure or (waits and record.get("state") != "unchanged")
        if not doubted or _written(folder, SUMMARY_FILE) > _written(parent, record["file"]):
            return replace(found, state="finished")
        found = replace(found, job=wanted or found.job)
    elif (status := read_status(folder)) and status.state == "failed":
        failure = status.message or failure
    elif status and status.driver_alive:
        failure = None
    return replace(found, state="failed" if failure else "unfinished", error=failure)


def _extent(job: Job | None) -> object:
    """What may change when a run's folder is used again."""
    keys: dict[str, Any] = {
        "data": {"limit"},
        "sampling": {"n"},
        "answers": {*AnswersSpec.model_fields} - {"sandbox"},
        "scores": True,
        "vote": True,
        "stopping": True,
    }
    return job and job.model_dump(include=keys)


def _written(folder: Folder, name: str) -> datetime:
    return folder.modified("")[f"/{name}"]


def _as_planned(cell: FoundCell) -> FoundCell:
    """A cell that is given alone keeps its benchmark, since its job is named after the cell."""
    with suppress(ManyvoteError, OSError):
        sweep, name = _parent(cell.folder), cell.folder.root.rpartition("/")[2]
        records = _records(sweep, list(filter(sweep.exists, (CELLS_FILE, TABLE_FILE))))
        if record := records.get(name):
            benchmark, axes = record.get("benchmark") or "", record.get("axes", {})
            return replace(cell, benchmark=benchmark, axes=axes)
    return cell


def _earlier(tick: Folder, location: str, cell: str) -> Folder:
    """Beside `tick`, since the schedule's root may have moved since `location` was written."""
    return _parent(tick).child(location.removesuffix(f"/{cell}").rpartition("/")[2]).child(cell)


def _parent(folder: Folder) -> Folder:
    base, mark, query = (
        (folder.location, "", "") if folder.is_local else folder.location.partition("?")
    )
    return Folder(f"{base.rstrip('/').rpartition('/')[0]}{mark}{query}")
