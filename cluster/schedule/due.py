"""Doing what is due. Ticks never overlap or run twice.

A tick is open until its `tick.json` is written. An open tick is resumed before the next one
starts, so only the newest folder can be open.
"""

import logging
from datetime import datetime
from typing import Any

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.results.comparison.regression import (
    GATE_FILE,
    GateSpec,
    check_regression,
    describe,
    verdict_of,
)
from ...jobs.results.marks import INCOMPLETE, has_gaps
from ...jobs.runs.cells import CellRecord
from ...jobs.runs.preparing.resolve import ResolvedJob
from ...jobs.store.find import (
    LISTINGS,
    TICK_FILE,
    holds_run,
    walk,
)
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.claim import BusyError, claim
from ...jobs.store.storage.folder import Folder
from ..pipeline.compute import command
from ..sweep.cells import (
    cell_record,
    cell_scores,
    check_cells,
    record_cells,
    refuse_run_folder,
    resolve_cell,
    run_cells,
    worst,
)
from ..sweep.grid import Cell, load_grid
from ..sweep.renaming import rename_leaking_cells
from .past import (
    PastRun,
    baseline_and_anchor,
    cells_of,
    is_unchanged,
    last_run,
    past_runs,
    tick_names,
)
from .spec import Schedule
from .ticks import close_as_cancelled, last_tick, tick_name
from .webhook import call_webhook, webhook_url

log = logging.getLogger(__name__)

Tick = dict[str, Any]
_STATUS = {"tripped": 4, INCOMPLETE: 3}
"""The exit status of each verdict that does not pass."""


def run_due(schedule: Schedule, now: datetime, cancelled: str = "") -> list[Tick]:
    """Run the ticks that are due, and return them: any interrupted tick, then the latest.

    No tick up to the one named `cancelled` is resumed.
    """
    root = Folder(schedule.root)
    refuse_run_folder(root)
    due = tick_name(last_tick(schedule.cron, schedule.timezone, now))
    try:
        with claim(root):
            newest = max(tick_names(root), default="")
            ticks = []
            if newest and newest <= cancelled:
                close_as_cancelled(root.child(newest))
            if newest and not root.exists(f"{newest}/{TICK_FILE}"):
                ticks.append(_resume(schedule, root, newest, newest < due))
            if newest < due:
                ticks.append(_run_tick(schedule, root, due))
    except BusyError:
        log.info(f"Another scheduler is working on {root}, so this one has nothing to do.")
        return []
    if not ticks:
        log.info(f"Nothing is due: tick {newest} is done.")
    return ticks


def exit_status(ticks: list[Tick]) -> int:
    """Return the worst status. An overtaken tick's 1 is not retried, so other statuses beat it."""
    statuses = [tick["exit_status"] for tick in ticks]
    return worst([*(s for s in statuses[:-1] if s != 1), *statuses[-1:]]) or worst(statuses)


def _resume(schedule: Schedule, root: Folder, name: str, overtaken: bool) -> Tick:
    """Resume a tick. An overtaken one gets one last try, so it cannot block the schedule."""
    if not overtaken:
        return _run_tick(schedule, root, name)
    folder = root.child(name)
    tick: Tick = {"tick": name, "exit_status": 0, "cells": []}
    if any(visit.is_run for visit in walk(folder, 1)):
        log.info(f"Finishing the interrupted tick {name}.")
        # A mistyped job raises here and leaves the tick open, to be resumed once it is fixed.
        tick = _run_tick(schedule, root, name)
    folder.write_json(TICK_FILE, tick)
    return tick


def _run_tick(schedule: Schedule, root: Folder, name: str) -> Tick:
    cells = cells_of(load_grid(schedule.job, schedule.overrides), root)
    for earlier in tick_names(root):
        rename_leaking_cells(root.child(earlier), cells)
    folder, gate, past = root.child(name), schedule.gate, list(past_runs(root))
    if gate and gate.webhook:
        webhook_url(gate.webhook)
    rows: dict[str, CellRecord] = {}

    def check(cell: Cell) -> None:
        resolved = resolve_cell(cell)
        check_gate(gate, cell, resolved)
        last = last_run(past, cell) if schedule.skip_unchanged else None
        if last and is_unchanged(last, cell, resolved):
            rows[cell.name] = cell_record(cell, last.folder) | cell_scores(
                RunFolder(last.folder).summary
            )
            rows[cell.name]["state"] = "unchanged"

    problems = check_cells(cells, check)
    changed = [cell for cell in cells if cell.name not in rows]
    record_cells(folder, cells, rows.values())
    log.info(f"Tick {name}: {len(changed)} to run, {len(rows)} unchanged.")

    with command() as compute:
        outcomes = list(run_cells(changed, problems, folder, compute))
    for row, cell in zip(outcomes, changed, strict=True):
        rows[cell.name] = row
        if row["state"] != "complete":
            continue
        run = RunFolder(folder.child(cell.name))
        if gate:
            row |= _gate(gate, cell, run, past, len(changed) - len(problems))
        past.append(PastRun(run.folder, cell.name, cell.job.name))

    status = worst(row["exit_status"] for row in rows.values())
    tick = {"tick": name, "exit_status": status, "cells": [rows[cell.name] for cell in cells]}
    # A tick stays open while running it again, or fixing its job, could still finish it.
    if status != 1 and any(row["state"] != "failed" for row in rows.values()):
        folder.write_json(TICK_FILE, tick)
    return tick


def check_gate(gate: GateSpec | None, cell: Cell, resolved: ResolvedJob) -> None:
    if gate and gate.needs_gold and not resolved.questions.graded:
        raise InputError(
            "A gate on accuracy or sample_accuracy needs gold answers. Set data.gold, or "
            "gate.metrics to [truncated_rate, unparsed_rate]."
        )
    answers = cell.job.answers
    if gate and gate.needs_gold and answers.kind == "free" and not answers.grader:
        raise InputError(
            "A gate on accuracy or sample_accuracy needs grades, and prose has none without a "
            "grader. Set answers.grader, or gate.metrics to [truncated_rate, unparsed_rate]."
        )
    if gate and gate.baseline:
        _fixed_baseline(gate.baseline, cell)


def _fixed_baseline(location: str, cell: Cell) -> RunFolder | None:
    """Return the run that `gate.baseline` names, or None for a cell that its sweep lacks."""
    folder = Folder(location)
    if not holds_run(folder):
        if cell.name and holds_run(folder.child(cell.name)):
            folder = folder.child(cell.name)
        elif cell.name and any(map(folder.exists, LISTINGS)):
            return None
        else:
            raise InputError(f"gate.baseline {folder} holds no run. Give a finished run's folder.")
    run = RunFolder(folder)
    if has_gaps(run):
        raise InputError(
            f"gate.baseline {folder} is incomplete: some questions failed or are ungraded. Run its "
            "job again with the same --out, or give another run."
        )
    return run


def _gate(
    gate: GateSpec, cell: Cell, run: RunFolder, past: list[PastRun], cells: int
) -> CellRecord:
    try:
        fixed = _fixed_baseline(gate.baseline, cell) if gate.baseline else None
        baseline, anchor = (fixed, None) if fixed else baseline_and_anchor(past, cell)
        outcome = baseline and check_regression(baseline, run, gate, cells, anchor)
    except ManyvoteError as error:
        log.warning(f"The gate could not check {run.folder}: {error}")
        return {"gate": None, "exit_status": error.exit_status, "error": str(error)}
    if not outcome and has_gaps(run):
        log.info(
            f"Gate incomplete: {run.folder} has failed or ungraded questions, so it is no baseline."
        )
        return {"gate": INCOMPLETE, "exit_status": _STATUS[INCOMPLETE]}
    if not outcome:
        shared = "graded question" if gate.needs_gold else "question with readable samples"
        why = f"it shares no {shared} with {baseline.folder}" if baseline else "it is first"
        log.info(f"The gate has no baseline for {run.folder}: {why}.")
        return {"gate": None}

    log.info(describe(outcome))
    notified = run.folder.exists(GATE_FILE) and run.folder.read_json(GATE_FILE)["notified"]
    verdict = verdict_of(outcome)
    if verdict in _STATUS and gate.webhook and not notified:
        notified = not (problem := call_webhook(gate.webhook, outcome))
        if problem:
            log.warning(f"The webhook failed ({problem}). Check gate.webhook.")
    run.folder.write_json(GATE_FILE, {**outcome, "notified": notified})
    status = {"exit_status": _STATUS[verdict]} if verdict in _STATUS else {}
    return {"gate": verdict, "gate_notes": outcome["notes"], **status}
