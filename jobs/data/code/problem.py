"""A code question, from its row: the tests that grade it, and the inputs that the vote may run.

The inputs never come from hidden tests, and carry no expected value.
"""

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ...answers.extract.code.text import name_of, parsed
from ...errors import InputError
from ...formatting import clip
from ...naming import nearest
from ...spec.sections.inputs import DataSpec
from .. import names
from ..rows import MISSING, find, fold_name, paths
from . import evalplus
from .cases import Style, arguments_of, cases_of, items_of, one_style, standard_inputs
from .left_in_source import Note, is_note
from .packed import is_packed
from .tests import called_from_outside, names_from_outside, whole_script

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


@dataclass(frozen=True)
class Cases:
    """Tests that are data."""

    style: Style
    pairs: list[tuple[str, str]]
    """Each input and its expected result, for the cases that the row holds."""
    notes: list[Note]
    """The cells that are left in the source."""
    count: int


@dataclass(frozen=True)
class Problem:
    entry_point: str | None
    """None for a program that reads standard input."""
    inputs: list[str]
    """Calls, or texts for standard input."""
    script: str | None = None
    """Python that raises unless the program is right."""
    tested_names: tuple[str, ...] = ()
    """What the script uses and does not define."""
    cases: Cases | None = None
    reference: dict[str, Any] | None = None
    """A solution and its inputs, on which a program must do the same."""
    starter: str = ""
    """Code that a program may continue or rely on, where the question's text is not that."""

    @property
    def has_tests(self) -> bool:
        return bool(self.script or self.cases or self.reference)


def code_columns(row: Mapping[str, Any], spec: DataSpec) -> dict[str, list[str]]:
    """Return the columns of `tests`, `entry_point` and `inputs`: the job's, or else a guess."""
    filled = {fold_name(name): name for name, value in row.items() if value not in (None, "", [])}
    usual = {"tests": names.TESTS, "entry_point": names.ENTRY_POINT, "inputs": names.INPUTS}
    found = {}
    for key, guesses in usual.items():
        given = getattr(spec, key)
        guessed = [filled[name] for name in guesses if name in filled][:1]
        if key == "tests":
            guessed = _benchmark_tests(row) or guessed
        named = [given] if isinstance(given, str) else given or []
        found[key] = guessed if given is None else named
    found["inputs"] = [name for name in found["inputs"] if fold_name(name) != names.PUBLIC_TESTS]
    if both := {*map(fold_name, found["tests"])} & {*map(fold_name, found["inputs"])}:
        raise InputError(
            f"data.inputs and data.tests are both {min(both)}, and a vote must not see the tests. "
            "Give data.inputs another column, or set it to false."
        )
    return found


def _benchmark_tests(row: Mapping[str, Any]) -> list[str]:
    """Return the columns that LiveCodeBench or EvalPlus grades by, if the row is theirs."""
    columns = {fold_name(name): name for name in row}
    if names.PUBLIC_TESTS in columns and names.PRIVATE_TESTS in columns:
        return [columns[names.PUBLIC_TESTS], columns[names.PRIVATE_TESTS]]
    if evalplus.is_release_row(row):
        return list(evalplus.INPUT_COLUMNS)
    return ["test"] if evalplus.is_hub_script(row.get("test")) else []


def read_problem(
    row: Mapping[str, Any], question: str, question_id: str, spec: DataSpec
) -> Problem:
    columns = code_columns(row, spec)
    values = {key: [_value(row, name, key) for name in found] for key, found in columns.items()}
    named = str(next((v for v in values["entry_point"] if v and v is not MISSING), "")).strip()
    notes, tests, bare_inputs = list[Note](), list[Any](), list[Any]()
    try:
        for column, cell in zip(columns["tests"], values["tests"], strict=True):
            if is_note(cell):
                notes.append(cell)
            elif fold_name(column) in map(fold_name, evalplus.INPUT_COLUMNS):
                bare_inputs.append(cell)
            else:
                tests += items_of(cell)
        if notes or not all(isinstance(test, str) for test in tests):
            problem = _with_cases(row, named, _read_cases(tests, notes))
        else:
            problem = _with_script(row, question, named, tests)
        if bare_inputs:
            reference = evalplus.reference_of(row, question, bare_inputs, problem.entry_point)
            problem = replace(problem, reference=reference)
        given = [item for value in values["inputs"] for item in items_of(value)]
        public = None if given or spec.inputs is False else find(row, names.PUBLIC_TESTS)
        inputs = _vote_inputs(problem, given or _public_inputs(public), question)
        return replace(problem, inputs=list(dict.fromkeys(inputs)))
    except ValueError as error:
        raise InputError(f"Question {question_id!r}: {error}") from None


def _read_cases(tests: list[Any], notes: list[Note]) -> Cases | None:
    if fault := next((note["fault"] for note in notes if note["fault"]), None):
        raise ValueError(fault)
    held = [case for test in tests for case in cases_of(test)]
    style = one_style({case.style for case in held} | {Style(*note["style"]) for note in notes})
    count = len(held) + sum(note["count"] for note in notes)
    return Cases(style, [case[:2] for case in held], notes, count) if count else None


def _with_cases(row: Mapping[str, Any], named: str, cases: Cases | None) -> Problem:
    if not cases or cases.style.function is None:
        return Problem(None, [], cases=cases)
    starter = _text(row, "starter_code")
    in_starter = re.findall(r"^[ \t]*def (?!__)(\w+)\(", starter, re.M)[-1:]
    guesses = (cases.style.function, _text(row, "metadata.func_name"), named, *in_starter)
    if not (name := next(filter(None, guesses), None)):
        raise ValueError(
            "its tests call a function that nothing names. Set data.entry_point to the column that "
            "names it."
        )
    return Problem(_as_called(name, starter), [], cases=cases, starter=starter)


def _with_script(row: Mapping[str, Any], question: str, named: str, parts: list[str]) -> Problem:
    setup = [line for name in names.TEST_SETUP for line in items_of(find(row, name))]
    script = evalplus.repaired("\n".join([*setup, *parts])) if parts else ""
    if named:
        entry_point: str | None = _as_called(named, f"{question}\n{_text(row, 'starter_code')}")
    else:
        entry_point = _entry_point(question, "\n".join(parts))
    starter = _text(row, "code_prompt")  # BigCodeBench runs it before every program
    return Problem(entry_point, [], *_read_script(script, entry_point), starter=starter)


def _public_inputs(cell: Any) -> list[Any]:
    """Return the inputs of LiveCodeBench's public tests, which are its questions' own examples."""
    tests = (test for test in items_of(cell) if isinstance(test, dict))
    return [
        case.given if case.style.function is None else arguments_of(case.given)
        for test in tests
        for case in cases_of(test)
    ]


def _vote_inputs(problem: Problem, items: list[Any], question: str) -> Iterator[str]:
    if problem.entry_point is None and not problem.script:
        return _stdin_inputs(items, question)
    return _calls(items, question, problem.entry_point or "")


@lru_cache(maxsize=16)  # each stage of a run asks again, and a long script takes seconds to parse
def _read_script(script: str, entry_point: str | None) -> tuple[str | None, tuple[str, ...]]:
    """Return the script as it is run, and the names that it takes from the program."""
    return whole_script(script, entry_point) if script else None, names_from_outside(script)


def refuse_unrun_columns(
    row: Mapping[str, Any], question: str, question_id: str, spec: DataSpec
) -> None:
    """Refuse a row with tests outside the guessed column, since wrong programs would pass."""
    columns = code_columns(row, spec)
    if spec.tests is not None or not columns["tests"] or _benchmark_tests(row):
        return
    (chosen,) = columns["tests"]
    run = list(items_of(find(row, chosen)))
    known = "\n".join([question, *map(str, run)])
    unrun: list[str] = []
    for name in paths(dict(row)):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]+", " ", name).lower()
        is_seen = name.partition(".")[0] in (chosen, *columns["inputs"], *unrun)
        if is_seen or not _NAMES_TESTS.search(words) or _NOT_TESTS.search(words):
            continue
        is_inputs = words.endswith(("input", "inputs"))
        cell = find(row, name)
        listed = [cell] if is_packed(cell) else items_of(cell)
        items = (item for item in listed if is_inputs or _is_test(item))
        others = [item for item in items if item not in run]
        if any(not (isinstance(item, str) and item.strip() in known) for item in others):
            unrun.append(name)
    if unrun:
        to_run_all = f"To run them all, set data.tests=[{','.join([chosen, *unrun])}]."
        if any(re.search("inputs?$", name, re.I) for name in unrun):
            to_run_all = "Inputs need outputs, or EvalPlus's base_input and canonical_solution."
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
    """Return a sentence that names the function that the tests call, unless `shown` names it."""
    try:
        problem = read_problem(row, "", "", spec)
    except InputError:  # only the question has the name, or a later check refuses the row
        return ""
    entry_point = problem.entry_point or ""
    parts = re.findall(r"\w+", entry_point)
    if not problem.has_tests or all(_is_named(part, shown) for part in parts):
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


def _text(row: Mapping[str, Any], name: str) -> str:
    return value if isinstance(value := find(row, name), str) else ""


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


def _as_called(name: str, starter: str) -> str:
    """Return the name that the tests call. A data set may name only the method of `Solution`."""
    is_method = re.search(
        rf"^class Solution\b(?s:.*)^[ \t]+def {re.escape(name)}\(self", starter, re.M
    )
    return f"Solution().{name}" if is_method else name


def _calls(items: list[Any], question: str, entry_point: str) -> Iterator[str]:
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


def _stdin_inputs(items: list[Any], question: str) -> Iterator[str]:
    for item in items:
        yield from standard_inputs(item)
    if not items and (first := re.search(r"^\W*(?:example|sample)", question, re.I | re.M)):
        yield from (f"{text}\n" for text in _STDIN_EXAMPLE.findall(question, first.start()))
