"""The `scores/NAME/` tables: a row for each distinct piece of work, found by a hash of its inputs.

Files are written whole and never changed. A file's name gives its settings and its range of rows.
"""

import time
import uuid
from array import array
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..schemas import STORED_SCORES
from ..storage.folder import Folder
from ..storage.on_disk import DiskDict
from ..storage.parquet import DamagedFileError, read_table, write_table

NO_SCORE = ("unreadable", "failed")
_FAILED = "-failed.parquet"
_LONG_OUTPUTS_PER_FILE = 512
_WORTH = {"failed": 0, "unreadable": 1, "cut": 2, "scored": 2}
"""Ranks the tries at one piece of work. The best counts, and the latest breaks a tie."""


@dataclass(frozen=True, slots=True)
class Score:
    value: float | None = None
    output: str | None = None
    """A function's text, a program's result, a judge's reply, or why it failed."""
    status: Literal["scored", "cut", "unreadable", "failed"] = "scored"
    """`cut`: scored on a part of the reply. `unreadable` and `failed` are tried again."""
    vector: Sequence[float] | None = None
    prompt_tokens: int = 0
    generated_tokens: int = 0


class Place(NamedTuple):
    row: int
    sample_index: int | None
    """The first sample that needed the score. None for one that an ensemble took from a member."""
    key: str


@dataclass(frozen=True)
class ScoreTable:
    folder: Folder
    name: str
    settings: str
    has_long_outputs: bool = False
    """Its outputs are a model's replies, which are too long to hold a part's in memory."""

    def new_mapping(self) -> MutableMapping[Any, Score]:
        return DiskDict() if self.has_long_outputs else {}

    def files(self, rows: range | None = None) -> Iterator[str]:
        for path in self.folder.files(f"scores/{self.name}", ".parquet"):
            settings, *span = path.rpartition("/")[2].split("-")[:3]
            if settings == self.settings and (
                rows is None or (int(span[0]) < rows.stop and int(span[1]) >= rows.start)
            ):
                yield path

    def read(self, rows: range) -> Mapping[tuple[int, str], Score]:
        """Return the scores of `rows`, by row and key.

        The scores in a damaged file count as missing, and are worked out again.
        """
        found = self.new_mapping()
        for path in sorted(
            self.files(rows), key=lambda path: path.rpartition("/")[2].split("-")[3]
        ):
            with suppress(DamagedFileError):
                table = read_table(self.folder, path)
                table = table.filter(pc.is_in(table["row"], pa.array(rows, pa.int64())))
                others = table.drop_columns("vector").to_pylist()
                for stored, vector in zip(others, table["vector"], strict=True):
                    # As Python's floats, a vector would take four times the memory.
                    stored["vector"] = array("d", vector.as_py()) if vector.is_valid else None
                    score = Score(**{name: stored[name] for name in Score.__slots__})
                    place = stored["row"], stored["key"]
                    if place not in found or _WORTH[score.status] >= _WORTH[found[place].status]:
                        found[place] = score
        return found

    def has_any_score(self) -> bool:
        for path in self.files():
            with suppress(DamagedFileError):
                statuses = read_table(self.folder, path, ["status"])["status"].to_pylist()
                if {*statuses} - {*NO_SCORE}:
                    return True
        return False

    def write(self, scores: Mapping[Place, Score]) -> None:
        places = sorted(scores, key=lambda place: place.row)
        size = _LONG_OUTPUTS_PER_FILE if self.has_long_outputs else max(len(places), 1)
        for start in range(0, len(places), size):
            self._write_file([(place, scores[place]) for place in places[start : start + size]])

    def _write_file(self, scores: Sequence[tuple[Place, Score]]) -> None:
        records: list[dict[str, Any]] = [
            place._asdict()
            | {name: getattr(score, name) for name in Score.__slots__}
            | {
                "settings": self.settings,
                "vector": None if score.vector is None else list(score.vector),
            }
            | {"output": score.output and score.output.encode(errors="replace")}
            for place, score in scores
        ]
        for failed in (False, True):
            if some := [record for record in records if (record["status"] == "failed") == failed]:
                span = f"{some[0]['row']:09d}-{some[-1]['row']:09d}"
                ending = _FAILED if failed else ".parquet"
                unique = f"t{time.time_ns()}{uuid.uuid4().hex[:8]}"  # sorts after any earlier file
                name = f"{self.settings}-{span}-{unique}{ending}"
                table = pa.Table.from_pylist(some, STORED_SCORES)
                write_table(self.folder, f"scores/{self.name}/{name}", table)

    def forget_failures(self) -> None:
        for path in [path for path in self.files() if path.endswith(_FAILED)]:
            self.folder.delete(path)


def copy_scores(source: Folder, target: Folder) -> None:
    """Copy the scores of a run of the same questions.

    A score of other inputs does no harm, since its key is never looked up.
    """
    for name in source.names("scores"):
        have = set(target.files(f"scores/{name}"))
        for path in source.files(f"scores/{name}", ".parquet"):
            if path not in have:
                target.copy_from(source, path, path)
