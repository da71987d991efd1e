"""`manyvote check`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import ClusterAddress, JobArgument, Json, Overrides
from .check_job import check_job

if TYPE_CHECKING:
    from ...jobs.spec import Job

PilotOption = Annotated[
    str | None,
    typer.Option(
        metavar="RUN",
        help="A small finished run, or a sweep's folder. From it, project tokens, GPU-hours and "
        "disk, and the n that brings the rerun range to ±1 point.",
    ),
]


def check(
    job: JobArgument,
    overrides: Overrides = None,
    address: ClusterAddress = None,
    as_json: Json = False,
    pilot: PilotOption = None,
) -> None:
    """Check a job, sweep or schedule without loading weights.

    It prints the first prompt and the job's size. Given a cluster, it also refuses workers that
    the cluster's nodes cannot hold.
    """
    from ...cluster.schedule.spec import is_schedule, load_schedule
    from ...cluster.sweep.grid import load_grid
    from ...workers.engines.select import checkable_here

    pilots = None
    if pilot is not None:
        from ...analysis.planning.matching import find_pilots

        pilots = find_pilots(pilot)
    if is_schedule(job):
        from .check_cells import check_schedule

        schedule = load_schedule(job)
        _check_room(
            load_grid(schedule.job, [*schedule.overrides, *(overrides or [])]).jobs, address
        )
        return check_schedule(job, overrides or [], as_json, pilots)
    grid = load_grid(job, overrides or [])
    _check_room(grid.jobs, address)
    if not grid.is_sweep:
        lone = checkable_here(grid.jobs[0]) if address else grid.jobs[0]
        return check_job(lone, as_json, pilots)
    from .check_cells import check_grid

    return check_grid(grid, as_json, pilots, elsewhere=bool(address))


def _check_room(jobs: Iterable["Job"], address: str | None) -> None:
    """Refuse workers that the cluster's nodes cannot hold.

    A cluster that only the environment names is asked just about models split over several GPUs.
    """
    from ...cluster.deploy.listing import names_cluster, visiting
    from ...cluster.ray.placement import resources_of
    from ...workers.engines.select import checkable_here, select_engine

    split = [job for job in jobs if address or job.workers.ranks > 1]
    if not (split and names_cluster(address)):
        return
    with visiting(address) as cluster:
        nodes = cluster.nodes()
    for job in split:
        resources_of(select_engine(checkable_here(job), gpus=True)[0], nodes)
