"""Writing a report again. That of many runs is their table, which links to their own."""

import logging
from pathlib import Path

from ..jobs.errors import InputError
from ..jobs.report.run import render_report, write_report
from ..jobs.runs.cells import Found
from ..jobs.store.find import is_run
from ..jobs.store.manifest import REPORT_FILE
from ..jobs.store.run_folder import RunFolder
from ..jobs.store.storage.folder import Folder
from .export.destination import write_page
from .sources import find_cells
from .table.formats import View, as_page
from .table.layout import lay_out
from .table.metrics import parse_metrics

log = logging.getLogger(__name__)


def report_on(source: str, out: Path | None = None) -> str:
    """Write the page, beside the results or to `out`, and return where it is."""
    out = out / REPORT_FILE if out and out.is_dir() else out
    if is_run(source):
        folder = _report_run(RunFolder(Folder(source)), out)
    elif (found := find_cells(source)).is_lone and found.cells[0].state != "missing":
        folder = _report_run(RunFolder(found.cells[0].folder), out)
        for note in found.notes:
            log.info(note)
    else:
        folder = _report_cells(found, out)
    return str(out or f"{folder.rstrip('/')}/{REPORT_FILE}")


def _report_run(run: RunFolder, out: Path | None) -> str:
    if out is None:
        write_report(run, run.summary)
    else:
        write_page(out, render_report(run, run.summary))
    return str(run.folder)


def _report_cells(found: Found, out: Path | None) -> str:
    runs = [RunFolder(cell.folder) for cell in found.cells if cell.state == "finished"]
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
