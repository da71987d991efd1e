"""The user's own extraction: `answers.pattern` or `answers.function`."""

import importlib
import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from functools import lru_cache

from ....errors import InputError
from ...limits import CPU_SECONDS, give_up
from .function_child import Outcome
from .function_process import FunctionProcess, time_limit

Found = tuple[str, tuple[int, int] | None]
"""An answer's text, and where in the sample it stands."""

_log = logging.getLogger(__name__)
_importing = threading.Lock()


class FunctionFailed(Exception):
    """The user's function raised, crashed or hung on one sample."""


def by_pattern(pattern: str) -> Callable[[str], Found | None]:
    """Make a reader of the last match: its `answer` group, else its first group, else all."""
    import regex  # unlike re, it can stop a pattern that backtracks for ever

    try:
        compiled = regex.compile(pattern)
    except regex.error as error:
        raise InputError(
            f"answers.pattern is not a regular expression: {error}. In YAML, put it in single "
            "quotes so that backslashes stay as typed."
        ) from None

    def find(text: str) -> Found | None:
        try:
            matches = [match for match in compiled.finditer(text, timeout=CPU_SECONDS) if match[0]]
        except TimeoutError:
            give_up()
            return None
        if not matches:
            return None
        last = matches[-1]
        named = compiled.groupindex.get("answer")
        groups = [named] if named else range(1, compiled.groups + 1) or [0]
        return next(((last[g], last.span(g)) for g in groups if last[g] is not None), None)

    return find


def by_function(reference: str) -> Callable[[str], Found | None]:
    function = import_function(reference)
    _check_arguments(function, reference)
    call, warned = _caller(reference, id(function), os.getpid()), threading.Event()

    def find(text: str) -> Found | None:
        result, error = call(text)
        if error:
            if not warned.is_set():
                warned.set()
                _log.warning(
                    "answers.function %s failed, and such samples abstain: %s", reference, error
                )
            raise FunctionFailed
        if result is None:
            return None
        answer = str(result)
        start = text.rfind(answer)
        return answer, None if start < 0 else (start, start + len(answer))

    return find


@lru_cache(maxsize=2)
def _caller(reference: str, identity: int, pid: int) -> Callable[[str], Outcome]:
    """Return the child process that serves all of this process's extractors.

    A function that is imported anew has another `identity`, and a fork has another `pid`.
    """
    seconds, lock = time_limit(), threading.Lock()
    home = module_of(reference), reference.rpartition(":")[2]
    process = FunctionProcess(import_function(reference), home, "answer", seconds)
    hung: dict[str, Outcome] = {}  # a sample is read several times, and should hang only once

    def call(text: str) -> Outcome:
        with lock:
            if text in hung:
                return hung[text]
            began = time.monotonic()
            (outcome,) = filter(None, process.outcomes([{"text": text}]))
            if time.monotonic() - began > seconds:
                hung[text] = outcome
            return outcome

    weakref.finalize(call, process.close)
    return call


def module_of(reference: str, key: str = "answers.function") -> str:
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name:
        raise InputError(
            f"{key} is {reference!r}. Write it as module:name, as in "
            "my_answers:extract for the function extract in my_answers.py."
        )
    return module_name.removesuffix(".py").removeprefix("./").replace("/", ".")


def import_function(reference: str, key: str = "answers.function") -> Callable[..., object]:
    module_name, name = module_of(reference, key), reference.rpartition(":")[2]
    with _importing:
        folder = os.getcwd()
        sys.path.insert(0, folder)
        importlib.invalidate_caches()
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{key}: importing {module_name} failed ({type(error).__name__}: "
                f"{error}). The module must be installed, or be in the working directory."
            ) from None
        finally:
            sys.path.remove(folder)
    function: Callable[..., object] | None = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"{key}: {module_name} has no function named {name}.")
    return function


def _check_arguments(function: Callable[[str], object], reference: str) -> None:
    import inspect

    try:
        inspect.signature(function).bind("")
    except ValueError:  # a built-in with no signature
        pass
    except TypeError:
        raise InputError(
            f"answers.function: {reference} must take one argument, the text of a sample."
        ) from None
