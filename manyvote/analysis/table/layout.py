"""The table: every row has a place for every benchmark, and says so where it has no score."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from ...jobs.answers import normalise_gold
from ...jobs.data.asked.choices import LETTERS
from ...jobs.errors import InputError
from ...jobs.formatting import clip, counted, setting
from ...jobs.runs.cells import Found, FoundCell
from ...jobs.spec.changes import changes
from ...jobs.store.contents.questions import GOLDS, golds_of
from ...jobs.store.run_folder import RunFolder, read_part
from ...jobs.store.storage.parquet import DamagedFileError
from ...jobs.terminal import one_line
from .labels import AVERAGE, CASE, REPEAT, column_of, row_of, row_settings, varying
from .metrics import RunScores, Score, macro_average

_LONGEST_VALUE, _LONGEST_ERROR = 40, 300
_COMPARED = ("prompt.", "sampling.", "answers.", "vote.", "stopping.")


@dataclass
class Entry:
    """One row's scores on one benchmark, by metric."""

    scores: dict[str, Score]
    cell: FoundCell | None = None
    questions: int | None = None
    question_set: bytes | None = None
    gold_set: bytes | None = None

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
        """Return a record for each row, benchmark and metric."""
        return [
            {
                "model": row.name,
                "benchmark": benchmark,
                "metric": metric,
                "value": score.value,
                "interval": score.interval and list(score.interval),
                "state": score.state,
                "marks": list(score.marks),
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
        """Say how many questions and samples stand behind each column."""
        for benchmark in self.benchmarks:
            entries = [e for row in self.rows if (e := row.entries[benchmark]).questions]
            questions, n = (
                " or ".join(f"{number:,}" for number in sorted({getattr(e, key) for e in entries}))
                for key in ("questions", "n")
            )
            if entries:
                noun = "question" if questions == "1" else "questions"
                yield f"{benchmark}: {questions} {noun}, n={n}"


def lay_out(found: Found, metrics: list[str]) -> Layout:
    benchmarks = list(dict.fromkeys(map(column_of, found.cells)))
    models = list(dict.fromkeys(cell.model for cell in found.cells))
    short, rows = _short_names(models), dict[Hashable, Row]()
    labelled = zip(found.cells, row_settings(found.cells), strict=True)
    for cell, shown in sorted(labelled, key=lambda pair: models.index(pair[0].model)):
        entries = {benchmark: _entry(None, metrics) for benchmark in benchmarks}
        row = Row(_named(cell.model, shown), _named(short[cell.model], shown), shown, entries)
        rows.setdefault(row_of(cell, shown), row).entries[column_of(cell)] = _entry(cell, metrics)
    ordered = list(rows.values())
    for benchmark in benchmarks:
        column = [row.entries[benchmark] for row in ordered]
        _withhold_stale(column)
        _note_other_questions(column)
        _note_other_golds(column)
        _note_other_settings(column, {key for row in ordered for key in row.settings})
    for row in ordered:
        _note_origins(row)
        means = {m: macro_average([e.scores[m] for e in row.entries.values()]) for m in metrics}
        row.entries[AVERAGE] = Entry(means)
    return Layout(ordered, benchmarks, metrics, found.notes)


def _entry(cell: FoundCell | None, metrics: Sequence[str]) -> Entry:
    if cell and cell.state == "finished":
        try:
            run = RunFolder(cell.folder)
            scores = RunScores(run)
            by_metric = {metric: scores.score(metric) for metric in metrics}
            return Entry(by_metric, cell, run.manifest.questions, *_digests(run))
        except (InputError, DamagedFileError, FileNotFoundError, ValueError, KeyError) as error:
            cell = replace(cell, state="failed", error=f"{cell.folder} cannot be read: {error}")
    why = clip(one_line(cell.error), _LONGEST_ERROR) if cell and cell.error else None
    score = Score(state=cell.state if cell else "missing", notes=(why,) if why else ())
    return Entry(dict.fromkeys(metrics, score), cell)


def _digests(run: RunFolder) -> tuple[bytes, bytes]:
    """Hash the questions, and their golds. The order of questions and of options plays no part."""
    asked, graded = [], []
    for part in run.manifest.parts:
        names = ["question", "question_id", "choices"]
        table = read_part(run, part, [*names, *GOLDS])
        columns = table.select(names).to_pydict().values()
        for text, key, options, golds in zip(*columns, golds_of(table), strict=True):
            asked.append(repr((text or key, sorted(options or ()))))
            meanings = {_meaning(run, gold, options) for gold in golds if gold}
            graded.append(asked[-1] + repr(sorted(meanings)))
    questions, golds = (hashlib.sha256("".join(sorted(x)).encode()) for x in (asked, graded))
    return questions.digest(), golds.digest()


def _meaning(run: RunFolder, gold: str, options: Sequence[str] | None) -> str:
    """Return a gold in its normal form, and an option by its text, which a shuffle keeps."""
    normal = normalise_gold(gold, run.manifest.answer_format.kind_for(options), options) or gold
    by_letter = dict(zip(LETTERS, options or (), strict=False))
    if all(letter in by_letter for letter in normal if letter.isalnum()):
        return repr(sorted(by_letter.get(letter, letter) for letter in normal))
    return normal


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


def _withhold_stale(column: list[Entry]) -> None:
    """Withhold a run that its sweep has dropped, if the sweep's golds have changed since."""
    runs = [(entry, entry.cell) for entry in column if entry.cell and entry.gold_set]
    current = {(e.question_set, e.gold_set) for e, cell in runs if not cell.is_unlisted}
    asked = {questions for questions, _ in current}
    for entry, cell in runs:
        if entry.question_set in asked and (entry.question_set, entry.gold_set) not in current:
            why = f"{cell.name} was graded by other golds than the sweep's cells, which omit it."
            entry.scores = dict.fromkeys(entry.scores, Score(state="stale", notes=(why,)))
            entry.gold_set = None


def _note_other_golds(column: list[Entry]) -> None:
    """Note each run whose golds are not those of most runs of the same questions."""
    graded = [
        e for e in column if e.gold_set and any(s.value is not None for s in e.scores.values())
    ]
    for entry in graded:
        alike = [other.gold_set for other in graded if other.question_set == entry.question_set]
        if 2 * alike.count(entry.gold_set) <= len(alike):
            entry.note("Not comparable: other runs of the same questions have other golds.")


def _note_other_settings(column: list[Entry], shown: set[str]) -> None:
    """Note each run that was asked or sampled otherwise than the first, unless its row says so."""
    if CASE in shown:
        return
    runs = [(e, e.cell.job) for e in column if e.cell and e.cell.job and e.questions]
    for entry, job in runs[1:]:
        differing = [
            f"{change.key}={clip(setting(change.new), _LONGEST_VALUE)}"
            for change in changes(runs[0][1], job)
            if change.key.startswith(_COMPARED) and change.key not in (*shown, "sampling.n")
        ]
        if differing:
            entry.note(f"Unlike the column's first run, it has {', '.join(differing)}.")


def _note_origins(row: Row) -> None:
    runs = [(e, e.cell) for e in row.entries.values() if e.cell and e.questions]
    weights = [(e, c.job.revision, c.job.lora_revision) for e, c in runs if c.job]
    if len({tuple(revisions) for _, *revisions in weights}) > 1:
        for entry, *revisions in weights:
            own = " + ".join(str(revision)[:20] for revision in revisions if revision)
            entry.note(f"The row mixes revisions of its model. This one is {own or 'unknown'}.")
    for entry, cell in runs:
        if cell.is_unlisted:
            entry.note("The sweep does not list this run, so running the sweep does not update it.")
        elif REPEAT in row.settings:
            entry.note(f"Another run of the same job, in {cell.name}.")


def _short_names(models: list[str | None]) -> dict[str | None, str | None]:
    """Shorten each folder to the last parts that tell it apart. A hub name stays whole."""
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
