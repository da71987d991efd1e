"""Exact arithmetic on a tree, refused in advance wherever a number would grow too large."""

import math
from fractions import Fraction

from ..limits import TooCostly
from .parser import Tree


def rational(tree: Tree, bits: int) -> Fraction | None:
    """Return the value of `tree`, or None if plain arithmetic does not give it.

    Raises TooCostly rather than make a number of more than `bits`.
    """
    operator = tree[0]
    if operator == "number":
        return Fraction(tree[1])
    if operator not in ("+", "*", "/", "^", "neg", "%", "abs", "factorial", "binomial"):
        return None
    values = []
    for operand in tree[1:]:
        if (value := rational(operand, bits)) is None:
            return None
        values.append(value)
    if operator not in ("+", "*"):
        return _apply(operator, values[0], values[-1], bits)
    total = values[0]
    for value in values[1:]:
        total = total + value if operator == "+" else total * value
        _afford(_size(total), bits)
    return total


def _apply(operator: str, a: Fraction, b: Fraction, bits: int) -> Fraction | None:
    if operator in ("neg", "%", "abs"):
        return -a if operator == "neg" else a / 100 if operator == "%" else abs(a)
    if operator == "/":
        _afford(max(_size(a), _size(b)), bits)
        return a / b if b else None
    if b.denominator != 1:
        return None
    count = b.numerator
    if operator == "^":
        if a in (0, 1, -1):
            return a ** (count % 2 + 2) if a or count > 0 else None
        _afford((_size(a) - 1) * abs(count), bits)
        return a**count
    if a.denominator != 1 or a < 0 or count < 0:
        return None
    if operator == "factorial":
        _afford(count * (count.bit_length() - 2), bits)
        return Fraction(math.factorial(count))
    _afford(min(a.numerator, count * _size(a)), bits)
    return Fraction(math.comb(a.numerator, count))


def _size(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _afford(size: int, bits: int) -> None:
    if size > bits:
        raise TooCostly
