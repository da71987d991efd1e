"""Sweeps of recorded samples, finished cell by cell in this process, with no Ray."""

import json

from manyvote.cluster.pipeline.aggregation import aggregate
from manyvote.cluster.sweep.cells import record_cells
from manyvote.cluster.sweep.grid import load_grid
from manyvote.jobs.runs.preparing.prepare import prepare_run
from manyvote.jobs.runs.preparing.recorded import import_recorded
from manyvote.jobs.runs.preparing.resolve import resolve_job
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.jobs.store.storage.folder import Folder

REPLAY = {"engine": {"name": "replay"}, "sampling": {"n": 3}}


def finish(job, out, aggregated=True):
    job = load_job(REPLAY | job) if isinstance(job, dict) else job
    folder = Folder(out)
    import_recorded(run := RunFolder(folder, prepare_run(folder, resolve_job(job))))
    if aggregated:
        aggregate(run)
    return folder


def write_sweep(folder, axes, **keys):
    (file := folder / "sweep.yaml").write_text(json.dumps(REPLAY | keys | {"sweep": axes}))
    return file


def run_by_hand(file, out, missing=(), unfinished=()):
    """The folder as a sweep leaves it when it is killed."""
    cells, folder = load_grid(str(file)).cells(), Folder(out)
    record_cells(folder, cells)
    for cell in cells:
        if cell.name not in missing:
            finish(cell.job, folder.child(cell.name).location, cell.name not in unfinished)
    return out
