"""The runs of a sweep, a tick, a schedule or any folder, each with its state.

A cell that was planned is listed whether or not it began, and a damaged run hides no other.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from ..errors import InputError
from ..spec import Job
from ..spec.changes import changes
from ..spec.keys.effects import Effect
from ..spec.labels import Labels, labels_of
from ..store import upgrade
from ..store.contents.status import read_status
from ..store.find import CELLS_FILE, LISTINGS, MANIFEST_FILE, Visit, holds_run, is_tick_name, walk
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


def cells_in(root: Folder) -> Found:
    """Find the runs in a folder and up to four levels below it.

    A schedule means its latest tick.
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
        for name, record in records.items():
            cell = found_cell(visit.folder, name, record)
            cells.append(
                replace(cell, name="/".join([*path, name]).strip("/"), is_unlisted=is_unlisted)
            )
    return Found(cells, searched, notes)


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
