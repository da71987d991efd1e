"""`manyvote jobs` and `cancel`."""

import logging
from typing import Annotated, Any

import typer

from ...jobs.formatting import percent, rough_duration
from ...jobs.terminal import one_line, print_table
from ..options import ClusterAddress, Json, print_json

log = logging.getLogger(__name__)

_SHOWN_ENDED = 10


def jobs(address: ClusterAddress = None, as_json: Json = False) -> None:
    """List a cluster's jobs, with the GPUs that each holds or waits for."""
    from ...cluster.deploy.listing import ACTIVE, list_jobs, visiting

    with visiting(address) as cluster:
        listed = list_jobs(cluster)
    if as_json:
        return print_json({"jobs": listed})
    if not listed:
        return log.info("The cluster has no manyvote jobs.")
    active = [job for job in listed if job["state"] in ACTIVE]
    shown = listed[: len(active) + _SHOWN_ENDED]
    print_table(_columns(job, job in active) for job in shown)
    for job in filter(lambda job: job["waits_for"], active):
        log.info(one_line(f"{job['id']} waits for {job['waits_for']}."))
    if len(shown) < len(listed):
        log.info(f"--json also lists {len(listed) - len(shown):,} that ended earlier.")
    return None


def _columns(job: dict[str, Any], is_active: bool) -> dict[str, str | None]:
    waited = job["waited_seconds"]
    return {
        "Job": job["id"],
        "Owner": job["owner"],
        "Priority": str(job["priority"]),
        "State": job["state"],
        "GPUs held": f"{job['gpus']:g}" if is_active else None,
        "Wanted": f"{job['gpus_wanted']:g}" if is_active else None,
        "Progress": percent(job["progress"]),
        "Waited": None if waited is None else rough_duration(waited) if waited >= 1 else "0 s",
        "Folder": job["out"] or "(an idle session)",
    }


def cancel(
    target: Annotated[
        str, typer.Argument(metavar="ID|FOLDER", help="A job's id, or the folder that it writes.")
    ],
    address: ClusterAddress = None,
) -> None:
    """Stop a job. Its stored samples are kept, and running it again resumes."""
    from ...cluster.deploy import cancelling

    cancelling.cancel(target, address)
