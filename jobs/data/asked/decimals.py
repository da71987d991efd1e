"""Gold typed with a decimal comma, which would be graded as another number if taken on trust."""

import re

from ...errors import InputError
from ..rows import Row

_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}([.\s]\d{3})+),\d+")
_THOUSANDS_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
# 70.000 beside 18: nobody pads only some of a column's numbers with zeros.
_THOUSANDS_POINTS = re.compile(r"-?[1-9]\d{0,2}((\.\d{3}){2,}|\.\d\d0)")
COMMA_FIX = "Set data.decimal=comma if this file writes a half as 0,5."


def with_decimal_point(gold: str) -> str:
    if not re.fullmatch(r"-?[\d.\s]+(,\d+)?", gold):
        return gold
    return re.sub(r"\.(?=\d{3}(?!\d))|\s", "", gold).replace(",", ".")


class DecimalDoubt:
    """Refuses a table's golds if their decimal mark can be read in two ways.

    Only a column of numbers is doubted. In any other column, 1,2 is a list.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._all_numbers, self._has_integer = True, False
        self._comma: InputError | None = None
        self._points: InputError | None = None

    def see(self, gold: str, row: Row) -> None:
        self._all_numbers &= bool(re.fullmatch(r"-?[\d.,\s]+", gold))
        self._has_integer |= gold.isdigit()
        if _DECIMAL_COMMA.fullmatch(gold) and not _THOUSANDS_COMMAS.fullmatch(gold):
            self._comma = self._comma or self._ask(gold, row)
        elif _THOUSANDS_POINTS.fullmatch(gold):
            self._points = self._points or self._ask(gold, row)

    def settle(self) -> None:
        doubt = self._comma or (self._points if self._has_integer else None)
        if doubt and self._all_numbers:
            raise doubt

    def _ask(self, gold: str, row: Row) -> InputError:
        return row.refuse(
            f"has the gold {gold}, which can be read two ways. Set {self._key}.decimal=comma if "
            f"this file writes a half as 0,5, or {self._key}.decimal=point if as 0.5."
        )
