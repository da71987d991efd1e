"""`run` and `sweep`: what `manyvote run` does, on the open session's workers if there is one."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .analysis.report import write_table_page
from .arguments import Arguments, JobSource, Location, Overrides, key_values
from .cluster.pipeline.driver import run_job
from .cluster.sweep.cells import run_sweep
from .cluster.sweep.grid import Grid, grid_of, grid_of_job, load_grid
from .jobs.errors import InputError
from .jobs.spec.loading import load_job
from .jobs.spec.settings.parsing import read_settings
from .jobs.store.storage.folder import Folder
from .runs import Run, announced
from .sessions import computing
from .sweeps import Sweep

log = logging.getLogger(__name__)

_OTHER_QUESTIONS = {"job", "cases", "data", "data.source"}


def run(
    job: JobSource,
    out: Location | None = None,
    *,
    overrides: Overrides = None,
    data: Any = None,
    address: str | None = None,
    continue_from: Location | None = None,
) -> Run:
    """Run a job, or resume it, as `manyvote run` does. It joins a Ray that is initialised.

    `job` is a file, a preset's name, a dict or a `Job`, and `overrides` changes any of its keys.
    `data` takes the place of `data.source`: a list, a dict of columns, a DataFrame, an Arrow
    table, a `Dataset` or a `DatasetDict`. Bad input raises `InputError`, and any other failure
    `ManyvoteError`. Failed and ungraded questions raise nothing: see `summary["incomplete"]`.
    """
    if not isinstance(out, str | os.PathLike | None):
        raise InputError("out is the run folder's path. Pass overrides= and data= by name.")
    with Arguments() as arguments:
        source, given = arguments.job(job), arguments.overrides(overrides, data)
        grid = _grid(source, given, {})
        if grid.is_sweep:
            raise InputError(
                "That job makes several runs: it has a sweep section, or a glob of checkpoints. "
                "Pass it to manyvote.sweep."
            )
        with computing(address):
            return announced(run_job(grid.jobs[0], out, address, continue_from))


def sweep(
    job: JobSource,
    axes: Mapping[str, Any] | None = None,
    out: Location | None = None,
    *,
    overrides: Overrides = None,
    data: Any = None,
    address: str | None = None,
) -> Sweep:
    """Run a sweep, or resume it. A cell that fails raises nothing: see `failures`.

    `job` is a sweep file, or any job with `axes` to cross, as in `{"sampling.n": [8, 64]}`, or
    with a glob of checkpoints. The rest is as for `run`.
    """
    if out is None and isinstance(axes, str | os.PathLike):  # in the place that `run` gives it
        axes, out = None, axes
    with Arguments() as arguments:
        source, given = arguments.job(job), arguments.overrides(overrides, data)
        grid = _grid(source, given, {} if axes is None else arguments.axes(axes))
        if not grid.is_sweep:
            raise InputError(
                'That job makes one run. Add axes, as in {"sampling.n": [8, 64]}, or pass it to '
                "manyvote.run."
            )
        folder = Folder(out or f"runs/{grid.name}")
        with computing(address):
            swept = Sweep(folder, run_sweep(grid, folder, address)["cells"])
    for name, each in swept.runs.items():
        for warning in each.summary["warnings"]:
            log.warning(f"Warning, in cell {name}: {warning}")
    log.info(f"Results are in {folder}.")
    write_table_page(folder)
    return swept


def _grid(source: str | dict[str, Any], overrides: list[str], axes: dict[str, Any]) -> Grid:
    if isinstance(source, str):
        path = Path(source).expanduser()
        if not axes:
            return load_grid(source, overrides)
        if path.is_file() and "sweep" in read_settings(path):
            raise InputError(f"{source} has a sweep section of its own. Add the axes to that.")
        return grid_of({"job": source, "sweep": axes}, overrides, name=f"{path.stem}-sweep")
    if "sweep" in source or axes:
        values = source | {"sweep": source.get("sweep", {}) | axes}
        if "sweep" not in source and not axes.keys() & _OTHER_QUESTIONS:
            values.setdefault("benchmark", source.get("name"))
        return grid_of(values, overrides)
    if "job" in source:
        return load_grid(str(source.pop("job")), [*key_values(source), *overrides])
    return grid_of_job(load_job(source, overrides))
