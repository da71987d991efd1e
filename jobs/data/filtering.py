"""`data.filter`: the rows that a job keeps.

A condition's value decides how cells are read. So `5` keeps the text "5" of a CSV file and the 5.0
of a Parquet file alike, and one filter keeps the same rows of every format.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from ..errors import InputError
from ..interrupts import check_cancelled
from ..spec.keys.conditions import as_number, as_period, as_time, describe
from .asked.decimals import COMMA_FIX, with_decimal_point
from .columns.layout import Columns
from .rows import MISSING, Label, Reading, Row, composed, find, unpack

_KEY = "data.filter"
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1", "1.0"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0", "0.0"), False)
_MOST_SHOWN = 8


class RowFilter:
    def __init__(self, conditions: Mapping[str, Any], reading: Reading) -> None:
        self._reading, self._given = reading, conditions
        self._conditions = [_Condition(*pair, reading.spec.decimal) for pair in conditions.items()]
        self._read = self._kept = 0
        self._first: Row | None = None
        self._is_at_end = False

    def kept(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield the rows that meet every condition. Refuse an unknown column, or keeping no row."""
        for row in rows:
            check_cancelled()
            self._first = self._first or row
            self._read += 1
            if self._keeps(row):
                self._kept += 1
                row.dropped_before = self._read - self._kept
                yield row
        self._is_at_end = True
        self._check()

    def finish(self, rows: Iterator[Row]) -> list[str]:
        """Note how many rows were kept, and return warnings. `rows` are those past `data.limit`."""
        while not all(each.has_column for each in self._conditions) and next(rows, None):
            pass  # only the last row can show that no row has a column
        if not self._conditions:
            return []
        self._check()
        among = f"{self._read:,}" if self._is_at_end else f"the first {self._read:,}"
        self._reading.note(
            f"{_KEY} ({describe(self._given)}) keeps {self._kept:,} of {among} rows."
        )
        return [
            f"No row has {describe({each.column: each.unmet})}, which {_KEY} lists. {each.seen()}"
            for each in self._conditions
            if each.unmet and self._is_at_end
        ]

    def _keeps(self, row: Row) -> bool:
        met = [each.is_met(row) for each in self._conditions]
        if None in met and False not in met:
            raise self._conditions[met.index(None)].unreadable(row)
        return all(met)

    def _check(self) -> None:
        if not (self._conditions and (first := self._first)):
            return
        for each in self._conditions:
            if not each.has_column:
                missing = Columns([first], self._reading).missing(each.column, _KEY)
                is_inner = find(first.values, each.column.rpartition(".")[0]) is not MISSING
                hint = " A range is written {min: A, max: B}." if is_inner else ""
                raise InputError(f"{missing}{hint} {_KEY}=null reads every row.")
        if not self._kept:
            unmet = [each for each in self._conditions if not each.was_met]
            why = " ".join(each.seen() for each in unmet) or "No row meets all its conditions."
            raise InputError(
                f"{_KEY} ({describe(self._given)}) keeps none of the {self._read:,} rows of "
                f"{first.file}. {why} Correct it, or read every row with {_KEY}=null."
            )


class _Condition:
    """What one column must hold, and what it has held so far."""

    def __init__(self, column: str, wanted: Any, decimal: str | None) -> None:
        self.column, self._decimal = column, decimal
        self.has_column = self.was_met = False
        self._cells: dict[str, None] = {}
        self._range = wanted if isinstance(wanted, dict) else {}
        self._values = [] if self._range else wanted if isinstance(wanted, list) else [wanted]
        self.unmet = list(self._values)
        """The values that no row has had."""
        self._is_of_dates = any(as_period(str(end)) for end in self._range.values())

    def is_met(self, row: Row) -> bool | None:
        """Whether the row meets the condition, or None for a cell that a range cannot read.

        A list meets the condition if any of its items does.
        """
        cell = find(row.values, self.column)
        self.has_column |= cell is not MISSING
        texts = _texts(cell)
        if len(self._cells) <= _MOST_SHOWN:
            self._cells |= dict.fromkeys(text[:40] or "null" for text in texts)
        if self._range:
            verdicts = {self._is_in_range(text) for text in texts}
            is_met = True if True in verdicts else None if None in verdicts else False
        else:
            met = [v for v in self._values if any(self._equals(text, v) for text in texts)]
            self.unmet = [value for value in self.unmet if value not in met]
            is_met = bool(met)
        self.was_met |= bool(is_met)
        return is_met

    def seen(self) -> str:
        cells = list(self._cells)
        more = ", ..." if len(cells) > _MOST_SHOWN else "."
        return f"The column {self.column} holds: {', '.join(cells[:_MOST_SHOWN])}{more}"

    def unreadable(self, row: Row) -> InputError:
        text = _texts(find(row.values, self.column))[0][:40]
        kind = "a date such as 2025-01-31" if self._is_of_dates else "a number"
        fix = "Correct it, or list the values to keep."
        if re.fullmatch(r"-?[\d.]+,\d+", text):
            fix = f"{COMMA_FIX} If not, set data.decimal=point."
        elif as_time(text):
            fix = "Give the range as dates, such as 2025-01-31."
        return row.refuse(f"has {text!r} in {self.column}, where {_KEY} needs {kind}. {fix}")

    def _equals(self, text: str, value: Any) -> bool:
        if isinstance(value, bool):
            return _TRUTHS.get(text.lower()) is value
        if isinstance(value, int | float):
            number = self._number(text)
            return (_TRUTHS.get(text.lower()) if number is None else number) == Decimal(str(value))
        wanted = _texts(value)[0]
        period = as_period(wanted)
        return text == wanted or bool(period and (as_time(text) or "").startswith(period))

    def _is_in_range(self, text: str) -> bool | None:
        cell: Any = as_time(text) if self._is_of_dates else self._number(text)
        if cell is None:  # N/A is in no range, while 01/02/2025 or 2,5 may be
            return None if any(map(str.isdigit, text)) else False
        for end, given in self._range.items():
            bound: Any = as_period(str(given)) or as_number(str(given))
            part = cell[: len(bound)] if self._is_of_dates else cell
            is_outside = (part < bound) if end == "min" else (part > bound)
            if is_outside:
                return False
        return True

    def _number(self, text: str) -> Decimal | None:
        text = unicodedata.normalize("NFKC", text)  # full-width digits
        if self._decimal == "comma" and "," in text:
            return as_number(with_decimal_point(text))
        return as_number(text.replace(",", "") if self._decimal == "point" else text)


def _texts(cell: Any) -> list[str]:
    """Return the ways to read a cell: its text, and each item of a list. Empty is `[""]`."""
    if isinstance(cell, Label):
        return [cell.name, str(int(cell))]
    if isinstance(cell, bytes):  # such as an image, which is slow to decode
        return ["<bytes>" if cell else ""]
    if isinstance(inner := unpack(cell), list | dict):
        items = inner.values() if isinstance(inner, dict) else inner
        texts = [text for item in items for text in _texts(item) if text]
        return [*texts, cell] if texts and isinstance(cell, str) else texts or [""]
    return ["" if cell is MISSING else (composed(cell) or "").strip()]
