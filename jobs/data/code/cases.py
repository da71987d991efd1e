"""Tests that are data: each is an input, with the output or the result that is expected."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...formatting import clip
from ..rows import MISSING, unpack
from .packed import is_packed, packed_tests
from .tests import LAYOUTS

_INPUT = ("input", "inputs", "stdin")
_OUTPUT = ("output", "outputs", "stdout", "expected_output", "expected")
_LONGEST_CHECKED = 1 << 16
"""A longer input is not checked in advance. It is parsed only when it is run."""


class Style(NamedTuple):
    """How a question's cases are run."""

    function: str | None = None
    """The name to call, which is empty if the cases do not give it. None for standard input."""
    is_exact: bool = False
    """Whether they are in LiveCodeBench's layout, and so are judged by its rules."""


class Case(NamedTuple):
    given: str
    """Standard input, or a function's arguments in JSON, one a line."""
    expected: str
    style: Style


def items_of(cell: Any) -> Iterator[Any]:
    """Yield the items in a cell, which holds one item, a list, a list as text, or packed tests."""
    if is_packed(cell):
        yield from packed_tests(cell)
        return
    value = None if cell is MISSING else unpack(cell)
    for item in value if isinstance(value, list) else [value]:
        is_blank = isinstance(item, str) and not item.strip()
        if item is not None and item == item and not is_blank:
            yield item


def cases_of(test: Any) -> Iterator[Case]:
    given, expected = test if isinstance(test, list) and len(test) == 2 else (None, None)
    style = Style()
    if isinstance(test, dict):
        given, expected = _field(test, _INPUT), _field(test, _OUTPUT)
        is_call = test.get("fn_name") or test.get("testtype") == "functional"
        function = (test.get("fn_name") or "") if is_call else None
        style = Style(function, is_exact=bool(test.get("testtype")))
    if not isinstance(given, list) or (style.function is not None and "inputs" not in test):
        given, expected = [given], [expected]
    if None in given or not isinstance(expected, list) or len(expected) != len(given):
        raise ValueError(f"its tests are in no known layout ({clip(str(test), 60)}). {LAYOUTS}")
    for one, wanted in zip(given, expected, strict=True):
        if style.function is None:
            yield Case(_lines(one), _lines(wanted), style)
        elif isinstance(one, str) and (style.is_exact or _is_json(one, wanted)):
            if len(one) <= _LONGEST_CHECKED and not _is_json(one, wanted):
                raise ValueError(
                    f"a test's arguments ({clip(one, 40)!r}) or its result are not JSON. Write one "
                    "argument a line, each in JSON."
                )
            yield Case(one, wanted, style._replace(is_exact=True))
        else:  # as in APPS and TACO
            arguments = map(json.dumps, one if isinstance(one, list) else [one])
            yield Case("\n".join(arguments), json.dumps(wanted), style._replace(is_exact=False))


def one_style(styles: set[Style]) -> Style:
    """Return the style of a question's cases, or refuse cases that no one program could pass."""
    if len({style.function for style in styles}) > 1:
        raise ValueError(
            "its tests call several functions, or both call one and give standard input. Keep one "
            "kind, or set data.tests to the column to run."
        )
    return min(styles, default=Style())


def arguments_of(given: str) -> list[Any]:
    return [json.loads(line) for line in given.split("\n") if line.strip()]


def standard_inputs(item: Any) -> Iterator[str]:
    inner = _field(item, _INPUT) if isinstance(item, dict) else [item]
    return map(_lines, inner if isinstance(inner, list) else [inner])


def _is_json(given: str, expected: Any) -> bool:
    try:
        arguments_of(given)
        json.loads(expected)
    except (ValueError, TypeError):
        return False
    return True


def _field(test: Mapping[str, Any], usual: tuple[str, ...]) -> Any:
    return next((test[name] for name in usual if test.get(name) is not None), None)


def _lines(value: Any) -> str:
    if value is None:
        raise ValueError(f"one of its tests or inputs lacks a value. {LAYOUTS}")
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)
