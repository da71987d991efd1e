"""Each run's row: its model, and the settings that stand beside it in brackets.

A run stores which of its sweep's axes go in the brackets. If two runs would still share a place in
the table, the settings in which they differ are added.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

from ...jobs.runs.cells import FoundCell
from ...jobs.spec.changes import settings
from ...jobs.spec.keys.effects import Effect

K = TypeVar("K", bound=Hashable)
Settings = dict[str, Any]

AVERAGE = "average"
REPEAT = "repeat"
"""Numbers the second and later runs of equal jobs."""
CASE = "cases"
REVISIONS = ("revision", "lora_revision")
"""A stored job has their commits, so the names that people know come from the sweep's axes."""
_NEVER_SHOWN = ("name", "job", "benchmark", "model", "lora", "log_to")
_DECIDING = (Effect.SAMPLES, Effect.EXTENT, Effect.READING, Effect.SCORES, Effect.VOTE)


def column_of(cell: FoundCell) -> str:
    name = cell.labels.benchmark
    return f"{name} (benchmark)" if name.casefold() == AVERAGE else name


def row_of(cell: FoundCell, shown: Settings) -> tuple[str | None, str]:
    return cell.model, repr(sorted(shown.items()))


def row_settings(cells: Sequence[FoundCell]) -> list[Settings]:
    """Return each cell's bracketed settings. No two cells share a model, a benchmark and these."""
    jobs = [settings(cell.job) if cell.job else {} for cell in cells]
    deciding = [settings(cell.job, *_DECIDING) if cell.job else {} for cell in cells]
    axes = [  # a later vote may have changed a value
        {k: v if k in REVISIONS else job.get(k, v) for k, v in cell.labels.axes.items()}
        for cell, job in zip(cells, jobs, strict=True)
    ]
    shown = [
        {key: own[key] for key in c.labels.row_keys} for c, own in zip(cells, axes, strict=True)
    ]
    cases = [(own.get(CASE), column_of(cell)) for cell, own in zip(cells, axes, strict=True)]
    if len({column for _, column in cases}) > 1 and not varying(cases):
        for own in axes:  # each case is named after its benchmark, so the names make no row
            own.pop(CASE, None)
    for values in (axes, deciding, jobs):
        _tell_apart(cells, shown, values)
    seen: Counter[Hashable] = Counter()
    for cell, own in zip(cells, shown, strict=True):
        seen[place := (row_of(cell, own), column_of(cell))] += 1
        if seen[place] > 1:
            own[REPEAT] = seen[place]
    return shown


def varying(pairs: Iterable[tuple[K, Hashable]]) -> set[K]:
    """Return the keys that come with more than one value."""
    seen = defaultdict(set)
    for key, value in pairs:
        seen[key].add(value)
    return {key for key, values in seen.items() if len(values) > 1}


def _tell_apart(cells: Sequence[FoundCell], shown: list[Settings], values: list[Settings]) -> None:
    """In each row that holds two runs of a benchmark, show the `values` in which those differ."""
    rows = defaultdict(list)
    for place, cell in enumerate(cells):
        if values[place]:
            rows[row_of(cell, shown[place])].append(place)
    for places in rows.values():
        for key in dict.fromkeys(
            k for place in places for k in values[place] if k not in _NEVER_SHOWN
        ):
            if varying((column_of(cells[place]), repr(values[place].get(key))) for place in places):
                for place in places:
                    shown[place][key] = values[place].get(key)
