"""A source read to its end and checked, so that nothing is found wrong after a model loads."""

import itertools
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..interrupts import check_cancelled
from ..masking import without_secrets
from ..naming import natural
from ..spec.keys.callables import IN_MEMORY
from ..spec.sections.inputs import DataSpec
from . import names
from .asked.choices import GoldMeaning
from .asked.decimals import DecimalDoubt
from .asked.messages import Message
from .code.left_in_source import with_notes
from .code.published import with_published_columns
from .columns.keep import KeepColumns
from .columns.layout import PROMPT, Columns, Layout
from .columns.unused import about_turns, unused_columns
from .filtering import RowFilter
from .formats import foreign_logs
from .images.columns import ImageColumns
from .images.held import HeldImages
from .models import Models
from .question import Example, Question, read_id, read_question
from .recorded.samples import Recorded, number, read_recorded, recorded_layout
from .rows import MISSING, Reading, Row, characters, find, fold_name, get, head_of
from .shuffle import settled
from .sources import source_rows
from .spool import Spool, Stored

HEAD_ROWS = 100
LARGEST_UNUSED_ROW = 1 << 16
"""A run that does not need its rows still keeps those up to this size, as a later vote may."""
_MANY_REPEATS = 0.02
"""Published benchmarks repeat a few questions, which hardly narrows an interval."""


class Dataset:
    """A data set's questions, held on disk."""

    def __init__(self, reading: Reading) -> None:
        self.notes = reading.notes
        """Guesses and doubts, for the user to read."""
        self.warnings: list[str] = []
        """What may make a score wrong. A run's summary repeats them."""
        self.has_choices = self.has_rewards = self.has_messages = self.has_other_golds = False
        self.row_bytes = 0
        self.graded = 0
        """How many questions have gold."""
        self.examples: list[Example] = []
        self.kept = KeepColumns(reading)
        self._reading, self._spool, self._gold = reading, Spool(), GoldMeaning()
        self._decimals: dict[str, DecimalDoubt] = defaultdict(lambda: DecimalDoubt(reading.key))
        self._doubted_gold = False
        self._varying: set[str] = set()
        self._is_numbered = False

        first, rows = _open(reading)
        is_batch = foreign_logs.is_batch_output(first)
        own_filter, joined_filter = _split_filter(first, reading)
        row_filter = RowFilter(own_filter, reading)
        rows = row_filter.kept(rows)
        head = head_of(rows, HEAD_ROWS, lambda row: row.values)
        rows = itertools.chain(head, rows)
        columns = Columns(head, reading)
        self._recorded = (
            recorded_layout(columns, head[0].file, reading) if reading.recorded else None
        )
        taken = self._recorded.samples if self._recorded else ()
        self._gathers = bool(
            self._recorded and (self._recorded.one_a_row or reading.spec.id_pattern or is_batch)
        )
        # In a template, {two words} is a field only if a column has that name.
        reading.fields = tuple(n for n in reading.fields if " " not in n or columns.has(n))
        joins = reading.recorded and reading.spec.join
        self._joined = _joined(reading, joined_filter) if joins else None
        if self._joined:
            self.layout = Layout((), None, columns.pick_one("id", names.ID), ())
            self.kept = self._joined.kept
            self.warnings += self._joined.warnings
        else:
            self.layout = columns.layout(taken, self._gathers)
            self.warnings += unused_columns(columns, self.layout, reading)
            for note in about_turns(columns, self.layout, reading):
                reading.note(note)
        self.images: HeldImages = self._joined.images if self._joined else HeldImages()
        self._image_columns = (
            None if self._joined else ImageColumns(columns, self.layout, reading, taken)
        )
        self._recorded_columns = {fold_name(name.partition(".")[0]) for name in taken}
        if columns.guesses:
            guessed = (f"{reading.key}.{key}={name}" for key, name in columns.guesses.items())
            reading.note(f"Guessed {' '.join(guessed)}")
        self._models = Models(columns, taken, reading)
        if reading.model and self._models.columns and not self._models.choose(reading.model, head):
            self._models.choose(reading.model, _all_rows_again(reading))
        if own_filter and not self.layout.id and (self._gathers or self._models.columns):
            self._number_all_questions()
        self._read(rows, columns, taken)
        self._settle_past_the_limit(rows)
        self.warnings += row_filter.finish(rows)
        self.gold_as = self._gold.decide(reading)
        """What a number in gold has turned out to mean."""
        self.count = self._spool.count
        self.most_samples = self._spool.most_samples()
        """The longest list of recorded samples; 0 where there are none."""
        self.recorded_bytes = self._spool.sample_bytes()
        self._review(head[0].file)

    def __iter__(self) -> Iterator[tuple[int, str, Question]]:
        """Yield each question's row and id, and the question."""
        for row, question_id, question in self._spool.questions():
            yield row, question_id, self._settled(question, question_id)

    @property
    def gold_column(self) -> str | None:
        return self._joined.gold_column if self._joined else self.layout.gold

    def recorded(self, row: int) -> list[Recorded] | None:
        return self._spool.samples(row) if self._recorded else None

    def lookup(self, question_id: str, asker: Row) -> Question:
        if not (stored := self._spool.find(question_id)):
            raise asker.refuse(
                f"has the id {question_id!r}, and no question of data.join does. Check "
                "data.id and data.id_pattern; a file without ids numbers its rows from 0."
            )
        return self._settled(stored.question, question_id)

    def drops(self, question_id: str) -> bool:
        """Whether the id may be missing because of `data.filter`."""
        return bool(self._reading.spec.filter) and not self._spool.find(question_id)

    def _settled(self, question: Question, question_id: str) -> Question:
        if self._joined:  # the joined data set has settled its own questions
            return question
        return settled(question, question_id, self.gold_as, self.layout, self._reading.spec)

    def _number_all_questions(self) -> None:
        """Number recorded questions as a job without `data.filter` does."""
        self._is_numbered = True
        for row in _all_rows_again(self._reading):
            check_cancelled()
            with suppress(InputError):  # it is raised later, if the row is kept
                if self._models.pick(row, []) is not None:
                    self._position(row, self._question(row))

    def _question(self, row: Row) -> Question:
        if not self._image_columns:
            return read_question(row, self.layout, self._reading)
        return self.images.question(row, self.layout, self._image_columns, self._reading)

    def _position(self, row: Row, question: Question) -> int:
        """Return the place of a row's question among all of the source's, dropped ones too."""
        if not self._is_numbered:
            return self._spool.count + row.dropped_before
        return self._spool.number(_content(question) if self._gathers else row.file + row.place)

    def _read(self, rows: Iterator[Row], columns: Columns, taken: tuple[str, ...]) -> None:
        spec, layout, gathers = self._reading.spec, self.layout, self._gathers
        if gathers and not (layout.id or layout.question):
            raise InputError(
                "Cannot tell which samples answer the same question. "
                f"{columns.listing()} Set data.id or data.question."
            )
        # Rows of JSON need not all have the same keys, so these may still turn up.
        wanted = dict.fromkeys(self._reading.fields, PROMPT)
        wanted |= dict.fromkeys(() if self._joined else self.kept.named, "data.keep")
        unseen = {name: key for name, key in wanted.items() if not columns.has(name)}
        for row in rows:
            check_cancelled()
            if unseen:
                unseen = {n: key for n, key in unseen.items() if find(row.values, n) is MISSING}
            if not self._joined and columns.add_late(row):
                wider = columns.layout(taken, gathers)
                self.layout = replace(
                    self.layout, question=wider.question, system=wider.system, history=wider.history
                )
            self._take(row, gathers)
            if self._spool.count == spec.limit and not gathers:
                break
        for name, key in unseen.items():
            raise columns.missing(name, key)

    def _settle_past_the_limit(self, rows: Iterator[Row]) -> None:
        """Read on past `data.limit` until the golds show how they count options."""
        with suppress(InputError):  # a fault in such a row is not this job's
            while self._reading.spec.gold_as == "auto" and self._gold.is_in_doubt:
                if (row := next(rows, None)) is None:
                    break
                self._see_options(read_question(row, self.layout, self._reading), row)

    def _take(self, row: Row, gathers: bool) -> None:
        spec, layout = self._reading.spec, self.layout
        in_row = read_recorded(row, self._recorded, spec.decimal) if self._recorded else []
        if (samples := self._models.pick(row, in_row)) is None:
            return
        question = self._question(row)
        given = read_id(row, layout.id, self._reading.key) if layout.id else None
        if given:
            key = question_id = _cut_id(given, spec.id_pattern, row)
        else:
            question_id = str(self._position(row, question))
            key = _content(question) if gathers else question_id
        if self._joined and self._joined.drops(question_id):
            return
        stored = self._spool.find(key) if given or gathers else None
        if self._models.columns:
            first = stored.question if stored else question
            self._models.check(row, first.digest() or key, self._spool)
        if stored:
            self._check_repeat(stored, question, question_id, row, gathers)
            self._blank_what_varies(stored, row)
            self._drop_varying_system(stored, question)
        elif self._spool.count == spec.limit:
            self._see_options(question, row)
            return
        else:
            if self._joined:
                question = self._joined.lookup(question_id, row)
            else:
                question.keep, question.row_json = self._kept(row), self._as_json(row)
            self.row_bytes += len(question.row_json or "") + characters(question.keep)
            self._see(question, row)
            place = f"{row.file}, {row.place}" if self._reading.files > 1 else row.place
            self._spool.add(key, question_id, place, question)
        if self._recorded:
            self.has_rewards |= any(sample.reward is not None for sample in samples)
            index = get(row, self._recorded.sample_index)
            rank: float | str = natural(given or "") if spec.id_pattern else ""
            if index is not None:
                rank = number(index, row, "sample_index") or 0
                if stored and self._spool.has_rank(stored.row, rank):
                    raise row.refuse(
                        f"repeats {self._recorded.sample_index} {index} of its question, so one "
                        "sample might vote twice. Remove it, or set data.sample_index=false."
                    )
            self._spool.add_samples(stored.row if stored else self._spool.count - 1, rank, samples)

    def _kept(self, row: Row) -> dict[str, Any]:
        """Read the kept columns. Where a row is one sample, `*` leaves out the sample's column."""
        if self._joined or not self._reading.spec.keep:
            return {}
        return self.kept.read(row, self._recorded_columns if self._gathers else ())

    def _as_json(self, row: Row) -> str | None:
        reading = self._reading
        is_whole = reading.needs_tests or (reading.needs_rows and not reading.code)
        values = row.values if is_whole else with_notes(row, reading.spec)
        own = {k: v for k, v in values.items() if fold_name(k) not in self._recorded_columns}
        text = self.images.in_place_of_bytes(_ROW_ENCODER.encode(own))
        return text if reading.needs_rows or len(text) <= LARGEST_UNUSED_ROW else None

    def _check_repeat(
        self, stored: Stored, question: Question, question_id: str, row: Row, gathers: bool
    ) -> None:
        if not gathers:
            raise row.refuse(
                f"has the duplicate id {question_id!r} in {self.layout.id}, as {stored.place} "
                f"does. Make the ids unique, or set {self._reading.key}.id=false to number rows."
            )
        first = stored.question
        for what, key, earlier, now in (
            ("question", "id", first.text, question.text),
            ("conversation", "id", _dialogue(first), _dialogue(question)),
            ("image", "id", " ".join(first.images), " ".join(question.images) or None),
            ("gold", "gold", first.gold, question.gold),
        ):
            if now is not None and earlier != now and _plain(earlier) != _plain(now):
                raise row.refuse(
                    f"is a sample for the same question as {stored.place}, but has another {what}. "
                    f"Make them agree, or set data.{key} to the right column."
                )

    def _blank_what_varies(self, stored: Stored, row: Row) -> None:
        """Blank a kept column that differs between a question's samples."""
        kept = stored.question.keep
        for name, value in self._kept(row).items():
            if None not in (value, kept.get(name)) and value != kept[name] and value == value:
                kept[name] = None
                self._varying.add(name)
                self._spool.replace(stored.row, stored.question)

    def _drop_varying_system(self, stored: Stored, question: Question) -> None:
        """Drop the system message of a question whose samples were asked under several."""
        first = stored.question
        if question.turns and question.turns != first.turns:
            first.earlier = _without_system(first.earlier)
            first.messages = first.messages and _without_system(first.messages)
            self._spool.replace(stored.row, first)
            self._reading.note(
                "Some questions' samples have different system messages, so none is stored."
            )

    def _see(self, question: Question, row: Row) -> None:
        self.has_choices |= bool(question.choices)
        self.has_messages |= bool(question.messages)
        self.has_other_golds |= bool(question.other_golds)
        if not self._recorded:  # recorded samples need no images
            self.images.count_fault(question, row)
        if (gold := question.gold) is None:
            return
        self.graded += 1
        if gold.lower() in ("nan", "n/a", "null") and not self._doubted_gold:
            self._doubted_gold = True
            self._reading.note(
                f"{row.file}, {row.place}, has the gold {gold}, which is graded as it is. "
                "Leave it empty if the question has no gold."
            )
        self._see_options(question, row)
        if row.from_table and not (question.choices or self._reading.spec.decimal):
            fields = {name: get(row, name) for name in self.layout.gold_fields}
            for name, text in (fields or {"": gold}).items():
                if text:
                    self._decimals[name].see(text, row)

    def _see_options(self, question: Question, row: Row) -> None:
        if question.gold and question.choices and not self._joined:  # a join settles its own golds
            for gold in (question.gold, *question.other_golds):
                self._gold.see(gold, question.choices, row, get(row, self.layout.gold))

    def _review(self, file: str) -> None:
        reading, count = self._reading, self.count
        for doubt in self._decimals.values():
            doubt.settle()
        if not count and reading.spec.filter:
            raise InputError(
                f"{file} has no sample for the questions that data.filter keeps. Correct "
                "data.filter, or check model and data.id."
            )
        if self._recorded and not self.most_samples:
            raise InputError(f"{file} holds no samples: every list is empty. Check data.samples.")
        if self._recorded and self.most_samples == 1 and count > 1:
            reading.note(
                "Every question has one sample, so there is nothing to vote on. Samples that share "
                r"data.id are gathered; data.id_pattern='(.+)-\d+' reads q7-0 and q7-1 as q7."
            )
        self.warnings += self._models.warnings()
        if not self._recorded:
            self.warnings += self.images.warnings()
        self._review_repeats()
        if self._varying:
            self.warnings.append(
                f"data.keep names {', '.join(sorted(self._varying))}, which differs between the "
                "samples of one question, and is left empty there. To compare its values, vote on "
                "the samples of each apart."
            )
        if self._recorded and (self.layout.wrong_choices or reading.spec.shuffle_choices):
            self.warnings.append(
                "The options are shuffled here, so a recorded letter is graded rightly only if "
                "its sample was drawn with the same ids and data.shuffle_seed."
            )
        if reading.graded_otherwise:
            return
        if not self.graded and reading.spec.gold is not False:
            reading.note("No gold (data.gold), so the run reports agreement, not accuracy.")
        elif 0 < self.graded < count:
            reading.note(
                f"{count - self.graded:,} of {count:,} questions have no gold to grade by."
            )

    def _review_repeats(self) -> None:
        repeats, count = self._spool.repeats(), self.count
        distinct = f"Only {count - repeats:,} of the {count:,} questions are distinct"
        if repeats >= _MANY_REPEATS * count:
            fix = "give each question one row" if self._recorded else "raise sampling.n instead"
            self.warnings.append(
                f"{distinct}. Each repeat counts as a question of its own, so intervals will be "
                f"too narrow. Remove the repeats, and {fix}."
            )
        elif repeats:
            self._reading.note(f"{distinct}.")


def _without_system(turns: list[Message]) -> list[Message]:
    return [turn for turn in turns if turn["role"] != "system"]


def _content(question: Question) -> str:
    return f"{question.text}{question.choices}{question.turns}{question.images}"


def _dialogue(question: Question) -> str | None:
    turns = _without_system(question.turns)
    return json.dumps(turns) if turns else None


def _plain(text: str | None) -> str | None:
    """Remove what two people may type differently: full-width forms, outer spaces and `.0`."""
    return text and re.sub(r"(?<=\d)\.0+$", "", unicodedata.normalize("NFKC", text).strip())


def _open(reading: Reading) -> tuple[Row, Iterator[Row]]:
    """Return the first row as its file has it, and all rows."""
    rows: Iterator[Row] = filter(_is_filled, source_rows(reading))
    first = next(rows, None)
    if first is None:
        source = without_secrets(reading.spec.source).partition("?")[0]
        if source.startswith(IN_MEMORY):
            raise InputError("data is empty: it has no questions. Check what was passed.")
        raise InputError(
            f"{source} is empty: it has no questions. Check the file, or {reading.key}.source."
        )
    rows = itertools.chain([first], rows)
    if reading.recorded and not reading.spec.samples:
        if foreign_logs.is_harness_log(first):
            rows = foreign_logs.harness_rows(rows, reading)
        elif foreign_logs.is_batch_output(first):
            rows = foreign_logs.batch_rows(rows, reading)
    return first, with_published_columns(rows, reading)


def _all_rows_again(reading: Reading) -> Iterator[Row]:
    is_pipe = Path(reading.spec.source).is_fifo()  # which can be read only once
    return iter(()) if is_pipe else _open(reading)[1]


def _split_filter(first: Row, reading: Reading) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the conditions on the source's own columns, and those on `data.join`'s."""
    conditions = reading.spec.filter
    if not (reading.recorded and reading.spec.join):
        return conditions, {}
    own = {name: c for name, c in conditions.items() if find(first.values, name) is not MISSING}
    return own, {name: c for name, c in conditions.items() if name not in own}


def _joined(reading: Reading, conditions: dict[str, Any]) -> Dataset:
    about_questions = {
        "config",
        "split",
        "revision",
        "question",
        "gold",
        "choices",
        "wrong_choices",
        "shuffle_choices",
        "shuffle_seed",
        "keep",
        "images",
        "fetch_images",
        "tests",
        "gold_as",
        "decimal",
    }
    spec = DataSpec(
        source=reading.spec.join or "",
        filter=conditions,
        **reading.spec.model_dump(include=about_questions),
    )
    own: dict[str, Any] = {"files": 1, "prints_lists": False, "column_types": {}}
    return Dataset(replace(reading, spec=spec, recorded=False, **own))


def _unless_binary(value: object) -> str | None:
    return None if isinstance(value, bytes) else str(value)


_ROW_ENCODER = json.JSONEncoder(skipkeys=True, default=_unless_binary)


def _is_filled(row: Row) -> bool:
    return any(value is not None and value != "" for value in row.values.values())


def _cut_id(given: str, pattern: str | None, row: Row) -> str:
    if not pattern:
        return given
    if not (found := re.search(pattern, given)) or not found[1]:
        raise row.refuse(f"has the id {given!r}, which data.id_pattern does not match. Correct it.")
    return found[1]
