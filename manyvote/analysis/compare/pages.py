"""The pages of `manyvote compare` and `manyvote history`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode

from ...jobs.formatting import clip, percent, short_gold
from ...jobs.report.page import pack, render, report_link
from ...jobs.report.typeset import typeset_answer, typeset_text
from ...jobs.results.marks import INCOMPLETE
from ...jobs.store.storage.folder import Folder
from .history import Row, count_states, latest_rows, problem_of
from .text import cell_grid, metric_rows, side_marks, side_names

MOST_CHANGES = 1000
"""Of each kind: gained, lost, and changed."""
MOST_CHANGES_IN_A_CELL = 50
MOST_SERIES = 12
MOST_DOTS = 30
"""A longer series is drawn as a line in a band."""
MOST_LATEST = 6
_ANSWERS = ("gold", "as_written_a", "as_written_b")
_BAD_NEWS = {
    "tripped": ("tripped the gate", "tripped the gate"),
    "failed": ("failed", "failed"),
    "unfinished": ("has not finished", "have not finished"),
    "unreadable": ("is unreadable", "are unreadable"),
    INCOMPLETE: ("has an incomplete score", "have an incomplete score"),
}
"""What a headline says of one run, and of several."""


def _linker(home: Folder | None) -> Callable[[str], str | None]:
    """Return a function from a run's location to the address of its report."""
    return cache(lambda location: report_link(Folder(location), home))


def _side_linker(home: Folder | None) -> Callable[..., str | None]:
    """Return a function that links to one side's report. The link tells the report its side."""
    link = _linker(home)

    def side_link(pair: Mapping[str, Any], side: str, question: str | None = None) -> str | None:
        query = urlencode({"side": side.upper(), "name": side_names(pair)[side]})
        fragment = "" if question is None else f"#{urlencode({'question': question})}"
        report = link(pair[side]["run"])
        return report and f"{report}?{query}{fragment}"

    return side_link


def comparison_page(result: Mapping[str, Any], home: Folder | None = None) -> str:
    link = _side_linker(home)
    if "cells" in result:
        each = {"grid": cell_grid(result), "link": link, "most": MOST_CHANGES_IN_A_CELL}
        return "".join(render("comparison_cells.html", ["comparison.css"], r=result, **each))
    changes: dict[str, list[Any]] = {"lost": [], "gained": [], "changed": []}
    for question in result["flipped"]:
        changes[question["change"]].append(question | _shown(question))
    listed = [question for kind in changes.values() for question in kind[:MOST_CHANGES]]
    trees = {q["question"]: typeset_text(q["question"]) for q in listed}
    trees |= {q[key]: typeset_answer(q[key]) for q in listed for key in _ANSWERS}
    values: dict[str, Any] = {
        "rows": metric_rows(result),
        "changes": changes,
        "most": MOST_CHANGES,
        "link": link,
    }
    typeset = pack([(text, tree) for text, tree in trees.items() if tree])
    values["names"] = side_names(result)
    assets = ["comparison.css", "elements.js", "typeset.js", "comparison.js"]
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


def history_page(rows: Sequence[Row], home: Folder | None = None) -> str:
    """Render the page of a folder's runs, which come oldest first."""
    rows = [_with_problem(row) for row in rows]
    series: dict[str, list[Row]] = {}
    for row in rows:
        if row["accuracy_interval"] and row["created"]:
            seconds = datetime.fromisoformat(row["created"]).timestamp()
            point = {**row, "seconds": seconds, "interval": row["accuracy_interval"]}
            # Move the series to the end, because only the series that ran last are charted.
            series[row["series"]] = [*series.pop(row["series"], []), point]
    lines = [(name, points) for name, points in series.items() if len(points) > 1]
    latest = latest_rows(rows)
    pieces = render(
        "history.html",
        ["history.css"],
        link=_linker(home),
        rows=rows,
        counts=count_states(rows) if rows else "",
        latest=latest,
        headline=_history_headline(latest),
        series=dict(sorted(lines[-MOST_SERIES:])),
        all_series=len(lines),
        most_dots=MOST_DOTS,
        most_latest=MOST_LATEST,
    )
    return "".join(pieces)


def _with_problem(row: Row) -> Row:
    problem = problem_of(row)
    return {**row, "problem": problem, "is_unusual": bool(problem) or row["state"] != "finished"}


def _history_headline(latest: Sequence[Row]) -> str:
    """Say how the newest run or tick ended. Bad news comes before any score."""
    if not latest:
        return "No run has an accuracy yet."
    news = Counter(filter(None, map(_bad_news, latest))).most_common()
    if len(latest) > 1:
        passed = all(row["gate"] == "passed" for row in latest)
        parts = [f"{number:,} {many if number > 1 else one}" for (one, many), number in news]
        *first, last = parts or ["all passed the gate" if passed else "all finished"]
        outcome = f"{', '.join(first)} and {last}" if first else last
        return f"Of the latest tick's {len(latest):,} runs, {outcome}."
    (row,) = latest
    if words := _bad_news(row):
        return f"The latest run {words[0]}."
    if row["accuracy"] is None:
        return "The latest run finished, with no accuracy."
    marked = f" ({', '.join(row['marks'])})" if row["marks"] else ""
    return f"The latest run scores {percent(row['accuracy'])}{marked}."


def _bad_news(row: Row) -> tuple[str, str] | None:
    if row["gate"] == "tripped":
        return _BAD_NEWS["tripped"]
    return _BAD_NEWS.get(INCOMPLETE if row["incomplete"] else row["state"])
