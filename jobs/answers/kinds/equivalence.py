"""When two normalised answers are one answer, and the classes that a question's samples form."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from string import ascii_uppercase

from ..limits import TooCostly, give_up
from ..math.matching import Comparison
from ..math.numerals import is_rounded
from ..math.shapes import Scalar, Shape, shape_of
from .fields import object_key
from .literal import string_in
from .text import SNAKE_CASE, fold, text_key, trivia_key
from .units import split_unit, units_agree

_SPELLED_ONE_WAY = ("choice", "boolean", "literal", "label", "code", "free")
_OPTION_LETTERS = re.compile("".join(f"{letter}?" for letter in ascii_uppercase))
_FORMULA = "formula"
_CODE_VALUE = re.compile(r"""[\[({].*['"]""")


class Classes:
    """One question's answer classes, numbered in order of first appearance.

    An answer joins the first class whose every spelling it equals: 50% equals both 50 and 0.5,
    and 5 both 5 m and 5 km, and neither may bring those two together. Numbers and words are looked
    up, so only formulas are compared with every class.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._known: dict[str, int] = {}
        self._objects: dict[Hashable, int] = {}
        self._spellings: list[list[str]] = []
        self._filed: dict[Hashable, list[int]] = defaultdict(list)

    def add(self, value: str | None) -> int | None:
        """Return the number of the class that `value` joins or starts. None gives None."""
        if value is None:
            return None
        if value not in self._known:
            self._known[value] = self._place(value)
        return self._known[value]

    def _place(self, value: str) -> int:
        if self._kind == "json":
            return self._objects.setdefault(object_key(value), len(self._objects))
        if not self._spellings:  # many questions have one answer, which then need not be parsed
            self._spellings.append([value])
            return 0
        if not self._filed:
            self._filed.update((key, [0]) for key in _keys(self._spellings[0][0], self._kind)[0])
        own, sought = _keys(value, self._kind)
        candidates: Iterable[int] = range(len(self._spellings))
        if _FORMULA not in own:
            filed = (self._filed.get(key, ()) for key in (*sought, _FORMULA))
            candidates = sorted(set().union(*filed))
        for index in candidates:
            if all(same(value, other, self._kind) for other in self._spellings[index]):
                self._spellings[index].append(value)
                return index
        for key in own:
            self._filed[key].append(len(self._spellings))
        self._spellings.append([value])
        return len(self._spellings) - 1


def _keys(value: str, kind: str) -> tuple[list[Hashable], list[Hashable]]:
    """Return the keys to file a new class of `value` under, and the keys to look for one by."""
    if kind in _SPELLED_ONE_WAY:
        return [(value,)], [(value,)]
    value = _unquoted(value)
    if kind == "trivia":
        keys: list[Hashable] = [(_key(value),), (trivia_key(value),)]
        return keys, keys
    try:
        shape = None if kind == "text" else _shape(split_unit(value)[0])
    except TooCostly:
        return [_FORMULA], []
    if shape is None:
        return [(_key(value),)], [(_key(value),)]
    if not isinstance(shape, Scalar) or shape.exact is None:
        return [_FORMULA], []
    numbers = [shape.exact, shape.exact / 100] if shape.percent else [shape.exact]
    # Values within the tolerance have the same step, or the next.
    sizes = (math.log(abs(n.numerator)) - math.log(n.denominator) for n in numbers if n)
    steps, rounded = [math.floor(size * 1e8) for size in sizes], is_rounded(value)
    near = [(r, step + by) for r in {True, not rounded} for step in steps for by in (-1, 0, 1)]
    return [*numbers, *((rounded, step) for step in steps)], [*numbers, *near]


def same(a: str, b: str, kind: str) -> bool:
    """Whether two normalised answers are equal. A comparison that costs too much says no.

    `given_up` counts such comparisons.
    """
    if a == b:
        return True
    if kind in _SPELLED_ONE_WAY or (_is_integer(a) and _is_integer(b)):
        return False
    if _OPTION_LETTERS.fullmatch(a) and _OPTION_LETTERS.fullmatch(b):
        return False
    if string_in(a) is not None and string_in(b) is not None:
        return False
    a, b = _unquoted(a), _unquoted(b)
    if kind == "text":
        return _key(a) == _key(b)
    if kind == "trivia":
        return _key(a) == _key(b) or trivia_key(a) == trivia_key(b)
    (a, unit), (b, other_unit) = split_unit(a), split_unit(b)
    if not units_agree(unit, other_unit):
        return False
    if _is_product(a, b, other_unit) or _is_product(b, a, unit):
        return True
    try:
        first, second = _shape(a), _shape(b)
        if first and second:
            return Comparison(rounded=is_rounded(a) or is_rounded(b)).match(first, second)
    except TooCostly:
        give_up()
        return False
    return first is None and second is None and _key(a) == _key(b)


def _shape(value: str) -> Shape | None:
    return None if _CODE_VALUE.match(value) or SNAKE_CASE.fullmatch(value) else shape_of(value)


def _is_product(formula: str, number: str, unit: str | None) -> bool:
    """Whether `formula` is `number` with its unit, parsed as a product: 5m beside 5 metres."""
    return unit is not None and re.sub("[{}]", "", formula) == number + unit


def _unquoted(value: str) -> str:
    """Return a string literal's words, to compare with plain words. Other values are kept."""
    text = string_in(value)
    return (fold(text) or value) if text else value


@lru_cache(maxsize=16384)
def _key(value: str) -> str:
    return value if _CODE_VALUE.match(value) else text_key(value)


def _is_integer(value: str) -> bool:
    return value.removeprefix("-").isdigit()
