"""A comparison in words and figures, the same for the terminal, a page and a notebook."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...jobs.formatting import UNKNOWN, clip, count, counted, percent, short_gold
from ...jobs.results.comparison.metrics import METRICS, describe_change, p_text
from ...jobs.results.comparison.paired import LEVEL
from ...jobs.terminal import one_line, print_table
from .flips import lost_first

Json = Mapping[str, Any]
SHOWN = 20
_COLUMNS = ("Metric", "A", "B", "B - A", "Question interval", "Test", "Verdict")


def metric_rows(result: Json, level: float = LEVEL) -> list[dict[str, str]]:
    """Return a row for each metric that both runs have. Only a significant change has a verdict."""
    rows = []
    for name, change in result["metrics"].items():
        if not change:
            continue
        metric, difference = METRICS[name], change["difference"]
        verdict = "better" if metric.better * difference > 0 else "worse"
        if not metric.better:
            verdict = "longer" if difference > 0 else "shorter"
        ends = map(metric.change, change["difference_interval"] or ())
        rows.append(
            {
                "name": name,
                "Metric": metric.label,
                "A": metric.value(change["a"]),
                "B": metric.value(change["b"]),
                "change": metric.change(difference),
                "B - A": f"{metric.change(difference)} {metric.unit}",
                "Question interval": " to ".join(ends) or UNKNOWN,
                "Test": p_text(change["p_value"]),
                "Verdict": verdict if change["p_value"] < level else "",
                "sentence": describe_change(name, change),
            }
        )
    return rows


@dataclass(frozen=True)
class CellGrid:
    cells: Sequence[tuple[Json, dict[str, dict[str, str]]]]
    """Each cell, and its `metric_rows` by their labels. A cell that was not compared has none."""
    labels: list[str]
    headline: str
    grounds: str
    """Which metrics got worse or better, and in how many cells."""
    legend: str
    warnings: list[str]


def cell_grid(result: Json) -> CellGrid:
    """Return a row for each cell.

    The cells share the 5% level. Otherwise a large sweep would nearly always show some change.
    """
    compared = sum(bool(cell["comparison"]) for cell in result["cells"])
    level, cells, warnings = LEVEL / max(compared, 1), [], []
    for each in result["cells"]:
        pair = each["comparison"]
        cell = {**each, "marks": side_marks(pair)}
        cells.append((cell, {r["Metric"]: r for r in metric_rows(pair, level)} if pair else {}))
        own = pair["warnings"] if pair else filter(None, [cell["error"]])
        warnings += [f"{cell['cell']}: {warning}" for warning in own]
    worse, better = (
        sum(any(row["Verdict"] == verdict for row in rows.values()) for _, rows in cells)
        for verdict in ("worse", "better")
    )
    headline = f"B is worse in {worse:,} and better in {better:,} of {counted(compared, 'cell')}."
    if not worse + better:
        headline = f"No clear difference in {counted(compared, 'cell')}." if compared else ""
    if left := len(cells) - compared:
        headline = f"{headline} {counted(left, 'cell')} could not be compared.".lstrip()
    legend = (
        "Changes are B minus A, in points, and in tokens for length. A word marks a significant "
        f"one: p is below {level:.2g}, which is 5% shared among the compared cells."
    )
    labels = [m.label for m in METRICS.values() if any(m.label in rows for _, rows in cells)]
    return CellGrid(
        cells, labels, headline, _grounds([rows for _, rows in cells]), legend, warnings
    )


def _grounds(cells: Sequence[Mapping[str, Json]]) -> str:
    sentences = []
    for verdict in ("worse", "better"):
        moved = Counter(
            label for rows in cells for label, row in rows.items() if row["Verdict"] == verdict
        )
        sentences += [
            f"{label} is {verdict} in {counted(n, 'cell')}." for label, n in moved.items()
        ]
    return " ".join(sentences)


def print_cells(result: Json) -> None:
    grid = cell_grid(result)
    print(*(one_line(f"{side.upper()}: {result[side]}") for side in "ab"), "", sep="\n")
    print_table(
        {"Cell": cell["cell"]}
        | dict.fromkeys(grid.labels)
        | {label: f"{row['change']} {row['Verdict']}" for label, row in rows.items()}
        | {"State": ", ".join([cell["state"], *cell["marks"]])}
        for cell, rows in grid.cells
    )
    print("", f"{grid.headline} {grid.grounds}".rstrip(), grid.legend, sep="\n")
    for kind, texts in (("Note", result["notes"]), ("Warning", grid.warnings)):
        for text in texts:
            print(one_line(f"{kind}: {text}"))


def _marked(side: Json) -> str:
    """Return a run's accuracy on the paired questions, with its marks."""
    marks = f" ({', '.join(side['marks'])})" if side["marks"] else ""
    return percent(side["accuracy"]) + marks


def side_marks(pair: Json | None) -> list[str]:
    return [f"{s.upper()} is {mark}" for s in "ab" for mark in pair[s]["marks"]] if pair else []


def side_names(pair: Json) -> dict[str, str]:
    """Name each run by its location, without the folders that the two share."""
    a, b = (pair[side]["run"].split("/") for side in "ab")
    while len(a) > 1 and len(b) > 1 and a[0] == b[0]:
        a, b = a[1:], b[1:]
    return {"a": "/".join(a), "b": "/".join(b)}


def print_runs(result: Json) -> None:
    is_partial = any(0 < result["graded"] < result[side]["questions"] for side in "ab")
    accuracy = f"Vote accuracy on {result['graded']:,}" if is_partial else "Vote accuracy"
    print_table(
        {
            "": side.upper(),
            "Run": result[side]["run"],
            "Model": result[side]["model"],
            accuracy: _marked(result[side]),
            "Tokens used": count(result[side]["tokens_used"]),
        }
        for side in "ab"
    )
    print()
    if result["graded"]:
        verdict = "significant" if result["p_value"] < LEVEL else "not significant"
        print(
            f"B's vote gained {result['gained']:,} and lost {result['lost']:,} of "
            f"{counted(result['graded'], 'paired question')}: "
            f"{p_text(result['p_value'])}, {verdict} at 5%."
        )
    else:
        print(f"No question is graded in both runs. {result['changed_answers']:,} of ", end="")
        print(f"{result['paired']:,} answers changed.")
    if rows := metric_rows(result):
        print()
        print_table({key: row[key] for key in _COLUMNS} for row in rows)
    for note in result["notes"]:
        print(one_line(f"Note: {note}"))
    for warning in result["warnings"]:
        print(one_line(f"Warning: {warning}"))
    if result["settings"]:
        print()
        print_table(
            {"Setting": setting["key"]}
            | {s.upper(): clip(json.dumps(setting[s], ensure_ascii=False), 40) for s in "ab"}
            for setting in result["settings"]
        )
    flipped = lost_first(result["flipped"])
    if flipped:
        print()
        print_table(
            {
                "Flipped": flip["change"],
                "Id": clip(flip["question_id"], 40),
                "Gold": clip(short_gold(flip["gold"]), 16),
                "A": clip(flip["as_written_a"], 16),
                "B": clip(flip["as_written_b"], 16),
                "Question": clip(flip["question"], 40),
            }
            for flip in flipped[:SHOWN]
        )
    if len(flipped) > SHOWN:
        print(f"and {len(flipped) - SHOWN:,} more: --json lists them all.")
