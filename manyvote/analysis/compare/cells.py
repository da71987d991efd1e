"""Two sweeps, ticks or folders of runs, cell by cell. A cell that is not compared says why."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from ...jobs.errors import InputError
from ...jobs.runs.cells import Found, FoundCell
from ...jobs.spec.changes import settings
from ...jobs.store.run_folder import RunFolder
from ..table.labels import row_of, row_settings
from .flips import compare_as_written

CellPair = tuple[FoundCell | None, FoundCell | None]


def _identities(cells: list[FoundCell]) -> list[tuple[Hashable, ...]]:
    """Return what each cell may be paired by, the surest first."""
    identities: list[tuple[Hashable, ...]] = []
    for cell, own in zip(cells, row_settings(cells), strict=True):
        (model, shown), benchmark = row_of(cell, own), cell.labels.benchmark
        job = repr(settings(cell.job) | {"name": None, "log_to": None}) if cell.job else cell.name
        identities.append(
            (cell.name, job, (model, shown, benchmark), (model, benchmark), (shown, benchmark))
        )
    return identities


def pair_cells(a: list[FoundCell], b: list[FoundCell]) -> list[CellPair]:
    """Pair cells by name, then by their jobs, and then by their labels.

    A key pairs cells only if it is unique on both sides, so one model is never taken for another.
    """
    partners: dict[str, FoundCell] = {}
    for keys_a, keys_b in zip(
        zip(*_identities(a), strict=True), zip(*_identities(b), strict=True), strict=True
    ):
        taken = {cell.name for cell in partners.values()}
        count_a, count_b = Counter(keys_a), Counter(keys_b)
        free = {k: cell for k, cell in zip(keys_b, b, strict=True) if cell.name not in taken}
        for k, cell in zip(keys_a, a, strict=True):
            if count_a[k] == count_b[k] == 1 and k in free:
                partners.setdefault(cell.name, free[k])
    taken = {cell.name for cell in partners.values()}
    pairs: list[CellPair] = [(cell, partners.get(cell.name)) for cell in a]
    return pairs + [(None, cell) for cell in b if cell.name not in taken]


def _pairs(a: Found, b: Found) -> list[CellPair]:
    """Pair the cells. A lone run, such as a base model's, pairs with each cell on its benchmark."""

    def lone(found: Found, other: FoundCell) -> FoundCell | None:
        (run,) = found.cells
        same_data = run.job and other.job and run.job.data == other.job.data
        return run if same_data or run.labels.benchmark == other.labels.benchmark else None

    if a.is_lone:
        return [(lone(a, cell), cell) for cell in b.cells]
    if b.is_lone:
        return [(cell, lone(b, cell)) for cell in a.cells]
    return pair_cells(a.cells, b.cells)


def compare_cells(a: Found, b: Found) -> dict[str, Any]:
    pairs = _pairs(a, b)
    if not any(x and y for x, y in pairs):
        raise InputError(
            f"{a.folder} and {b.folder} have no cell in common, by name or by benchmark and "
            "settings. Name two of their runs, or see them side by side with `manyvote table`."
        )
    return {
        "a": str(a.folder),
        "b": str(b.folder),
        "cells": [_compare_cell(x, y) for x, y in pairs],
        "notes": list(dict.fromkeys([*a.notes, *b.notes])),
    }


def _compare_cell(a: FoundCell | None, b: FoundCell | None) -> dict[str, Any]:
    sides = {side: cell for side, cell in (("A", a), ("B", b)) if cell}
    states = [f"only in {side}" for side in sides if len(sides) == 1]
    states += [
        f"{cell.state} in {side}" for side, cell in sides.items() if cell.state != "finished"
    ]
    error, comparison = next((cell.error for cell in sides.values() if cell.error), None), None
    if a and b and not states:
        try:
            comparison = compare_as_written(RunFolder(a.folder), RunFolder(b.folder))
        except InputError as problem:
            states, error = ["not comparable"], str(problem)
    return {
        "cell": " / ".join(dict.fromkeys(cell.name for cell in sides.values() if cell.name)),
        "a": a and str(a.folder),
        "b": b and str(b.folder),
        "state": ", ".join(states) or "compared",
        "error": error,
        "comparison": comparison,
    }
