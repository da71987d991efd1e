"""Which column holds what. The job may say so, or else the usual names give a reported guess."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import InputError
from ...naming import nearest
from ...spec.sections.inputs import OWN_FIELDS
from .. import names
from ..asked.choices import read_choices
from ..asked.decimals import COMMA_FIX
from ..asked.golds import acceptable_golds
from ..asked.messages import last_reply, read_messages
from ..asked.replies import are_answers
from ..rows import MISSING, Reading, Row, find, fold_name, get, paths, unpack
from .surroundings import SURROUNDINGS, Surroundings, is_inside

PROMPT = "the prompt's template"

_OPTION = re.compile(r"(|option|choice|opt|op|answer|ending)([a-z]|\d{1,2})")

Reader = Callable[[Row, tuple[str, ...]], object]
"""Reads some columns of a row, or refuses the row."""


@dataclass(frozen=True)
class Layout:
    question: tuple[str, ...]
    gold: str | None
    id: str | None
    choices: tuple[str, ...]
    wrong_choices: tuple[str, ...] = ()
    printed_golds: bool = False
    """Each gold is a list of acceptable ones, written as text."""
    system: str | None = None
    history: str | None = None
    """The column of the turns before the question."""
    keeps_reply: bool = False
    """The reply that ends a chat is a part of what is asked, as in a ticket to label."""
    gold_fields: tuple[str, ...] = ()
    """Where answers are JSON: every column of the gold, of which `gold` is the first."""


def other_form(row: Row, layout: Layout) -> str | None:
    """Return the column with the row's question, where a file mixes chats and plain questions.

    That is a chat column if a plain one was guessed, and a plain column if a chat was guessed.
    """
    main_is_chat = fold_name(layout.question[-1]) in names.CHAT
    usual = [name for name in names.QUESTION if (name in names.CHAT) != main_is_chat]
    return next((name for name in usual if name not in layout.question and get(row, name)), None)


class Columns:
    """A source's columns, going by its first rows."""

    def __init__(self, head: list[Row], reading: Reading) -> None:
        self.head, self._reading = head, reading
        self.names = list(dict.fromkeys(path for row in head for path in paths(row.values)))
        self.guesses: dict[str, str] = {}

    def has(self, name: str) -> bool:
        return any(find(row.values, name) is not MISSING for row in self.head)

    def values(self, name: str) -> list[Any]:
        return [value for row in self.head if (value := get(row, name)) is not None]

    def add_late(self, row: Row) -> bool:
        """Add any context, system or history column that is new in `row`, and say if one was."""
        late = [key for key in row.values if fold_name(key) in SURROUNDINGS]
        late = [key for key in late if key not in self.names and row.values[key]]
        if late:
            self.head, self.names = [*self.head, row], [*self.names, *late]
        return bool(late)

    def replies(self, question: Sequence[str]) -> list[str]:
        """Return the replies that the chats in the question's column end with."""
        chats = (read_messages(get(row, name), row) for name in question[-1:] for row in self.head)
        return [reply for chat in chats if (reply := last_reply(chat)) is not None]

    def missing(self, name: str, key: str) -> InputError:
        is_field = key == PROMPT
        hint = nearest(name, [*self.names[:1000], *(OWN_FIELDS if is_field else ())])
        literal = f" For the braces themselves, write {{ {name} }}." if is_field else ""
        return InputError(
            f"{self.head[0].file} has no column {f'{{{name}}}' if is_field else name}, which "
            f"{key} names.{hint} {self.listing()}{literal}"
        )

    def listing(self) -> str:
        shown = ", ".join(name[:60] for name in self.names[:30])
        return f"Its columns are: {shown}{', ...' if len(self.names) > 30 else ''}."

    def given(self, key: str) -> tuple[str, ...]:
        """Return the columns that the job names under `key`, each of which must exist."""
        value = getattr(self._reading.spec, key)
        given = (value,) if isinstance(value, str) else tuple(value or ())
        if len(given) == 1 and "," in given[0] and not self.has(given[0]):
            given = tuple(name.strip() for name in given[0].split(","))
        for name in given:
            if not self.has(name):
                raise self.missing(name, f"{self._reading.key}.{key}")
        return given

    def usual(self, usual: Sequence[str], without: Sequence[str] = ()) -> str | None:
        """Return the column with the likeliest name, preferring a filled one at the top level."""

        def rank(name: str) -> tuple[bool, bool, int]:
            return not self.values(name), "." in name, usual.index(fold_name(name.split(".")[-1]))

        def is_other_object(value: Any) -> bool:
            if not isinstance(value, dict):
                return False
            return not ("gold" in usual and (self._reading.objects or acceptable_golds(value)))

        fitting = [
            name
            for name in self.names
            if fold_name(name.split(".")[-1]) in usual
            and name not in without
            and (usual is names.CHOICES or not any(map(is_other_object, self.values(name))))
            and (usual is not names.ID or "." not in name)
        ]
        return min(fitting, key=rank, default=None)

    def pick(
        self, key: str, guess: Callable[[], Sequence[str | None]], read: Reader | None = None
    ) -> tuple[str, ...]:
        """Return the columns that the job names under `key`, or else the guessed ones.

        A guess is dropped if `read` refuses most of the first rows.
        """
        if getattr(self._reading.spec, key) is not None:
            return self.given(key)
        found = tuple(name for name in guess() if name)
        shown = found[0] if len(found) == 1 else f"[{', '.join(found)}]"
        if found and read and (why := self._misfit(found, read)):
            unused = f"{shown} does not fit {self._reading.key}.{key}, and is not used."
            self._reading.note(f"{unused} {COMMA_FIX}" if COMMA_FIX in why else unused)
            return ()
        if found:
            self.guesses[key] = shown
        return found

    def _misfit(self, found: tuple[str, ...], read: Reader) -> str | None:
        rows, refusals = [row for row in self.head if get(row, found[0]) is not None], []
        for row in rows:
            try:
                read(row, found)
            except InputError as error:
                refusals.append(str(error))
        return refusals[0] if 2 * len(refusals) > len(rows) else None

    def pick_one(self, key: str, usual: Sequence[str], read: Reader | None = None) -> str | None:
        return next(iter(self.pick(key, lambda: [self.usual(usual)], read)), None)

    def series(self, pattern: re.Pattern[str]) -> list[str]:
        """Find columns such as A, B, C or sample_1, sample_2: one stem, then letters or numbers."""
        stems: dict[str, dict[str, str]] = {}
        for name in self.names:
            if found := pattern.fullmatch(fold_name(name)):
                stems.setdefault(found[1], {})[found[2]] = name
        for stem, members in stems.items():
            numbers = [str(number) for number in range(len(members) + 1)]
            orders: list[Sequence[str]] = [string.ascii_lowercase]
            orders += [numbers, numbers[1:]] if stem else []
            for order in orders:
                if len(members) > 1 and set(order[: len(members)]) == set(members):
                    return [members[label] for label in order[: len(members)]]
        return []

    def layout(self, taken: Sequence[str] = (), gathers: bool = False) -> Layout:
        """Decide what each column holds.

        `taken` are the columns of recorded samples. With `gathers`, several rows may belong to one
        question.
        """
        reading, bare = self._reading, self._bare_table()
        if reading.code:
            taken = [*taken, *(name for name in self.names if fold_name(name) in names.INPUTS)]
        free = [name for name in self.names if name not in taken]
        question = self.pick("question", lambda: bare[:1] or self._question(free, taken))
        if not question and reading.needs_question:
            hint = f" If its first line is a question, set {reading.key}.header=false."
            raise InputError(
                f"Cannot tell which column of {self.head[0].file} holds the question. "
                f"{self.listing()} Set {reading.key}.question to one of them."
                + (hint if self.head[0].from_table and not self.has("column_1") else "")
            )
        usual_gold = names.GOLD + (() if reading.recorded else names.GOLD_OF_QUESTIONS)
        rest = [name for name in bare if name not in question]
        replies = self.replies(question)
        is_answered = bool(replies) and (reading.whole_replies or are_answers(replies))
        # A chat that ends with its row's own sample would grade that sample by itself.
        is_gold = is_answered and not (taken and is_inside(self.head, taken[0], question[-1]))
        other = self.usual(usual_gold, (*question, *taken))
        golds = self.pick(
            "gold", lambda: rest[-1:] or [other or (question[-1] if is_gold else None)]
        )
        gold, has_wrong = next(iter(golds), None), bool(reading.spec.wrong_choices)
        if len(golds) > 1 and not reading.objects:
            raise InputError(
                f"{reading.key}.gold names several columns, which only the fields of a JSON answer "
                "can be. Name one, or set answers.kind=json."
            )
        choices = self.pick(
            "choices",
            lambda: [] if has_wrong else rest[:-1] or self._choices(question),
            lambda row, found: read_choices(row, found, reading.key),
        )
        wrong = self.pick("wrong_choices", lambda: [] if choices else self._wrong_choices(gold))
        if wrong and (choices or not gold):
            raise InputError(
                f"{reading.key}.wrong_choices makes options of the gold and its own columns. "
                + (f"Leave out {reading.key}.choices." if choices else f"Set {reading.key}.gold.")
            )
        id_ = self.pick_one("id", names.ID, None if gathers else self._repeats_an_id)
        if gathers and not (id_ or question):
            id_ = self.pick_one("id", names.POSITION)
        return Layout(
            question,
            gold,
            id_,
            choices,
            wrong,
            self._prints_golds(gold),
            *self._earlier(question, free),
            keeps_reply=bool(replies) and not (gold or is_answered or reading.recorded),
            gold_fields=golds if reading.objects else (),
        )

    def _repeats_an_id(self, row: Row, found: tuple[str, ...]) -> None:
        if self.values(found[0]).count(get(row, found[0])) > 2:  # two may be one row pasted twice
            raise row.refuse("shares its id.")

    def _prints_golds(self, gold: str | None) -> bool:
        """Whether every cell of the gold column is a list of acceptable golds, written as text.

        Every cell must be, because a lone `['a', 'b']` may be a program's output.
        """
        may = self.head[0].from_table or self._reading.prints_lists or (gold or "").endswith("s")
        cells = [unpack(cell) for cell in self.values(gold)] if gold and may else []
        listed = (isinstance(cell, list | dict) and acceptable_golds(cell) for cell in cells)
        return bool(cells) and all(each and isinstance(each[0], str) for each in listed)

    def _wrong_choices(self, gold: str | None) -> Sequence[str]:
        found = sorted(name for name in self.names if names.WRONG_CHOICE.fullmatch(fold_name(name)))
        reading, golds = self._reading, self.values(gold) if gold else []
        is_text = not all(re.fullmatch(r"\(?[A-Z]\)?", str(value)) for value in golds)
        asked = reading.shows_choices and reading.spec.choices is None
        return found if is_text and asked and not {*found} & {*reading.fields} else []

    def _question(self, free: Sequence[str], taken: Sequence[str]) -> list[str]:
        main = self.usual(names.QUESTION, taken)
        return Surroundings(main, free, self.head, self._reading).question() if main else []

    def _earlier(
        self, question: Sequence[str], free: Sequence[str]
    ) -> tuple[str | None, str | None]:
        """Return the columns of the system message and of the turns before the question."""
        free = [name for name in free if name not in question]
        around = Surroundings(question[-1] if question else "", free, self.head, self._reading)
        is_guessed = question and self._reading.spec.question is None
        return around.system(), around.history() if is_guessed else None

    def _choices(self, question: Sequence[str]) -> Sequence[str]:
        listed = self.usual(names.CHOICES)
        found = [listed] if listed else self.series(_OPTION)
        # Two columns named a and b are as likely to be the operands of a sum.
        if found == ["a", "b"] or any(name in self._reading.fields for name in found[1:]):
            return []
        return [name for name in found if name not in question]

    def _bare_table(self) -> list[str]:
        """Read a headerless table as question, options and gold, if its shape leaves no doubt."""
        if not all(re.fullmatch(r"(column_)?\d+", name) for name in self.names):
            return []
        filled = [name for name in self.names if self.values(name)]
        first = [str(value) for value in self.values(filled[0])]
        if all(re.fullmatch(r"[\w-]*\d[\d.,]*", value) for value in first):  # ids or golds
            return []
        if len(filled) <= 2:
            return filled
        letters = set(string.ascii_uppercase[: len(filled) - 2])
        is_quiz = len(filled) > 3 and set(map(str, self.values(filled[-1]))) <= letters
        return filled if is_quiz and self._longest_text() == filled[0] else []

    def _longest_text(self) -> str:
        def size(name: str) -> int:
            return sum(len(value) for value in self.values(name) if isinstance(value, str))

        return max(self.names[:1000], key=size)
