"""The shape of a formula: one value, a named value, a collection or a condition."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from ..limits import TooCostly
from .exact import rational
from .notation import is_word
from .parser import Tree, Unreadable, parse

_BITS = 14_000  # arithmetic this size takes microseconds; larger goes to the evaluator
_CONSTANTS = {r"\pi", r"\infty", "e", "i"}
_INFINITY: Tree = ("name", r"\infty")
_NO_FORMULA = re.compile(r"(?<!\\)\b[^\W\d]+ \w|^(?:[01]?\d|2[0-4]):[0-5]\d$|^\d+/\d+/\d{4}$|^no$")
_LETTERS = re.compile(r"^[A-Za-z]+$|(?<![\\\w{])[A-Za-z]{4,}")
_FLIPPED = {">": "<", r"\ge": r"\le"}


@dataclass(frozen=True)
class Scalar:
    tree: Tree
    exact: Fraction | None
    percent: bool = False


@dataclass(frozen=True)
class Group:
    kind: str
    """`list`, `set` and `union` have no order; `matrix`, `ratio` and bracket pairs have one."""
    items: tuple["Shape", ...]


@dataclass(frozen=True)
class Condition:
    sign: str
    difference: Tree
    """The left side less the right."""


@dataclass(frozen=True)
class Named:
    """A value with a name, as in x = 3 or f(t) = 2t."""

    name: Tree
    value: "Shape"


Shape = Scalar | Group | Condition | Named


@lru_cache(maxsize=16384)
def shape_of(value: str) -> Shape | None:
    """Return the shape of a normalised answer, or None if it is words. May raise TooCostly."""
    if _NO_FORMULA.search(value) or any(map(is_word, _LETTERS.findall(value))):
        return None
    try:
        return _shape(parse(value))
    except Unreadable:
        return None


def scalar(tree: Tree) -> Scalar:
    percent = tree[0] == "%"
    tree = ("*", tree, ("number", "100")) if percent else tree
    try:
        return Scalar(tree, rational(tree, _BITS), percent)
    except TooCostly:
        return Scalar(tree, None, percent)


def variables(tree: Tree) -> set[str]:
    if tree[0] == "name":
        return {tree[1]} - _CONSTANTS
    return set().union(*(variables(part) for part in tree[1:] if isinstance(part, tuple)))


def renamed(tree: Tree, old: Tree, new: Tree) -> Tree:
    if tree == old:
        return new
    return tuple(renamed(part, old, new) if isinstance(part, tuple) else part for part in tree)


def _shape(tree: Tree) -> Shape:
    operator = tree[0]
    if operator in ("list", "set"):
        return _collection(operator, tree[1:])
    if _has_plus_minus(tree):
        return _collection("list", (tree,))
    if operator == "relation":
        return _relation(tree[1].split(), list(tree[2:]))
    if operator == "tuple":
        rows = [item for item in tree[2:] if item[:2] == ("tuple", "[]")]
        if tree[1] == "[]" and len(rows) == len(tree) - 2:  # [[1, 2], [3, 4]]
            return Group("matrix", tuple(map(_shape, rows)))
        return Group(tree[1], tuple(map(_shape, tree[2:])))
    if operator in ("union", "matrix", "ratio"):
        return Group(operator, tuple(map(_shape, tree[1:])))
    if operator == "*" and tree[-1][0] == "matrix":
        rows = [("tuple", "[]", *((*tree[:-1], x) for x in row[2:])) for row in tree[-1][1:]]
        return Group("matrix", tuple(map(_shape, rows)))
    return scalar(tree)


def _has_plus_minus(tree: Tree) -> bool:
    if tree[0] in (r"\pm", r"\mp"):
        return True
    return tree[0] != "set" and any(_has_plus_minus(p) for p in tree[1:] if isinstance(p, tuple))


def _signed(tree: Tree, upper: bool) -> Tree:
    if tree[0] in (r"\pm", r"\mp"):
        inside = _signed(tree[1], upper)
        return inside if upper == (tree[0] == r"\pm") else ("neg", inside)
    return tuple(_signed(part, upper) if isinstance(part, tuple) else part for part in tree)


def _collection(kind: str, trees: tuple[Tree, ...]) -> Shape:
    items: list[Shape] = []
    for tree in trees:
        both = [_signed(tree, True), _signed(tree, False)] if _has_plus_minus(tree) else [tree]
        items += map(_shape, both)
    if kind == "list" and any(_is_inequality(tree) for tree in trees):
        parts = [Group("set", (item,)) if isinstance(item, Named) else item for item in items]
        return _overlap(parts) or Group("union", tuple(parts))
    return Group(kind, tuple(items))


def _overlap(rays: Sequence[Shape]) -> Group | None:
    """Read two rays such as x > 1, x < 6 as the interval (1, 6)."""
    for above, below in itertools.permutations(rays if len(rays) == 2 else [], 2):
        match above, below:
            case (
                Group(left, (Scalar(exact=Fraction() as low), Scalar(tree=top))),
                Group(right, (Scalar(tree=bottom), Scalar(exact=Fraction() as high))),
            ) if (top, bottom) == (_INFINITY, ("neg", _INFINITY)) and low < high:
                ends = (scalar(("number", str(end))) for end in (low, high))
                return Group(left[0] + right[1], tuple(ends))
    return None


def _is_inequality(tree: Tree) -> bool:
    return tree[0] == "relation" and set(tree[1].split()) <= {"<", ">", r"\le", r"\ge"}


def _is_name(tree: Tree) -> bool:
    """Whether the tree is a name: x, AB, f(x), dy/dx or A^{-1}, but not 2x or xy."""
    match tree:
        case ("of", *_) | ("/", ("*", ("name", "d"), _), ("*", ("name", "d"), _)):
            return True
        case ("*", ("name", str(first)), ("name", str(second))):
            return (first + second).isupper()
        case ("^", ("name", str(name)), ("neg", ("number", "1")) | ("name", "T")):
            return name.isupper()
    return bool(tree[0] == "name" and tree[1] != r"\pi")


def _relation(signs: list[str], sides: list[Tree]) -> Shape:
    if signs[-1] == r"\approx" and not _is_name(sides[-2]):  # the exact value comes first
        return _relation(signs[:-1], sides[:-1]) if signs[:-1] else _shape(sides[0])
    first, last = sides[0], sides[-1]
    if signs == [r"\in"]:
        return _shape(last)
    if set(signs) <= {"=", r"\approx"}:
        if first[0] == last[0] == "tuple" and len(first) == len(last):  # (x, y) = (1, 2)
            pairs = zip(first[2:], last[2:], strict=True)
            return Group("list", tuple(Named(name, _shape(value)) for name, value in pairs))
        # x = 2x + 1 and y'' = 0 are equations to solve.
        unsolved = first[0] == "name" and (
            first[1] in variables(last) or ("'" in first[1] and last == ("number", "0"))
        )
        if _is_name(first) and not unsolved:
            return Named(first, _shape(last))
        if len(signs) > 1 or not (variables(first) or variables(last)):  # a calculation
            return _shape(last)
        return Condition("=", ("+", first, ("neg", last)))
    if signs == [r"\ne"] and first[0] == "name" and not variables(last):
        ends = (scalar(("neg", _INFINITY)), scalar(last), scalar(_INFINITY))
        return Group("union", (Group("()", ends[:2]), Group("()", ends[1:])))
    if set(signs) <= set(_FLIPPED):
        signs, sides = [_FLIPPED[sign] for sign in reversed(signs)], sides[::-1]
    if set(signs) <= {"<", r"\le"} and (interval := _interval(signs, sides)):
        return interval
    pairs_of = zip(signs, sides, sides[1:], strict=False)
    return Group("all", tuple(Condition(sign, ("+", a, ("neg", b))) for sign, a, b in pairs_of))


def _interval(signs: list[str], sides: list[Tree]) -> Group | None:
    """Read an inequality such as 2 < x ≤ 5 as the interval (2, 5]."""
    if len(sides) == 2 and variables(sides[0]):
        signs, sides = ["<", *signs], [("neg", _INFINITY), *sides]
    elif len(sides) == 2:
        signs, sides = [*signs, "<"], [*sides, _INFINITY]
    if len(sides) != 3 or sides[1][0] != "name" or variables(sides[0]) or variables(sides[2]):
        return None
    ends = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
    return Group(ends, (scalar(sides[0]), scalar(sides[2])))
