"""Writing a report again. The report of many runs is their table, which links to each run's."""

import logging
from pathlib import Path

from ..jobs.errors import InputError, ManyvoteError
from ..jobs.report.run import render_report, write_report
from ..jobs.runs.cells import Found, cells_in
from ..jobs.store.find import CELLS_FILE, is_run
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
    else:
        folder = _report_found(find_cells(source, keep_deleted=True), out)
    return str(out or f"{folder.rstrip('/')}/{REPORT_FILE}")


def _report_found(found: Found, out: Path | None) -> str:
    if not found.is_lone or found.cells[0].state == "missing":
        return _report_cells(found, out)
    folder = _report_run(RunFolder(found.cells[0].folder), out)
    for note in found.notes:
        log.info(note)
    return folder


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
    if out is None:
        for run in runs:
            if not run.folder.exists(REPORT_FILE):
                _report_run(run, None)
        _write_table(found, found.folder)
    else:
        write_page(out, _table_page(found, Folder(out.parent), out.name))
    return str(found.folder)


def write_table_page(folder: Folder) -> None:
    """Write the page of a sweep or a tick that has ended. A `ManyvoteError` is only logged."""
    try:
        if folder.exists(CELLS_FILE):  # the tick of a lone job is a run, and has its report
            _write_table(cells_in(folder, keep_deleted=True), folder)
            log.info(f"The table is in {folder}/{REPORT_FILE}.")
    except ManyvoteError as error:
        log.warning(f"Warning: the table's page was not written: {error}")


def _write_table(found: Found, folder: Folder) -> None:
    folder.write_bytes(REPORT_FILE, _table_page(found, folder, REPORT_FILE))


def _table_page(found: Found, home: Folder, name: str) -> bytes:
    view = View(lay_out(found, parse_metrics(None)))
    return as_page(view, home, name).encode(errors="replace")
