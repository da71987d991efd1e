"""Whether two shapes are the same mathematics."""

import cmath
from collections.abc import Callable, Sequence

from ..limits import TooCostly
from .evaluator_client import Meter, Value
from .parser import ONE, Tree
from .shapes import Condition, Group, Named, Scalar, Shape, renamed, scalar

_TOLERANCE = 10**9  # two values match within one part in this many
_STEPS = 20_000
_UNORDERED = ("list", "set", "union", "all")


class Comparison:
    """One comparison, with its own allowance of work. `match` raises TooCostly past it."""

    def __init__(self, rounded: bool) -> None:
        """Rational numbers are compared exactly, unless one side holds a `rounded` decimal."""
        self._rounded, self._steps = rounded, 0
        self._meter = Meter()

    def match(self, a: Shape, b: Shape) -> bool:
        self._steps += 1
        if self._steps > _STEPS:
            raise TooCostly
        match a, b:
            case Scalar() as x, Scalar() as y:
                return self._scalars(x, y)
            case (Named() as named, other) | (other, Named() as named):
                return self._named(named, other)
            case Condition() as p, Condition() as q:
                return p.sign == q.sign and self._proportional(p, q)
            case (Group("set", (only,)), other) | (other, Group("set", (only,))) if not (
                isinstance(other, Group) and other.kind in ("list", "set")
            ):
                return self.match(only, other)
            case Group() as g, Group() as h:
                return self._groups(g, h)
            case (Group("ratio") as ratio, Scalar() as x) | (
                Scalar() as x,
                Group("ratio") as ratio,
            ):
                return self._groups(ratio, Group("ratio", (x, scalar(ONE))))
        return False

    def _named(self, a: Named, b: Shape) -> bool:
        if not isinstance(b, Named | Condition):
            return self.match(a.value, b)
        if isinstance(b, Named):
            if self.match(a.value, b.value):
                return True
            if a.name == b.name:
                return False
            if a.name[0] == b.name[0] == "of" and isinstance(a.value, Scalar):  # f(x) and f(t)
                return self.match(scalar(renamed(a.value.tree, a.name[2], b.name[2])), b.value)
        first, second = _as_condition(a), _as_condition(b)
        return first is not None and second is not None and self.match(first, second)

    def _groups(self, a: Group, b: Group) -> bool:
        if _unknowns(a) and _unknowns(a) == _unknowns(b):
            return _paired(a.items, b.items, self._same_unknown)
        kinds = {a.kind, b.kind}
        if kinds == {"ratio"}:
            return self._in_turn(_shares(a), _shares(b))
        if kinds in ({"set"}, {"list", "set"}):
            return self._within(a, b) and self._within(b, a)
        if a.kind == b.kind in _UNORDERED:
            return _paired(a.items, b.items, self.match)
        if a.kind == b.kind:
            return self._in_turn(a.items, b.items)
        first, second = _coordinates(a), _coordinates(b)
        return first is not None and second is not None and self._in_turn(first, second)

    def _same_unknown(self, a: Shape, b: Shape) -> bool:
        named = isinstance(a, Named) and isinstance(b, Named) and a.name == b.name
        return named and self.match(a, b)

    def _within(self, a: Group, b: Group) -> bool:
        return all(any(self.match(x, y) for y in b.items) for x in a.items)

    def _in_turn(self, a: Sequence[Shape], b: Sequence[Shape]) -> bool:
        return len(a) == len(b) and all(map(self.match, a, b))

    def _scalars(self, a: Scalar, b: Scalar) -> bool:
        if a.percent != b.percent:
            share, plain = (a, b) if a.percent else (b, a)
            if self._equal(scalar(("/", share.tree, ("number", "100"))), plain):
                return True
        return self._equal(a, b)

    def _equal(self, a: Scalar, b: Scalar) -> bool:
        if a.exact is not None and b.exact is not None:
            if not self._rounded or a.exact.denominator == b.exact.denominator == 1:
                return a.exact == b.exact
            x, y = a.exact.numerator * b.exact.denominator, b.exact.numerator * a.exact.denominator
            return abs(x - y) * _TOLERANCE <= max(abs(x), abs(y))
        if a.tree == b.tree:
            return True
        points = zip(self._meter.values(a.tree), self._meter.values(b.tree), strict=True)
        shared = [(p, q) for p, q in points if p and q]
        return len(shared) > 1 and all(_close(p, q) for p, q in shared)

    def _proportional(self, a: Condition, b: Condition) -> bool:
        """Whether `a` is `b` times a constant, which must be positive for an inequality."""
        for side in a, b:  # a costly side is then paid for once, not once a pair
            self._meter.values(side.difference)
        ratios = list(filter(None, self._meter.values(("/", a.difference, b.difference))))
        if len(ratios) < 2 or not all(_close(ratio, ratios[0]) for ratio in ratios):
            return False
        factor = ratios[0].mantissa
        return factor != 0 if a.sign in ("=", r"\ne") else factor.real > 0


def _close(a: Value, b: Value) -> bool:
    if (a.exactly and b.exactly) or "inf" in f"{a.exactly}{b.exactly}":
        return a.exactly == b.exactly
    shift = a.scale - b.scale
    if abs(shift) > 3:
        return False
    return cmath.isclose(a.mantissa * 2**shift, b.mantissa, rel_tol=1 / _TOLERANCE)


def _as_condition(shape: Named | Condition) -> Condition | None:
    if isinstance(shape, Condition):
        return shape
    if isinstance(shape.value, Scalar):
        return Condition("=", ("+", shape.name, ("neg", shape.value.tree)))
    return None


def _unknowns(group: Group) -> set[Tree]:
    """Return the names in a group such as "x = 1, y = 2", and none for any other group."""
    names = {item.name for item in group.items if isinstance(item, Named)}
    return names if len(names) == len(group.items) > 1 else set()


def _coordinates(group: Group) -> tuple[Shape, ...] | None:
    """Return the group's items, if the group can stand for a point."""
    if group.kind == "matrix":
        rows = [row.items for row in group.items if isinstance(row, Group)]
        flat = len(rows) == 1 or all(len(row) == 1 for row in rows)
        return tuple(item for row in rows for item in row) if flat else None
    vector = group.kind == "()" or (group.kind == "[]" and len(group.items) > 2)
    return group.items if vector or _unknowns(group) else None


def _shares(ratio: Group) -> Sequence[Shape]:
    trees = [item.tree for item in ratio.items if isinstance(item, Scalar)]
    if len(trees) < len(ratio.items):
        return ratio.items
    return [scalar(("/", tree, trees[-1])) for tree in trees]


def _paired(a: Sequence[Shape], b: Sequence[Shape], equal: Callable[[Shape, Shape], bool]) -> bool:
    if len(a) != len(b):
        return False
    left = list(b)
    for item in a:
        partner = next((index for index, other in enumerate(left) if equal(item, other)), None)
        if partner is None:
            return False
        del left[partner]
    return True
