"""What the driver prints: live lines on a terminal, plain ones elsewhere, and the runs' logs.

A message about one run goes to that run's log, and any other to the log of every run. A thread does
the drawing, so the screen updates while the driver waits. This module imports nothing slow, since
it shows progress while the slow modules are imported.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...jobs.formatting import counted, listed, percent, rough_duration
from ...jobs.terminal import StderrHandler, harmless

if TYPE_CHECKING:
    from ...jobs.store.contents.status import Status
    from ...jobs.store.storage.folder import Folder

SAMPLING = "sampling"
_TICK_SECONDS = 0.2
_LINE_SECONDS, _CHECK_SECONDS, _WAITING_LINE_SECONDS = 10.0, 15.0, 60.0
_active: ContextVar["Display | None"] = ContextVar("owner", default=None)
_screen: ContextVar["Screen | None"] = ContextVar("screen", default=None)


def progress_line(status: "Status", final: bool = False) -> str:
    from ...jobs.results.marks import truncated_share_mark

    so_far = f"{percent(status.accuracy_so_far)} of {status.questions_graded:,}"
    return listed(
        f"{status.samples_done:,}/{status.samples_to_draw:,} samples",
        f"{status.questions_done:,}/{status.questions:,} questions",
        counted(status.tokens, "token"),
        status.tokens_per_second and f"{status.tokens_per_second:,.0f} tokens/s",
        status.questions_graded and not final and f"accuracy so far {so_far} (provisional)",
        truncated_share_mark(status.truncated_so_far),
        status.seconds_left and f"about {rough_duration(status.seconds_left)} left",
        status.workers > 1 and f"{status.workers} workers",
        status.workers_starting and f"{counted(status.workers_starting, 'worker')} starting",
        status.workers_waiting and f"{status.workers_waiting} more wanted",
        status.errors and f"{status.errors} failed",
    )


class Screen(logging.Handler):
    """Stderr, for all the runs of one command."""

    def __init__(self) -> None:
        super().__init__()
        self.displays: list[Display] = []
        self.own = Display(self, "", quiet_seconds=2)
        """Shows what the command does outside any run."""
        self.console = Console(stderr=True, force_jupyter=False)
        self._live = Live(
            console=self.console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._is_terminal = sys.stderr.isatty() and self.console.is_interactive
        self._shown_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message, owner = harmless(record.getMessage()), _active.get()
        when = datetime.now().astimezone().isoformat(timespec="milliseconds")
        displays = [owner] if owner else list(self.displays)
        for display in displays or [self.own]:
            display.lines.append(f"{when} {record.levelname} {message}\n")
        is_warning = record.levelno >= logging.WARNING
        # Most of a cell's notes are those of the cells before it.
        if is_warning or (record.levelno == logging.INFO and message not in self._shown_messages):
            self._shown_messages.add(message)
            style = "yellow" if is_warning else ""
            self.print(owner.label + message if owner else message, style)

    def print(self, line: str, style: str = "") -> None:
        self.console.print(
            line, style=style, markup=False, highlight=False, soft_wrap=True, emoji=False
        )

    def draw_until(self, ended: threading.Event) -> None:
        try:
            while not ended.wait(_TICK_SECONDS):
                self._draw()
        finally:
            if self._live.is_started:
                self._live.stop()

    def _draw(self) -> None:
        busy = [display for display in list(self.displays) or [self.own] if display.phase]
        # Runs that wait for their turn would crowd the screen.
        shown = [d for d in busy if d.status and d.status.tokens] or busy[:1]
        if not self._is_terminal:
            for line in filter(None, (display.due_line() for display in shown)):
                self.print(line)
        elif shown or self._live.is_started:
            self._live.update(Group(*(display.render() for display in shown)))
            self._live.start()
            self._live.refresh()

    @contextmanager
    def display(self, cell: str = "") -> Iterator["Display"]:
        """Give a run its display. Enter this in the thread that runs it."""
        display = Display(self, cell, quiet_seconds=_LINE_SECONDS / 2 if cell else 0.5)
        display.lines, self.own.lines = self.own.lines, []
        self.displays.append(display)
        self.own.enter(None)
        try:
            with display.active():
                yield display
        finally:
            self.displays.remove(display)


class Display:
    """One run's part of the screen, and its log."""

    def __init__(self, screen: Screen, cell: str, quiet_seconds: float) -> None:
        """Off a terminal, a phase gets a line once it has lasted `quiet_seconds`."""
        self.label = f"{harmless(cell)}: " if cell else ""
        self.lines: list[str] = []
        self.status: Status | None = None
        self.phase: str | None = None
        self.detail = ""
        self._screen, self._saved, self._quiet_seconds = screen, 0, quiet_seconds
        self._since = self._next_line = time.monotonic()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Attribute log messages and phases to this run."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def enter(self, phase: str | None, checks_input: bool = False) -> None:
        """Begin a phase.

        A phase that `checks_input` delays its line, so that a refusal is the only thing printed.
        """
        if phase != self.phase:
            self._since = time.monotonic()
            quiet = _CHECK_SECONDS if checks_input else self._quiet_seconds
            self._next_line = self._since + quiet
            self.phase, self.detail = phase, ""
            if self.status:
                self.status.phase = phase

    def due_line(self) -> str | None:
        if (now := time.monotonic()) < self._next_line or not self.phase:
            return None
        figures = self._figures()
        self._next_line = now + (_LINE_SECONDS if figures else _WAITING_LINE_SECONDS)
        if figures:
            return f"{self._title()}: {figures}"
        waited = now - self._since
        return self._title() + (f", for {rough_duration(waited)}" if waited > 30 else "") + "..."

    def render(self) -> RenderableType:
        status, waited = self.status, timedelta(seconds=int(time.monotonic() - self._since))
        bar = ProgressBar(total=None, width=20)
        if status and self.phase == SAMPLING:
            bar = ProgressBar(status.samples_to_draw, status.samples_done, width=20)
            if status.questions_done / status.questions > bar.completed / (bar.total or 1):
                bar.update(status.questions_done, status.questions)  # a rule spares samples
        head = Table.grid(padding=(0, 1))
        head.add_row(bar, Text(str(waited), "dim"), Text(self._title(), "bold"))
        return Group(head, Text(figures)) if (figures := self._figures()) else head

    def _title(self) -> str:
        phase = self.phase or ""
        return self.label + (phase if self.label else phase[:1].upper() + phase[1:])

    def _figures(self) -> str:
        return progress_line(self.status) if self.status and self.phase == SAMPLING else self.detail

    def end_sampling(self) -> None:
        assert self.status
        self.enter(None)
        self._screen.print(self.label + progress_line(self.status, final=True))

    def save(self, folder: "Folder", name: str) -> None:
        if (count := len(self.lines)) > self._saved:
            folder.write_bytes(name, "".join(self.lines).encode(errors="replace"))
            self._saved = count


@contextmanager
def phase(name: str) -> Iterator[Display | None]:
    """Show a phase on the active run's display, or else on the command's, for this block."""
    stderr = _screen.get()
    if not (display := _active.get() or (stderr.own if stderr else None)):
        yield None
        return
    before = display.phase
    display.enter(name)
    try:
        yield display
    finally:
        display.enter(before)


@contextmanager
def screen() -> Iterator[Screen]:
    """Take over manyvote's log and stderr, unless an outer call has."""
    if outer := _screen.get():
        yield outer
        return
    logger, handler, ended = logging.getLogger("manyvote"), Screen(), threading.Event()
    level, handlers, token = logger.level, logger.handlers, _screen.set(handler)
    logger.handlers = [handler, *(h for h in handlers if not isinstance(h, StderrHandler))]
    logger.setLevel(logging.DEBUG)
    (drawing := threading.Thread(target=handler.draw_until, args=[ended], daemon=True)).start()
    try:
        yield handler
    finally:
        ended.set()
        _screen.reset(token)
        logger.handlers = handlers
        logger.setLevel(level)
        drawing.join(1)
