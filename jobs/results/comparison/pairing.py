"""Which questions of two runs are the same. A position never pairs two different texts."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ...answer_format import AnswerFormat
from ...answers import normalise_gold
from ...data.choices import LETTERS
from ...scoring.grading import Grader
from ...store.run_folder import Run
from .verdicts import read_verdicts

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

    @property
    def text(self) -> str:
        return " ".join(unicodedata.normalize("NFC", self.question or "").split())

    @property
    def content(self) -> Hashable:
        return self.text, tuple(self.choices or ())

    @property
    def unordered(self) -> Hashable:
        """The same however its options were shuffled."""
        return self.text, tuple(sorted(self.choices or ()))


Pair = tuple[Result, Result]


def read_results(run: Run) -> list[Result]:
    count = run.manifest.questions
    columns = run.results(Result._fields[:7]).to_pydict()
    columns |= run.questions(Result._fields[7:10]).to_pydict()
    columns["correct"] = read_verdicts(run)["correct"].to_pylist()
    ids = {*columns["question_id"]}
    # An ensemble keeps its lead's row numbers, less those of the questions that it left out.
    counts_rows = (
        all(map(str.isdigit, ids)) if run.manifest.members else ids == {*map(str, range(count))}
    )
    columns["is_numbered"] = [counts_rows and not run.job.data.id] * count
    if run.job.engine.traits.recorded:  # its hashes are of recorded samples, not of prompts
        columns["prompt_hash"] = [None] * count
    return [
        Result(*values) for values in zip(*(columns[name] for name in Result._fields), strict=True)
    ]


def pair_rows(a: list[Result], b: list[Result], answers: AnswerFormat) -> list[Pair]:
    """Pair questions by their text, and then the rest by id where the golds bear that out."""
    repeated = {
        content
        for rows in (a, b)
        for content, count in Counter(row.unordered for row in rows).items()
        if count > 1
    }

    def is_same(x: Result, y: Result) -> bool:
        # A text that several questions share, such as "What is shown?", names none of them.
        named = x.unordered not in repeated or (x.question_id == y.question_id and _have_ids(x, y))
        return bool(x.text) and (named or golds_agree(x, y, answers) is not False)

    partners: dict[int, Result] = {}
    keys: list[Callable[[Result], Hashable]] = [
        lambda row: (row.question_id, row.content),
        lambda row: (row.question_id, row.unordered),
        lambda row: (row.content, row.gold),
        lambda row: row.content,
        lambda row: row.unordered,
    ]
    for key in keys:
        partners |= {x.row: y for x, y in _matches(a, b, partners, key) if is_same(x, y)}
    by_id = _matches(a, b, partners, lambda row: row.question_id)
    partners |= {x.row: y for x, y in _borne_out(by_id, answers)}
    return [(row, partners[row.row]) for row in a if row.row in partners]


def _matches(
    a: list[Result], b: list[Result], partners: dict[int, Result], key: Callable[[Result], Hashable]
) -> list[Pair]:
    """Return the questions with equal keys, among those that have no partner yet."""
    taken = {row.row for row in partners.values()}
    free: dict[Hashable, list[Result]] = {}
    for row in reversed(b):
        if row.row not in taken:
            free.setdefault(key(row), []).append(row)
    return [(x, same.pop()) for x in a if x.row not in partners and (same := free.get(key(x)))]


def _have_ids(x: Result, y: Result) -> bool:
    return not (x.is_numbered or y.is_numbered)


def _borne_out(by_id: list[Pair], answers: AnswerFormat) -> list[Pair]:
    """Return the pairs of one id that are one question, reworded or stored without its text."""
    pairs, golds = [], Counter[bool | None]()
    for x, y in by_id:
        agree = golds_agree(x, y, answers)
        golds[agree] += 1
        if x.text and y.text:
            is_same = _have_ids(x, y) and agree is True
        else:
            same_options = sorted(x.choices or ()) == sorted(y.choices or ())
            is_same = agree is not False and (same_options or not (x.choices and y.choices))
        if is_same:
            pairs.append((x, y))
    # Two data sets may both count q1, q2, and so on. Some of their golds then agree by chance.
    are_unrelated = golds[False] >= _FEWEST_TO_DOUBT and 2 * golds[False] > golds[True]
    return [] if are_unrelated else pairs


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
    """Return None if either question has no gold."""
    if not (x.gold and y.gold):
        return None
    if x.gold == y.gold and not moved_letters(x, y, answers):
        return True
    return Grader([x.gold], answers, x.choices).is_right(gold_for(x, y, answers))
