"""`manyvote status`."""

import logging
from collections import Counter
from typing import Any

from ...jobs.formatting import count, counted, duration, listed, percent, rough_duration
from ...jobs.terminal import print_facts, print_table
from ..cells import timing_facts
from ..options import Json, RunsArgument, print_json

log = logging.getLogger(__name__)

_AGAIN = "run the same command again to finish it"


def status(run: RunsArgument, as_json: Json = False) -> None:
    """Show the progress of a run, sweep or schedule.

    It also says whether the process that drives it is alive.
    """
    from ...analysis.status import status_of

    seen = status_of(run)
    if as_json:
        print_json(seen)
    elif "cells" in seen:
        _print_cells(seen)
    else:
        _print_run(seen)


def _marked_accuracy(seen: dict[str, Any]) -> str:
    accuracy = seen.get("accuracy")
    return listed(None if accuracy is None else percent(accuracy), *seen.get("marks", ()))


def _print_run(seen: dict[str, Any]) -> None:
    lines = {
        "state": seen["state"] + (f": {seen['message']}" if seen["message"] else ""),
        "phase": seen["phase"],
        "waits for": seen["waits_for"],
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
        so_far = f"{share} of {graded:,} (provisional)"
        lines["vote accuracy so far"] = listed(so_far, *seen["marks"])
    if seen["state"] == "finished":
        lines["vote accuracy"] = _marked_accuracy(seen)
    lines["workers"] = (
        "{workers} ready, {workers_starting} starting, {workers_waiting} more wanted, "
        "{workers_lost} lost".format(**seen)
    )
    lines["retries"] = f"{seen['retries']:,}"
    lines["errors"] = counted(seen["errors"], "failed question")
    if seen["state"] == "interrupted":
        lines["next"] = _AGAIN
    print_facts(lines.items())


def _print_cells(seen: dict[str, Any]) -> None:
    cells = seen["cells"]
    print_table(
        {
            "Cell": cell["cell"],
            "State": cell.get("phase") or cell["state"],
            "Questions": "{questions_done:,} of {questions:,}".format(**cell)
            if "questions" in cell
            else None,
            "Failed questions": count(cell.get("errors") or None),
            "Vote accuracy": _marked_accuracy(cell) if cell["state"] == "finished" else None,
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
        ("waits for", next(filter(None, (cell.get("waits_for") for cell in cells)), None)),
        *(timing_facts(seen["schedule"]) if "schedule" in seen else ()),
    ]
    print_facts([*facts, ("next", _AGAIN if seen["state"] == "interrupted" else None)])
    for note in [*(f"{c['cell']}: {c['message']}" for c in cells if c["message"]), *seen["notes"]]:
        log.info(note)
