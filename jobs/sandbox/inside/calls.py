"""Inside the sandbox: tests that call a function on given arguments, and judge what it returns.

The rules are those of LiveCodeBench's, APPS's and EvalPlus's own graders.
"""

import copy
import json
import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any

from .failures import shown
from .harness import honest

Function = Callable[..., Any]

_TIMES_THE_REFERENCE = 4
_FLOAT_TOLERANCE, _RELATIVE_TOLERANCE = 1e-6, 1e-7
_IN_ANY_ORDER = {
    "similar_elements", "find_char_long", "common_in_nested_lists", "extract_singly", "larg_nnum",
    "intersection_array", "find_dissimilar", "Diff",
}  # fmt: skip
_RETURN_A_MATCH = {"check_str", "text_match_three", "text_starta_endb"}


class BrokenTestError(BaseException):
    """The test is at fault, so the program gets no verdict."""


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise BrokenTestError(f"{part} fails with {type(error).__name__}: {error}") from None


def check_case(function: Function, given: str, expected: str, is_exact: bool) -> None:
    """Raise unless the function passes. `given` has one argument a line, and both are JSON."""
    with _blaming("reading a test"):
        arguments = [json.loads(line) for line in given.split("\n") if line.strip()]
        wanted = json.loads(expected)
    accepted = [wanted]
    if not is_exact:  # APPS wraps most results in a list, and JSON has made texts of integer keys
        arguments = list(map(_with_integer_keys, arguments))
        accepted += wanted if isinstance(wanted, list) and len(wanted) == 1 else []
        accepted += list(map(_with_integer_keys, accepted))
    result = honest(function(*arguments))
    result = list(result) if isinstance(result, tuple) else result
    if not is_exact and isinstance(result, list):
        result = [list(item) if isinstance(item, tuple) else item for item in result]
    if result not in accepted:
        raise AssertionError(f"{shown(result)}, not {shown(wanted)}")


def _with_integer_keys(value: Any) -> Any:
    with suppress(AttributeError, ValueError):
        return {int(key): item for key, item in value.items()}
    return value


def compare_with_reference(function: Function, task: dict[str, Any], seconds: float) -> None:
    """Raise unless the function does what the reference solution does, on each input.

    A call may take `seconds`, or four times as long as the reference. Past that, SIGPROF ends the
    process, which no handler of the program's can put off.
    """
    name, scope = task["name"], dict[str, Any]()
    with _blaming("the reference solution"):
        exec(task["solution"], scope)
        reference, inputs = scope[name], json.loads(task["inputs"])
        restore = eval(task["restore"], {"tuples": _tuples})
    for number, listed in enumerate(inputs, 1):
        with _blaming(f"on input {number}, the reference solution"):
            arguments = restore(*listed)
            own, began = copy.deepcopy(arguments), time.process_time()
            expected = reference(*own)
        allowed = max(seconds, _TIMES_THE_REFERENCE * (time.process_time() - began))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, allowed)
        try:
            result = function(*arguments)
            signal.setitimer(signal.ITIMER_PROF, 0)
            if not _is_accepted(name, arguments, honest(result), expected, task["atol"]):
                raise AssertionError(f"{shown(result)}, not {shown(expected)}")
        except Exception as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            unchanged = json.loads(task["inputs"])[number - 1]  # a call may change its arguments
            error.add_note(f"input: {name}({', '.join(map(shown, unchanged))})")
            raise
        del result, expected  # some are of hundreds of megabytes


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _is_accepted(name: str, arguments: Any, result: Any, expected: Any, atol: float) -> bool:
    if name == "find_zero":  # any root of the polynomial
        return bool(abs(sum(c * math.pow(result, n) for n, c in enumerate(arguments[0]))) <= atol)
    if name in _IN_ANY_ORDER:
        return set(result) == set(expected)
    if name in _RETURN_A_MATCH:
        has_match = result if isinstance(result, bool) else result is not None
        return has_match == (expected is not None)
    if name == "are_equivalent" or result == expected:
        return True
    if result in _other_results(name, arguments):
        return True
    items = expected if isinstance(expected, list | tuple) else [expected]
    if not atol and items and all(isinstance(item, float) for item in items):
        atol = _FLOAT_TOLERANCE
    return bool(atol) and type(result) is type(expected) and _is_close(result, expected, atol)


def _other_results(name: str, arguments: Any) -> list[int]:
    """Return what EvalPlus also accepts, for the MBPP tasks that can be read in two ways."""
    if name == "surface_Area":
        edge, height = arguments
        return [round(edge**2 + 2 * edge * math.sqrt((edge / 2) ** 2 + height**2))]
    if name == "digit_distance_nums":
        digits = zip_longest(*(str(number)[::-1] for number in arguments), fillvalue="0")
        return [sum(abs(int(one) - int(other)) for one, other in digits)]
    return [0] if name == "sum_div" else []


def _is_close(result: Any, expected: Any, atol: float) -> bool:
    if isinstance(expected, list | tuple):
        pairs = zip(result, expected, strict=False)
        return len(result) == len(expected) and all(_is_close(*pair, atol) for pair in pairs)
    if result == expected:
        return True
    return bool(abs(result - expected) <= atol + _RELATIVE_TOLERANCE * abs(expected) < math.inf)
