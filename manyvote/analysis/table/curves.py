"""Each score against the training step: a chart for each metric and column."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...jobs.report import charts
from .layout import Layout, Row

_TONES = 8
"""The page has this many colours. Further lines take them again, with another dash."""


@dataclass
class Curve:
    label: str
    tone: str
    """Its CSS classes, which are the same in every chart."""
    points: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    curves: list[Curve]
    levels: list[Curve]
    """The rows without a step, such as the base model. Each has one point."""
    x: charts.Axis
    y: charts.Axis

    @property
    def has_band(self) -> bool:
        """Whether the chart draws the question interval. Several bands would hide one another."""
        return len(self.curves) == 1


def legend(layout: Layout) -> list[tuple[str, str]]:
    """Return each line's classes and label."""
    return [(curve.tone, curve.label) for curve in _curves(layout).values()]


def charts_of(layout: Layout, metric: str, columns: list[str]) -> Iterator[tuple[str, Chart]]:
    """Yield each column that has a score at some step, with its chart. All share the step axis."""
    steps = [row.step for row in layout.rows if row.step is not None]
    for column in columns if steps else ():
        curves = _curves(layout)
        for row in layout.rows:
            entry = row.entries[column]
            if (score := entry.scores[metric]).value is not None and entry.is_comparable:
                point = {"step": row.step, "accuracy": score.value, "interval": score.interval}
                curves[row.series].points.append(point | {"is_best": score.standing == "best"})
        drawn = [curve for curve in curves.values() if curve.points]
        lines = [curve for curve in drawn if curve.points[0]["step"] is not None]
        levels = [curve for curve in drawn if curve.points[0]["step"] is None]
        shown = [point["accuracy"] for curve in drawn for point in curve.points]
        if len(lines) == 1:
            shown += [end for point in lines[0].points for end in point["interval"]]
        if lines:
            yield column, Chart(lines, levels, charts.steps(steps), charts.shares(shown))


def _curves(layout: Layout) -> dict[str, Curve]:
    firsts: dict[str, Row] = {}
    for row in sorted(layout.rows, key=lambda row: row.step is None):
        firsts.setdefault(row.series, row)
    curves = {}
    for number, (series, row) in enumerate(firsts.items()):
        dash = "level" if row.step is None else f"round-{number // _TONES % 3}"
        curves[series] = Curve(row.series_label, f"series-{number % _TONES + 1} {dash}")
    return curves
