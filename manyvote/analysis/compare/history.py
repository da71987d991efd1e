"""Every run under a folder, with its scores. One damaged run never hides the others."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ...jobs.errors import InputError
from ...jobs.results.comparison.regression import gate_verdict
from ...jobs.results.comparison.verdicts import has_gaps
from ...jobs.results.marks import INCOMPLETE, is_incomplete, marks
from ...jobs.store.folder import Folder, StorageError
from ...jobs.store.manifest import MANIFEST_FILE, SUMMARY_FILE
from ...jobs.store.run_folder import Run

_SCORES = ("failed", "accuracy", "accuracy_interval", "sample_accuracy", "generated_tokens")
_DEPTH = 4


def scores_of(summary: Mapping[str, Any]) -> dict[str, Any]:
    """A vote on fewer samples than its folder holds used fewer tokens than were generated."""
    used = summary.get("tokens", {}).get("used")
    return {key: summary.get(key) for key in _SCORES} | {
        "tokens_used": used,
        "ungraded": summary.get("ungraded"),
        "incomplete": is_incomplete(summary),
        "marks": marks(summary),
    }


def read_history(root: Folder) -> list[dict[str, Any]]:
    """Oldest first."""
    try:
        rows = [_row(root, name) for name in _run_names(root, "", _DEPTH)]
    except (FileNotFoundError, NotADirectoryError):
        rows = []
    if not rows:
        raise InputError(
            f"There is no run in {root}. Give the folder that holds runs, or a schedule's root."
        )
    return sorted(rows, key=lambda row: row["created"] or "")


def _run_names(root: Folder, name: str, depth: int) -> Iterator[str]:
    if MANIFEST_FILE in root.names(name):
        yield name
    elif depth:
        for entry in (e for e in root.child(name).folders() if not e.startswith(".")):
            with suppress(FileNotFoundError, NotADirectoryError):
                yield from _run_names(root, f"{name}/{entry}".lstrip("/"), depth - 1)


def _row(root: Folder, name: str) -> dict[str, Any]:
    folder = root.child(name)
    row: dict[str, Any] = {"run": name or ".", "location": str(folder), "series": name}
    row |= dict.fromkeys(["created", "state", "model", "revision", "data", "questions"])
    row |= scores_of({}) | {"gate": None}
    try:
        run = Run(folder)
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
