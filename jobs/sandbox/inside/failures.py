"""Inside the sandbox: what a failed test says. It names the statement, and the values in it.

Nothing here runs until a program has failed, so it changes no verdict.
"""

import ast
import contextlib
import itertools
import re
import reprlib
import signal
import textwrap
import traceback
import types
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from .harness import TESTS_FILE, Span, Tests

# Together they stay under the 2,000 characters that a run's results keep of a score's output.
_MESSAGE, _STATEMENT, _VALUES = 600, 700, 600
_VALUE, _CALL = 200, 60
_SECONDS_FOR_VALUES = 0.2
_LONGEST_PARSED = 20_000


class _Repr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother, self.maxlong = 4, _VALUE, _VALUE, _VALUE
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdict = 30
        self.maxdeque = self.maxarray = 30

    def repr_int(self, x: int, level: int) -> str:
        """Spell no huge number in digits, which takes quadratic time."""
        bits = x.bit_length()
        return super().repr_int(x, level) if bits < 10_000 else f"<an int of {bits:,} bits>"

    def repr_instance(self, x: Any, level: int) -> str:
        """Leave out an object's address, so that equal programs get equal results."""
        return re.sub(r" at 0x[0-9a-f]+", "", super().repr_instance(x, level))


def shown(value: object) -> str:
    return shortened(_Repr().repr(value), _VALUE)


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a long text, since an assertion ends with what it expects."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[3 - most // 2 :]}"


class _Place(NamedTuple):
    """A statement of the tests that was running when the error was raised."""

    frame: types.FrameType
    span: Span
    source: str


def describe(error: BaseException, code: str, tests: Tests | None) -> str:
    """Return the error and its statement, and then a line for each value that explains it."""
    text = f"{type(error).__name__}: {shortened(str(error), _MESSAGE)}".removesuffix(": ")
    lines: list[str] = []
    with _briefly():
        if places := list(_places(error, tests)) if tests else []:
            text += f" in: {shortened(places[-1].source, _STATEMENT)}"
        frames = traceback.walk_tb(error.__traceback__)
        if own := [number for frame, number in frames if frame.f_code.co_filename == "<code>"]:
            line = re.split(r"\r\n?|\n", code)[own[-1] - 1].strip()
            lines.append(f"raised at: {shortened(line, _VALUE)}")
        lines += map(str, getattr(error, "__notes__", ()))
        if tests and places:
            lines += _values(places, tests)
    if not lines:
        return text
    colon = "" if ":" in text else ":"  # the summary reads the kind up to the first colon
    return f"{text}{colon}\n" + shortened("\n".join(lines), _VALUES)


@contextlib.contextmanager
def _briefly() -> Iterator[None]:
    """Abandon the block if it raises or is slow, since a `repr` is the program's own code."""

    def expire(*_: object) -> NoReturn:
        raise KeyboardInterrupt  # `reprlib` would swallow an Exception

    with contextlib.suppress(BaseException):
        signal.signal(signal.SIGPROF, expire)
        signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_VALUES)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _places(error: BaseException, tests: Tests) -> Iterator[_Place]:
    """Yield the tests' two innermost statements, the outer one first."""
    entries, entry = [], error.__traceback__
    while entry:
        code = entry.tb_frame.f_code
        if code.co_filename == TESTS_FILE and code.co_name not in ("<lambda>", "<genexpr>"):
            entries.append(entry)
        entry = entry.tb_next
    for entry in entries[-2:]:
        positions = entry.tb_frame.f_code.co_positions()
        line, _, column, _ = next(itertools.islice(positions, entry.tb_lasti // 2, None))
        at = (line or entry.tb_lineno, column or 0)
        around = (each for each in tests.statements if each[:2] <= at <= each[2:])
        span = max(around, default=(at[0], 0, at[0], _STATEMENT))  # a decorator is in none
        source = textwrap.dedent(" " * span[1] + tests.source_of(span))
        yield _Place(entry.tb_frame, span, source.strip())


def _values(places: list[_Place], tests: Tests) -> Iterator[str]:
    """Yield what the program returned in these statements, and then their variables."""
    for span, value in tests.returned.items():
        if any(place.span[:2] <= span[:2] <= place.span[2:] for place in places):
            call = " ".join(tests.source_of(span).split())
            call = call if len(call) <= _CALL else f"{call.partition('(')[0][:_CALL]}(…)"
            yield f"{call} returned {shown(value)}"
    seen = {"self", "cls"}
    for place in reversed(places):
        code, variables = place.frame.f_code, place.frame.f_locals
        for name in (*_names_in(place.source), *code.co_varnames[: code.co_argcount]):
            if name in variables and name not in seen and _is_data(variables[name]):
                seen.add(name)
                yield f"{name} = {shown(variables[name])}"


def _names_in(source: str) -> list[str]:
    with contextlib.suppress(SyntaxError):  # a decorator is no statement
        nodes = ast.walk(ast.parse(source if len(source) <= _LONGEST_PARSED else ""))
        return [node.id for node in nodes if isinstance(node, ast.Name)]
    return []


def _is_data(value: object) -> bool:
    return not callable(value) and not isinstance(value, types.ModuleType)
