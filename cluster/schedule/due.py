"""Doing what is due. Ticks never overlap or run twice.

A tick is open until its `tick.json` is written. An open tick is resumed before the next one
starts, so only the newest folder can be open.
"""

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
from ...jobs.results.comparison.verdicts import has_gaps
from ...jobs.results.marks import INCOMPLETE
from ...jobs.runs.resolve import ResolvedJob
from ...jobs.store.claim import BusyError, claim
from ...jobs.store.folder import Folder
from ...jobs.store.manifest import CELLS_FILE, MANIFEST_FILE, TABLE_FILE
from ...jobs.store.run_folder import Run
from ...jobs.terminal import Say
from ..sweep.cells import (
    CellRecord,
    cell_record,
    check_cells,
    record_cells,
    refuse_run_folder,
    resolve_cell,
    run_cells,
    scores,
    worst,
)
from ..sweep.grid import Cell, load_grid
from ..sweep.renaming import rename_old_cells
from .past import (
    TICK_FILE,
    PastRun,
    baseline_and_anchor,
    fingerprint,
    is_unchanged,
    last_run,
    past_runs,
    tick_names,
)
from .spec import Schedule
from .ticks import last_tick, tick_name
from .webhook import call_webhook, webhook_url

Tick = dict[str, Any]
_STATUS = {"tripped": 4, INCOMPLETE: 3}
"""The exit status of each verdict that does not pass."""


def run_due(schedule: Schedule, now: datetime, say: Say) -> list[Tick]:
    """The ticks that were worked on: an interrupted one, the latest one, both or neither."""
    root = Folder(schedule.root)
    refuse_run_folder(root)
    due = tick_name(last_tick(schedule.cron, schedule.timezone, now))
    try:
        with claim(root):
            newest = max(tick_names(root), default="")
            ticks = []
            if newest and not root.exists(f"{newest}/{TICK_FILE}"):
                ticks.append(_resume(schedule, root, newest, newest < due, say))
            if newest < due:
                ticks.append(_run_tick(schedule, root, due, say))
    except BusyError:
        say(f"Another scheduler is working on {root}, so this one has nothing to do.")
        return []
    if not ticks:
        say(f"Nothing is due: tick {newest} is done.")
    return ticks


def exit_status(ticks: list[Tick]) -> int:
    """An overtaken tick is never retried, so its status 1 must not hide the latest tick's 4."""
    statuses = [tick["exit_status"] for tick in ticks]
    return worst([*(s for s in statuses[:-1] if s != 1), *statuses[-1:]]) or worst(statuses)


def _resume(schedule: Schedule, root: Folder, name: str, overtaken: bool, say: Say) -> Tick:
    """An overtaken tick gets one more try, so that a broken one cannot block the schedule."""
    if not overtaken:
        return _run_tick(schedule, root, name, say)
    folder = root.child(name)
    tick: Tick = {"tick": name, "exit_status": 0, "cells": []}
    if any(folder.child(cell).exists(MANIFEST_FILE) for cell in ["", *folder.folders()]):
        say(f"Finishing the interrupted tick {name}.")
        # A mistyped job raises here and leaves the tick open, to be resumed once it is fixed.
        tick = _run_tick(schedule, root, name, say)
    folder.write_json(TICK_FILE, tick)
    return tick


def _run_tick(schedule: Schedule, root: Folder, name: str, say: Say) -> Tick:
    cells = load_grid(schedule.job, schedule.overrides).cells()
    for earlier in tick_names(root) if any(cell.old_name for cell in cells) else ():
        rename_old_cells(root.child(earlier), cells, TICK_FILE, say)
    folder, gate, past = root.child(name), schedule.gate, list(past_runs(root))
    if gate and gate.webhook:
        webhook_url(gate.webhook)
    identities: dict[str, tuple[str | None, str]] = {}
    rows: dict[str, CellRecord] = {}

    def check(cell: Cell) -> None:
        resolved = resolve_cell(cell)
        check_gate(gate, cell, resolved)
        identities[cell.name] = resolved.model.revision, fingerprint(resolved)
        last = last_run(past, cell) if schedule.skip_unchanged else None
        if last and is_unchanged(last, cell, identities[cell.name][1]):
            rows[cell.name] = cell_record(cell, last.folder) | scores(Run(last.folder).summary)
            rows[cell.name]["state"] = "unchanged"

    problems = check_cells(cells, say, check)
    changed = [cell for cell in cells if cell.name not in rows]
    record_cells(folder, cells, rows.values())
    say(f"Tick {name}: {len(changed)} to run, {len(rows)} unchanged.")

    for row, cell in zip(run_cells(changed, problems, folder, None, say), changed, strict=True):
        rows[cell.name] = row
        if row["state"] != "complete":
            continue
        run = Run(folder.child(cell.name))
        revision, identity = identities[cell.name]
        # A resumed run keeps the revision that it began with, which may no longer be the newest.
        row["fingerprint"] = identity if revision in (None, run.job.revision) else None
        if gate:
            row |= _gate(gate, cell, run, past, len(changed) - len(problems), say)
        past.append(PastRun(run.folder, cell.name, cell.job.name, row["fingerprint"]))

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


def _fixed_baseline(location: str, cell: Cell) -> Run | None:
    """None for a cell that the baseline's sweep lacks."""
    folder = Folder(location)
    if not folder.exists(MANIFEST_FILE):
        if cell.name and folder.exists(f"{cell.name}/{MANIFEST_FILE}"):
            folder = folder.child(cell.name)
        elif cell.name and any(map(folder.exists, (CELLS_FILE, TABLE_FILE, TICK_FILE))):
            return None
        else:
            raise InputError(f"gate.baseline {folder} holds no run. Give a finished run's folder.")
    run = Run(folder)
    if has_gaps(run):
        raise InputError(
            f"gate.baseline {folder} is incomplete: some questions failed or are ungraded. Run its "
            "job again with the same --out, or give another run."
        )
    return run


def _gate(
    gate: GateSpec, cell: Cell, run: Run, past: list[PastRun], cells: int, say: Say
) -> CellRecord:
    try:
        fixed = _fixed_baseline(gate.baseline, cell) if gate.baseline else None
        baseline, anchor = (fixed, None) if fixed else baseline_and_anchor(past, cell)
        outcome = baseline and check_regression(baseline, run, gate, cells, anchor)
    except ManyvoteError as error:
        say(f"The gate could not check {run.folder}: {error}")
        return {"gate": None, "exit_status": error.exit_status, "error": str(error)}
    if not outcome and has_gaps(run):
        say(
            f"Gate incomplete: {run.folder} has failed or ungraded questions, so it is no baseline."
        )
        return {"gate": INCOMPLETE, "exit_status": _STATUS[INCOMPLETE]}
    if not outcome:
        shared = "graded question" if gate.needs_gold else "question with readable samples"
        why = f"it shares no {shared} with {baseline.folder}" if baseline else "it is first"
        say(f"The gate has no baseline for {run.folder}: {why}.")
        return {"gate": None}

    say(describe(outcome))
    notified = run.folder.exists(GATE_FILE) and run.folder.read_json(GATE_FILE)["notified"]
    verdict = verdict_of(outcome)
    if verdict in _STATUS and gate.webhook and not notified:
        notified = not (problem := call_webhook(gate.webhook, outcome))
        if problem:
            say(f"The webhook failed ({problem}). Check gate.webhook.")
    run.folder.write_json(GATE_FILE, {**outcome, "notified": notified})
    status = {"exit_status": _STATUS[verdict]} if verdict in _STATUS else {}
    return {"gate": verdict, "gate_notes": outcome["notes"], **status}
