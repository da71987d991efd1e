"""What `manyvote run` does with a sweep, and how cells and ticks are printed."""

from collections.abc import Sequence
from typing import Any

import typer

from ..jobs.formatting import count, interval, listed, percent
from ..jobs.terminal import print_table, say
from .options import print_json


def run_sweep_command(
    source: str, overrides: Sequence[str], out: str | None, address: str | None, as_json: bool
) -> None:
    from ..cluster.progress.display import screen
    from ..cluster.sweep.grid import load_grid

    grid = load_grid(source, overrides)
    with screen() as stderr:
        stderr.own.enter("starting", checks_input=True)
        from ..cluster.ray.connection import ray_starting
        from ..cluster.sweep.cells import run_sweep
        from ..jobs.model.finding import keep_torch_out
        from ..jobs.store.folder import Folder

        folder = Folder(out or f"runs/{grid.name}")
        with ray_starting(address):
            keep_torch_out(*grid.jobs)
            table = run_sweep(grid, folder, address, say)
    if as_json:
        print_json(table)
    else:
        print_cells(table["cells"])
    say(f"Results are in {folder}; `manyvote table` on it sets models against benchmarks.")
    raise typer.Exit(table["exit_status"])


def timing_facts(timing: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("root", timing["root"]),
        ("due", ", ".join(timing["due"]) or f"nothing: tick {timing['newest']} is done"),
        ("next tick", timing["next"].replace("T", " ")),
    ]


def print_cells(rows: list[dict[str, Any]], tick: str | None = None) -> None:
    print_table(
        {
            "Tick": tick,
            "Cell": row["cell"],
            **score_columns(row),
            "Agreement": percent(row["agreement"]),
            "Gate": row.get("gate"),
            "State": "incomplete" if row.get("incomplete") else row["state"],
        }
        for row in rows
    )
    for row in rows:
        if row["error"]:
            say(f"{row['cell'] or tick}: {row['error']}")


def score_columns(row: dict[str, Any]) -> dict[str, str | None]:
    found = row.get("marks") or ()
    is_withheld = row["accuracy"] is None and row.get("incomplete")
    return {
        "Questions": count(row["questions"]),
        "Failed": count(row["failed"] or None),
        "Accuracy": listed(None if is_withheld else percent(row["accuracy"]), *found),
        "95%": interval(row["accuracy_interval"]),
        "One sample": percent(row["sample_accuracy"]),
        "Tokens used": count(row.get("tokens_used")),
    }
