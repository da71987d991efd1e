"""The table: every row has a place for every benchmark, and says so where it has no score."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from ...errors import InputError
from ...formatting import clip, counted, setting
from ...runs.run import Run
from ...store.parquet import DamagedFileError
from ...terminal import one_line
from .benchmarks import AVERAGE, varying
from .cell import Found, FoundCell
from .labels import CASE, REPEAT, row_of
from .metrics import RunScores, Score, macro_average

_LONGEST_VALUE, _LONGEST_ERROR = 40, 300


@dataclass
class Entry:
    """One row's scores on one benchmark, by metric."""

    scores: dict[str, Score]
    cell: FoundCell | None = None
    questions: int | None = None
    question_set: bytes | None = None

    @property
    def n(self) -> int | None:
        return self.cell.job.sampling.n if self.cell and self.cell.job else None

    def note(self, text: str) -> None:
        self.scores = {m: replace(s, notes=(*s.notes, text)) for m, s in self.scores.items()}


@dataclass
class Row:
    name: str
    """The model in full, and any settings: no other row has the same."""
    label: str
    """The same, with only as much of a path as tells it from the others."""
    settings: dict[str, Any]
    entries: dict[str, Entry] = field(default_factory=dict)
    """By benchmark, and last the average."""


@dataclass(frozen=True)
class Layout:
    rows: list[Row]
    benchmarks: list[str]
    metrics: list[str]
    notes: list[str]

    def records(self) -> list[dict[str, Any]]:
        """One for each row, benchmark and metric."""
        return [
            {
                "model": row.name,
                "benchmark": benchmark,
                "metric": metric,
                "value": score.value,
                "interval": score.interval and list(score.interval),
                "state": score.state,
                "notes": list(score.notes),
                "settings": row.settings,
                "questions": entry.questions,
                "n": entry.n,
                "run": entry.cell and str(entry.cell.folder),
            }
            for row in self.rows
            for benchmark, entry in row.entries.items()
            for metric, score in entry.scores.items()
        ]

    def sizes(self) -> Iterator[str]:
        """What stands behind each column."""
        for benchmark in self.benchmarks:
            entries = [e for row in self.rows if (e := row.entries[benchmark]).questions]
            questions, n = (
                " or ".join(f"{number:,}" for number in sorted({getattr(e, key) for e in entries}))
                for key in ("questions", "n")
            )
            if entries:
                yield f"{benchmark}: {questions} question{'s' * (questions != '1')}, n={n}"


def lay_out(found: Found, metrics: list[str]) -> Layout:
    benchmarks = list(dict.fromkeys(cell.benchmark for cell in found.cells))
    grouped: dict[Hashable, dict[str, FoundCell]] = defaultdict(dict)
    for cell in found.cells:
        grouped[row_of(cell)][cell.benchmark] = cell
    models = list(dict.fromkeys(cell.model for cell in found.cells))
    short, rows = _short_names(models), []
    for cells in grouped.values():
        first = next(iter(cells.values()))
        names = (_named(model, first.settings) for model in (first.model, short[first.model]))
        entries = {benchmark: _entry(cells.get(benchmark), metrics) for benchmark in benchmarks}
        rows.append(
            (models.index(first.model), Row(next(names), next(names), first.settings, entries))
        )
    ordered = [row for _, row in sorted(rows, key=lambda pair: pair[0])]
    for benchmark in benchmarks:
        _note_other_questions([row.entries[benchmark] for row in ordered])
    for row in ordered:
        _note_origins(row)
        means = {m: macro_average([e.scores[m] for e in row.entries.values()]) for m in metrics}
        row.entries[AVERAGE] = Entry(means)
    return Layout(ordered, benchmarks, metrics, found.notes)


def _entry(cell: FoundCell | None, metrics: Sequence[str]) -> Entry:
    if cell and cell.state == "finished":
        try:
            run = Run(cell.folder)
            scores = RunScores(run)
            by_metric = {metric: scores.score(metric) for metric in metrics}
            return Entry(by_metric, cell, run.manifest.questions, _question_set(run))
        except (InputError, DamagedFileError, FileNotFoundError, ValueError, KeyError) as error:
            cell = replace(cell, state="failed", error=f"{cell.folder} cannot be read: {error}")
    why = clip(one_line(cell.error), _LONGEST_ERROR) if cell and cell.error else None
    score = Score(state=cell.state if cell else "missing", notes=(why,) if why else ())
    return Entry(dict.fromkeys(metrics, score), cell)


def _question_set(run: Run) -> bytes:
    """Equal for the same questions in any order, with their options in any order."""
    columns = run.questions(["question", "question_id", "choices"]).to_pydict().values()
    asked = (
        repr((text or key, sorted(options or ())))
        for text, key, options in zip(*columns, strict=True)
    )
    return hashlib.sha256("".join(sorted(asked)).encode()).digest()


def _note_other_questions(column: list[Entry]) -> None:
    sets = Counter((entry.questions, entry.question_set) for entry in column if entry.questions)
    if len(sets) > 1:
        size, usual = max(sets, key=lambda key: (sets[key], key[0]))
        for entry in column:
            if entry.questions and entry.question_set != usual:
                entry.note(
                    f"Not comparable: its {counted(entry.questions, 'question')} are not the "
                    f"{size:,} of the column's other runs."
                )


def _note_origins(row: Row) -> None:
    runs = [(e, e.cell) for e in row.entries.values() if e.cell and e.questions]
    weights = [(e, c.job.revision, c.job.lora_revision) for e, c in runs if c.job]
    if len({tuple(revisions) for _, *revisions in weights}) > 1:
        for entry, *revisions in weights:
            own = " + ".join(str(revision)[:20] for revision in revisions if revision)
            entry.note(f"The row mixes revisions of its model. This one is {own or 'unknown'}.")
    for entry, cell in runs if REPEAT in row.settings else ():
        entry.note(f"Another run of the same job, in {cell.name}.")


def _short_names(models: list[str | None]) -> dict[str | None, str | None]:
    """A folder is known by its last parts. A hub name stays whole."""
    paths = {part for model in models for part in (model or "").split(" + ")}
    depths = {path: 1 for path in paths if path.startswith("/")}

    def short(path: str) -> str:
        return (
            str(PurePosixPath(*PurePosixPath(path).parts[-depths[path] :]))
            if path in depths
            else path
        )

    while longer := [
        path
        for shared in [varying((short(path), path) for path in paths)]
        for path, depth in depths.items()
        if short(path) in shared and depth < len(PurePosixPath(path).parts)
    ]:
        depths |= {path: depths[path] + 1 for path in longer}
    return {model: model and " + ".join(map(short, model.split(" + "))) for model in models}


def _named(model: str | None, settings: dict[str, Any]) -> str:
    def shown(key: str, value: Any) -> str:
        if len(text := setting(value)) > _LONGEST_VALUE or text != one_line(text):
            # Prompts often differ only near their end.
            digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]
            text = f"{one_line(text)[: _LONGEST_VALUE - 8]}...{digest}"
        return text if key == CASE else f"{key.removeprefix('sampling.')}={text}"

    labels = ", ".join(shown(*item) for item in settings.items())
    return f"{model or 'recorded'} ({labels})" if labels else model or "recorded"
