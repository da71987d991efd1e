"""Running a grid's cells in turn. A failed cell becomes a row, and the rest go on.

Cells that follow one another on the same engine share its workers.
"""

import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.model import EngineConfig
from ...jobs.results.comparison.history import SCORES
from ...jobs.runs.prepare import ResolvedJob, refuse_working_dir, resolve_job
from ...jobs.store.claim import BusyError, claim
from ...jobs.store.folder import Folder
from ...jobs.store.manifest import MANIFEST_FILE
from ...jobs.terminal import Say
from ...workers.engines import select_engine
from ...workers.engines.select import checkable_here
from .grid import Cell, Grid, is_glob

TABLE_FILE = "sweep.json"
CellRecord = dict[str, Any]


def worst(statuses: Iterable[int]) -> int:
    """The exit status of several runs. 1 comes first, since only 1 is retried."""
    return min(statuses, key=[1, 4, 2, 3, 0].index, default=0)


def resolve_cell(cell: Cell) -> ResolvedJob:
    for key in ("model", "lora"):
        if is_glob(pattern := getattr(cell.job, key)):
            raise InputError(f"{key}={pattern} matches no folder. Check the pattern.")
    # The GPUs may be elsewhere. The driver checks again.
    return resolve_job(*select_engine(cell.job, gpus=True))


def check_for_cluster(cell: Cell) -> None:
    job = checkable_here(cell.job).model_copy(update={"log_to": []})
    if job.lora and not is_glob(job.lora) and not find_spec("peft"):
        job = job.model_copy(update={"lora": None})
    resolve_cell(Cell(cell.name, job))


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
        say(f"Cell {name} cannot run: {problem}")
    return problems


def refuse_run_folder(folder: Folder) -> None:
    refuse_working_dir(folder)
    if folder.exists(MANIFEST_FILE):
        raise InputError(f"{folder} is a run folder, and cannot hold other runs. Use another.")


def run_sweep(grid: Grid, out: Folder, address: str | None, say: Say) -> dict[str, Any]:
    refuse_run_folder(out)
    cells = grid.cells()
    problems = check_cells(cells, say)
    with claim(out):
        rows = list(run_cells(cells, problems, out, address, say))
        table = {"exit_status": worst(row["exit_status"] for row in rows), "cells": rows}
        out.write_json(TABLE_FILE, table)
    return table


def run_cells(
    cells: list[Cell],
    problems: dict[str, ManyvoteError],
    out: Folder,
    address: str | None,
    say: Say,
) -> Iterator[CellRecord]:
    from ..driver import run_job
    from ..ray.pool import warm_pool

    engines = deque(EngineConfig.of(cell.job) for cell in cells if cell.name not in problems)
    with warm_pool(address) if len(engines) > 1 else nullcontext() as pool:
        for number, cell in enumerate(cells, 1):
            folder = out.child(cell.name)
            row = cell_record(cell, folder)
            if cell.name in problems:
                yield row | _failure(problems[cell.name])
                continue
            if cell.name:
                say(f"Cell {number} of {len(cells)}: {cell.name}")
            engine = engines.popleft()
            if pool:
                pool.keep_warm = bool(engines) and engines[0] == engine
            try:
                summary = run_job(cell.job, folder.location, address, pool=pool).summary
                row |= scores(summary) | {"exit_status": 3 if summary["failed"] else 0}
            except Exception as error:
                known = isinstance(error, ManyvoteError)
                say(f"{folder} failed: {error if known else traceback.format_exc()}")
                row |= _failure(error)
            yield row


def cell_record(cell: Cell, folder: Folder) -> CellRecord:
    return {
        "cell": cell.name,
        "series": cell.job.name,
        "location": str(folder),
        "model": cell.job.model,
        "state": "complete",
        "exit_status": 0,
        "error": None,
        **scores({}),
    }


def scores(summary: dict[str, Any]) -> CellRecord:
    return {key: summary.get(key) for key in ("questions", *SCORES, "agreement")}


def _failure(error: Exception) -> CellRecord:
    # Whoever holds the folder will let go, so this one is worth retrying.
    status = 1 if isinstance(error, BusyError) else getattr(error, "exit_status", 1)
    return {"state": "failed", "exit_status": status, "error": str(error) or repr(error)}
