"""The process that evaluates formulas: a tree in and its values out, one line of JSON each.

Two formulas are the same function if they agree at a dozen fixed points, worked to 120 digits.
The kernel ends this process when a formula overruns its CPU time, even inside a C call.
"""

import hashlib
import json
import random
import signal
import sys
import time
from fractions import Fraction
from functools import reduce
from operator import mul
from typing import Any

import mpmath as mp

from ..limits import CPU_SECONDS, TooCostly
from .exact import rational
from .parser import Tree

mp.mp.dps = 120
_NOISE = mp.mpf(10) ** -100
_BITS = 2_000_000
_RANGES = [(0.1, 0.9)] * 3 + [(1.1, 4), (4, 12), (12, 40), (40, 150), (-0.9, -0.1), (-9, -1)]
_RANGES += [(-3, 3), (300, 3000), (3000, 30000)]
_CONSTANTS = {r"\pi": mp.pi, r"\infty": mp.inf, "e": mp.e, "i": mp.j}
_FUNCTIONS = {"arcsin": mp.asin, "arccos": mp.acos, "arctan": mp.atan, "abs": abs} | {
    name: getattr(mp, name)
    for name in ("ln", "exp", "sinh", "cosh", "tanh", "factorial", "binomial")
}
_RATIOS = {"sin": (0, 2), "cos": (1, 2), "tan": (0, 1), "cot": (1, 0), "sec": (2, 1), "csc": (2, 0)}


class _Point:
    """Gives each variable a value, which is the same in every process."""

    def __init__(self, index: int) -> None:
        self._index = index
        self.lookups = 0

    def variable(self, name: str) -> Any:
        self.lookups += 1
        draw = random.Random(f"{name} {self._index}")
        low, high = _RANGES[self._index]
        if name in ("n", "k", "m"):  # whole numbers by custom: (-1)^n, floor(n/2)
            whole = 2 + self._index + 12 * draw.randrange(2) + draw.randrange(7)
            return mp.mpf(-whole if high < 0 else whole)
        return mp.mpf(draw.uniform(low, high))

    def value(self, tree: Tree) -> Any:
        operator = tree[0]
        if operator == "number":
            return mp.mpf(tree[1] if tree[1][0] != "." else f"0{tree[1]}")
        if operator == "name":
            return +_CONSTANTS[tree[1]] if tree[1] in _CONSTANTS else self.variable(tree[1])
        before = self.lookups
        values = [self.value(part) for part in tree[1:]]
        result = _apply(operator, values)
        real = not any(mp.im(value) for value in values)
        if self.lookups > before and real and mp.im(result):
            raise ValueError("outside the formula's real domain")
        return result


def _apply(operator: str, values: list[Any]) -> Any:
    a, b = values[0], values[-1]
    if operator == "+":
        return _chopped(mp.fsum(values), max(map(abs, values)))
    if operator == "*":
        return _chopped(reduce(mul, values))
    if operator in ("neg", "%", "/"):
        return -a if operator == "neg" else a / (100 if operator == "%" else b)
    if operator in ("^", "root"):
        power = b if operator == "^" else 1 / b
        _afford(power)
        if (
            not mp.im(a)
            and mp.re(a) < 0
            and not mp.im(power)
            and (odd := _whole(1 / power if power else 0))
            and odd % 2
        ):
            return -mp.power(-a, power)  # the real cube root
        return _chopped(mp.power(a, _whole(power) or power))
    if operator in ("floor", "ceil"):
        return getattr(mp, operator)(_whole(a) or a)
    if operator not in ("ln", "abs"):
        _afford(max(map(abs, values)))
    if operator in _RATIOS:
        parts = [_chopped(mp.sin(a), abs(a)), _chopped(mp.cos(a), abs(a)), mp.mpf(1)]
        return parts[_RATIOS[operator][0]] / parts[_RATIOS[operator][1]]
    return _chopped((mp.fac2 if operator == "factorial2" else _FUNCTIONS[operator])(*values))


def _afford(argument: Any) -> None:
    if mp.isfinite(argument) and abs(argument) > 1e60:
        raise TooCostly


def _chopped(value: Any, scale: Any = None) -> Any:
    """Return `value` without the rounding error that stands where an exact zero belongs."""
    if not mp.isfinite(value):
        return value
    floor = _NOISE * (abs(value) if scale is None else scale)
    real, imaginary = (
        part if abs(part) > floor else mp.mpf(0) for part in (mp.re(value), mp.im(value))
    )
    return mp.mpc(real, imaginary) if imaginary else real


def _whole(value: Any) -> int | None:
    if mp.im(value) or not abs(value) < 1e80:
        return None
    nearest = mp.nint(mp.re(value))
    return int(nearest) if abs(value - nearest) <= _NOISE * abs(value) else None


def _encoded(value: Any, exact: Fraction | int | None) -> list[Any]:
    """Encode a value as [real, imaginary, power of two, digest], since a float may overflow.

    The digest is None unless the value is known exactly.
    """
    if mp.isinf(value):
        return [float(mp.sign(mp.re(value))), 0.0, 0, f"{mp.re(value)}"]
    scale = int(mp.mag(value)) if value else 0
    parts = [float(mp.ldexp(part, -scale)) for part in (mp.re(value), mp.im(value))]
    if exact is None:
        return [*parts, scale, None]
    ratio = f"{exact.numerator:x}/{exact.denominator:x}"
    return [*parts, scale, hashlib.sha256(ratio.encode()).hexdigest()]


def evaluate(tree: Tree) -> list[list[Any] | None]:
    """Return the value at each point, or None where there is none."""
    exact = rational(tree, _BITS)
    if exact is not None:
        value = mp.mpf(exact.numerator) / exact.denominator
        return [_encoded(value, exact)] * len(_RANGES)
    values: list[list[Any] | None] = []
    for index in range(len(_RANGES)):
        point = _Point(index)
        try:
            value = point.value(tree)
            values.append(None if mp.isnan(value) else _encoded(value, _whole(value)))
        except TooCostly:
            if not point.lookups:
                raise
            values.append(None)
        except (ArithmeticError, ValueError, TypeError, LookupError):
            values.append(None)
        if not point.lookups:
            return values * len(_RANGES)
    return values


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its parent closes the pipe
    print("ready", flush=True)
    for line in sys.stdin:
        began = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            reply = evaluate(json.loads(line))
        except (TooCostly, MemoryError):
            reply = None
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps([reply, time.process_time() - began]), flush=True)


if __name__ == "__main__":
    main()
