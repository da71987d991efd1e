"""The columns that a question would make no sense without: context, system message, history."""

import re
from collections.abc import Sequence
from typing import Any

from ...errors import InputError
from .. import names
from ..asked.messages import Message, earlier_turns
from ..rows import Reading, Row, as_text, fold_name, get, unpack

SURROUNDINGS = {*names.CONTEXT, *names.CONTEXT_IF_PROSE, *names.SYSTEM, *names.HISTORY}
_PROSE = re.compile(r"\S\s+\S+\s+\S|\s\w+[.!?]|[^\0-\u2e7f]{6}")


class Surroundings:
    """Guesses those columns from the first rows, among the `free` columns beside `main`."""

    def __init__(self, main: str, free: Sequence[str], head: list[Row], reading: Reading) -> None:
        self._main, self._head, self._reading = main, head, reading
        used = (main, main.partition(".")[0], reading.spec.gold, *reading.fields)
        self._beside = {
            fold_name(name.rpartition(".")[2]): name
            for name in free
            if name not in used and name.rpartition(".")[0] in ("", main.rpartition(".")[0])
        }

    def question(self) -> list[str]:
        """Return the columns of the question's text, in order."""
        usual = (*names.CONTEXT, *names.CONTEXT_IF_PROSE, *names.HISTORY)
        contexts = [name for name in self._named(usual) if self._is_context(name)]
        before, after = self._named(["instruction"]), self._named(["input"])
        if fold_name(self._main) == "instruction":
            return [*contexts, self._main, *after]
        before = [name for name in before if holds_prose(self._head, name) and self._adds(name)]
        is_text = all(isinstance(unpack(value), str) for value in self._values(self._main))
        after = [name for name in after if is_text and not self._reading.code and self._adds(name)]
        return [*before, *contexts, self._main, *after]

    def system(self) -> str | None:
        for name in self._named(names.SYSTEM):
            # A column named `system` may also name a model, or a system of the body.
            may_be_label = fold_name(name.rpartition(".")[2]) == "system" and self._values(name)
            if not may_be_label or holds_prose(self._head, name):
                return name
        return None

    def history(self) -> str | None:
        """Return a column of earlier turns, or of a whole chat whose last turn is the question."""
        for name in self._named(names.HISTORY):
            if self._turns(name) is not None:
                return name
        for name in self._named(names.QUESTION):
            roles = {turn["role"] for turn in self._turns(name) or ()}
            # A system message alone there may ask for another answer format than the job does.
            matters = "assistant" in roles or (roles and self._reading.recorded)
            if matters and is_inside(self._head, self._main, name):
                return name
        return None

    def _named(self, usual: Sequence[str]) -> list[str]:
        return [self._beside[name] for name in usual if name in self._beside]

    def _values(self, name: str) -> list[Any]:
        return [value for row in self._head if (value := get(row, name)) is not None]

    def _turns(self, name: str) -> list[Message] | None:
        try:
            return [turn for row in self._head for turn in earlier_turns(row, name)]
        except InputError:
            return None

    def _is_context(self, name: str) -> bool:
        values, usual = self._values(name), fold_name(name.rpartition(".")[2])
        # An object may hold the answer too, and a list of numbers is of token ids.
        firsts = (value[0] for value in values if isinstance(value, list) and value)
        if any(isinstance(v, dict) for v in values) or any(isinstance(v, int) for v in firsts):
            return False
        may_come_later = not values and usual not in names.HISTORY
        fits = usual in names.CONTEXT or may_come_later or holds_prose(self._head, name)
        return fits and not is_inside(self._head, name, self._main)

    def _adds(self, name: str) -> bool:
        """Whether the column is neither a copy of the question nor a prompt made from it."""
        rows = [row for row in self._head if get(row, name)]
        prompts = sum(_words(row, self._main) in _words(row, name) for row in rows)
        is_text = all(isinstance(value, str) for value in self._values(name))
        return is_text and 2 * prompts <= len(rows) and not is_inside(self._head, name, self._main)


def holds_prose(rows: list[Row], name: str) -> bool:
    """Whether any cell is a sentence, or a list of texts with one."""
    cells = (unpack(get(row, name)) for row in rows)
    texts = (text for cell in cells for text in (cell if isinstance(cell, list) else [cell]))
    return any(isinstance(text, str) and _PROSE.search(text) for text in texts)


def is_inside(rows: list[Row], inner: str, outer: str) -> bool:
    """Whether each row that fills `inner` has the same words somewhere in `outer`."""
    filled = [row for row in rows if get(row, inner)]
    return bool(filled) and all(_words(row, inner) in _words(row, outer) for row in filled)


def _words(row: Row, name: str) -> str:
    """Return a cell's text, or that of all the texts inside it, without regard to spacing."""

    def words(value: Any) -> list[str]:
        if isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            return [word for item in items for word in words(item)]
        return (as_text(value) or "").split()

    return " ".join(words(unpack(get(row, name))))
