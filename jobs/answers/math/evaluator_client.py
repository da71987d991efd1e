"""The one evaluator process that this process's threads share, started when first needed.

Its limit is CPU time, so a busy machine changes no verdict.
"""

import atexit
import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import threading
from functools import lru_cache
from typing import NamedTuple

from ...errors import ManyvoteError
from ..limits import CPU_SECONDS, TooCostly
from .parser import Tree

_PATIENCE = 60  # seconds; only a process that is stopped or starved gets this far


class Value(NamedTuple):
    """A number that equals mantissa × 2^scale."""

    mantissa: complex
    scale: int
    exactly: str | None
    """Identifies a rational number or an infinity."""


class _Evaluator:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: str) -> bytes:
        """Return the evaluator's reply, or no bytes if the formula used up its time."""
        with self._lock:
            for _ in range(2):  # the process may have been killed from outside since its last use
                try:
                    reply = self._exchange(request)
                except BaseException:  # otherwise the next caller would read this one's reply
                    self.stop()
                    raise
                if reply or self.stop() == -signal.SIGPROF:
                    return reply
        raise ManyvoteError(
            "The process that compares formulas keeps stopping. "
            f"Run `{sys.executable} -m {__package__}.evaluator` to see why."
        )

    def _exchange(self, request: str) -> bytes:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.evaluator"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
            while (line := self._line()) and line != b"ready\n":
                pass
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(request.encode() + b"\n")
            self._process.stdin.flush()
        return self._line()

    def _line(self) -> bytes:
        assert self._process is not None and self._process.stdout is not None
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            return self._process.stdout.readline() if selector.select(_PATIENCE) else b""

    def stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with contextlib.suppress(BrokenPipeError), process:
            process.kill()
        return process.wait()


_evaluator = _Evaluator()
atexit.register(_evaluator.stop)
os.register_at_fork(after_in_child=_evaluator.forget)


class Meter:
    """Evaluates formulas for one comparison. A long list gets no more time than one formula."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._paid: set[Tree] = set()

    def values(self, tree: Tree) -> tuple[Value | None, ...]:
        """Return the value of `tree` at each point, or None where it has none.

        Raises TooCostly once the comparison has used up its time.
        """
        if self._seconds > CPU_SECONDS:
            raise TooCostly
        values, seconds = _evaluated(tree)
        if values is None:
            raise TooCostly
        if tree not in self._paid:  # charged even if cached, so the cache changes no verdict
            self._paid.add(tree)
            self._seconds += seconds
        return values


@lru_cache(maxsize=8192)
def _evaluated(tree: Tree) -> tuple[tuple[Value | None, ...] | None, float]:
    reply, seconds = json.loads(_evaluator.ask(json.dumps(tree)) or "[null, 0]")
    if reply is None:
        return None, seconds
    return tuple(Value(complex(v[0], v[1]), v[2], v[3]) if v else None for v in reply), seconds
