"""`manyvote report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..jobs.terminal import say
from .options import Json, RunsArgument, print_json

if TYPE_CHECKING:
    from ..analysis.table.cell import Found
    from ..jobs.store.run_folder import Run


def report(
    run: RunsArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the page here. Default: RUN/report.html."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a run's report again. That of many runs is their table, which links to their own."""
    from ..analysis.compare.cells import is_lone
    from ..analysis.sources import find_cells
    from ..jobs.store.manifest import REPORT_FILE
    from ..jobs.store.run_folder import Run, is_run, open_run

    out = out / REPORT_FILE if out and out.is_dir() else out
    if is_run(run):
        folder = _report_run(open_run(run), out)
    elif is_lone(found := find_cells(run)) and found.cells[0].state != "missing":
        folder = _report_run(Run(found.cells[0].folder), out)
        for note in found.notes:
            say(note)
    else:
        folder = _report_cells(found, out)
    location = str(out or f"{folder.rstrip('/')}/{REPORT_FILE}")
    if as_json:
        print_json({"report": location})
    else:
        print(location)


def _report_run(run: "Run", out: Path | None) -> str:
    from ..analysis.export.destination import write_page
    from ..jobs.report.run import render_report, write_report

    if out is None:
        write_report(run.folder, run.manifest, run.summary)
    else:
        write_page(out, render_report(run.folder, run.manifest, run.summary))
    return str(run.folder)


def _report_cells(found: "Found", out: Path | None) -> str:
    from ..analysis.export.destination import write_page
    from ..analysis.table.formats import View, as_page
    from ..analysis.table.layout import lay_out
    from ..analysis.table.metrics import parse_metrics
    from ..jobs.errors import InputError
    from ..jobs.store.folder import Folder
    from ..jobs.store.manifest import REPORT_FILE
    from ..jobs.store.run_folder import Run

    runs = [Run(cell.folder) for cell in found.cells if cell.state == "finished"]
    if not runs or not found.folder:
        raise InputError(
            f"No run in {found.folder} is finished, so there is nothing to report. "
            "`manyvote status` shows how far they are."
        )
    view = View(lay_out(found, parse_metrics(None)))
    if out is None:
        for run in runs:
            if not run.folder.exists(REPORT_FILE):
                _report_run(run, None)
        found.folder.write_bytes(REPORT_FILE, as_page(view, found.folder).encode(errors="replace"))
    else:
        write_page(out, as_page(view, Folder(out.parent)).encode(errors="replace"))
    return str(found.folder)
