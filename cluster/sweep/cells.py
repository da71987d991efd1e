"""Checking, listing and running a grid's cells. A failed cell becomes a row, and the rest go on."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.masking import without_secrets
from ...jobs.report.page import write_waiting_page
from ...jobs.results.marks import agreement_of, needs_retry, scores_of
from ...jobs.runs.cells import CellRecord, cells_in
from ...jobs.runs.preparing.prepare import refuse_working_dir
from ...jobs.runs.preparing.resolve import ResolvedJob, resolve_job
from ...jobs.runs.preparing.stamps import data_version
from ...jobs.sandbox.interpreters import check_tools
from ...jobs.spec import Job
from ...jobs.spec.changes import masked
from ...jobs.store.find import CELLS_FILE, LISTINGS, TABLE_FILE, holds_run
from ...jobs.store.storage.claim import BusyError, claim
from ...jobs.store.storage.folder import Folder
from ...workers.engines import select_engine
from ...workers.engines.select import checkable_here
from ...workers.scorers import check_scorers
from ..pipeline.compute import Compute, command
from ..pipeline.fill.draw import DrawSamples
from ..ray.connection import has_gpus
from .grid import Cell, Grid, is_glob
from .overlap import run_overlapping
from .renaming import rename_leaking_cells, with_existing_names

log = logging.getLogger(__name__)


def worst(statuses: Iterable[int]) -> int:
    """Return the exit status of several runs. 1 comes first, since only 1 is retried."""
    return min(statuses, key=[1, 4, 2, 3, 0].index, default=0)


def resolve_cell(cell: Cell, runs_here: bool = True) -> ResolvedJob:
    _refuse_open_glob(cell)
    # The GPUs may be elsewhere. The driver checks again.
    resolved = resolve_job(*select_engine(cell.job, gpus=True))
    if runs_here:
        check_scorers(resolved.scorers)
        check_tools(resolved.job)
    return resolved


def _refuse_open_glob(cell: Cell) -> None:
    for key in ("model", "lora"):
        if is_glob(pattern := getattr(cell.job, key)):
            raise InputError(f"{key}={pattern} matches no folder. Check the pattern.")


def check_for_cluster(cell: Cell) -> None:
    job = checkable_here(cell.job).model_copy(update={"log_to": []})
    if job.lora and not is_glob(job.lora) and not find_spec("peft"):
        job = job.model_copy(update={"lora": None})
    resolve_cell(replace(cell, job=job), runs_here=False)


def check_cells(cells: list[Cell], check: Callable[[Cell], object]) -> dict[str, ManyvoteError]:
    """Log and return the cells that cannot run, before any begins. Raise if no cell can run."""
    problems: dict[str, ManyvoteError] = {}
    for cell in cells:
        try:
            check(cell)
        except ManyvoteError as error:
            problems[cell.name] = error
    if problems and len(problems) == len(cells):
        raise next(iter(problems.values()))
    for name, problem in problems.items():
        log.warning(without_secrets(f"Cell {name} cannot run: {problem}"))
    return problems


def refuse_run_folder(folder: Folder) -> None:
    refuse_working_dir(folder)
    if holds_run(folder):
        raise InputError(f"{folder} is a run folder, and cannot hold other runs. Use another.")


def run_sweep(grid: Grid, out: Folder, address: str | None = None) -> dict[str, Any]:
    """Run a sweep, or resume it, and return what `sweep.json` then holds."""
    refuse_run_folder(out)
    with command(address) as compute:

        def check(cell: Cell) -> None:
            _refuse_open_glob(cell)
            gpus = has_gpus(cell.job, compute.address)
            DrawSamples(cell.job, out.child(cell.name), gpus, cell.labels).check()

        existing = cells_in(out).cells if any(map(out.exists, LISTINGS)) else []
        if not existing:
            compute.start_ray_early()
        cells = with_existing_names(grid.cells(), existing)
        problems = check_cells(cells, check)
        with claim(out):
            rename_leaking_cells(out, cells)
            out.delete(TABLE_FILE)
            record_cells(out, cells)
            rows = list(run_cells(cells, problems, out, compute))
            table = {"exit_status": worst(row["exit_status"] for row in rows), "cells": rows}
            out.write_json(TABLE_FILE, table)
    return table


def planned(cell: Cell) -> CellRecord:
    return {
        "cell": cell.name,
        **cell.labels.model_dump(),
        "job": masked(cell.job.model_dump(mode="json", exclude_unset=True)),
    }


def record_cells(out: Folder, cells: list[Cell], unchanged: Iterable[CellRecord] = ()) -> None:
    """List the cells before any runs, so that one which never begins is known to be missing."""
    if cells[0].name:  # a lone job's tick is the run folder itself
        kept = {row["cell"]: {key: row[key] for key in ("state", "location")} for row in unchanged}
        out.write_json(CELLS_FILE, {"cells": [planned(c) | kept.get(c.name, {}) for c in cells]})
        write_waiting_page(out)


def run_cells(
    cells: list[Cell], problems: dict[str, ManyvoteError], out: Folder, compute: Compute
) -> Iterator[CellRecord]:
    """Run the cells that have no problem, and then yield a row for each cell, in their order."""
    sound = [cell for cell in cells if cell.name not in problems]
    compute.overview.begin(out, max(len(sound), 1))
    by_data = {cell.job.data.model_dump_json(): cell.job for cell in sound}
    versions = [(job, data_version(job)) for job in by_data.values()]
    outcomes = {**problems, **(run_overlapping(sound, out, compute) if sound else {})}
    if len(sound) > 1:
        for job, version in versions:
            _warn_if_data_changed(job, version)
    for cell in cells:
        row, outcome = cell_record(cell, out.child(cell.name)), outcomes[cell.name]
        if isinstance(outcome, Exception):
            yield row | _failure(outcome)
        else:
            yield row | cell_scores(outcome) | {"exit_status": 3 if needs_retry(outcome) else 0}


def _warn_if_data_changed(job: Job, version: str | None) -> None:
    with suppress(ManyvoteError):
        if version and version != data_version(job):
            log.warning(
                "Warning: %s changed while the cells ran, so their questions may differ. "
                "`manyvote table` notes those that do.",
                without_secrets(job.data.source),
            )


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
        **cell_scores({}),
    }


def cell_scores(summary: dict[str, Any]) -> CellRecord:
    shown = {"questions": summary.get("questions"), "agreement": agreement_of(summary)}
    return shown | scores_of(summary)


def _failure(error: Exception) -> CellRecord:
    # Whoever holds the folder will let go, so this one is worth retrying.
    status = 1 if isinstance(error, BusyError) else getattr(error, "exit_status", 1)
    cause = without_secrets(str(error) or repr(error))
    return {"state": "failed", "exit_status": status, "error": cause}
