"""Two sweeps, ticks or folders of runs, cell by cell. A cell that is not compared says why."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from ...jobs.errors import InputError
from ...jobs.results.comparison.runs import compare_runs
from ...jobs.store.run_folder import Run
from ..table.cell import Found, FoundCell
from ..table.labels import flat_settings, row_of

CellPair = tuple[FoundCell | None, FoundCell | None]


def is_lone(found: Found) -> bool:
    """A run, or the tick of a schedule that has one job."""
    return [cell.name for cell in found.cells] == [""]


def _job(cell: FoundCell) -> Hashable:
    return (
        repr(flat_settings(cell.job) | dict.fromkeys(("name", "log_to"))) if cell.job else cell.name
    )


_KEYS: list[Callable[[FoundCell], Hashable]] = [
    lambda cell: cell.name,
    _job,
    lambda cell: (row_of(cell), cell.benchmark),
    lambda cell: (cell.model, cell.benchmark),
    lambda cell: (row_of(cell)[1], cell.benchmark),
]


def pair_cells(a: list[FoundCell], b: list[FoundCell]) -> list[CellPair]:
    """By name, and then by what they are. A key pairs only cells that are alone in having it, so
    one model is never taken for another in sweeps of several."""
    partners: dict[str, FoundCell] = {}
    for key in _KEYS:
        taken = {cell.name for cell in partners.values()}
        keys_a, keys_b = list(map(key, a)), list(map(key, b))
        count_a, count_b = Counter(keys_a), Counter(keys_b)
        free = {k: cell for k, cell in zip(keys_b, b, strict=True) if cell.name not in taken}
        for k, cell in zip(keys_a, a, strict=True):
            if count_a[k] == count_b[k] == 1 and k in free:
                partners.setdefault(cell.name, free[k])
    taken = {cell.name for cell in partners.values()}
    pairs: list[CellPair] = [(cell, partners.get(cell.name)) for cell in a]
    return pairs + [(None, cell) for cell in b if cell.name not in taken]


def _pairs(a: Found, b: Found) -> list[CellPair]:
    """A lone run stands against each cell of its benchmark, as a base model against checkpoints."""

    def lone(found: Found, other: FoundCell) -> FoundCell | None:
        (run,) = found.cells
        same_data = run.job and other.job and run.job.data == other.job.data
        return run if same_data or run.benchmark == other.benchmark else None

    if is_lone(a):
        return [(lone(a, cell), cell) for cell in b.cells]
    if is_lone(b):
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
            comparison = compare_runs(Run(a.folder), Run(b.folder))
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
