"""When two normalised answers are one answer, and the classes that a question's samples form."""

import cmath
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache

from manyvote.jobs.answers.limits import TooCostly, give_up
from manyvote.jobs.answers.parser import Tree
from manyvote.jobs.answers.sandbox import Value, values_of
from manyvote.jobs.answers.shapes import (
    Condition,
    Group,
    Named,
    Scalar,
    Shape,
    renamed,
    scalar,
    shape_of,
)
from manyvote.jobs.answers.text import text_key

_TOLERANCE = 10**9  # one part in
_UNORDERED = ("list", "set", "union", "all")


class Classes:
    """One question's answer classes, numbered in order of first appearance.

    An answer joins the first class whose every spelling it equals: 50% equals both 50 and 0.5,
    and must not bring those two together.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._known: dict[str, int] = {}
        self._spellings: list[list[str]] = []
        self._not_integers: list[int] = []

    def add(self, value: str | None) -> int | None:
        """The class of `value`. None abstains."""
        if value is None:
            return None
        if value not in self._known:
            self._known[value] = self._place(value)
        return self._known[value]

    def _place(self, value: str) -> int:
        integer = _is_integer(value)
        for index in self._not_integers if integer else range(len(self._spellings)):
            if all(same(value, other, self._kind) for other in self._spellings[index]):
                self._spellings[index].append(value)
                return index
        if not integer:
            self._not_integers.append(len(self._spellings))
        self._spellings.append([value])
        return len(self._spellings) - 1


def same(a: str, b: str, kind: str) -> bool:
    """Whether two normalised answers are equal. One too costly to tell is counted, and is not."""
    if a == b:
        return True
    if kind in ("choice", "boolean") or (_is_integer(a) and _is_integer(b)):
        return False
    if kind == "text":
        return _key(a) == _key(b)
    try:
        first, second = shape_of(a), shape_of(b)
        if first and second:
            return _match(first, second)
    except TooCostly:
        give_up()
        return False
    return first is None and second is None and _key(a) == _key(b)


_key = lru_cache(maxsize=16384)(text_key)


def _is_integer(value: str) -> bool:
    return value.removeprefix("-").isdigit()


def _match(a: Shape, b: Shape) -> bool:
    if a == b:
        return True
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return _scalars(a, b)
    if isinstance(a, Named) or isinstance(b, Named):
        return _named(a, b) if isinstance(a, Named) else _match(b, a)
    if isinstance(a, Condition) and isinstance(b, Condition):
        return a.sign == b.sign and _proportional(a.difference, b.difference, a.sign)
    if isinstance(a, Group) and isinstance(b, Group):
        return _groups(a, b)
    group, other = (a, b) if isinstance(a, Group) else (b, a)
    if not isinstance(group, Group) or not isinstance(other, Scalar):
        return False
    if group.kind == "ratio" and len(group.items) == 2:
        return _groups(group, Group("ratio", (other, scalar(("number", "1")))))
    return group.kind == "set" and len(group.items) == 1 and _match(group.items[0], other)


def _named(a: Named, b: Shape) -> bool:
    if isinstance(b, Group) and b.kind == "list" and _names(b):
        return _match(a.value, b)
    if not isinstance(b, Named | Condition):
        return _match(a.value, b)
    if isinstance(b, Named):
        if _match(a.value, b.value):
            return True
        if a.name[0] == b.name[0] == "*" and isinstance(a.value, Scalar):  # f(x) and f(t)
            return _match(scalar(renamed(a.value.tree, a.name[2], b.name[2])), b.value)
        if a.name == b.name:
            return False
    first, second = _as_condition(a), _as_condition(b)
    return first is not None and second is not None and _match(first, second)


def _as_condition(shape: Named | Condition) -> Condition | None:
    if isinstance(shape, Condition):
        return shape
    if isinstance(shape.value, Scalar):
        return Condition("=", ("+", shape.name, ("neg", shape.value.tree)))
    return None


def _names(group: Group) -> set[Tree]:
    """The unknowns of "x = 1, y = 2"; nothing for any other group."""
    names = {item.name for item in group.items if isinstance(item, Named)}
    return names if len(names) == len(group.items) > 1 else set()


def _in_order(group: Group) -> tuple[Shape, ...] | None:
    """The coordinates of whatever can stand for a point."""
    if group.kind == "matrix":
        rows = [row.items for row in group.items if isinstance(row, Group)]
        flat = len(rows) == 1 or all(len(row) == 1 for row in rows)
        return tuple(item for row in rows for item in row) if flat else None
    return group.items if group.kind == "()" or _names(group) else None


def _groups(a: Group, b: Group) -> bool:
    if _names(a) and _names(a) == _names(b):
        return _paired(a.items, b.items, _same_unknown)
    kinds = {a.kind, b.kind}
    if kinds == {"ratio"} and len(a.items) == len(b.items):
        return _pairwise(_shares(a), _shares(b))
    if a.kind == b.kind and a.kind not in _UNORDERED:
        return _pairwise(a.items, b.items)
    if kinds <= {"list", "set"} or a.kind == b.kind:
        if "set" not in kinds:
            return _paired(a.items, b.items, _match)
        return all(any(_match(x, y) for y in q.items) for p, q in ((a, b), (b, a)) for x in p.items)
    for one, other in (a, b), (b, a):
        if one.kind == "set" and len(one.items) == 1:
            return _match(one.items[0], other)
    first, second = _in_order(a), _in_order(b)
    return first is not None and second is not None and _pairwise(first, second)


def _same_unknown(a: Shape, b: Shape) -> bool:
    return isinstance(a, Named) and isinstance(b, Named) and a.name == b.name and _match(a, b)


def _shares(ratio: Group) -> Sequence[Shape]:
    trees = [item.tree for item in ratio.items if isinstance(item, Scalar)]
    if len(trees) < len(ratio.items):
        return ratio.items
    return [scalar(("/", tree, trees[-1])) for tree in trees]


def _pairwise(a: Sequence[Shape], b: Sequence[Shape]) -> bool:
    return len(a) == len(b) and all(map(_match, a, b))


def _paired(a: Sequence[Shape], b: Sequence[Shape], equal: Callable[[Shape, Shape], bool]) -> bool:
    left = list(b)
    if len(a) != len(b):
        return False
    for item in a:
        partner = next((index for index, other in enumerate(left) if equal(item, other)), None)
        if partner is None:
            return False
        del left[partner]
    return True


def _scalars(a: Scalar, b: Scalar) -> bool:
    if a.percent != b.percent:
        share, plain = (a, b) if a.percent else (b, a)
        if _equal(scalar(("/", share.tree, ("number", "100"))), plain):
            return True
    return _equal(a, b)


def _equal(a: Scalar, b: Scalar) -> bool:
    if a.exact is not None and b.exact is not None:
        return _near(a.exact, b.exact)
    pairs = [(x, y) for x, y in zip(values_of(a.tree), values_of(b.tree), strict=True) if x and y]
    return len(pairs) > 1 and all(_close(x, y) for x, y in pairs)


def _near(a: Fraction, b: Fraction) -> bool:
    x, y = a.numerator * b.denominator, b.numerator * a.denominator
    if a.denominator == b.denominator == 1:
        return x == y
    return abs(x - y) * _TOLERANCE <= max(abs(x), abs(y))


def _close(a: Value, b: Value) -> bool:
    if (a.exactly and b.exactly) or "inf" in f"{a.exactly}{b.exactly}":
        return a.exactly == b.exactly
    shift = a.scale - b.scale
    return abs(shift) < 4 and cmath.isclose(a.mantissa * 2**shift, b.mantissa, rel_tol=1 / _TOLERANCE)


def _proportional(a: Tree, b: Tree, sign: str) -> bool:
    """Whether one condition is the other times a constant, a positive one for an inequality."""
    values_of(a), values_of(b)  # a costly side is then paid for once, not once a pair
    ratios = [value for value in values_of(("/", a, b)) if value]
    if len(ratios) < 2 or not all(_close(ratio, ratios[0]) for ratio in ratios):
        return False
    factor = ratios[0].mantissa
    return factor != 0 if sign in ("=", r"\ne") else factor.real > 0
