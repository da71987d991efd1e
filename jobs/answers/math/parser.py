"""A small LaTeX grammar. It builds a tree of plain tuples, and never runs anything.

A tree is (operator, *operands). The leaves are ("number", "3/4") and ("name", "x").
"""

import re
from collections.abc import Callable
from typing import Any

from ..limits import DEEPEST, TooCostly

Tree = tuple[Any, ...]

TRIGONOMETRIC = ("sin", "cos", "tan", "cot", "sec", "csc")
FUNCTIONS = (
    *TRIGONOMETRIC,
    *("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "ln", "log", "lg", "exp", "abs"),
)
RELATIONS = ("=", "<", ">", r"\le", r"\ge", r"\ne", r"\in", r"\approx")
_NAME = re.compile(
    r"[A-Za-zα-ωΑ-Ω]|\\(?:pi|infty|ell|hbar|(?i:(?:var)?(?:alpha|beta|gamma|delta|epsilon|zeta|eta"
    r"|theta|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi|chi|psi|omega)))"
)
_FENCES = {r"\lfloor": (r"\rfloor", "floor"), r"\lceil": (r"\rceil", "ceil"), "|": ("|", "abs")}
_OPENERS = ("(", "[", "{", r"\frac", r"\sqrt", r"\binom", r"\lfloor", r"\lceil", r"\begin{pmatrix}")
_TOKEN = re.compile(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|\\.|\d+\.?\d*|\.\d+|\S")
ONE: Tree = ("number", "1")


class Unreadable(Exception):
    """The text is not a formula that this grammar knows."""


def parse(formula: str) -> Tree:
    """Return the formula's tree. Raises Unreadable, or TooCostly if it is nested too deeply."""
    parser = _Parser(_TOKEN.findall(formula))
    tree = parser.listing()
    parser.expect("")
    return tree


def _is_number(token: str) -> bool:
    return token.isascii() and token.replace(".", "", 1).isdigit()


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._ahead = tokens[::-1]
        self._depth = 0
        self._in_bars = False
        self._in_angle = False

    def peek(self) -> str:
        return self._ahead[-1] if self._ahead else ""

    def take(self, *wanted: str) -> str | None:
        return self._ahead.pop() if self._ahead and self._ahead[-1] in wanted else None

    def expect(self, *wanted: str) -> str:
        if self.peek() not in wanted:
            raise Unreadable
        return self.take(*wanted) or ""

    def several(self, item: Callable[[], Tree], *separators: str) -> list[Tree]:
        items = [item()]
        while self.take(*separators):
            items.append(item())
        return items

    def joined(self, operator: str, item: Callable[[], Tree], *separators: str) -> Tree:
        items = self.several(item, *separators)
        return (operator, *items) if len(items) > 1 else items[0]

    def listing(self) -> Tree:
        return self.joined("list", self.relation, ",", r"\lor")

    def relation(self) -> Tree:
        sides, signs = [self.defined() or self.union()], []
        while sign := self.take(*RELATIONS):
            signs.append(sign)
            sides.append(self.union())
        return ("relation", " ".join(signs), *sides) if signs else sides[0]

    def defined(self) -> Tree | None:
        """Parse the f(x) of "f(x) = 2x". Anywhere else, f(x) is a product."""
        match self._ahead[:-6:-1]:
            case [name, "(", argument, ")", "="] if _NAME.fullmatch(name):
                del self._ahead[-4:]
                return ("of", ("name", name), ("name", argument))
        return None

    def union(self) -> Tree:
        return self.joined("union", lambda: self.joined("ratio", self.sum, ":"), r"\cup")

    def sum(self) -> Tree:
        terms = [self.product()]
        while self.peek() in ("+", "-", r"\pm", r"\mp"):
            terms.append(self.product())
        return ("+", *terms) if len(terms) > 1 else terms[0]

    def product(self) -> Tree:
        factors = [self.signed()]
        while True:
            if self.take("*"):
                factors.append(self.signed())
            elif self.take("/"):
                factors.append(("/", ONE, self.signed()))
            elif factors[0][0] != "%" and self.take("%"):
                factors = [("%", ("*", *factors))]
            elif self._starts_factor():
                factors.append(self.signed())
            else:
                return ("*", *factors) if len(factors) > 1 else factors[0]

    def _starts_factor(self, functions: bool = True) -> bool:
        token = self.peek()
        if token[1:] in FUNCTIONS:
            return functions
        opens = token in _OPENERS or (token == "|" and not self._in_bars)
        return opens or _is_number(token) or bool(_NAME.fullmatch(token))

    def signed(self) -> Tree:
        return self._nested(self._signed)

    def _nested(self, production: Callable[[], Tree]) -> Tree:
        self._depth += 1
        if self._depth > DEEPEST:
            raise TooCostly
        tree = production()
        self._depth -= 1
        return tree

    def _signed(self) -> Tree:
        if sign := self.take("+", "-", r"\pm", r"\mp"):
            return self.signed() if sign == "+" else ("neg" if sign == "-" else sign, self.signed())
        tree = self.atom()
        if self.take("!"):
            tree = ("factorial2" if self.take("!") else "factorial", tree)
        if self.take("^"):
            tree = ("^", tree, self.exponent())
        if self.take("°") and self._in_angle:
            tree = ("*", tree, ("name", r"\pi"), ("number", "1/180"))
        return tree

    def exponent(self) -> Tree:
        if self.take("-"):
            return ("neg", self._nested(self.exponent))
        tree = self._nested(lambda: self.atom(mixed=False))
        return ("^", tree, self._nested(self.exponent)) if self.take("^") else tree

    def argument(self) -> Tree:
        """Parse one group, or one character as in \\frac12."""
        token = self.peek()
        if token.isdigit() and len(token) > 1:
            self._ahead[-1:] = [token[1:], token[0]]
        return self._nested(lambda: self.atom(mixed=False))

    def atom(self, mixed: bool = True) -> Tree:
        if not self._ahead:
            raise Unreadable
        token = self._ahead.pop()
        if _is_number(token):
            return self.number(token, mixed)
        if _NAME.fullmatch(token):
            return ("name", token + self.primes() + self.subscript() + self.primes())
        if token == "{":
            tree = self.listing()
            if infix := self.take(r"\over", r"\choose"):
                tree = ("/" if infix == r"\over" else "binomial", tree, self.sum())
            self.expect("}")
            return ("set", *tree[1:]) if tree[0] == "list" else tree
        if token in ("(", "["):
            items = self.several(self.relation, ",")
            ends = token + self.expect(")", "]")
            return ("tuple", ends, *items) if len(items) > 1 else items[0]
        if token in (r"\{", r"\emptyset"):
            return ("set",) if token == r"\emptyset" or self.take(r"\}") else self.members()
        if token in (r"\frac", r"\binom"):
            return ("/" if token == r"\frac" else "binomial", self.argument(), self.argument())
        if token == r"\sqrt":
            degree = self._nested(self.atom) if self.peek() == "[" else ("number", "2")
            return ("root", self._nested(lambda: self.atom(mixed=False)), degree)
        if token in _FENCES:
            outer, self._in_bars = self._in_bars, token == "|"
            tree = (_FENCES[token][1], self.sum())
            self._in_bars = outer
            self.expect(_FENCES[token][0])
            return tree
        if token == r"\begin{pmatrix}":
            return self.matrix()
        if token[1:] in FUNCTIONS:
            return self.function(token[1:])
        raise Unreadable

    def number(self, digits: str, mixed: bool) -> Tree:
        if base := self.subscript():  # 52_8 is an answer in base 8, which 42 is not
            return ("name", digits + base)
        if "." in digits and self.take(r"\overline"):
            cycle = self.argument()
            if cycle[0] != "number" or not cycle[1].isdigit():
                raise Unreadable
            nines = "9" * len(cycle[1]) + "0" * len(digits.partition(".")[2])
            return ("+", ("number", digits), ("/", cycle, ("number", nines)))
        if mixed and digits.isdigit() and self.peek() == r"\frac":
            part = self._nested(self.atom)
            whole = all(side[0] == "number" and side[1].isdigit() for side in part[1:])
            proper = whole and int(part[1][1]) < int(part[2][1])
            if not proper and self.take("^"):
                part = ("^", part, self.exponent())
            return ("+" if proper else "*", ("number", digits), part)
        if mixed and _is_number(self.peek()):
            raise Unreadable
        return ("number", digits)

    def primes(self) -> str:
        marks = ""
        while self.take("'"):
            marks += "'"
        return marks

    def subscript(self) -> str:
        if not self.take("_"):
            return ""
        name, depth = "", 0
        while self._ahead and (depth or not name):
            token = self._ahead.pop()
            depth += (token == "{") - (token == "}")
            name += token.strip("{}\\")
        return f"_{name}"

    def members(self) -> Tree:
        described = self._ahead[-2:-1] in (["|"], [":"]) and _NAME.fullmatch(self.peek())
        if described:
            del self._ahead[-2:]
        tree = self.listing()
        self.expect(r"\}")
        return tree if described else ("set", *(tree[1:] if tree[0] == "list" else [tree]))

    def matrix(self) -> Tree:
        rows = []
        while not self.take(r"\end{pmatrix}"):
            rows.append(("tuple", "[]", *self.several(self.sum, "&")))
            if not self.take("\\\\") and self.peek() != r"\end{pmatrix}":
                raise Unreadable
        return ("matrix", *rows)

    def function(self, name: str) -> Tree:
        base = self._nested(lambda: self.atom(mixed=False)) if self.take("_") else None
        power = self.argument() if self.take("^") else None
        outer, self._in_angle = self._in_angle, name in TRIGONOMETRIC
        if self.peek() in ("(", "{"):
            inside = self._nested(self.atom)
        else:
            factors = [self.signed()]
            while self._starts_factor(functions=False) and self.peek() != "(":
                factors.append(self.signed())
            inside = ("*", *factors)
        self._in_angle = outer
        if power == ("neg", ONE) and f"arc{name}" in FUNCTIONS:
            return (f"arc{name}", inside)
        base = ("number", "10") if name == "lg" else base
        tree: Tree = ("ln" if name in ("log", "lg") else name, inside)
        tree = ("/", tree, ("ln", base)) if base else tree
        return ("^", tree, power) if power else tree
