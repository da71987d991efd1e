"""`manyvote check`."""

from .check_job import check_job
from .options import JobArgument, Json, Overrides


def check(job: JobArgument, overrides: Overrides = None, as_json: Json = False) -> None:
    """Validate a job, sweep or schedule: its first prompt and its size. Loads no weights."""
    from ..cluster.schedule.spec import is_schedule
    from ..cluster.sweep.grid import is_sweep

    scheduled = is_schedule(job)
    if not scheduled and not is_sweep(job, overrides):
        return check_job(job, overrides or [], as_json)
    from .check_cells import check_schedule, check_sweep

    return (check_schedule if scheduled else check_sweep)(job, overrides or [], as_json)
