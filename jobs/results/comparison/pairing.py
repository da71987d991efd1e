"""Which questions of two runs are the same. A position never pairs two different texts.

Questions with one text and the same options, in any order, pair. If others share that text, their
ids or golds must match too. Different texts pair by id, if the golds agree. A question without a
text pairs by id or row number, unless the golds differ. If ten or more golds differ, and those are
over a third, the ids are taken to be of different data sets and pair nothing.

The questions lie on disk. Memory holds only a few hashes for each.
"""

import hashlib
import unicodedata
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...answer_format import AnswerFormat
from ...answers import normalise_gold
from ...data.asked.choices import LETTERS
from ...scoring.grading import Grader
from ...store.contents.questions import read_column
from ...store.errors import read_errors
from ...store.run_folder import RunFolder, read_part, result_groups
from ...store.storage.on_disk import DiskList

HOW_TO_PAIR = (
    "Questions with different texts pair only if they have the same gold and the same id, and a "
    "row number is no id. Give runs of one data set, or name a column of ids with data.id."
)
_FEWEST_TO_DOUBT = 10


class Result(NamedTuple):
    row: int
    question_id: str
    question: str | None
    gold: str | None
    answer: str | None
    agreement: float | None
    error: str | None
    choices: list[str] | None
    messages: list[dict[str, str]] | None
    prompt_hash: str | None
    correct: bool | None
    is_numbered: bool
    """Whether its id is only a row number."""
    is_lost: bool = False
    """Whether it failed for a cause that would fail it again, and so counts as wrong."""
    ballots: Mapping[str, Any] = {}
    """For an ensemble: further columns of its results."""
    prompt_images: list[str] | None = None

    @property
    def is_retryable(self) -> bool:
        """Whether the question has no vote, for a reason that says nothing about the model."""
        return self.error is not None and not self.is_lost

    @property
    def text(self) -> str:
        return " ".join(unicodedata.normalize("NFC", self.question or "").split())

    @property
    def content(self) -> Hashable:
        return self.text, tuple(self.choices or ()), *(self.prompt_images or ())

    @property
    def unordered(self) -> Hashable:
        """Its content, however its options were shuffled."""
        return self.text, tuple(sorted(self.choices or ())), *sorted(self.prompt_images or ())


Pair = tuple[Result, Result]
_OF_RESULTS = ["row", "question_id", "question", "gold", "answer", "agreement", "error", "correct"]


class Results(DiskList[Result]):
    """A run's questions with their results, by row."""

    def __init__(self, results: Iterable[Result]) -> None:
        super().__init__()
        hashes = array("q")
        for result in results:
            self.append(result)
            parts = result.question_id, result.content, result.unordered, result.gold
            hashes.extend([*map(_hash, parts), bool(result.text)])
        columns = np.array(hashes, np.int64).reshape(-1, 5).T
        self.ids, self.contents, self.unordered, self.golds, self.has_text = columns


@dataclass(frozen=True)
class Pairs:
    """The questions that two runs share, in the first run's order."""

    a: Results
    b: Results
    rows: NDArray[np.int64]
    """Each pair's row in `a` and its row in `b`."""

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Pair]:
        return ((self.a[x], self.b[y]) for x, y in self.rows)


def read_results(run: RunFolder, ballot_columns: Sequence[str] = ()) -> Results:
    """Read a finished run, a part at a time. `ballot_columns` go into each `Result.ballots`."""
    manifest, is_numbered = run.manifest, _has_row_numbers_for_ids(run)
    lost = {row for row, failure in read_errors(run.folder).items() if failure.is_lasting}

    def of_part(part: int) -> Iterator[Result]:
        columns = ["choices", "messages", "prompt_hash", "prompt_images"]
        asked = read_part(run, part, columns).to_pylist()
        groups = result_groups(run, list(dict.fromkeys([*_OF_RESULTS, *ballot_columns])), [part])
        for row, question in zip((r for g in groups for r in g.to_pylist()), asked, strict=True):
            if manifest.is_recorded:  # its hashes are of recorded samples, not of prompts
                question["prompt_hash"] = None
            yield Result(
                **{name: row[name] for name in _OF_RESULTS},
                **question,
                is_numbered=is_numbered,
                is_lost=row["row"] in lost,
                ballots={name: row[name] for name in ballot_columns},
            )

    return Results(result for part in manifest.parts for result in of_part(part))


def _has_row_numbers_for_ids(run: RunFolder) -> bool:
    if run.job.data.id:
        return False
    ids = read_column(run, "question_id")
    if run.manifest.source == "ensemble":  # it keeps its lead's numbers, and may leave some out
        return all(map(str.isdigit, ids))
    seen = np.zeros(run.manifest.questions, bool)
    for each in ids:
        if not (each.isdecimal() and each == str(int(each)) and int(each) < len(seen)):
            return False
        seen[int(each)] = True
    return bool(seen.all())


def _hash(value: object) -> int:
    return int.from_bytes(
        hashlib.blake2b(ascii(value).encode(), digest_size=8).digest(), signed=True
    )


def pair_rows(a: Results, b: Results, answers: AnswerFormat) -> Pairs:
    """Pair questions by their text, and then the rest by id where their golds confirm it."""
    partners = np.full(len(a), -1)
    counted = (np.unique(side.unordered, return_counts=True) for side in (a, b))
    is_repeated = np.isin(a.unordered, np.concatenate([v[count > 1] for v, count in counted]))
    for keys_a, keys_b in zip(_text_keys(a), _text_keys(b), strict=True):
        rows_a, rows_b = _matches(keys_a, keys_b, partners)
        is_same = a.has_text[rows_a] == 1
        # A text that several questions share, such as "What is shown?", names none of them.
        for place in np.flatnonzero(is_same & is_repeated[rows_a]):
            x, y = a[rows_a[place]], b[rows_b[place]]
            is_named = x.question_id == y.question_id and _have_ids(x, y)
            is_same[place] = is_named or golds_agree(x, y, answers) is not False
        partners[rows_a[is_same]] = rows_b[is_same]
    rows_a, rows_b = _matches(a.ids, b.ids, partners)
    is_same = _borne_out(Pairs(a, b, np.stack([rows_a, rows_b], 1)), answers)
    partners[rows_a[is_same]] = rows_b[is_same]
    paired = np.flatnonzero(partners >= 0)
    return Pairs(a, b, np.stack([paired, partners[paired]], 1))


def _text_keys(side: Results) -> list[NDArray[np.int64]]:
    """Return what questions may pair by, the surest first."""
    return [
        side.ids ^ side.contents,
        side.ids ^ side.unordered,
        side.contents ^ side.golds,
        side.contents,
        side.unordered,
    ]


def _matches(
    keys_a: NDArray[np.int64], keys_b: NDArray[np.int64], partners: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Match the rows that have no partner yet.

    Where several rows share a key, the nth of one side goes with the nth of the other.
    """
    free_a, free_b = np.flatnonzero(partners < 0), np.setdiff1d(np.arange(len(keys_b)), partners)
    free_a = free_a[np.argsort(keys_a[free_a], kind="stable")]
    free_b = free_b[np.argsort(keys_b[free_b], kind="stable")]
    sorted_a, sorted_b = keys_a[free_a], keys_b[free_b]
    nth = np.arange(len(sorted_a)) - sorted_a.searchsorted(sorted_a)
    places = sorted_b.searchsorted(sorted_a) + nth
    found = places < sorted_b.searchsorted(sorted_a, "right")
    return free_a[found], free_b[places[found]]


def _have_ids(x: Result, y: Result) -> bool:
    return not (x.is_numbered or y.is_numbered)


def _borne_out(by_id: Pairs, answers: AnswerFormat) -> NDArray[np.bool_]:
    """Mark the pairs by id that are the same question, reworded or stored without its text."""
    is_same, golds = np.zeros(len(by_id), bool), Counter[bool | None]()
    for place, (x, y) in enumerate(by_id):
        agree = golds_agree(x, y, answers)
        golds[agree] += 1
        if x.text and y.text:
            is_same[place] = _have_ids(x, y) and agree is True
        else:
            same_options = sorted(x.choices or ()) == sorted(y.choices or ())
            is_same[place] = agree is not False and (same_options or not (x.choices and y.choices))
    # Two data sets may both count q1, q2, and so on. Some of their golds then agree by chance.
    are_unrelated = golds[False] >= _FEWEST_TO_DOUBT and 2 * golds[False] > golds[True]
    return np.zeros_like(is_same) if are_unrelated else is_same


def moved_letters(x: Result, y: Result, answers: AnswerFormat) -> dict[str, str]:
    """Map `y`'s option letters to `x`'s. Empty unless the same options stand in another order."""
    ours, theirs = x.choices or [], y.choices or []
    if ours == theirs or sorted(ours) != sorted(theirs) or answers.kind_for(ours) != "choice":
        return {}
    orders = (sorted(range(len(options)), key=options.__getitem__) for options in (theirs, ours))
    return {LETTERS[old]: LETTERS[new] for old, new in zip(*orders, strict=True)}


def translate(answer: str | None, letters: dict[str, str]) -> str | None:
    if not (answer and letters and {*answer} <= letters.keys()):
        return answer
    return "".join(sorted(letters[letter] for letter in answer))


def gold_for(x: Result, y: Result, answers: AnswerFormat) -> str | None:
    """Return `y`'s gold as an answer to `x`."""
    gold = y.gold and normalise_gold(y.gold, answers.kind_for(y.choices), y.choices)
    return translate(gold, moved_letters(x, y, answers))


def golds_agree(x: Result, y: Result, answers: AnswerFormat) -> bool | None:
    """Return whether the two golds are the same answer, or None if either is missing."""
    if not (x.gold and y.gold):
        return None
    if x.gold == y.gold and not moved_letters(x, y, answers):
        return True
    return Grader([x.gold], answers, x.choices).is_right(gold_for(x, y, answers))
