"""Which runs an export takes."""

import logging
from pathlib import Path

from ...jobs.errors import InputError
from ...jobs.runs.inputs import job_inputs
from ...jobs.store.find import is_run
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder
from ..sources import find_cells
from .destination import refuse_inputs
from .stacking import LabelColumns

log = logging.getLogger(__name__)


def runs_to_export(
    source: str, file: Path
) -> tuple[list[tuple[RunFolder, LabelColumns]], list[str] | None]:
    """Return a source's finished runs with their labels, and the names of its other cells.

    For a single run, there are no labels and the names are None.
    """
    if is_run(source):
        return [(RunFolder(Folder(source)), {})], None
    found = find_cells(source)
    left_out = [cell for cell in found.cells if cell.state != "finished"]
    if len(left_out) == len(found.cells):
        raise InputError(
            f"No run of {source} is finished, so there are no results yet. `manyvote status` "
            "shows how far each is."
        )
    refuse_inputs(file, {path for cell in left_out if cell.job for path in job_inputs(cell.job)})
    for note in found.notes:
        log.info(note)
    for cell in left_out:
        log.warning(f"Warning: {cell.name} is left out ({cell.state}).")
    runs: list[tuple[RunFolder, LabelColumns]] = [
        (
            RunFolder(cell.folder),
            {"cell": cell.name, "model": cell.model, "benchmark": cell.labels.benchmark},
        )
        for cell in found.cells
        if cell.state == "finished"
    ]
    return runs, [cell.name for cell in left_out]
