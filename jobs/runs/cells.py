"""The runs of a sweep, a tick, a schedule or any folder, each with its state.

A cell that was planned is listed whether or not it began, and a damaged run hides no other.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import Any, Literal

from ..errors import InputError
from ..spec import Job
from ..spec.changes import changes
from ..spec.keys.effects import Effect
from ..spec.labels import Labels, labels_of
from ..store import upgrade
from ..store.contents.status import read_status
from ..store.find import (
    CELLS_FILE,
    LISTINGS,
    MANIFEST_FILE,
    TICK_FILE,
    Visit,
    holds_run,
    is_tick_name,
    walk,
)
from ..store.manifest import SUMMARY_FILE, read_manifest
from ..store.storage.folder import Folder

CellState = Literal["finished", "unfinished", "failed", "missing"]
CellRecord = dict[str, Any]
"""A cell as `cells.json`, `sweep.json` or `tick.json` lists it."""
_MAY_CHANGE_IN_PLACE = (Effect.EXTENT, Effect.READING, Effect.SCORES, Effect.VOTE)


@dataclass(frozen=True)
class FoundCell:
    name: str
    """Its path under the folder that was searched. Empty if it is that folder."""
    folder: Folder
    """Under `skip_unchanged`, this lies in the earlier tick that holds the run."""
    state: CellState
    job: Job | None
    """As it ran, or else as it was planned. None where neither can be read."""
    labels: Labels
    model: str | None
    """With its adapter, as `BASE + ADAPTER`. None for recorded samples that name no model."""
    error: str | None = None
    is_unlisted: bool = False
    """It lies in a sweep's or a tick's folder, and is not among the cells planned there."""
    is_deleted: bool = False
    """Its checkpoint is gone, and the run dates from before that."""


@dataclass(frozen=True)
class Found:
    cells: list[FoundCell]
    folder: Folder | None
    """The sweep's, the tick's or the one that was searched. None for a list of sources."""
    notes: list[str]
    """What the user should know of how the cells were chosen."""

    @property
    def is_lone(self) -> bool:
        """Whether it is a run, or the tick of a schedule that has one job."""
        return [cell.name for cell in self.cells] == [""]


def cells_in(root: Folder, keep_deleted: bool = False) -> Found:
    """Find the runs in a folder and up to four levels below it.

    A schedule means its latest tick. With `keep_deleted`, a checkpoint that is gone keeps the last
    run that it had.
    """
    cells, notes, searched = [], [], root
    listed: dict[str, dict[str, CellRecord]] = {}

    def still_to_visit(visit: Visit, children: list[str]) -> list[str]:
        nonlocal searched
        ticks = [name for name in children if is_tick_name(name)]
        others = [name for name in children if name not in (*ticks, *listed[visit.name])]
        if not (latest := _latest_tick(visit.folder, ticks)):
            return others
        if len(ticks) > 1:
            notes.append(
                f"This is {visit.folder.child(latest)}, the latest of {len(ticks):,} ticks. "
                "Give an earlier tick's folder for its runs; `manyvote history` lists them all."
            )
        searched = searched if visit.name else root.child(latest)
        return [latest, *others]

    for visit in walk(root, 5, still_to_visit):
        records = listed[visit.name] = _read_listing(visit.folder, visit.entries)
        above = [
            own for name, own in listed.items() if visit.name.startswith(f"{name}/".lstrip("/"))
        ]
        is_unlisted = any(own for own in above if own is not records)
        path = [step for step in visit.name.split("/") if step and not is_tick_name(step)]
        if visit.is_run:
            records.setdefault("", {})
        own = [found_cell(visit.folder, name, record) for name, record in records.items()]
        if keep_deleted and records and not visit.is_run:
            own = _with_deleted(visit.folder, own, records)
        for cell in own:
            name = "/".join([*path, cell.name]).strip("/")
            is_deleted = cell.is_deleted or (keep_deleted and is_unlisted and _is_gone(cell))
            cells.append(replace(cell, name=name, is_unlisted=is_unlisted, is_deleted=is_deleted))
    return Found(cells, searched, notes)


def _with_deleted(
    folder: Folder, cells: list[FoundCell], records: dict[str, CellRecord]
) -> list[FoundCell]:
    """Add the last finished run of each checkpoint that a sweep's or a tick's cells have lost.

    A checkpoint that is listed by name fails once it is gone. One that a glob matched is no longer
    listed, and its run lies in an earlier tick.
    """
    by_name = {cell.name: cell for cell in cells}
    failed = {cell.name for cell in cells if cell.state == "failed"}
    series = {_series(record) for record in records.values()} - {None}
    listed = {(_series(records[cell.name]), cell.model) for cell in cells}

    def is_wanted(row: CellRecord) -> bool:
        return row["cell"] in failed or (row["cell"] not in by_name and _series(row) in series)

    here = ((folder, {"cell": name}) for name in sorted(failed))
    for parent, row in chain(here, _earlier_rows(folder, is_wanted)):
        name = row["cell"]
        old = found_cell(parent, name, row)
        if old.state != "finished" or not old.job:
            continue
        if name in failed:
            failed.remove(name)
            planned = records[name].get("job")
            if not _is_gone(old) or (planned and changes(old.job, planned, *_MAY_CHANGE_IN_PLACE)):
                continue
            old = replace(old, labels=by_name[name].labels, error=by_name[name].error)
        elif (_series(row), old.model) in listed:  # the same checkpoint, under another cell's name
            continue
        listed.add((_series(row), old.model))
        by_name[name] = replace(old, is_deleted=True)
    return list(by_name.values())


def _earlier_rows(
    tick: Folder, is_wanted: Callable[[CellRecord], bool]
) -> Iterator[tuple[Folder, CellRecord]]:
    """Yield cells of the ticks before this one, newest first. A damaged listing is passed over."""
    if not is_tick_name(own := tick.root.rpartition("/")[2]):
        return
    root = tick.parent()
    for name in sorted((n for n in root.names() if n < own and is_tick_name(n)), reverse=True):
        earlier, rows = root.child(name), []
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            # A schedule may have thousands of ticks, so most cost one small file.
            listing = earlier.read_json(TICK_FILE)["cells"] if earlier.exists(TICK_FILE) else []
            rows = list(filter(is_wanted, listing or earlier.read_json(CELLS_FILE)["cells"]))
        with suppress(InputError):
            records = _read_listing(earlier, earlier.names()) if rows else {}
            yield from ((earlier, records[row["cell"]]) for row in rows)


def _series(record: CellRecord) -> str | None:
    """Return the name that all the matches of one glob share."""
    job = record.get("job") or {}
    name: str | None = job.name if isinstance(job, Job) else job.get("name")
    return record.get("series", name)


def _is_gone(cell: FoundCell) -> bool:
    """Whether the cell's model or adapter was a folder that this machine does not have."""
    paths = (cell.job.model, cell.job.lora) if cell.job else ()
    return any(path and os.path.isabs(path) and not os.path.exists(path) for path in paths)


def _read_listing(folder: Folder, entries: list[str]) -> dict[str, CellRecord]:
    """Return, by cell, what a sweep or a tick planned, and over that how it ended."""
    records: dict[str, CellRecord] = {}
    for file in (name for name in LISTINGS if name in entries):
        try:
            content = folder.read_json(file)
            if not isinstance(content, dict):
                continue
            for row in content.get("cells", ()):
                job = {"job": Job.model_validate(row["job"])} if "job" in row else {}
                records.setdefault(row["cell"], {}).update(row | job, file=file)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{folder}/{file} is damaged. Restore or delete it.") from None
    return records


def found_cell(parent: Folder, name: str, record: CellRecord) -> FoundCell:
    """Return a cell of `parent`, from its listing and from what its folder holds."""
    folder, planned = parent.child(name), record.get("job")
    if record.get("state") == "unchanged":
        # The schedule's root may have moved since the location was written.
        tick = record["location"].removesuffix(f"/{name}").rpartition("/")[2]
        folder = parent.parent().child(tick).child(name)
    failure = record["error"] if record.get("state") == "failed" else None
    state: CellState = "failed" if failure else "missing"
    job, manifest = planned, None
    try:
        manifest = read_manifest(folder) if holds_run(folder) else None
    except InputError as error:
        state, failure = "failed", str(error)
    if manifest and not folder.exists(SUMMARY_FILE):
        job, status = manifest.job, read_status(folder)
        if status and status.state == "failed":
            failure = status.message or failure
        elif status and status.driver_alive:
            failure = None
        state = "failed" if failure else "unfinished"
    elif manifest and _holds_older_results(parent, folder, record, manifest.job):
        state, job = "failed" if failure else "unfinished", planned or manifest.job
    elif manifest:
        state, job, failure = "finished", manifest.job, None
    labels = upgrade.listed_labels(record, job) if name else None
    if manifest and not labels:
        labels = manifest.labels
    if not labels:
        labels = labels_of(job) if job else Labels(benchmark=name or str(folder))
    model = " + ".join(filter(None, (job.model, job.lora))) if job else record.get("model")
    return FoundCell(
        name,
        folder,
        state,
        job,
        labels,
        model or None,
        failure,
    )


def _holds_older_results(parent: Folder, folder: Folder, record: CellRecord, stored: Job) -> bool:
    """Whether the cell refused its changed job, or has not come to it, since it was finished."""
    is_pending = record.get("file") == CELLS_FILE and record.get("state") != "unchanged"
    is_changed = is_pending and changes(stored, record["job"], *_MAY_CHANGE_IN_PLACE)
    if not (is_changed or record.get("state") == "failed"):
        return False
    return _written(folder, SUMMARY_FILE) <= _written(parent, record["file"])


def _written(folder: Folder, name: str) -> datetime:
    return folder.modified("")[f"/{name}"]


def _latest_tick(root: Folder, ticks: list[str]) -> str | None:
    """Return the newest tick's name. One that ended before it planned anything does not count."""
    for name in sorted(ticks, reverse=True):
        tick = root.child(name)
        if MANIFEST_FILE in (entries := tick.names()) or _read_listing(tick, entries):
            return name
    return None
