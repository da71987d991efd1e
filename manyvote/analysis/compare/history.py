"""Every run under a folder, with its scores. One damaged run never hides the others."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ...jobs.errors import InputError
from ...jobs.formatting import counted
from ...jobs.results.comparison.regression import GATE_FILE, verdict_of
from ...jobs.results.marks import INCOMPLETE, has_gaps, scores_of
from ...jobs.runs.cells import CellRecord, found_cell
from ...jobs.store.find import TABLE_FILE, TICK_FILE, TICK_NAME, Visit, is_tick_name, walk
from ...jobs.store.manifest import SUMMARY_FILE
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder, StorageError

Row = Mapping[str, Any]
_DAMAGE = (InputError, StorageError, ValueError, KeyError, TypeError, AttributeError)


def read_history(root: Folder) -> list[dict[str, Any]]:
    """Return a row for each run, and for each cell that failed before it began, oldest first."""
    rows: list[dict[str, Any]] = []
    failures: dict[str, CellRecord] = {}
    for visit in walk(root):
        failures.update(_failed_cells(visit))
        if visit.is_run:
            rows.append(_run_row(visit, failures.pop(visit.name, {})))
    rows += [_failure_row(root, name, record) for name, record in failures.items()]
    if not rows:
        raise InputError(
            f"There is no run in {root}. Give the folder that holds runs, or a schedule's root."
        )
    return sorted(rows, key=lambda row: row["created"] or "")


def latest_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the newest run, with the other runs of its tick if it has one."""
    tick = rows and _tick_of(rows[-1]["location"])
    return [row for row in rows if _tick_of(row["location"]) == tick] if tick else list(rows[-1:])


def problem_of(row: Row) -> str | None:
    """Say why a run failed or did not pass the gate, if it did either."""
    if row["gate"] == "tripped":  # an older gate.json has no notes
        return " ".join(row["gate_notes"]) or "The gate tripped."
    if row["gate"] == INCOMPLETE:
        return " ".join(["The gate did not pass, since a score is incomplete.", *row["gate_notes"]])
    return f"Failed. {row['error']}" if row["state"] == "failed" else None


def count_states(rows: Sequence[Row]) -> str:
    """Count the runs in each state, and those that tripped the gate."""
    states = Counter(row["state"] for row in rows).most_common()
    text = f"{counted(len(rows), 'run')}: {', '.join(f'{n:,} {state}' for state, n in states)}."
    tripped = sum(row["gate"] == "tripped" for row in rows)
    return f"{text} The gate tripped on {tripped:,}." if tripped else text


def _tick_of(location: str) -> str | None:
    """Return the name of a run's tick, which is that of its own folder or of the folder above."""
    return next(filter(is_tick_name, location.split("/")[-2:]), None)


def _failed_cells(visit: Visit) -> Iterator[tuple[str, CellRecord]]:
    for file in {TABLE_FILE, TICK_FILE}.intersection(visit.entries):
        with suppress(*_DAMAGE):
            for record in visit.folder.read_json(file)["cells"]:
                if record["state"] == "failed" and record["error"]:
                    yield f"{visit.name}/{record['cell']}".strip("/"), record


def _empty_row(folder: Folder, name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"run": name or ".", "location": str(folder), "series": name}
    row |= dict.fromkeys(["created", "state", "error", "model", "revision", "data", "questions"])
    if tick := _tick_of(row["location"]):
        row["created"] = datetime.strptime(tick, TICK_NAME).replace(tzinfo=UTC).isoformat()
    return row | scores_of({}) | {"gate": None, "gate_notes": []}


def _failure_row(root: Folder, name: str, record: CellRecord) -> dict[str, Any]:
    row = _empty_row(root.child(name), name)
    listed = ("series", "model", "state", "error")
    return row | {key: record[key] for key in listed if key in record}


def _run_row(visit: Visit, failure: CellRecord) -> dict[str, Any]:
    folder, row = visit.folder, _empty_row(visit.folder, visit.name)
    try:
        run = RunFolder(folder)
        row.update(
            series=run.job.name,
            created=run.manifest.created,
            model=run.job.model,
            revision=run.job.revision,
            data=run.job.data.source,
            questions=run.manifest.questions,
        )
        if SUMMARY_FILE in visit.entries:
            row.update(scores_of(run.summary), state="finished")
            if not row["incomplete"] and has_gaps(run):
                row.update(incomplete=True, marks=[INCOMPLETE, *row["marks"]])
        else:
            cell = found_cell(folder, "", failure)
            row.update(state=cell.state, error=cell.error)
        if GATE_FILE in visit.entries:
            outcome = folder.read_json(GATE_FILE)
            row.update(gate=verdict_of(outcome), gate_notes=outcome.get("notes", []))
    except _DAMAGE:
        row["state"] = "unreadable"
    return row
