"""Stopping a job by its id or its folder. Its driver first stores what its workers hold."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.masking import without_secrets
from ...jobs.runs.cells import cells_in
from ...jobs.store.contents.status import read_status
from ...jobs.store.drafts import latest_state
from ...jobs.store.find import is_tick_name
from ...jobs.store.storage.claim import is_running
from ...jobs.store.storage.folder import Folder
from ..ray.allocator.messages import Order
from ..schedule.ticks import close_as_cancelled
from .listing import ACTIVE, Cluster, Listed, list_jobs, names_cluster, visiting
from .submit.server import ENDED, JobsServer

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 120


def cancel(target: str, address: str | None) -> None:
    """Stop a job, and return once its driver has let go of the folder."""
    job = None
    if names_cluster(address):
        with visiting(address) as cluster:
            if job := _find(list_jobs(cluster), target):
                _cancel_on(cluster, job)
    if not (job or _cancel_local_driver(target)):
        where = "The cluster" if names_cluster(address) else "This machine"
        raise InputError(
            f"{where} has no job {without_secrets(target)!r}. Give an id or a folder that "
            "`manyvote jobs` lists, and the cluster's --address."
        )


def _find(jobs: list[Listed], target: str) -> Listed | None:
    """Return the job with that id, or the latest on that folder. A tick stands for its root."""
    folder = _without_tick(
        target if "://" in target else os.path.abspath(os.path.expanduser(target))
    )
    by_id = (job for job in jobs if job["id"] == target)
    by_folder = (job for job in jobs if job["out"] and _without_tick(job["out"]) == folder)
    return next(by_id, None) or next(by_folder, None)


def _without_tick(location: str) -> str:
    location = location.removeprefix("file://").rstrip("/")
    parent, _, name = location.rpartition("/")
    return parent if is_tick_name(name) else location


def _cancel_on(cluster: Cluster, job: Listed) -> None:
    name = job["id"]
    if job["state"] not in ACTIVE:
        log.info(f"{name} had already ended: {job['state']}.")
    elif job["submitted"] and isinstance(cluster, JobsServer):

        def has_stopped() -> bool:
            cluster.stop(name)  # repeated, since a job that is starting may miss it
            return cluster.details(name)["status"] in ENDED

        _wait(has_stopped, name)
        log.info(f"Cancelled {name}. Its stored samples are kept.")
    else:
        cluster.send(name, Order(cancels=True))
        _wait(lambda: not any(r.id == name and r.out for r in cluster.reports()), name)
        _report_stopped(name, job["out"])


def _cancel_local_driver(target: str) -> bool:
    """Stop the folder's driver if it runs on this machine, and return whether it did."""
    drivers, location = [], None
    with suppress(InputError):
        found = cells_in(Folder(target))
        statuses = (read_status(latest_state(cell.folder)) for cell in found.cells)
        drivers = [s.driver for s in statuses if s and s.driver_alive and is_running(s.driver)]
        location = (found.folder or Folder(target)).location
    if not drivers:
        return False
    try:
        os.kill(drivers[0]["pid"], signal.SIGTERM)
    except PermissionError:
        raise InputError(
            f"The driver on {target} is another user's. Ask them to stop it."
        ) from None

    def has_let_go() -> bool:
        statuses = (read_status(latest_state(cell.folder)) for cell in found.cells)
        return not any(status and status.driver_alive for status in statuses)

    _wait(has_let_go, target)
    _report_stopped(target, location)
    return True


def _report_stopped(name: str, out: str | None) -> None:
    folder = Folder(out) if out and is_tick_name(out.rpartition("/")[2]) else None
    if folder and folder.names():
        close_as_cancelled(folder)
        log.info(f"Cancelled {name}, and stopped its scheduler. The tick will not run again.")
    else:
        log.info(f"Cancelled {name}. Its stored samples are kept.")


def _wait(has_ended: Callable[[], bool], name: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not has_ended():
        if time.monotonic() > deadline:
            raise ManyvoteError(f"{name} is still running. Cancel it again.")
        time.sleep(0.5)
