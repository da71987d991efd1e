"""The program that calls a user's function for `function_process.py`, and how a call is read.

It imports only the standard library, so it starts in a few hundredths of a second.
"""

import importlib
import json
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Literal

Role = Literal["grader", "score", "answer"]
Outcome = tuple[float | str | None, str | None]
"""What a call returned, or else why it failed."""

_LARGEST = 1e100  # scores are summed and squared


def call(function: Callable[..., Any], role: Role, inputs: dict[str, Any]) -> Outcome:
    try:
        if role == "answer":
            answer = function(inputs["text"])
            return None if answer is None else str(answer), None
        row = {"row": json.loads(inputs["row"])} if "row" in inputs else {}
        result = function(**inputs | row)
        return _grade(result) if role == "grader" else _score(result), None
    except BaseException as error:
        if not isinstance(error, Exception) and type(error) is not SystemExit:
            raise  # Ctrl-C or SIGTERM, and not the function's own `sys.exit`
        return None, f"{type(error).__name__}: {error}"


def _grade(result: Any) -> float:
    if result not in (True, False):
        raise TypeError(f"a grader returns True or False, and this returned {result!r}")
    return float(bool(result))


def _score(result: Any) -> float | str | None:
    if result is None:
        return None
    if isinstance(result, str):
        return "".join(result)  # a plain string, which the parent needs no class of the user's for
    if math.isnan(value := float(result)) or abs(value) > _LARGEST:
        raise ValueError(f"it returned {value}. Return None for a sample that has no score")
    return value


def _end_with_parent(connection: Connection) -> None:
    """Fork a watcher that ends this process group when the parent closes stdin, or dies.

    A thread would not do, since a function that is stuck in C code may hold the GIL.
    """
    if os.fork() == 0:
        connection.close()
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _serve(connection: Connection) -> None:
    """Reply with the file that the function came from, and then with an outcome for each call."""
    sys.path[:], module, name, role = connection.recv()
    try:
        function = getattr(importlib.import_module(module), name)
    except (Exception, SystemExit):
        return
    connection.send(getattr(sys.modules[module], "__file__", None))
    while True:
        batch: Sequence[dict[str, Any]] = connection.recv()
        for inputs in batch:
            connection.send(call(function, role, inputs))


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    os.set_inheritable(parent.fileno(), False)
    _end_with_parent(parent)
    with suppress(EOFError, ConnectionError):
        _serve(parent)
