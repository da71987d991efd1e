"""Which column holds what: as the job says, else by the usual names, and then we say so."""

import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..naming import nearest
from ..spec.inputs import OWN_FIELDS
from . import names
from .choices import read_choices
from .decimals import COMMA_FIX
from .golds import acceptable_golds
from .messages import earlier_turns, last_reply, read_messages
from .replies import are_answers
from .rows import MISSING, Reading, Row, as_text, find, fold_name, get, paths, unpack

PROMPT = "the prompt's template"

_OPTION = re.compile(r"(|option|choice|opt|op|answer|ending)([a-z]|\d{1,2})")
_PROSE = re.compile(r"\S\s+\S+\s+\S|\s\w+[.!?]|[^\0-\u2e7f]{6}")
_BESIDE_A_QUESTION = {*names.CONTEXT, *names.CONTEXT_IF_PROSE, *names.SYSTEM, *names.HISTORY}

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


class Columns:
    """A source's columns, going by its first rows."""

    def __init__(self, head: list[Row], reading: Reading) -> None:
        self._head, self._reading = head, reading
        self.names = list(dict.fromkeys(path for row in head for path in paths(row.values)))
        self.guesses: dict[str, str] = {}

    def has(self, name: str) -> bool:
        return any(find(row.values, name) is not MISSING for row in self._head)

    def values(self, name: str) -> list[Any]:
        return [value for row in self._head if (value := get(row, name)) is not None]

    def add_late(self, row: Row) -> bool:
        """Take in a context, system or history column that the first rows lack."""
        late = [key for key in row.values if fold_name(key) in _BESIDE_A_QUESTION]
        late = [key for key in late if key not in self.names and row.values[key]]
        if late:
            self._head, self.names = [*self._head, row], [*self.names, *late]
        return bool(late)

    def holds_prose(self, name: str) -> bool:
        """Whether any cell is a sentence, or a list of texts with one."""
        cells = (
            cell if isinstance(cell, list) else [cell] for cell in map(unpack, self.values(name))
        )
        return any(isinstance(text, str) and _PROSE.search(text) for cell in cells for text in cell)

    def is_inside(self, inner: str, outer: str) -> bool:
        """Whether each row that fills `inner` has the same words somewhere in `outer`."""
        rows = [row for row in self._head if get(row, inner)]
        return bool(rows) and all(_words(row, inner) in _words(row, outer) for row in rows)

    def replies(self, question: Sequence[str]) -> list[str]:
        """The replies that the chats in the question's column end with."""
        chats = (read_messages(get(row, name), row) for name in question[-1:] for row in self._head)
        return [reply for chat in chats if (reply := last_reply(chat)) is not None]

    def missing(self, name: str, key: str) -> InputError:
        is_field = key == PROMPT
        hint = nearest(name, [*self.names[:1000], *OWN_FIELDS * is_field])
        literal = f" For the braces themselves, write {{ {name} }}." if is_field else ""
        return InputError(
            f"{self._head[0].file} has no column {f'{{{name}}}' if is_field else name}, which "
            f"{key} names.{hint} {self.listing()}{literal}"
        )

    def listing(self) -> str:
        shown = ", ".join(name[:60] for name in self.names[:30])
        return f"Its columns are: {shown}{', ...' if len(self.names) > 30 else ''}."

    def given(self, key: str) -> tuple[str, ...]:
        """The columns that the job names under `key`, each of which must exist."""
        value = getattr(self._reading.spec, key)
        given = (value,) if isinstance(value, str) else tuple(value or ())
        if len(given) == 1 and "," in given[0] and not self.has(given[0]):
            given = tuple(name.strip() for name in given[0].split(","))
        for name in given:
            if not self.has(name):
                raise self.missing(name, f"{self._reading.key}.{key}")
        return given

    def usual(self, usual: Sequence[str], without: Sequence[str] = ()) -> str | None:
        """The column with the likeliest name: one that holds values, and at the top, if any."""

        def rank(name: str) -> tuple[bool, bool, int]:
            return not self.values(name), "." in name, usual.index(fold_name(name.split(".")[-1]))

        def is_other_object(value: Any) -> bool:
            return isinstance(value, dict) and not ("gold" in usual and acceptable_golds(value))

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
        """A guess is dropped if `read` refuses most rows. A few are themselves at fault."""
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
        rows, refusals = [row for row in self._head if get(row, found[0]) is not None], []
        for row in rows:
            try:
                read(row, found)
            except InputError as error:
                refusals.append(str(error))
        return refusals[0] if 2 * len(refusals) > len(rows) else None

    def pick_one(self, key: str, usual: Sequence[str], read: Reader | None = None) -> str | None:
        return next(iter(self.pick(key, lambda: [self.usual(usual)], read)), None)

    def series(self, pattern: re.Pattern[str]) -> list[str]:
        """Columns such as A, B, C or sample_1, sample_2: one stem, then letters or numbers."""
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
        """`taken` are the columns of recorded samples, which the data set `gathers` by question."""
        reading, bare = self._reading, self._bare_table()
        if reading.code:
            taken = [*taken, *(name for name in self.names if fold_name(name) in names.INPUTS)]
        question = self.pick("question", lambda: bare[:1] or self._question(taken))
        if not question and reading.needs_question:
            hint = f" If its first line is a question, set {reading.key}.header=false."
            raise InputError(
                f"Cannot tell which column of {self._head[0].file} holds the question. "
                f"{self.listing()} Set {reading.key}.question to one of them."
                + (hint if self._head[0].from_table and not self.has("column_1") else "")
            )
        usual_gold = names.GOLD + (() if reading.recorded else names.GOLD_OF_QUESTIONS)
        rest = [name for name in bare if name not in question]
        replies = self.replies(question)
        is_answered = bool(replies) and (reading.whole_replies or are_answers(replies))
        # A chat that ends with its row's own sample would grade that sample by itself.
        is_gold = is_answered and not (taken and self.is_inside(taken[0], question[-1]))
        other = self.usual(usual_gold, (*question, *taken))
        golds = self.pick(
            "gold", lambda: rest[-1:] or [other or (question[-1] if is_gold else None)]
        )
        gold, has_wrong = next(iter(golds), None), bool(reading.spec.wrong_choices)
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
            self._system(question),
            self._history(question, taken),
            keeps_reply=bool(replies) and not (gold or is_answered or reading.recorded),
        )

    def _repeats_an_id(self, row: Row, found: tuple[str, ...]) -> None:
        if self.values(found[0]).count(get(row, found[0])) > 2:  # two may be one row pasted twice
            raise row.refuse("shares its id.")

    def _prints_golds(self, gold: str | None) -> bool:
        """A lone `['a', 'b']` may be a program's output; a whole column of them is not."""
        may = self._head[0].from_table or self._reading.prints_lists or (gold or "").endswith("s")
        cells = [unpack(cell) for cell in self.values(gold)] if gold and may else []
        listed = (isinstance(cell, list | dict) and acceptable_golds(cell) for cell in cells)
        return bool(cells) and all(each and isinstance(each[0], str) for each in listed)

    def _wrong_choices(self, gold: str | None) -> Sequence[str]:
        found = sorted(name for name in self.names if names.WRONG_CHOICE.fullmatch(fold_name(name)))
        reading, golds = self._reading, self.values(gold) if gold else []
        is_text = not all(re.fullmatch(r"\(?[A-Z]\)?", str(value)) for value in golds)
        asked = reading.shows_choices and reading.spec.choices is None
        return found if is_text and asked and not {*found} & {*reading.fields} else []

    def _question(self, taken: Sequence[str]) -> list[str | None]:
        """The question's own column, with those that it would make no sense without."""
        if not (main := self.usual(names.QUESTION, taken)):
            return []
        used = (
            main,
            main.partition(".")[0],
            self._reading.spec.gold,
            *taken,
            *self._reading.fields,
        )
        beside = {
            fold_name(name.rpartition(".")[2]): name
            for name in self.names
            if name not in used and name.rpartition(".")[0] in ("", main.rpartition(".")[0])
        }
        contexts = [
            name
            for usual in (*names.CONTEXT, *names.CONTEXT_IF_PROSE, *names.HISTORY)
            if (name := beside.get(usual)) and self._is_context(name, usual in names.CONTEXT)
            if not self.is_inside(name, main)
        ]
        if fold_name(main) == "instruction":
            return [*contexts, main, self.usual(["input"])]

        def adds_to_it(name: str | None) -> bool:
            """Either name may also be a copy of the question, or the prompt made from it."""
            if not name or not all(isinstance(value, str) for value in self.values(name)):
                return False
            return not (self.is_inside(name, main) or self._mostly_inside(main, name))

        before, after = beside.get("instruction"), beside.get("input")
        is_text = all(isinstance(unpack(value), str) for value in self.values(main))
        return [
            before if before and self.holds_prose(before) and adds_to_it(before) else None,
            *contexts,
            main,
            after if is_text and not self._reading.code and adds_to_it(after) else None,
        ]

    def _mostly_inside(self, inner: str, outer: str) -> bool:
        rows = [row for row in self._head if get(row, outer)]
        return 2 * sum(_words(row, inner) in _words(row, outer) for row in rows) > len(rows)

    def _is_context(self, name: str, whatever_it_holds: bool) -> bool:
        values = self.values(name)
        if any(isinstance(value, dict) for value in values):  # it may hold the answer too
            return False
        if any(isinstance(v, list) and v and isinstance(v[0], int) for v in values):  # token ids
            return False
        may_come_later = not values and fold_name(name) not in names.HISTORY
        return whatever_it_holds or may_come_later or self.holds_prose(name)

    def _system(self, question: Sequence[str]) -> str | None:
        """A column named `system` may also name a model, or a system of the body."""
        name = self.usual(names.SYSTEM, (*question, *self._reading.fields))
        is_label = name and fold_name(name.rpartition(".")[2]) == "system" and self.values(name)
        return None if name and is_label and not self.holds_prose(name) else name

    def _history(self, question: Sequence[str], taken: Sequence[str]) -> str | None:
        """A column of earlier turns, or a whole chat whose last turn is the question."""
        if self._reading.spec.question is not None or not question:
            return None
        without = (*question, *taken, *self._reading.fields)
        name = self.usual(names.HISTORY, without)
        if name and not self._misfit((name,), lambda row, found: earlier_turns(row, found[0])):
            return name
        chats = (name for name in self.names if fold_name(name) in names.QUESTION)
        for name in (name for name in chats if name not in without):
            with suppress(InputError):  # it is no chat
                turns = [turn for row in self._head for turn in earlier_turns(row, name)]
                has_replies = any(turn["role"] == "assistant" for turn in turns)
                if has_replies and self.is_inside(question[-1], name):
                    return name
        return None

    def _choices(self, question: Sequence[str]) -> Sequence[str]:
        listed = self.usual(names.CHOICES)
        found = [listed] if listed else self.series(_OPTION)
        # Two columns named a and b are as likely to be the operands of a sum.
        if found == ["a", "b"] or any(name in self._reading.fields for name in found[1:]):
            return []
        return [name for name in found if name not in question]

    def _bare_table(self) -> list[str]:
        """A table with no header, as question, options and gold, if its shape leaves no doubt."""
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


def _words(row: Row, name: str) -> str:
    """A cell's text, or that of all the texts inside it, without regard to spacing."""

    def texts(value: Any) -> list[str]:
        if isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            return [text for item in items for text in texts(item)]
        return (as_text(value) or "").split()

    return " ".join(texts(unpack(get(row, name))))
