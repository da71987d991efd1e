"""The cheap canonical form of a mathematical answer."""

import re

from ..limits import TooCostly
from .names import named_value
from .notation import tokens_of
from .numerals import is_rounded, spell
from .parser import Unreadable
from .shapes import Named, Scalar, shape_of


def read_formula(content: str) -> str | None:
    """Return a rational number in its one spelling, or tidy LaTeX. None if it is no formula."""
    value, surely = named_value(content)
    if value and surely and (formula := _formula(value)):
        return formula
    return _formula(content) or (_formula(value) if value else None)


def _formula(content: str) -> str | None:
    try:
        formula = _joined(tokens_of(content))
        shape = shape_of(formula)
    except Unreadable:
        return None
    except TooCostly:
        return "".join(content.split())  # comparing it will give up, and count that
    value = shape.value if isinstance(shape, Named) else shape
    if isinstance(value, Scalar):
        exact = value.exact
        if exact is not None and max(abs(exact.numerator), exact.denominator) < 10**100:
            return spell(exact, is_rounded(formula)) + ("%" if value.percent else "")
        if value is shape and value.tree[0] == "name" and "_" not in value.tree[1]:
            return str(value.tree[1])
    return formula if shape else None


def _joined(tokens: list[str]) -> str:
    pieces = []
    for last, token in zip(["", *tokens], tokens, strict=False):
        glued = re.fullmatch(r"\\[a-zA-Z]+", last) and token[0].isalpha()
        spaced = glued or last == "," or (last[-1:].isdigit() and token[0] in "0123456789.")
        pieces.append(" " + token if spaced else token)
    return "".join(pieces)
