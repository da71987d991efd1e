"""The table: every row has a place for every benchmark, and says so where it has no score."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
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
from .names import LONGEST_VALUE, named, short_names, step_and_series
from .standing import with_standings

_LONGEST_ERROR = 300
_COMPARED = ("prompt.", "sampling.", "answers.", "vote.", "stopping.")


@dataclass
class Entry:
    """One row's scores on one benchmark, by metric."""

    scores: dict[str, Score]
    cell: FoundCell | None = None
    questions: int | None = None
    question_set: bytes | None = None
    gold_set: bytes | None = None
    is_comparable: bool = True
    """Whether it has the questions and golds of its column's other runs."""

    @property
    def n(self) -> int | None:
        return self.cell.job.sampling.n if self.cell and self.cell.job else None

    def note(self, text: str) -> None:
        self.scores = {m: replace(s, notes=(*s.notes, text)) for m, s in self.scores.items()}

    def set_apart(self, why: str) -> None:
        """Keep the scores, but compare them with no others."""
        self.note(f"Not comparable: {why}")
        self.is_comparable = False
        self.scores = {metric: replace(score, grades=()) for metric, score in self.scores.items()}


@dataclass
class Row:
    name: str
    """The model in full, and any settings: no other row has the same."""
    label: str
    """The name, with each path cut to as much as tells it from the others."""
    settings: dict[str, Any]
    step: int | None
    series: str
    """The name that it shares with the other steps of its training, or else its own."""
    series_label: str
    entries: dict[str, Entry] = field(default_factory=dict)
    """The entries by benchmark. The last one is the average."""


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
                "rerun_range": score.rerun,
                "standing": score.standing,
                "p_value": score.p_value,
                "step": row.step,
            }
            for row in self.rows
            for benchmark, entry in row.entries.items()
            for metric, score in entry.scores.items()
        ]


def lay_out(found: Found, metrics: list[str]) -> Layout:
    benchmarks = list(dict.fromkeys(map(column_of, found.cells)))
    ordered = _rows(found.cells, benchmarks, metrics)
    for benchmark in benchmarks:
        column = [row.entries[benchmark] for row in ordered]
        _withhold_stale(column)
        _note_other_questions(column)
        _note_other_golds(column)
        _note_other_settings(column, {key for row in ordered for key in row.settings})
    for row in ordered:
        _note_origins(row)
        means = {m: macro_average([e.scores[m] for e in row.entries.values()]) for m in metrics}
        is_comparable = all(entry.is_comparable for entry in row.entries.values())
        row.entries[AVERAGE] = Entry(means, is_comparable=is_comparable)
    for name, metric in itertools.product([*benchmarks, AVERAGE], metrics):
        scores = [row.entries[name].scores for row in ordered]
        for own, ranked in zip(scores, with_standings([s[metric] for s in scores]), strict=True):
            own[metric] = replace(ranked, grades=())  # a table that is kept holds no samples
    return Layout(ordered, benchmarks, metrics, found.notes)


def _rows(cells: list[FoundCell], benchmarks: list[str], metrics: list[str]) -> list[Row]:
    models = list(dict.fromkeys(cell.model for cell in cells))
    short, rows = short_names(models), dict[Hashable, Row]()
    runs = Counter(map(column_of, cells))
    labelled = zip(cells, row_settings(cells), strict=True)
    for cell, shown in sorted(labelled, key=lambda pair: models.index(pair[0].model)):
        row = Row(
            named(cell.model, shown),
            named(short[cell.model], shown),
            shown,
            *step_and_series(cell.model, shown),
            step_and_series(short[cell.model], shown)[1],
            {benchmark: _entry(None, metrics) for benchmark in benchmarks},
        )
        entry = _entry(cell, metrics, has_rivals=runs[column_of(cell)] > 1)
        rows.setdefault(row_of(cell, shown), row).entries[column_of(cell)] = entry
    return _by_step(list(rows.values()))


def _by_step(rows: list[Row]) -> list[Row]:
    """Put each training's checkpoints together, in the order of their steps.

    Unless some training has two steps, a number in a name may be anything, and no row has a step.
    """
    if not varying((row.series, row.step) for row in rows):
        return [replace(row, step=None) for row in rows]
    series = list(dict.fromkeys(row.series for row in rows))
    return sorted(rows, key=lambda row: (series.index(row.series), row.step or 0))


def _entry(cell: FoundCell | None, metrics: Sequence[str], has_rivals: bool = False) -> Entry:
    if cell and cell.state == "finished":
        try:
            run = RunFolder(cell.folder)
            scores = RunScores(run)
            question_set, gold_set, order = _digests(run)
            by_metric = {metric: scores.score(metric) for metric in metrics}
            for metric, score in by_metric.items():
                wanted = has_rivals and score.value is not None
                if wanted and (grades := scores.grades(metric)) is not None:
                    by_metric[metric] = replace(score, grades=(grades[order],))
            return Entry(by_metric, cell, run.manifest.questions, question_set, gold_set)
        except (InputError, DamagedFileError, FileNotFoundError, ValueError, KeyError) as error:
            cell = replace(cell, state="failed", error=f"{cell.folder} cannot be read: {error}")
    why = clip(one_line(cell.error), _LONGEST_ERROR) if cell and cell.error else None
    score = Score(state=cell.state if cell else "missing", notes=(why,) if why else ())
    return Entry(dict.fromkeys(metrics, score), cell)


def _digests(run: RunFolder) -> tuple[bytes, bytes, list[int]]:
    """Hash the questions, and their golds. The order of questions and of options plays no part.

    Also return the rows in an order that pairs them with those of any run of equal hashes.
    """
    asked, graded, ids = [], [], []
    for part in run.manifest.parts:
        names = ["question", "question_id", "choices", "prompt_images"]
        table = read_part(run, part, [*names, *GOLDS])
        columns = table.select(names).to_pydict().values()
        for text, key, options, images, golds in zip(*columns, golds_of(table), strict=True):
            asked.append(repr((text or key, sorted(options or ()), sorted(images or ()))))
            meanings = {_meaning(run, gold, options) for gold in golds if gold}
            graded.append(asked[-1] + repr(sorted(meanings)))
            ids.append(key)
    questions, golds = (hashlib.sha256("".join(sorted(x)).encode()) for x in (asked, graded))
    order = sorted(range(len(graded)), key=lambda row: (graded[row], ids[row]))
    return questions.digest(), golds.digest(), order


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
        current = {e.question_set for e in column if e.cell and not e.cell.is_deleted}
        size, usual = max(sets, key=lambda key: (key[1] in current, sets[key], key[0]))
        for entry in column:
            if entry.questions and entry.question_set != usual:
                entry.set_apart(
                    f"its {counted(entry.questions, 'question')} are not the {size:,} of the "
                    "column's other runs."
                )


def _withhold_stale(column: list[Entry]) -> None:
    """Withhold a run that its sweep has dropped, if the sweep's golds have changed since."""
    runs = [(entry, entry.cell) for entry in column if entry.cell and entry.gold_set]
    current = {(e.question_set, e.gold_set) for e, c in runs if not (c.is_unlisted or c.is_deleted)}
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
    asked = Counter(entry.question_set for entry in graded)
    alike = Counter(entry.gold_set for entry in graded)
    for entry in graded:
        if 2 * alike[entry.gold_set] <= asked[entry.question_set]:
            entry.set_apart("other runs of the same questions have other golds.")


def _note_other_settings(column: list[Entry], shown: set[str]) -> None:
    """Note the settings in which each run differs from the first, unless its row shows them."""
    if CASE in shown:
        return
    runs = [(e, e.cell.job) for e in column if e.cell and e.cell.job and e.questions]
    for entry, job in runs[1:]:
        differing = [
            f"{change.key}={clip(setting(change.new), LONGEST_VALUE)}"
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
        if cell.is_deleted:
            entry.note("Its checkpoint is gone or no longer listed, so this is its last score.")
            if cell.error:
                why = clip(one_line(cell.error), _LONGEST_ERROR)
                entry.note(f"The latest attempt failed: {why}")
        elif cell.is_unlisted:
            entry.note("The sweep does not list this run, so running the sweep does not update it.")
        elif REPEAT in row.settings:
            entry.note(f"Another run of the same job, in {cell.name}.")
