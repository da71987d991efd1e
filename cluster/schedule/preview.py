"""What a schedule would do now. Nothing is run, sent or written."""

from dataclasses import replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.runs.preparing.resolve import ResolvedJob
from ...jobs.store.find import TICK_FILE
from ...jobs.store.storage.folder import Folder
from ...workers.engines.select import checkable_here
from ..sweep.cells import refuse_run_folder, resolve_cell
from ..sweep.grid import Cell, Grid
from .due import check_gate
from .past import cells_of, is_unchanged, last_run, past_runs, tick_names
from .spec import Schedule
from .ticks import last_tick, next_tick, tick_name
from .webhook import webhook_url


def timing(schedule: Schedule, now: datetime) -> dict[str, Any]:
    """Return the newest tick, the next one, and those that `--once` would work on."""
    root = Folder(schedule.root)
    newest = max(tick_names(root), default=None)
    latest = tick_name(last_tick(schedule.cron, schedule.timezone, now))
    due = [newest] if newest and not root.exists(f"{newest}/{TICK_FILE}") else []
    if not newest or newest < latest:
        due.append(latest)
    coming = next_tick(schedule.cron, schedule.timezone, now)
    return {
        "root": str(root),
        "newest": newest,
        "due": due,
        "next": coming.astimezone(ZoneInfo(schedule.timezone)).isoformat(),
    }


def has_nothing_new(schedule: Schedule, grid: Grid, now: datetime) -> bool:
    """Whether a tick would run nothing. False if this machine cannot tell."""
    try:
        plan = timing(schedule, now)
        if not plan["due"]:
            return True
        if not (schedule.skip_unchanged and plan["newest"]) or plan["newest"] in plan["due"]:
            return False
        preview = Preview(schedule)
        cells = (replace(cell, job=checkable_here(cell.job)) for cell in preview.cells(grid))
        return all(preview.is_skipped(cell, resolve_cell(cell, runs_here=False)) for cell in cells)
    except (ManyvoteError, OSError):
        return False


class Preview:
    """A dry run of a tick, which refuses what the tick would refuse."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, root = schedule, Folder(schedule.root)
        refuse_run_folder(root)
        if schedule.gate and schedule.gate.webhook:
            webhook_url(schedule.gate.webhook)
        try:
            self._past = list(past_runs(root))
        except NotADirectoryError:
            raise InputError(f"root {root} is a file, or lies in one. Give a folder.") from None

    def cells(self, grid: Grid) -> list[Cell]:
        return cells_of(grid, Folder(self._schedule.root))

    def is_skipped(self, cell: Cell, resolved: ResolvedJob) -> bool:
        check_gate(self._schedule.gate, cell, resolved)
        last = last_run(self._past, cell) if self._schedule.skip_unchanged else None
        return bool(last and is_unchanged(last, cell, resolved))
