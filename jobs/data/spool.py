"""Questions on disk between reading and use, so that memory does not grow with the data.

A private SQLite file finds duplicate ids, gathers a question's samples from anywhere in a source,
and vanishes with the process.
"""

import operator
import pickle
import sqlite3
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import ManyvoteError
from .question import Question
from .recorded.samples import Recorded

_FIELDS_OF = operator.attrgetter(*Question.__slots__)


class Stored(NamedTuple):
    row: int
    place: str
    question: Question


def _packed(question: Question) -> bytes:
    return pickle.dumps(_FIELDS_OF(question))


class Spool:
    def __init__(self) -> None:
        self.count = 0
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(
            """
            pragma journal_mode = off;
            create table questions (
                row integer primary key, key text unique, id, place, question, digest
            );
            create table models (question text primary key, model);
            create table numbers (key text primary key);
            create table samples (row integer, rank, count, samples);
            create index in_order on samples (row, rank);
            """
        )

    def find(self, key: str) -> Stored | None:
        query = "select row, place, question from questions where key = ?"
        found = self._db.execute(query, (key,)).fetchone()
        return Stored(found[0], found[1], Question(*pickle.loads(found[2]))) if found else None

    def add(self, key: str, question_id: str, place: str, question: Question) -> None:
        values = (self.count, key, question_id, ascii(place)[1:-1], _packed(question))
        self._insert("questions", (*values, question.digest()))
        self.count += 1

    def replace(self, row: int, question: Question) -> None:
        self._db.execute(
            "update questions set question = ? where row = ?", (_packed(question), row)
        )

    def add_samples(self, row: int, rank: float | str, samples: list[Recorded]) -> None:
        self._insert("samples", (row, rank, len(samples), pickle.dumps(list(map(tuple, samples)))))

    def _insert(self, table: str, values: tuple[Any, ...]) -> None:
        try:
            self._db.execute(f"insert into {table} values ({','.join('?' * len(values))})", values)
        except sqlite3.OperationalError as error:
            raise ManyvoteError(
                f"Cannot hold the questions in a temporary file: {error}. "
                "Free some space, or set TMPDIR to a folder that has it."
            ) from None

    def questions(self) -> Iterator[tuple[int, str, Question]]:
        query = "select row, id, question from questions order by row"
        for row, question_id, packed in self._db.execute(query):
            yield row, question_id, Question(*pickle.loads(packed))

    def repeats(self) -> int:
        """Count the questions that ask what an earlier one asks."""
        query = "select count(digest) - count(distinct digest) from questions"
        return int(self._db.execute(query).fetchone()[0])

    def first_model(self, question: str, model: str) -> str:
        """Return the first model that was given for `question`, which may be this one."""
        query = "select model from models where question = ?"
        if found := self._db.execute(query, (question,)).fetchone():
            return str(found[0])
        self._insert("models", (question, model))
        return model

    def number(self, key: str) -> int:
        """Return the key's number. Keys are numbered from 0, in the order that they first come."""
        if found := self._db.execute("select rowid from numbers where key = ?", (key,)).fetchone():
            return int(found[0]) - 1
        self._insert("numbers", (key,))
        return self.number(key)

    def samples(self, row: int) -> list[Recorded]:
        query = "select samples from samples where row = ? order by rank, rowid"
        found = self._db.execute(query, (row,))
        return [Recorded(*sample) for (packed,) in found for sample in pickle.loads(packed)]

    def has_rank(self, row: int, rank: float) -> bool:
        query = "select 1 from samples where row = ? and rank = ?"
        return bool(self._db.execute(query, (row, rank)).fetchone())

    def sample_bytes(self) -> int:
        return int(self._db.execute("select total(length(samples)) from samples").fetchone()[0])

    def most_samples(self) -> int:
        query = "select max(total) from (select sum(count) as total from samples group by row)"
        return int(self._db.execute(query).fetchone()[0] or 0)
