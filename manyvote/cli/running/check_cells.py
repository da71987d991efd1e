"""`manyvote check` on a sweep or a schedule. What its cells have in common is said once."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import typer

from ...cluster.schedule.preview import Preview, timing
from ...cluster.schedule.spec import load_schedule
from ...cluster.sweep.cells import check_cells, resolve_cell, worst
from ...cluster.sweep.grid import Cell, Grid, load_grid
from ...jobs.errors import ManyvoteError
from ...jobs.formatting import count, counted
from ...jobs.masking import without_secrets
from ...jobs.model.finding import keep_torch_out
from ...jobs.terminal import print_facts, print_table
from ...workers.engines.select import checkable_here
from ..cells import timing_facts
from ..options import print_json
from .check_job import measure, print_first, size_facts

log = logging.getLogger(__name__)

Row = dict[str, Any]
_MOST_PROMPTS, _PROMPT_CHARACTERS, _MOST_NAMES = 8, 1000, 3
_TOTALS = ("samples", "prompt_tokens", "max_generated_tokens", "max_bytes")


def check_schedule(source: str, overrides: Sequence[str], as_json: bool) -> None:
    schedule = load_schedule(source)
    grid, preview = load_grid(schedule.job, [*schedule.overrides, *overrides]), Preview(schedule)
    if schedule.address:
        log.info("Its ticks run on a cluster. This checks what this machine sees of their files.")
    plan = timing(schedule, datetime.now(UTC))
    plan["gate"] = schedule.gate and schedule.gate.metrics
    check_grid(grid, as_json, preview, plan, bool(schedule.address))


def check_grid(
    grid: Grid,
    as_json: bool,
    preview: Preview | None = None,
    schedule: Row | None = None,
    elsewhere: bool = False,
) -> None:
    cells, measured = preview.cells(grid) if preview else grid.cells(), {}
    keep_torch_out(*grid.jobs)

    def check(cell: Cell) -> None:
        job = checkable_here(cell.job) if elsewhere else cell.job
        resolved = resolve_cell(replace(cell, job=job), runs_here=not elsewhere)
        skipped = preview and preview.is_skipped(cell, resolved)
        measured[cell.name] = measure(resolved) | {"state": "unchanged" if skipped else "ready"}

    problems = check_cells(cells, check)
    rows = list(_rows(cells, measured, problems))
    ready = [row for row in rows if row["state"] == "ready"]
    total = {key: sum(row[key] or 0 for row in ready) for key in _TOTALS}
    _say_notes([row for row in rows if not row["error"]])
    if as_json:
        print_json({"cells": rows, "total": total} | ({"schedule": schedule} if schedule else {}))
    else:
        _print_prompts([row for row in rows if not row["error"]])
        print_table(map(_columns, rows))
        print()
        print_facts(
            [*_total_facts(total, rows, ready), *(_schedule_facts(schedule) if schedule else ())]
        )
    raise typer.Exit(worst(problem.exit_status for problem in problems.values()))


def _rows(
    cells: list[Cell], measured: dict[str, Row], problems: dict[str, ManyvoteError]
) -> Iterator[Row]:
    for cell in cells:
        yield {
            "cell": cell.name,
            "model": without_secrets(cell.job.model),
            "benchmark": cell.labels.benchmark,
            "axes": cell.labels.axes,
            "questions": None,
            "n": cell.job.sampling.n,
            "error": without_secrets(str(problems[cell.name])) if cell.name in problems else None,
            "state": "cannot run",
        } | measured.get(cell.name, {})


def _say_notes(rows: list[Row]) -> None:
    cells: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        for note in dict.fromkeys(row["notes"]):
            cells[note].append(row)
    for note, some in sorted(cells.items(), key=lambda item: item[0].startswith("Warning")):
        log.info(note if len(some) == len(rows) else f"{_scope(some, rows)}: {note}")


def _scope(some: list[Row], rows: list[Row]) -> str:
    """Name some cells by their benchmarks or models where that is exact, or else one by one."""
    for key in ("benchmark", "model", "cell"):
        names = dict.fromkeys(str(row[key]) for row in some)
        if sum(str(row[key]) in names for row in rows) == len(some):
            break
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(list(names)[:_MOST_NAMES]) + more


def _print_prompts(rows: list[Row]) -> None:
    """Print a prompt for each benchmark and `prompt` section. Models differ only in template."""
    firsts: dict[tuple[str, str], Row] = {}
    for row in rows:
        firsts.setdefault((repr(row["job"]["prompt"]), row["benchmark"]), row)
    for row in list(firsts.values())[:_MOST_PROMPTS]:
        print_first(row, _PROMPT_CHARACTERS, row["cell"])
        print_facts([("Its gold", row["first"]["normalised_gold"] or row["first"]["gold"])])
        print()
    if len(firsts) > _MOST_PROMPTS:
        print(f"--json has these whole, and {len(firsts) - _MOST_PROMPTS:,} more.\n")


def _columns(row: Row) -> dict[str, str | None]:
    partly_graded = row.get("graded") != row["questions"]
    return {
        "Cell": row["cell"],
        "Model": row["model"],
        "Benchmark": row["benchmark"],
        "Questions": count(row["questions"]),
        "With gold": count(row.get("graded")) if partly_graded else None,
        "Samples each": count(row["n"]),
        "Answers": row.get("kind"),
        "Tokens at most": count(row.get("max_generated_tokens")),
        "Short of room": count(row.get("shortened") or None),
        "Too long": count(row.get("too_long") or None),
        "State": row["state"],
    }


def _total_facts(total: Row, rows: list[Row], ready: list[Row]) -> Iterator[tuple[str, str]]:
    about = "about " if any(row["measured_questions"] < row["questions"] for row in ready) else ""
    yield "To run", f"{len(ready):,} of {counted(len(rows), 'cell')}"
    yield "Samples", f"at most {about}{total['samples']:,}"
    if total["prompt_tokens"]:
        yield "Prompt tokens", f"{about}{total['prompt_tokens']:,}"
    is_open_ended = any(row["job"]["sampling"]["max_tokens"] is None for row in ready)
    yield from size_facts(total, about, is_open_ended).items()


def _schedule_facts(schedule: Row) -> Iterator[tuple[str, str]]:
    yield from ((label.capitalize(), text) for label, text in timing_facts(schedule))
    yield "Gate", ", ".join(schedule["gate"] or ["off"])
