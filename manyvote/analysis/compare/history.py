"""Every run under a folder, with its scores. One damaged run never hides the others."""

from typing import Any

from ...jobs.errors import InputError
from ...jobs.results.comparison.regression import gate_verdict
from ...jobs.results.marks import INCOMPLETE, has_gaps, scores_of
from ...jobs.store.find import walk
from ...jobs.store.manifest import SUMMARY_FILE
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder, StorageError


def read_history(root: Folder) -> list[dict[str, Any]]:
    """Return a row for each run, oldest first."""
    rows = [_row(visit.folder, visit.name) for visit in walk(root) if visit.is_run]
    if not rows:
        raise InputError(
            f"There is no run in {root}. Give the folder that holds runs, or a schedule's root."
        )
    return sorted(rows, key=lambda row: row["created"] or "")


def _row(folder: Folder, name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"run": name or ".", "location": str(folder), "series": name}
    row |= dict.fromkeys(["created", "state", "model", "revision", "data", "questions"])
    row |= scores_of({}) | {"gate": None}
    try:
        run = RunFolder(folder)
        row.update(
            series=run.job.name,
            created=run.manifest.created,
            state="unfinished",
            model=run.job.model,
            revision=run.job.revision,
            data=run.job.data.source,
            questions=run.manifest.questions,
        )
        if folder.exists(SUMMARY_FILE):
            state = INCOMPLETE if has_gaps(run) else "complete"
            row.update(scores_of(run.summary), state=state)
        row["gate"] = gate_verdict(folder)
    except (InputError, StorageError, ValueError, KeyError, TypeError):
        row["state"] = "unreadable"
    return row
