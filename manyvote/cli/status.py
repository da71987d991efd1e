"""`manyvote status`."""

from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ..jobs.formatting import count, duration, listed, percent, rough_duration
from ..jobs.terminal import print_facts, print_table, say
from .options import Json, RunsArgument, print_json
from .sweep import timing_facts

if TYPE_CHECKING:
    from ..analysis.table.cell import FoundCell
    from ..jobs.store.folder import Folder

_AGAIN = "run the same command again to finish it"


def status(run: RunsArgument, as_json: Json = False) -> None:
    """Show how far a run, sweep or schedule is, and whether its driver is alive."""
    from ..jobs.store.folder import Folder
    from ..jobs.store.run_folder import is_run

    if is_run(run):
        (print_json if as_json else _print_run)(_look_at_run(Folder(run)))
    else:
        (print_json if as_json else _print_cells)(_look_at_cells(run))


def _look_at_run(folder: "Folder") -> dict[str, Any]:
    """A finished run has its own score, in place of the provisional one."""
    from ..jobs.results.marks import is_incomplete, marks, truncated_share_mark
    from ..jobs.store.manifest import SUMMARY_FILE
    from ..jobs.store.run_folder import Run
    from ..jobs.store.status import look_at

    seen = look_at(folder)
    if seen["state"] != "finished" or not folder.exists(SUMMARY_FILE):
        mark = truncated_share_mark(seen["truncated_so_far"])
        return seen | {"accuracy": None, "incomplete": False, "marks": [mark] if mark else []}
    summary = Run(folder).summary
    return seen | {
        "accuracy_so_far": None,
        "accuracy": summary["accuracy"],
        "incomplete": is_incomplete(summary),
        "marks": marks(summary),
    }


def _marked_accuracy(seen: dict[str, Any]) -> str:
    accuracy = seen.get("accuracy")
    return listed(None if accuracy is None else percent(accuracy), *seen.get("marks", ()))


def _print_run(seen: dict[str, Any]) -> None:
    lines = {
        "state": seen["state"] + (f": {seen['message']}" if seen["message"] else ""),
        "phase": seen["phase"],
        "driver": f"alive on {seen['driver_host']}" if seen["driver_alive"] else "not running",
        "questions": f"{seen['questions_done']:,} of {seen['questions']:,} done",
        "samples": f"{seen['samples']:,} stored",
    }
    if seen["tokens_per_second"] is not None:
        lines["rate"] = f"{seen['tokens_per_second']:,.0f} tokens/s"
    if seen["seconds_left"] is not None:
        lines["time left"] = f"about {rough_duration(seen['seconds_left'])}"
    if seen["driver_alive"] and seen["questions_graded"]:
        share, graded = percent(seen["accuracy_so_far"]), seen["questions_graded"]
        lines["accuracy so far"] = listed(f"{share} of {graded:,} (provisional)", *seen["marks"])
    if seen["state"] == "finished":
        lines["accuracy"] = _marked_accuracy(seen)
    lines["workers"] = (
        "{workers} ready, {workers_starting} starting, {workers_waiting} waiting for a node, "
        "{workers_lost} lost".format(**seen)
    )
    lines["retries"] = f"{seen['retries']:,}"
    lines["errors"] = f"{seen['errors']:,} failed questions"
    if seen["state"] == "interrupted":
        lines["next"] = _AGAIN
    print_facts(lines.items())


def _look_at_cells(source: str) -> dict[str, Any]:
    from ..analysis.sources import find_cells
    from ..cluster.schedule.preview import timing
    from ..cluster.schedule.spec import is_schedule, load_schedule

    found = find_cells(source)
    cells = list(map(_look_at_cell, found.cells))
    states = {cell["state"] for cell in cells}
    if alive := any(cell["driver_alive"] for cell in cells):
        state = "running"
    elif states <= {"finished", "failed"}:
        state = min(states)
    else:
        state = "missing" if states == {"missing"} else "interrupted"
    seen = {"state": state, "driver_alive": alive, "location": str(found.folder)}
    seen |= {"cells": cells, "notes": found.notes}
    if is_schedule(source):
        seen["schedule"] = timing(load_schedule(source), datetime.now(UTC))
    return seen


def _look_at_cell(cell: "FoundCell") -> dict[str, Any]:
    from ..jobs.results.comparison.regression import gate_verdict

    seen: dict[str, Any] = {"state": cell.state, "message": cell.error, "driver_alive": False}
    if cell.state in ("finished", "unfinished"):
        seen = _look_at_run(cell.folder)
    if cell.state == "unfinished" and seen["state"] == "finished":
        seen |= {"state": "unfinished", "message": "It holds the results of an earlier job."}
        seen |= {"accuracy": None, "incomplete": False, "marks": []}
    return {
        "cell": cell.name,
        "location": str(cell.folder),
        "gate": gate_verdict(cell.folder),
        **seen,
    }


def _print_cells(seen: dict[str, Any]) -> None:
    cells = seen["cells"]
    print_table(
        {
            "Cell": cell["cell"],
            "State": cell.get("phase") or cell["state"],
            "Questions": "{questions_done:,} of {questions:,}".format(**cell)
            if "questions" in cell
            else None,
            "Failed": count(cell.get("errors") or None),
            "Accuracy": _marked_accuracy(cell) if cell["state"] == "finished" else None,
            "Samples": count(cell.get("samples")),
            "Tokens/s": count(cell.get("tokens_per_second")),
            "Time left": duration(cell.get("seconds_left")),
            "Gate": cell["gate"],
        }
        for cell in cells
    )
    print()
    states = Counter(cell["state"] for cell in cells)
    hosts = sorted({cell["driver_host"] for cell in cells if cell["driver_alive"]})
    facts = [
        ("folder", seen["location"]),
        ("cells", ", ".join(f"{number:,} {state}" for state, number in states.items())),
        ("driver", f"alive on {', '.join(hosts)}" if hosts else "not running"),
        *(timing_facts(seen["schedule"]) if "schedule" in seen else ()),
    ]
    print_facts([*facts, ("next", _AGAIN if seen["state"] == "interrupted" else None)])
    for note in [*(f"{c['cell']}: {c['message']}" for c in cells if c["message"]), *seen["notes"]]:
        say(note)
