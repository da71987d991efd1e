"""How far a run, a sweep or a schedule is, as `manyvote status --json` gives it."""

from datetime import UTC, datetime
from typing import Any

from ..cluster.schedule.preview import timing
from ..cluster.schedule.spec import is_schedule, load_schedule
from ..jobs.results.comparison.regression import gate_verdict
from ..jobs.results.marks import is_incomplete, marks, truncated_share_mark
from ..jobs.runs.cells import FoundCell
from ..jobs.store.contents.status import look_at
from ..jobs.store.find import is_run
from ..jobs.store.manifest import SUMMARY_FILE
from ..jobs.store.run_folder import RunFolder
from ..jobs.store.storage.folder import Folder
from .sources import find_cells


def status_of(source: str) -> dict[str, Any]:
    return _look_at_run(Folder(source)) if is_run(source) else _look_at_cells(source)


def _look_at_run(folder: Folder) -> dict[str, Any]:
    """Return a run's status. A finished run has its own score, in place of the provisional one."""
    seen = look_at(folder)
    if seen["state"] != "finished" or not folder.exists(SUMMARY_FILE):
        mark = truncated_share_mark(seen["truncated_so_far"])
        return seen | {"accuracy": None, "incomplete": False, "marks": [mark] if mark else []}
    summary = RunFolder(folder).summary
    return seen | {
        "accuracy_so_far": None,
        "accuracy": summary["accuracy"],
        "incomplete": is_incomplete(summary),
        "marks": marks(summary),
    }


def _look_at_cells(source: str) -> dict[str, Any]:
    found = find_cells(source)
    cells = list(map(_look_at_cell, found.cells))
    states = {cell["state"] for cell in cells}
    if alive := any(cell["driver_alive"] for cell in cells):
        state = "running"
    elif states <= {"finished", "failed"}:
        state = min(states)  # "failed" sorts before "finished"
    else:
        state = "missing" if states == {"missing"} else "interrupted"
    seen = {"state": state, "driver_alive": alive, "location": str(found.folder)}
    seen |= {"cells": cells, "notes": found.notes}
    if is_schedule(source):
        seen["schedule"] = timing(load_schedule(source), datetime.now(UTC))
    return seen


def _look_at_cell(cell: FoundCell) -> dict[str, Any]:
    seen: dict[str, Any] = {"state": cell.state, "message": cell.error, "driver_alive": False}
    if cell.state in ("finished", "unfinished"):
        seen = _look_at_run(cell.folder)
    if cell.state == "unfinished" and seen["state"] == "finished":
        seen |= {"state": "unfinished", "message": "It holds the results of an earlier job."}
        seen |= {"accuracy": None, "incomplete": False, "marks": []}
    return {
        "cell": cell.name,
        "location": str(cell.folder),
        "gate": gate_verdict(cell.folder),
        **seen,
    }
