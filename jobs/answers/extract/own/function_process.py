"""A user's function in a child process, so that a crash or a hang costs one call.

The child and all that it starts end with this process, however that ends.
"""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from ....errors import InputError
from . import function_child
from .function_child import Outcome, Role, call

log = logging.getLogger(__name__)

TIME_LIMIT = "MANYVOTE_FUNCTION_SECONDS"
_DEFAULT_SECONDS = 60
_TICK_SECONDS = 0.2
_EXIT_SECONDS = 2


def time_limit() -> float:
    """Return the most seconds that one call may take."""
    given = os.environ.get(TIME_LIMIT) or _DEFAULT_SECONDS
    with suppress(ValueError):
        if (seconds := float(given)) > 0:
            return seconds
    raise InputError(f"{TIME_LIMIT} is {given!r}. Set it to a number of seconds above 0, or inf.")


class FunctionProcess:
    """Calls a function in a child process, which starts when it is first needed.

    If a new process cannot import the function, the function is called in this process.
    """

    def __init__(
        self, function: Callable[..., Any], home: tuple[str, str] | None, role: Role, seconds: float
    ) -> None:
        """`home` is the function's module and its name there, if it has any."""
        self._function, self._home, self._role, self._seconds = function, home, role, seconds
        self._directory = os.getcwd()
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def outcomes(self, batch: Sequence[dict[str, Any]]) -> Iterator[Outcome | None]:
        """Yield the outcomes in order. While a call lasts, yield None several times a second.

        A call that kills its process is tried once more, since the cause may lie elsewhere.
        """
        done, crashed_on = 0, None
        try:
            while done < len(batch):
                if not (connection := (yield from self._connect())):
                    yield None
                    outcome = call(self._function, self._role, batch[done])
                    done += 1
                    yield outcome
                    continue
                try:
                    connection.send(batch[done:])
                    while done < len(batch):
                        outcome = yield from _receive(connection, self._seconds)
                        done += 1
                        yield outcome
                except TimeoutError:
                    self._kill()
                    done += 1
                    yield (
                        None,
                        f"it took over {self._seconds:g} s (to wait longer, set {TIME_LIMIT})",
                    )
                except (EOFError, ConnectionError):
                    status = self._kill()
                    if crashed_on == done:
                        done += 1
                        yield None, f"its process died ({_describe(status)})"
                    else:
                        crashed_on = done
        finally:
            if done < len(batch):  # otherwise the next batch would get this one's outcomes
                self._kill()

    def close(self) -> None:
        """Let the child exit as a program does, so that the function's files are flushed."""
        if self._child:
            process, connection = self._child
            connection.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            self._kill()

    def _connect(self) -> Generator[None, None, Connection | None]:
        if self._home and not self._child:
            ours, theirs = Pipe()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-u", function_child.__file__, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=2,  # what the function prints must not spoil `--json`
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self._child, is_imported = (process, ours), False
            with suppress(EOFError, ConnectionError):
                ours.send(([self._directory, *sys.path], *self._home, self._role))
                file = yield from _receive(ours, float("inf"))
                is_imported = file == getattr(sys.modules.get(self._home[0]), "__file__", None)
            if not is_imported:
                log.warning(
                    "A new process cannot import %s, so it runs in this one, with no time limit.",
                    ":".join(self._home),
                )
                self._kill()
                self._home = None
        return self._child[1] if self._child else None

    def _kill(self) -> int:
        """End the child and all that it started, and return its exit status."""
        if not self._child:
            return 0
        (process, connection), self._child = self._child, None
        with process, connection, suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.returncode


def _receive(connection: Connection, seconds: float) -> Generator[None, None, Any]:
    deadline = time.monotonic() + seconds
    while not connection.poll(_TICK_SECONDS):
        if time.monotonic() > deadline:
            raise TimeoutError
        yield None
    return connection.recv()


def _describe(status: int) -> str:
    return (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"
