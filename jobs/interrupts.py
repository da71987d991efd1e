"""Ctrl-C and SIGTERM, held back for long enough to save finished work."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType


class Terminated(SystemExit):
    """SIGTERM, as from a pre-emption. Exit status 1: the run is worth retrying."""

    def __init__(self) -> None:
        super().__init__(1)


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
    """Yields a test for whether to wind up. The signal is raised on leaving; a second, at once."""
    received: list[int] = []

    def note(number: int) -> None:
        if received:
            _raise(number)
        received.append(number)

    with _handling([signal.SIGINT, signal.SIGTERM], note):
        yield lambda: bool(received)
    if received:
        _raise(received[0])
