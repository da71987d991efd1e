"""What the driver says: bars on a terminal, plain lines elsewhere, and all of it in the logs.

What is said of one run goes to that run's log, and anything else to the log of every run.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from ..jobs.formatting import duration
from ..jobs.store.folder import Folder
from ..jobs.store.status import Status
from ..jobs.terminal import harmless

_LINE_SECONDS = 10.0
_speaker: ContextVar["Display | None"] = ContextVar("speaker", default=None)


def progress_line(status: Status) -> str:
    parts = [f"{status.questions_done:,}/{status.questions:,} questions"]
    if status.tokens_per_second is not None:
        parts.append(f"{status.tokens_per_second:,.0f} tokens/s")
    if status.seconds_left is not None:
        parts.append(f"{duration(status.seconds_left)} left")
    counts = {
        "worker" + "s" * (status.workers != 1): status.workers,
        "starting": status.workers_starting,
        "waiting for a node": status.workers_waiting,
        "failed": status.errors,
    }
    return ", ".join([*parts, *(f"{count} {name}" for name, count in counts.items() if count)])


class Screen(logging.Handler):
    """Stderr, for all the runs of one command."""

    def __init__(self) -> None:
        super().__init__()
        self.displays: list[Display] = []
        self.console = Console(stderr=True, force_jupyter=False)
        columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
        self._bars = Progress(*columns, console=self.console, redirect_stdout=False)
        self._tasks: dict[Display, TaskID] = {}
        self._said: set[str] = set()
        self._drawing = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        message, speaker = harmless(record.getMessage()), _speaker.get()
        when = datetime.now().astimezone().isoformat(timespec="milliseconds")
        for display in [speaker] if speaker else list(self.displays):
            display.lines.append(f"{when} {record.levelname} {message}\n")
        is_warning = record.levelno >= logging.WARNING or message.startswith("Warning")
        # Most of a cell's notes are those of the cells before it.
        if is_warning or (record.levelno == logging.INFO and message not in self._said):
            self._said.add(message)
            style = "yellow" * (record.levelno >= logging.WARNING)
            self.print(speaker.label + message if speaker else message, style)

    def print(self, line: str, style: str = "") -> None:
        self.console.print(
            line, style=style, markup=False, highlight=False, soft_wrap=True, emoji=False
        )

    def draw_bar(self, display: "Display", line: str, status: Status) -> None:
        with self._drawing:
            if display not in self._tasks:
                self._tasks[display] = self._bars.add_task(line, total=status.questions)
                self._bars.start()
            task = self._tasks[display]
            self._bars.update(task, description=line, completed=status.questions_done)

    def end_bar(self, display: "Display") -> None:
        """The last bar stays on the screen."""
        with self._drawing:
            if (task := self._tasks.pop(display, None)) is not None:
                if not self._tasks:
                    self._bars.stop()
                self._bars.remove_task(task)

    @contextmanager
    def display(self, cell: str = "") -> Iterator["Display"]:
        """For the length of a run, in the thread that runs it."""
        self.displays.append(display := Display(self, cell))
        try:
            with display.speaking():
                yield display
        finally:
            self.displays.remove(display)
            self.end_bar(display)


class Display:
    """One run's part of the screen, and its log."""

    def __init__(self, screen: Screen, cell: str) -> None:
        self.label = f"{harmless(cell)}: " if cell else ""
        self.lines: list[str] = []
        self.is_shown = False
        self._screen, self._saved = screen, 0
        self._next_line = time.monotonic() + _LINE_SECONDS / 5

    @contextmanager
    def speaking(self) -> Iterator[None]:
        token = _speaker.set(self)
        try:
            yield
        finally:
            _speaker.reset(token)

    def show(self, status: Status, final: bool = False) -> None:
        screen, line = self._screen, self.label + progress_line(status)
        if not (status.tokens or final) and any(d.is_shown for d in screen.displays if d != self):
            return  # runs that wait for their turn would crowd the screen
        self.is_shown = not final
        if sys.stderr.isatty():
            screen.draw_bar(self, line, status)
        elif final or time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            screen.print(line)
        if final:
            screen.end_bar(self)

    def save(self, folder: Folder, name: str) -> None:
        if (count := len(self.lines)) > self._saved:
            folder.write_bytes(name, "".join(self.lines).encode(errors="replace"))
            self._saved = count


@contextmanager
def screen() -> Iterator[Screen]:
    """Send manyvote's log to stderr."""
    logger, handler = logging.getLogger("manyvote"), Screen()
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]
