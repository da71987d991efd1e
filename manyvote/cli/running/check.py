"""`manyvote check`."""

from ..options import JobArgument, Json, Overrides
from .check_job import check_job


def check(job: JobArgument, overrides: Overrides = None, as_json: Json = False) -> None:
    """Validate a job, sweep or schedule: its first prompt and its size. Loads no weights."""
    from ...cluster.schedule.spec import is_schedule
    from ...cluster.sweep.grid import load_grid

    grid = None if is_schedule(job) else load_grid(job, overrides or [])
    if grid and not grid.is_sweep:
        return check_job(grid.jobs[0], as_json)
    from .check_cells import check_grid, check_schedule

    return check_grid(grid, as_json) if grid else check_schedule(job, overrides or [], as_json)
