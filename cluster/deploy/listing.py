"""The jobs of a cluster: what its drivers report, joined with what its Jobs server remembers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from ...jobs.errors import InputError
from ..ray.allocator.messages import Order, Report
from ..ray.connection import ray_connection
from ..ray.nodes import Node
from .submit.server import ENDED, JobsServer, UnreachableError, named_server

Listed = dict[str, Any]
ACTIVE = ("running", "waiting")
_HAS_RESULTS = (0, 3, 4)
"""The exit statuses of a finished job. Questions may have failed, or a gate may have tripped."""


class Cluster(Protocol):
    def submissions(self) -> list[dict[str, Any]]: ...

    def reports(self) -> list[Report]: ...

    def nodes(self) -> list[Node]: ...

    def send(self, job: str, order: Order) -> None: ...


def names_cluster(address: str | None) -> bool:
    return bool(named_server(address)) or os.environ.get("RAY_ADDRESS", "local") != "local"


@contextmanager
def visiting(address: str | None) -> Iterator[Cluster]:
    """Reach a cluster through its Jobs server, or else by joining its Ray."""
    if not names_cluster(address):
        raise InputError(
            "No cluster is named. Give --address http://HOST:8265, or --address auto on one of its "
            "nodes. RAY_API_SERVER_ADDRESS and RAY_ADDRESS do the same."
        )
    if server := _jobs_server(address := named_server(address)):
        yield server
        return
    with ray_connection(address):
        from ..ray.allocator.visitor import Visitor

        yield Visitor()


def _jobs_server(address: str | None) -> JobsServer | None:
    if address and "://" in address:
        return JobsServer(address)
    if address and address != "auto":
        with suppress(UnreachableError):  # HOST:PORT may also be a head's own port
            return JobsServer(address)
    return None


def list_jobs(cluster: Cluster) -> list[Listed]:
    """Return the active jobs by priority, and then those that have ended, the latest first."""
    submissions = [each for each in cluster.submissions() if "out" in (each["metadata"] or ())]
    submissions.sort(key=lambda each: -(each["start_time"] or 0))
    jobs = {each["submission_id"]: _submitted(each) for each in submissions}
    for report in cluster.reports():
        if (known := jobs.get(report.id)) is None:
            jobs[report.id] = _reported(report)
        elif known["state"] in ACTIVE:
            known |= _reported(report) | {"out": known["out"], "submitted": True}

    def place(job: Listed) -> tuple[int, int, bool]:
        is_active = job["state"] in ACTIVE
        return not is_active, -job["priority"] if is_active else 0, job["state"] == "waiting"

    return sorted(jobs.values(), key=place)


def _reported(report: Report) -> Listed:
    return {
        "id": report.id,
        "owner": report.owner or None,
        "priority": report.priority,
        "state": "waiting" if report.waits_for else "running",
        "gpus": report.held_gpus,
        "gpus_wanted": report.wanted_gpus,
        "progress": report.progress,
        "waited_seconds": report.waited_seconds,
        "waits_for": report.waits_for,
        "out": report.out,
        "submitted": False,
        "exit_status": None,
    }


def _submitted(submission: dict[str, Any]) -> Listed:
    """Describe a job whose driver has not reported yet, or has ended."""
    given, status = submission["metadata"], submission["status"]
    report = Report(
        submission["submission_id"], given.get("owner", ""), int(given.get("priority", 0))
    )
    job = _reported(report) | {"out": given["out"], "submitted": True, "waited_seconds": None}
    if status == "PENDING":
        job |= {"state": "waiting", "waits_for": "Ray to start its driver"}
    elif status == "STOPPED":
        job["state"] = "cancelled"
    elif status in ENDED:
        code = job["exit_status"] = submission.get("driver_exit_code")
        job |= {"state": "finished", "progress": 1} if code in _HAS_RESULTS else {"state": "failed"}
    return job
