"""A code question, from its row: the tests that grade it, and the inputs that the vote may run.

The inputs never come from the tests, and carry no expected value.
"""

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ...answers.extract.code.text import name_of, parsed
from ...errors import InputError
from ...formatting import clip
from ...naming import nearest
from ...spec.sections.inputs import DataSpec
from .. import names
from ..rows import MISSING, find, fold_name, paths, unpack
from .tests import LAYOUTS, called_from_outside, names_from_outside, whole_script

_STDIN = ("input", "inputs", "stdin")
_STDOUT = ("output", "outputs", "stdout", "expected_output", "expected")
_STDIN_EXAMPLE = re.compile(
    r"^\W*(?:sample |example )?input\W*?\d*[:*-]*\s*(?:```\w*\n)?(.{1,2000}?)\s*(?:```\s*)?"
    r"^\W*(?:sample |example |expected )?output",
    re.I | re.M | re.S,
)
_NAMES_TESTS = re.compile(
    r"\b(?:(?:unit)?test(?:s|case|cases)?|assert(?:s|ion|ions)?|checks?)\b"
    r"|\b(?:plus|base|extra|hidden|private|public) (?:inputs?|cases|io)\b|\binput output\b"
)
_NOT_TESTS = re.compile(
    r"\b(?:examples?|samples?|challenge|setup|imports|results?|passed|status|info|names?|ids?)\b"
)
"""A question's own examples do not grade it, and nor do MBPP's challenge tests."""
_LONGEST_CALL = 2000
MOST_OUTPUT_BYTES = 16 << 20
"""What the sandbox takes of a program's output."""


@dataclass(frozen=True)
class Problem:
    entry_point: str | None
    """None for a program that reads standard input."""
    inputs: list[str]
    """Calls, or texts for standard input."""
    tests: str | list[tuple[str, str]] | None
    """Python that raises unless the program is right, or each input with its output."""
    tested_names: tuple[str, ...] = ()
    """What the tests use and do not define."""


def code_columns(row: Mapping[str, Any], spec: DataSpec) -> dict[str, list[str]]:
    """Return, by key of `data`, the columns that it names, or else the likeliest ones."""
    filled = {fold_name(name): name for name, value in row.items() if value not in (None, "", [])}
    usual = {"tests": names.TESTS, "entry_point": names.ENTRY_POINT, "inputs": names.INPUTS}
    found = {}
    for key, guesses in usual.items():
        given = getattr(spec, key)
        guessed = [filled[name] for name in guesses if name in filled][:1]
        found[key] = (
            guessed if given is None else [given] if isinstance(given, str) else given or []
        )
    if both := {*map(fold_name, found["tests"])} & {*map(fold_name, found["inputs"])}:
        raise InputError(
            f"data.inputs and data.tests are both {min(both)}, and a vote must not see the tests. "
            "Give data.inputs another column, or set it to false."
        )
    return found


def read_problem(
    row: Mapping[str, Any], question: str, question_id: str, spec: DataSpec
) -> Problem:
    columns = code_columns(row, spec)
    values = {key: [_value(row, name, key) for name in found] for key, found in columns.items()}
    try:
        tests = [item for value in values["tests"] for item in _items(value)]
        scripts = [test for test in tests if isinstance(test, str)]
        if len(scripts) < len(tests):
            pairs = [pair for test in tests for pair in _stdin_tests(test)]
            if any(len(output.encode(errors="replace")) > MOST_OUTPUT_BYTES for _, output in pairs):
                raise ValueError(
                    f"a test expects over {MOST_OUTPUT_BYTES >> 20} MiB of output, which is more "
                    "than a program may print. Remove that test."
                )
            inputs = list(_stdin_inputs(values["inputs"], question))
            return Problem(None, list(dict.fromkeys(inputs)), pairs or None)
        named = next(filter(None, values["entry_point"]), None)
        setup = [line for name in names.TEST_SETUP for line in _items(find(row, name))]
        script = "\n".join([*setup, *scripts]) if scripts else ""
        if named:
            entry_point: str | None = _as_called(str(named).strip(), row, question)
        else:
            entry_point = _entry_point(question, "\n".join(scripts))
        if entry_point is None and not scripts:
            inputs = list(_stdin_inputs(values["inputs"], question))
        else:
            inputs = list(_calls(values["inputs"], question, entry_point or ""))
        return Problem(entry_point, list(dict.fromkeys(inputs)), *_read_script(script, entry_point))
    except ValueError as error:
        raise InputError(f"Question {question_id!r}: {error}") from None


@lru_cache(maxsize=16)  # each stage of a run asks again, and a long script takes seconds to parse
def _read_script(script: str, entry_point: str | None) -> tuple[str | None, tuple[str, ...]]:
    """Return the script as it is run, and the names that it takes from the program."""
    return whole_script(script, entry_point) if script else None, names_from_outside(script)


def refuse_unrun_columns(
    row: Mapping[str, Any], question: str, question_id: str, spec: DataSpec
) -> None:
    """Refuse a row with tests outside the guessed column, since wrong programs would pass."""
    columns = code_columns(row, spec)
    if spec.tests is not None or not columns["tests"]:
        return
    (chosen,) = columns["tests"]
    run = _items(find(row, chosen))
    known = "\n".join([question, *map(str, run)])
    unrun: list[str] = []
    for name in paths(dict(row)):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).lower()
        is_seen = name.partition(".")[0] in (chosen, *columns["inputs"], *unrun)
        if is_seen or not _NAMES_TESTS.search(words) or _NOT_TESTS.search(words):
            continue
        is_inputs = words.endswith(("input", "inputs"))
        items = (item for item in _items(find(row, name)) if is_inputs or _is_test(item))
        others = [item for item in items if item not in run]
        if any(not (isinstance(item, str) and item.strip() in known) for item in others):
            unrun.append(name)
    if unrun:
        to_run_all = f"To run them all, set data.tests=[{','.join([chosen, *unrun])}]."
        if any(re.search("inputs?$", name, re.I) for name in unrun):
            to_run_all = "Inputs with no outputs are not read: give a file that has them as tests."
        raise InputError(
            f"Question {question_id!r} has tests in {' and '.join(unrun)} that would not run, so a "
            f"wrong program could pass. {to_run_all} To grade by the column {chosen} alone, set "
            f"data.tests={chosen}."
        )


def _is_test(item: Any) -> bool:
    """Whether an item may be a test, even a compressed one, and is no count, flag or label."""
    if isinstance(item, dict):
        return any(value not in (None, [], "") for value in item.values())
    if isinstance(item, str):
        return bool(re.search(r"\bassert|\w\(.*\)|^[\w+/=]{40,}$|^[\d\s.-]+\n", item))
    return isinstance(item, list)


def naming_sentence(row: Mapping[str, Any], shown: str, spec: DataSpec) -> str:
    """Return what a prompt needs beside `shown`, so that it names what the tests call."""
    try:
        problem = read_problem(row, "", "", spec)
    except InputError:  # only the question has the name, or a later check refuses the row
        return ""
    entry_point = problem.entry_point or ""
    parts = re.findall(r"\w+", entry_point)
    if not problem.tests or all(_is_named(part, shown) for part in parts):
        return ""
    # A starter or a reference solution gives the parameters, and nothing else is taken from it.
    texts = "\n".join(value for value in row.values() if isinstance(value, str))
    found = re.search(rf"^[ \t]*((?:def|class) {parts[-1]}\b[^\n]*?:)[ \t]*\r?$", texts, re.M)
    signature = f", as in `{found[1]}`" if found else ""
    if len(parts) > 1:
        return f"Write a class `{name_of(entry_point)}` with a method `{parts[-1]}`{signature}."
    is_class = found[1].startswith("class") if found else entry_point[0].isupper()
    return f"Name the {'class or function' if is_class else 'function'} `{entry_point}`{signature}."


def _is_named(name: str, text: str) -> bool:
    """Whether the text names the function. A plain word, as in "double a number", does not."""
    before = r"(?:[`'\"]|\b(?:def|class|assert|named|called|(?:[Cc]all|[Nn]ame) it) )"
    is_word = name.isalpha() and name[1:].islower()
    return bool(re.search(rf"{before}{name}\b|\b{name}\(" if is_word else rf"\b{name}\b", text))


def _value(row: Mapping[str, Any], name: str, key: str) -> Any:
    if (value := find(row, name)) is MISSING and key == "tests":
        raise InputError(
            f"A question has no column {name}, which data.tests names.{nearest(name, list(row))} "
            f"Its columns are: {', '.join(row)}."
        )
    return value


def _items(value: Any) -> list[Any]:
    value = None if value is MISSING else unpack(value)
    listed = value if isinstance(value, list) else [value]
    return [item for item in listed if item is not None and item == item and str(item).strip()]


def _entry_point(question: str, script: str) -> str | None:
    if defined := re.findall(r"^def (\w+)\(", question, re.M):
        return str(defined[-1])
    for source in [*re.findall(r"(?:\bassert|>>>) (.+)", question), script]:
        called = called_from_outside(source)
        if name := next((n for n in called if not hasattr(builtins, n)), None):
            method = re.search(rf"\b{name}\(\)\.\w+(?=\()", source)
            return method[0] if method else name
        if called and "def " not in source:  # a task may ask for `sum`
            return called[-1]
    return None


def _as_called(name: str, row: Mapping[str, Any], question: str) -> str:
    """Return the name that the tests call. A data set may name only the method of `Solution`."""
    starter = f"{question}\n{row.get('starter_code') or ''}"
    is_method = re.search(
        rf"^class Solution\b(?s:.*)^[ \t]+def {re.escape(name)}\(self", starter, re.M
    )
    return f"Solution().{name}" if is_method else name


def _calls(given: list[Any], question: str, entry_point: str) -> Iterator[str]:
    items = [item for value in given for item in _items(value)]
    for item in items:
        if not isinstance(item, str):
            yield f"{entry_point}(*{item if isinstance(item, list) else [item]!r})"
        elif _is_call(item.strip()):
            yield item.strip()
        elif calls := list(_example_calls(item, entry_point)):
            yield from calls
        else:
            raise ValueError(
                f"its input {clip(item, 60)!r} is not a call. Give data.inputs calls such as "
                f"{entry_point or 'f'}(1, 2) or lists of arguments, or set it to false."
            )
    if not items:
        yield from _example_calls(question, entry_point)


def _is_call(text: str, constant: bool = False) -> bool:
    match parsed(text):
        case ast.Module([ast.Expr(ast.Call() as call)]):
            inside = (n for part in (*call.args, *call.keywords) for n in ast.walk(part))
            free = (n for n in inside if isinstance(n, ast.Name) and not hasattr(builtins, n.id))
            return not (constant and any(free))
    return False


def _example_calls(text: str, entry_point: str) -> Iterator[str]:
    if not entry_point:
        return
    for start in re.finditer(rf"(?<![\w.])(?<!def ){re.escape(entry_point)} ?\(", text):
        rest = re.sub(r"\n\s*\.\.\. ", " ", text[start.start() : start.start() + _LONGEST_CALL])
        whole = (rest[: end.end()] for end in re.finditer(r"\)", rest))
        if (call := next(filter(_is_call, whole), None)) and _is_call(call, constant=True):
            yield call


def _field(test: Mapping[str, Any], usual: tuple[str, ...]) -> Any:
    return next((test[name] for name in usual if test.get(name) is not None), None)


def _stdin_tests(test: Any) -> Iterator[tuple[str, str]]:
    given, expected = test if isinstance(test, list) and len(test) == 2 else (None, None)
    if isinstance(test, dict):
        if test.get("fn_name") or test.get("testtype", "stdin") != "stdin":
            raise ValueError(f"its tests list a function's arguments and results. {LAYOUTS}")
        given, expected = _field(test, _STDIN), _field(test, _STDOUT)
    if not isinstance(given, list):
        given, expected = [given], [expected]
    if None in given or not isinstance(expected, list) or len(expected) != len(given):
        raise ValueError(f"its tests are in no known layout ({clip(str(test), 60)}). {LAYOUTS}")
    yield from zip(map(_lines, given), map(_lines, expected), strict=True)


def _stdin_inputs(given: list[Any], question: str) -> Iterator[str]:
    items = [item for value in given for item in _items(value)]
    for item in items:
        inner = _field(item, _STDIN) if isinstance(item, dict) else [item]
        yield from map(_lines, inner if isinstance(inner, list) else [inner])
    if not items and (first := re.search(r"^\W*(?:example|sample)", question, re.I | re.M)):
        yield from (f"{text}\n" for text in _STDIN_EXAMPLE.findall(question, first.start()))


def _lines(value: Any) -> str:
    if value is None:
        raise ValueError(f"one of its tests or inputs lacks a value. {LAYOUTS}")
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)
