"""`manyvote check` on a sweep or a schedule. What its cells have in common is said once."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

import typer

from ...analysis.planning.pilot import Pilot
from ...analysis.planning.projection import Projection
from ...analysis.planning.sweep import mark_shared, total_of
from ...cluster.schedule.preview import Preview, timing
from ...cluster.schedule.spec import load_schedule
from ...cluster.sweep.cells import check_cells, resolve_cell, worst
from ...cluster.sweep.grid import Cell, Grid, load_grid
from ...jobs.errors import ManyvoteError
from ...jobs.formatting import UNKNOWN, count, counted
from ...jobs.masking import without_secrets
from ...jobs.model.finding import keep_torch_out
from ...jobs.terminal import one_line, print_facts, print_grid
from ...workers.engines.select import checkable_here
from ..cells import timing_facts
from ..options import print_json
from .check_job import measure, print_first, project_job, room_facts, size_facts
from .check_pilot import ON_THE_RERUN_RANGE, cost_facts, projection_columns

log = logging.getLogger(__name__)

Row = dict[str, Any]
_MOST_PROMPTS, _PROMPT_CHARACTERS, _MOST_NAMES = 8, 1000, 3
_TOTALS = ("samples", "prompt_tokens", "max_generated_tokens", "max_bytes")


def check_schedule(
    source: str, overrides: Sequence[str], as_json: bool, pilots: Sequence[Pilot] | None
) -> None:
    schedule = load_schedule(source)
    grid, preview = load_grid(schedule.job, [*schedule.overrides, *overrides]), Preview(schedule)
    if schedule.address:
        log.info("Its ticks run on a cluster. This checks what this machine sees of their files.")
    plan = timing(schedule, datetime.now(UTC))
    plan["gate"] = schedule.gate and schedule.gate.metrics
    check_grid(grid, as_json, pilots, preview, plan, bool(schedule.address))


def check_grid(
    grid: Grid,
    as_json: bool,
    pilots: Sequence[Pilot] | None,
    preview: Preview | None = None,
    schedule: Row | None = None,
    elsewhere: bool = False,
) -> None:
    cells, measured = preview.cells(grid) if preview else grid.cells(), {}
    projections: dict[str, Projection] = {}
    keep_torch_out(*grid.jobs)

    def check(cell: Cell) -> None:
        job = checkable_here(cell.job) if elsewhere else cell.job
        resolved = resolve_cell(replace(cell, job=job), runs_here=not elsewhere)
        skipped = preview and preview.is_skipped(cell, resolved)
        result, sizes = measure(resolved)
        measured[cell.name] = result | {"state": "unchanged" if skipped else "ready"}
        usable = () if skipped else pilots or ()
        if projection := project_job(resolved, sizes, cell.labels.benchmark, usable):
            projections[cell.name] = projection

    problems = check_cells(cells, check)
    rows = list(_rows(cells, measured, problems))
    ready = [row for row in rows if row["state"] == "ready"]
    total: Row = {key: sum(row[key] or 0 for row in ready) for key in _TOTALS}
    if pilots:
        questions = {row["cell"]: row["questions"] for row in rows}
        mark_shared([cell for cell in cells if cell.name in projections], projections, questions)
        total["projection"] = total_of([*projections.values()]) if projections else None
        for row in rows:
            projection = projections.get(row["cell"])
            row["projection"] = asdict(projection) if projection else None
    _say_notes([row for row in rows if not row["error"]])
    if as_json:
        print_json({"cells": rows, "total": total} | ({"schedule": schedule} if schedule else {}))
    else:
        _print_prompts([row for row in rows if not row["error"]])
        _print_cells(rows)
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
        for note in dict.fromkeys(_notes_of(row)):
            cells[note].append(row)
    for note, some in sorted(cells.items(), key=lambda item: item[0].startswith("Warning")):
        log.info(note if len(some) == len(rows) else f"{_scope(some, rows)}: {note}")


def _notes_of(row: Row) -> Iterator[str]:
    yield from row["notes"]
    yield from (f"Warning: {text}" for _, text in room_facts(row))
    if projection := row.get("projection"):
        yield from projection["notes"]
        if why := projection["unknown"].get("rerun_range"):
            yield f"There is no rerun range, because {why}."
    elif "projection" in row and row["state"] == "ready":
        yield "Warning: no pilot has these questions, so the projection leaves them out."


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
        print_facts([("Gold", row["first"]["normalised_gold"] or row["first"]["gold"])])
        print()
    if len(firsts) > _MOST_PROMPTS:
        print(f"--json has these whole, and {len(firsts) - _MOST_PROMPTS:,} more.\n")


def _print_cells(rows: list[Row]) -> None:
    """Print a table that fits the terminal. A cell's name already has its model and benchmark."""
    table = [
        {head: one_line(text or UNKNOWN) for head, text in _columns(row).items()} for row in rows
    ]
    heads = [head for head in table[0] if any(line[head] != UNKNOWN for line in table)]
    width = max(shutil.get_terminal_size((100, 0)).columns, 80)
    print_grid([heads, *([line[head] for head in heads] for line in table)], width)


def _columns(row: Row) -> dict[str, str | None]:
    partly_graded = row.get("graded") != row["questions"]
    columns = {
        "Cell": row["cell"] or row["benchmark"],
        "Questions": count(row["questions"]),
        "With gold": count(row.get("graded")) if partly_graded else None,
        "n": count(row["n"]),
    }
    if "projection" not in row:
        sizes = {
            "Answers": row.get("kind"),
            "Tokens at most": count(row.get("max_generated_tokens")),
        }
        return columns | sizes | {"State": row["state"]}
    sizes = projection_columns(row["projection"])
    if row["state"] == "ready":
        return columns | sizes | {"State": None}
    return columns | dict.fromkeys(sizes) | {"State": row["state"]}


def _total_facts(total: Row, rows: list[Row], ready: list[Row]) -> Iterator[tuple[str, str | None]]:
    about = "about " if any(row["measured_questions"] < row["questions"] for row in ready) else ""
    if len(models := {row["model"] for row in rows}) == 1:
        yield "Model", models.pop()
    yield "To run", f"{len(ready):,} of {counted(len(rows), 'cell')}"
    yield "Samples", f"at most {about}{total['samples']:,}"
    if total["prompt_tokens"]:
        yield "Prompt tokens", f"{about}{total['prompt_tokens']:,}"
    if total.get("projection"):
        yield from _projection_facts(total["projection"], ready)
    else:
        is_open_ended = any(row["job"]["sampling"]["max_tokens"] is None for row in ready)
        yield from size_facts(total, about, is_open_ended).items()


def _projection_facts(total: Row, ready: list[Row]) -> Iterator[tuple[str, str | None]]:
    projections = [row["projection"] for row in ready if row["projection"]]
    if lacking := len(ready) - len(projections):
        yield "Not projected", f"{counted(lacking, 'cell')} with no pilot, left out of what follows"
    reasons = (each["unknown"].get("gpu_hours") for each in projections)
    yield from cost_facts(total, next(filter(None, reasons), None))
    if any(each["rerun_range"] is not None for each in projections):
        yield "Rerun", f'{ON_THE_RERUN_RANGE} "n for ±1" is without a stopping rule.'


def _schedule_facts(schedule: Row) -> Iterator[tuple[str, str]]:
    yield from ((label.capitalize(), text) for label, text in timing_facts(schedule))
    yield "Gate", ", ".join(schedule["gate"] or ["off"])
