"""A table of runs in each format. Names and messages stay text in all of them."""

import csv
import io
import itertools
import json
import re
import string
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...jobs.formatting import percent, plus_minus
from ...jobs.report.page import render, report_link
from ...jobs.store.storage.folder import Folder
from ...jobs.terminal import grid_lines, one_line
from ..export.writers import inert
from . import curves
from .labels import AVERAGE
from .layout import Entry, Layout
from .legend import explanations, metric_label
from .metrics import Score

_LATEX = {char: f"\\{char}" for char in "#$%&_{}"} | {char: f"{{{char}}}" for char in "[]*`"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}'}
# pdfLaTeX stops at a character that its fonts lack, and XeLaTeX and LuaLaTeX do not.
_BEYOND_PDFLATEX = re.compile(r"[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]+")
_UNICODE_TEXT = r"\providecommand{\unicodetext}[2]{\ifdefined\Umathcode#1\else#2\fi}"


class Shown(NamedTuple):
    """A score as people read it."""

    score: Score
    text: str
    interval: str
    rerun: str
    letters: str
    entry: Entry


class View:
    """What the formats for people share: a block of lines for each metric, and lettered notes."""

    def __init__(self, layout: Layout, intervals: bool = True) -> None:
        self.layout, self._intervals = layout, intervals
        averaged = len(layout.benchmarks) > 1
        self.columns = [*layout.benchmarks, AVERAGE] if averaged else layout.benchmarks
        self.heads = ["Model", "Metric", *layout.benchmarks, *(["Average"] if averaged else [])]
        self.footnotes: dict[str, str] = {}
        self._letters = (
            "".join(letters)
            for size in itertools.count(1)
            for letters in itertools.product(string.ascii_lowercase, repeat=size)
        )
        self.blocks = {
            metric: [
                (row, [self._shown(row.entries[column], metric) for column in self.columns])
                for row in layout.rows
            ]
            for metric in layout.metrics
        }
        self._scores = [
            s for r in layout.rows for c in self.columns for s in r.entries[c].scores.values()
        ]
        self.is_ranked = any(score.standing for score in self._scores)

    def _shown(self, entry: Entry, metric: str) -> Shown:
        score = entry.scores[metric]
        for note in score.notes:
            self.footnotes[note] = self.footnotes.get(note) or next(self._letters)
        ends = score.interval if self._intervals else None
        rerun = score.rerun if self._intervals else None
        letters = ",".join(sorted(map(self.footnotes.__getitem__, score.notes)))
        return Shown(
            score,
            score.state if score.value is None else percent(score.value).removesuffix("%"),
            f"[{100 * ends[0]:.1f}, {100 * ends[1]:.1f}]" if ends else "",
            "" if rerun is None else f"rerun {plus_minus(rerun)}",
            f"({letters})" if letters else "",
            entry,
        )

    def lines(
        self, metric: str, escape: Callable[[str], str], cell: Callable[[Shown], str]
    ) -> list[list[str]]:
        return [
            [escape(row.label), escape(metric_label(metric)), *map(cell, shown)]
            for row, shown in self.blocks[metric]
        ]

    def notes(self, best: str, close: str, interval: str = "In brackets") -> Iterator[str]:
        """Yield what stands under the table. The arguments say how a format shows each thing."""
        shown_as = interval if self._intervals else None
        yield from explanations(self.layout, self._scores, best, close, shown_as)
        yield from (f"({letter}) {note}" for note, letter in self.footnotes.items())
        yield from self.layout.notes


def _marked(shown: Shown, text: str, best: str, close: str, other: str = "{}") -> str:
    """Put a score's text into the pattern for its standing."""
    patterns = {"best": best, "close": close}
    return patterns.get(shown.score.standing or "", other).format(text)


def _plain(shown: Shown) -> str:
    parts = shown.text, shown.interval, shown.rerun, *shown.score.marks, shown.letters
    return " ".join(filter(None, parts))


def as_text(view: View) -> str:
    def cell(shown: Shown) -> str:
        if shown.score.value is None:
            return _plain(shown)
        return _plain(shown._replace(text=_marked(shown, shown.text.rjust(5), "{}*", "{}~", "{} ")))

    lines = [line for metric in view.blocks for line in view.lines(metric, one_line, cell)]
    grid = grid_lines([list(map(one_line, view.heads)), *lines])
    return "\n".join([*grid, "", *map(one_line, view.notes("*", "~"))])


def _markdown(text: str) -> str:
    # An underscore inside a word is no markup, and most names have one.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", one_line(text))


def as_markdown(view: View) -> str:
    def cell(shown: Shown) -> str:
        marked = shown._replace(text=_marked(shown, shown.text, "**{}**", "*{}*"))
        return _plain(marked).replace("<", r"\<").replace(">", r"\>")

    lines = [list(map(_markdown, view.heads)), ["---", "---", *["---:"] * len(view.columns)]]
    lines += [line for metric in view.blocks for line in view.lines(metric, _markdown, cell)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join([table, *map(_markdown, view.notes("Bold", "Italic"))])


def _latex(text: str) -> str:
    def foreign(found: re.Match[str]) -> str:
        codes = " ".join(f"U+{ord(char):04X}" for char in found[0])
        return rf"\unicodetext{{{found[0]}}}{{{codes}}}"

    escaped = one_line(text).replace("…", "...").translate(str.maketrans(_LATEX))
    escaped = re.sub("-(?=-)", "-{}", escaped).replace("±", r"$\pm$")
    return _BEYOND_PDFLATEX.sub(foreign, escaped)


def as_latex(view: View) -> str:
    """Return a `tabular` and its notes, which need no package."""

    def cell(shown: Shown) -> str:
        text = _marked(shown, _latex(shown.text), r"\textbf{{{}}}", r"\underline{{{}}}")
        value, ends = shown.score.value, shown.score.interval
        if shown.interval and value is not None and ends:
            text += f"$^{{+{100 * (ends[1] - value):.1f}}}_{{-{100 * (value - ends[0]):.1f}}}$"
        small = [shown.rerun] if shown.rerun else []
        small += [part for mark in shown.score.marks for part in re.split(r" (?=\d)", mark)]
        lines = [rf"{{\scriptsize {_latex(line)}}}" for line in small]
        text += rf"\,{{\scriptsize {shown.letters}}}" if shown.letters else ""
        if not lines:
            return text
        # On one line, a table of four benchmarks would be wider than the page.
        stacked = r"\\[-1ex]".join([text, *lines])
        return r"\begin{tabular}[t]{@{}r@{}}" + stacked + r"\end{tabular}"

    lines = [r"{\renewcommand{\arraystretch}{1.3}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(view.columns)}}}", r"\hline"]
    for metric in view.blocks:
        heads = [rf"\textit{{{_latex(metric_label(metric))}}}", *map(_latex, view.heads[2:])]
        rows = [[label, *cells] for label, _, *cells in view.lines(metric, _latex, cell)]
        for block in ([heads], rows):
            lines += [*(rf"{' & '.join(line)} \\" for line in block), r"\hline"]
    lines += [r"\end{tabular}}", r"\par\smallskip{\footnotesize"]
    notes = view.notes("Bold", "Underlined", "Raised and lowered")
    lines += [*(rf"\noindent {_latex(note)}\par" for note in notes), "}"]
    text = "\n".join(lines)
    return f"{_UNICODE_TEXT}\n{text}" if r"\unicodetext" in text else text


def as_csv(view: View) -> str:
    """Return unrounded values from 0 to 1, the intervals' ends, the notes, and then the rest."""
    columns, text = [*view.layout.benchmarks, AVERAGE], io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    ends = [f"{column} {end}" for column in columns for end in ("low", "high")]
    rest = [f"{column} {name}" for name in ("rerun range", "standing") for column in columns]
    lines: list[list[object]] = [["model", "metric", *columns, *ends, "notes", *rest, "step"]]
    for metric, row in itertools.product(view.layout.metrics, view.layout.rows):
        scores = [row.entries[column].scores[metric] for column in columns]
        notes = (
            f"{column}: {note}"
            for column, score in zip(columns[:-1], scores, strict=False)
            for note in (*(f"{mark}." for mark in score.marks), *score.notes)
        )
        values = (score.state if score.value is None else score.value for score in scores)
        limits = (end for score in scores for end in score.interval or (None, None))
        own = [*(score.rerun for score in scores), *(score.standing for score in scores), row.step]
        lines.append([row.name, metric, *values, *limits, " ".join(notes), *own])
    writer.writerows(
        [inert(one_line(v)) if isinstance(v, str) else v for v in line] for line in lines
    )
    return text.getvalue().removesuffix("\n")


def as_json(view: View) -> str:
    content = {"rows": view.layout.records(), "notes": view.layout.notes}
    return json.dumps(content, indent=2, allow_nan=False)


def as_page(view: View, home: Folder | None = None, name: str | None = None) -> str:
    """Return the page that will be the file `name` in the folder `home`, if those are known."""
    entries = (entry for row in view.layout.rows for entry in row.entries.values())
    links = {id(e): report_link(e.cell.folder, home, name) if e.cell else None for e in entries}
    values = {"view": view, "label": metric_label, "curves": curves, "link": lambda e: links[id(e)]}
    return "".join(render("table.html", ["table.css", "table.js"], **values))


def as_fragment(view: View) -> str:
    """Return the table's HTML for a notebook, which brings its own style."""
    return "".join(
        render("table_alone.html", [], view=view, label=metric_label, link=lambda _: None)
    )


FORMATS: dict[str, Callable[[View], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
    "json": as_json,
    "html": as_page,
}
