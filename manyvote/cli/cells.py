"""How the cells of sweeps and ticks are printed."""

import logging
from typing import Any

from ..jobs.formatting import count, interval, listed, percent
from ..jobs.terminal import print_table

log = logging.getLogger(__name__)


def timing_facts(timing: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("root", timing["root"]),
        ("due", ", ".join(timing["due"]) or f"nothing: tick {timing['newest']} is done"),
        ("next tick", timing["next"].replace("T", " ")),
    ]


def print_cells(rows: list[dict[str, Any]], tick: str | None = None) -> None:
    """Print the rows of `sweep.json` or `tick.json`, which store a finished cell as "complete"."""
    print_table(
        {
            "Tick": tick,
            "Cell": row["cell"],
            **score_columns(row),
            "Agreement": percent(row["agreement"]),
            "Gate": row.get("gate"),
            "State": "finished" if row["state"] == "complete" else row["state"],
        }
        for row in rows
    )
    for row in rows:
        if row["error"]:
            log.info(f"{row['cell'] or tick}: {row['error']}")


def score_columns(row: dict[str, Any]) -> dict[str, str | None]:
    found = row.get("marks") or ()
    is_withheld = row["accuracy"] is None and row.get("incomplete")
    return {
        "Questions": count(row["questions"]),
        "Failed questions": count(row["failed"] or None),
        "Vote accuracy": listed(None if is_withheld else percent(row["accuracy"]), *found),
        "Question interval": interval(row["accuracy_interval"]),
        "Sample accuracy": percent(row["sample_accuracy"]),
        "Tokens used": count(row.get("tokens_used")),
    }
