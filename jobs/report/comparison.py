"""The pages of `manyvote compare` and `manyvote history`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from .comparison_text import cell_grid, metric_rows
from .page import render

MOST_CHANGES = 1000
"""Of each kind: gained, lost, and changed."""
MOST_SERIES = 8


def comparison_page(result: Mapping[str, Any]) -> str:
    if "cells" in result:
        return "".join(render("comparison_cells.html", [], r=result, grid=cell_grid(result)))
    changes: dict[str, list[Any]] = {"lost": [], "gained": [], "changed": []}
    for question in result["flipped"]:
        changes[question["change"]].append(question)
    values = {"rows": metric_rows(result), "changes": changes, "most": MOST_CHANGES}
    return "".join(render("comparison.html", [], r=result, **values))


def comparison_fragment(result: Mapping[str, Any]) -> str:
    """For a notebook: the figures alone, with no style or script."""
    grid, rows = (cell_grid(result), None) if "cells" in result else (None, metric_rows(result))
    return "".join(render("comparison_fragment.html", [], r=result, grid=grid, rows=rows))


def history_page(rows: Sequence[Mapping[str, Any]]) -> str:
    """`rows` are oldest first."""
    series: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        if row["accuracy"] is not None and row["created"]:
            seconds = datetime.fromisoformat(row["created"]).timestamp()
            point = {**row, "seconds": seconds, "interval": row["accuracy_interval"]}
            # Put back at the end, so that the series that ran last are the ones charted.
            series[row["series"]] = [*series.pop(row["series"], []), point]
    charted = dict(sorted(list(series.items())[-MOST_SERIES:]))
    points = [point for line in charted.values() for point in line]
    values = {"rows": rows, "series": charted, "points": points, "all_series": len(series)}
    return "".join(render("history.html", [], **values))
