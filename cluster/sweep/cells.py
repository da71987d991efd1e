"""Checking and running a grid's cells. A failed cell becomes a row, and the rest go on."""

from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ...analysis.compare.history import scores_of
from ...jobs.errors import InputError, ManyvoteError
from ...jobs.masking import without_logins, without_secrets
from ...jobs.results.marks import agreement_of, needs_retry
from ...jobs.runs.prepare import refuse_working_dir
from ...jobs.runs.resolve import ResolvedJob, resolve_job
from ...jobs.store.claim import BusyError, claim
from ...jobs.store.folder import Folder
from ...jobs.store.manifest import CELLS_FILE, MANIFEST_FILE, TABLE_FILE
from ...jobs.terminal import Say
from ...workers.engines import select_engine
from ...workers.engines.select import checkable_here
from ...workers.scorers import check_scorers
from .grid import Cell, Grid, is_glob
from .renaming import rename_old_cells

if TYPE_CHECKING:
    from ..ray.pool import Pool

CellRecord = dict[str, Any]


def worst(statuses: Iterable[int]) -> int:
    """The exit status of several runs. 1 comes first, since only 1 is retried."""
    return min(statuses, key=[1, 4, 2, 3, 0].index, default=0)


def resolve_cell(cell: Cell, runs_here: bool = True) -> ResolvedJob:
    for key in ("model", "lora"):
        if is_glob(pattern := getattr(cell.job, key)):
            raise InputError(f"{key}={pattern} matches no folder. Check the pattern.")
    # The GPUs may be elsewhere. The driver checks again.
    resolved = resolve_job(*select_engine(cell.job, gpus=True))
    check_scorers(resolved.scorers if runs_here else ())
    return resolved


def check_for_cluster(cell: Cell) -> None:
    job = checkable_here(cell.job).model_copy(update={"log_to": []})
    if job.lora and not is_glob(job.lora) and not find_spec("peft"):
        job = job.model_copy(update={"lora": None})
    resolve_cell(Cell(cell.name, job), runs_here=False)


def check_cells(
    cells: list[Cell], say: Say, check: Callable[[Cell], object] = resolve_cell
) -> dict[str, ManyvoteError]:
    """The cells that cannot run, said now and not hours in. If that is all of them, raises."""
    problems: dict[str, ManyvoteError] = {}
    for cell in cells:
        try:
            check(cell)
        except ManyvoteError as error:
            problems[cell.name] = error
    if problems and len(problems) == len(cells):
        raise next(iter(problems.values()))
    for name, problem in problems.items():
        say(without_secrets(f"Cell {name} cannot run: {problem}"))
    return problems


def refuse_run_folder(folder: Folder) -> None:
    refuse_working_dir(folder)
    if folder.exists(MANIFEST_FILE):
        raise InputError(f"{folder} is a run folder, and cannot hold other runs. Use another.")


def run_sweep(
    grid: Grid, out: Folder, address: str | None, say: Say, pool: "Pool | None" = None
) -> dict[str, Any]:
    refuse_run_folder(out)
    cells = grid.cells()
    problems = check_cells(cells, say)
    with claim(out):
        rename_old_cells(out, cells, TABLE_FILE, say)
        out.delete(TABLE_FILE)
        record_cells(out, cells)
        rows = list(run_cells(cells, problems, out, address, say, pool))
        table = {"exit_status": worst(row["exit_status"] for row in rows), "cells": rows}
        out.write_json(TABLE_FILE, table)
    return table


def planned(cell: Cell) -> CellRecord:
    return {
        "cell": cell.name,
        "benchmark": cell.labels.benchmark,
        "axes": cell.labels.axes,
        "job": without_logins(cell.job.model_dump(mode="json", exclude_unset=True)),
    }


def record_cells(out: Folder, cells: list[Cell], unchanged: Iterable[CellRecord] = ()) -> None:
    """Before any cell runs, so that one which never begins is known to be missing."""
    if cells[0].name:  # a lone job's tick is the run folder itself
        kept = {row["cell"]: {key: row[key] for key in ("state", "location")} for row in unchanged}
        out.write_json(CELLS_FILE, {"cells": [planned(c) | kept.get(c.name, {}) for c in cells]})


def run_cells(
    cells: list[Cell],
    problems: dict[str, ManyvoteError],
    out: Folder,
    address: str | None,
    say: Say,
    pool: "Pool | None" = None,
) -> Iterator[CellRecord]:
    """A row for each cell, in their order, once all have run."""
    from .overlap import run_overlapping

    sound = [cell for cell in cells if cell.name not in problems]
    outcomes = {**problems, **(run_overlapping(sound, out, address, say, pool) if sound else {})}
    for cell in cells:
        row, outcome = cell_record(cell, out.child(cell.name)), outcomes[cell.name]
        if isinstance(outcome, Exception):
            yield row | _failure(outcome)
        else:
            yield row | scores(outcome) | {"exit_status": 3 if needs_retry(outcome) else 0}


def cell_record(cell: Cell, folder: Folder) -> CellRecord:
    return {
        "cell": cell.name,
        "series": cell.job.name,
        "location": str(folder),
        "model": without_secrets(cell.job.model),
        "axes": cell.labels.axes,
        "state": "complete",
        "exit_status": 0,
        "error": None,
        **scores({}),
    }


def scores(summary: dict[str, Any]) -> CellRecord:
    shown = {"questions": summary.get("questions"), "agreement": agreement_of(summary)}
    return shown | scores_of(summary)


def _failure(error: Exception) -> CellRecord:
    # Whoever holds the folder will let go, so this one is worth retrying.
    status = 1 if isinstance(error, BusyError) else getattr(error, "exit_status", 1)
    cause = without_secrets(str(error) or repr(error))
    return {"state": "failed", "exit_status": status, "error": cause}
