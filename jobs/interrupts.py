"""Ctrl-C and SIGTERM: held back while finished work is saved, and passed on to other threads.

A signal reaches only the main thread. Work in another thread calls `check_cancelled` between its
steps, so it stops at a known place, and never in the middle of its clean-up.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType


class Terminated(SystemExit):
    """SIGTERM, as from a pre-emption. Exit status 1: the run is worth retrying."""

    def __init__(self) -> None:
        super().__init__(1)


class Cancelled(BaseException):
    """Stops another thread's work when a signal has interrupted the main thread."""


cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)
"""Set by whoever starts work in another thread."""


def is_cancelled() -> bool:
    return (event := cancel_event.get()) is not None and event.is_set()


def check_cancelled() -> None:
    if is_cancelled():
        raise Cancelled


def wait_until(condition: Callable[[], object]) -> None:
    """Block until the condition holds, or the command is cancelled."""
    while not condition():
        check_cancelled()
        time.sleep(0.005)


def _raise(number: int) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else Terminated


@contextmanager
def _handling(numbers: list[int], handle: Callable[[int], None]) -> Iterator[None]:
    def handler(number: int, _: FrameType | None) -> None:
        handle(number)

    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if main}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous or signal.SIG_DFL)


def sigterm_raises() -> AbstractContextManager[None]:
    return _handling([signal.SIGTERM], _raise)


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], bool]]:
    """Hold back Ctrl-C and SIGTERM, and yield a function that says whether one came.

    The first signal is raised when the block ends. A second signal is raised at once.
    """
    received: list[int] = []

    def note(number: int) -> None:
        if received:
            _raise(number)
        received.append(number)

    with _handling([signal.SIGINT, signal.SIGTERM], note):
        yield lambda: bool(received)
    if received:
        _raise(received[0])
