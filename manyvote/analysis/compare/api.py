"""`manyvote.compare`, which the command of that name also calls."""

import io
import os
from contextlib import redirect_stdout
from typing import Any

from ...jobs.errors import InputError
from ...jobs.runs.cells import found_cell
from ...jobs.store.find import is_run
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder
from ..sources import find_cells
from .cells import compare_cells
from .flips import compare_as_written
from .pages import comparison_fragment
from .text import print_cells, print_runs

Side = RunFolder | str | os.PathLike[str]


class Comparison(dict[str, Any]):
    """What `manyvote compare --json` gives. It prints as the command does."""

    def __repr__(self) -> str:
        with redirect_stdout(io.StringIO()) as text:
            (print_cells if "cells" in self else print_runs)(self)
        return text.getvalue().rstrip("\n")

    def _repr_html_(self) -> str:
        return comparison_fragment(self)


def compare(a: Side, b: Side) -> Comparison:
    """Compare `b` with `a`, question by question, as `manyvote compare` does.

    Each is a `RunFolder`, or the location of a run, a sweep, a tick, a schedule or a folder of
    runs.
    """
    locations = [
        side.location if isinstance(side, RunFolder) else os.fspath(side) for side in (a, b)
    ]
    if all(map(is_run, locations)):
        return Comparison(_compare_two(*map(Folder, locations)))
    found_a, found_b = map(find_cells, locations)
    if not (found_a.is_lone and found_b.is_lone):
        return Comparison(compare_cells(found_a, found_b))
    result = _compare_two(found_a.cells[0].folder, found_b.cells[0].folder)
    return Comparison(result, notes=[*found_a.notes, *found_b.notes, *result["notes"]])


def _compare_two(a: Folder, b: Folder) -> dict[str, Any]:
    runs = RunFolder(a), RunFolder(b)
    for folder in (a, b):
        if error := found_cell(folder, "", {}).error:
            raise InputError(f"{folder} failed, so it has no results to compare: {error}")
    return compare_as_written(*runs)
