"""The pages of `manyvote compare` and `manyvote history`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from ...jobs.formatting import clip, short_gold
from ...jobs.report.page import pack, render, report_link
from ...jobs.report.typeset import typeset_answer, typeset_text
from ...jobs.store.storage.folder import Folder
from .text import cell_grid, metric_rows, side_marks

MOST_CHANGES = 1000
"""Of each kind: gained, lost, and changed."""
MOST_CHANGES_IN_A_CELL = 50
MOST_SERIES = 8
_ANSWERS = ("gold", "answer_a", "answer_b")


def _linker(home: Folder | None) -> Callable[[str], str | None]:
    """Return a function from a run's location to the address of its report."""
    return cache(lambda location: report_link(Folder(location), home))


def comparison_page(result: Mapping[str, Any], home: Folder | None = None) -> str:
    link = _linker(home)
    if "cells" in result:
        each = {"grid": cell_grid(result), "link": link, "most": MOST_CHANGES_IN_A_CELL}
        return "".join(render("comparison_cells.html", [], r=result, **each))
    changes: dict[str, list[Any]] = {"lost": [], "gained": [], "changed": []}
    for question in result["flipped"]:
        changes[question["change"]].append(question | _shown(question))
    listed = [question for kind in changes.values() for question in kind[:MOST_CHANGES]]
    trees = {q["question"]: typeset_text(q["question"]) for q in listed}
    trees |= {q[key]: typeset_answer(q[key]) for q in listed for key in _ANSWERS}
    values = {"rows": metric_rows(result), "changes": changes, "most": MOST_CHANGES, "link": link}
    typeset = pack([(text, tree) for text, tree in trees.items() if tree])
    assets = ["elements.js", "typeset.js", "comparison.js"]
    return "".join(render("comparison.html", assets, r=result, typeset=typeset, **values))


def _shown(question: Mapping[str, Any]) -> dict[str, str | None]:
    texts = {**question, "gold": short_gold(question["gold"])}
    return {key: clip(texts[key], 80) for key in _ANSWERS} | {
        "question": clip(texts["question"], 400)
    }


def comparison_fragment(result: Mapping[str, Any]) -> str:
    """Render the figures alone, with no style or script, for a notebook."""
    grid, rows = (cell_grid(result), None) if "cells" in result else (None, metric_rows(result))
    values = {"grid": grid, "rows": rows, "marked": [] if grid else side_marks(result)}
    return "".join(render("comparison_fragment.html", [], r=result, **values))


def history_page(rows: Sequence[Mapping[str, Any]], home: Folder | None = None) -> str:
    """Render the page of a folder's runs, which come oldest first."""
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
    return "".join(render("history.html", [], link=_linker(home), **values))
