"""Starting a command on a cluster, at most once for each output folder, and following it."""

import hashlib
import io
import logging
import os
import re
import shlex
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ....jobs.answers.extract.own.function_process import TIME_LIMIT
from ....jobs.errors import InputError
from ....jobs.masking import without_secrets
from ....jobs.runs.preparing.prepare import is_in_working_dir
from ....jobs.runs.services import Service, openai_variables, services_of, stores_of
from ....jobs.tracking.variables import for_cluster
from ...progress.overview import this_user
from ...ray.allocator.messages import Order
from ...schedule.preview import has_nothing_new
from ...schedule.spec import Schedule
from ...schedule.ticks import last_tick, tick_name
from ...schedule.webhook import webhook_url
from ...sweep.grid import Grid
from .bundle import JOB_FILE, SCHEDULE_FILE, Bundle, files_under
from .server import ENDED, JobsServer, UnreachableError

log = logging.getLogger(__name__)

DATA_LIMIT = 64 << 20  # the server takes 100 MiB in one request
PATIENCE_SECONDS = 1800
# Not HF_HOME, AWS_PROFILE and the like: they name files on this machine.
_FORWARDED: dict[Service, tuple[str, ...]] = {
    "hub": ("HF_TOKEN", "HF_ENDPOINT"),
    "google": ("GOOGLE_CLOUD_PROJECT",),
    "aws": (
        "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION",
        "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3",
        "AWS_EC2_METADATA_DISABLED",
    ),
}  # fmt: skip
_MLFLOW_ON_AWS = {"MLFLOW_TRACKING_AWS_SIGV4", "MLFLOW_S3_ENDPOINT_URL"}
_STOP_GENTLY = {"RAY_JOB_STOP_WAIT_TIME_S": "30"}  # Ray's 3 s is too short to store finished work
_GOOGLE_KEY, _GOOGLE_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS", "google-key.json"
_WEBHOOK = "MANYVOTE_WEBHOOK"
_LAUNCHER = "manyvote/cluster/deploy/submit/launch.py"


@dataclass(frozen=True)
class Submission:
    id: str
    is_new: bool
    """False if a driver was already at work on the folder."""
    is_same: bool
    """Whether that driver was given the same job and data."""


def lasting_location(out: str | None) -> str:
    """Return the output folder as the cluster will see it. Refuse one that would not last."""
    location = os.path.expanduser((out or "").removeprefix("file://"))
    if without_secrets(location) != location:
        raise InputError(
            "The output URI holds a login or an unknown option, which would show in the job's "
            "log. Put a login in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if "://" in location:
        return location.rstrip("/")
    location = os.path.normpath(location)
    if not os.path.isabs(location) or is_in_working_dir(location):
        raise InputError(
            f"{f'--out {out}' if out else 'Without --out, the run'} would lie in Ray's temporary "
            "working folder, and vanish with it. Give --out an absolute path that the cluster's "
            "nodes share, or an s3:// or gs:// URI."
        )
    return location


def submit_grid(
    server: JobsServer, grid: Grid, out: str, env: Sequence[str], credentials: bool = True
) -> Submission:
    bundle = Bundle(DATA_LIMIT)
    bundle.add_grid(grid)
    arguments = ["run", JOB_FILE, "--out", out]
    variables = (_credentials(grid, out) if credentials else {}) | _variables(env)
    priority = _priority(grid)
    about = {"out": out, "priority": str(priority or 0)}
    submission = _submit(server, bundle, arguments, about, variables)
    if not submission.is_same:
        raise InputError(
            f"{submission.id} is already running on {out}, with another job or other data. "
            f"Wait for it, end it with `manyvote cancel {submission.id}`, or use another --out."
        )
    if not submission.is_new and priority is not None:
        server.send(submission.id, Order(priority=priority))
        log.info(f"The priority of {submission.id} is now {priority}.")
    return submission


def _priority(grid: Grid) -> int | None:
    """Return the highest priority that a job gives, if any gives one."""
    given = (job.workers for job in grid.jobs if "priority" in job.workers.model_fields_set)
    return max((workers.priority for workers in given), default=None)


def submit_tick(
    server: JobsServer, schedule: Schedule, grid: Grid, now: datetime
) -> Submission | None:
    """Submit the due tick. The cluster decides what to run, as it sees the root and the models.

    No job is started if the tick was cancelled, or if this machine can tell that nothing is new.
    """
    root, gate = lasting_location(schedule.root), schedule.gate
    baseline = gate.baseline if gate else None
    variables = _credentials(grid, root, baseline) if schedule.credentials else {}
    tick = tick_name(last_tick(schedule.cron, schedule.timezone, now))
    earlier = server.patiently(partial(_earlier_jobs, server, root)).values()
    stopped = [job["metadata"].get("tick", "") for job in earlier if job["status"] == "STOPPED"]
    if tick <= (cancelled := max(stopped, default="")):
        log.info(f"Nothing is due: tick {tick} was cancelled.")
        return None
    is_in_reach = "://" not in root or bool(variables.keys() & {"AWS_ACCESS_KEY_ID", _GOOGLE_KEY})
    if is_in_reach and has_nothing_new(schedule, grid, now):
        log.info(f"Tick {tick} has nothing new, so no job is started.")
        return None
    if gate and gate.webhook:
        variables[_WEBHOOK] = webhook_url(gate.webhook)
        gate = gate.model_copy(update={"webhook": f"${_WEBHOOK}"})
    bundle = Bundle(DATA_LIMIT)
    bundle.add_schedule(schedule.model_copy(update={"address": None, "gate": gate}), grid)
    arguments = ["schedule", SCHEDULE_FILE, "--once", "--now", now.isoformat()]
    arguments += ["--cancelled", cancelled] if cancelled else []
    about = {"out": root, "priority": str(_priority(grid) or 0), "tick": tick}
    return _submit(server, bundle, arguments, about, variables)


def _variables(names: Sequence[str]) -> dict[str, str]:
    for name in names:
        if name not in os.environ:
            raise InputError(
                f"--env {name.partition('=')[0]} is not set. Export it, and give its name alone."
            )
    return {name: os.environ[name] for name in names if os.environ[name]}


def _credentials(grid: Grid, *locations: str | None) -> dict[str, str]:
    """Return this machine's variables for the services that the jobs and their folders use."""
    from huggingface_hub import get_token

    found = for_cluster({name for job in grid.jobs for name in job.log_to})
    services = stores_of(*locations).union(*map(services_of, grid.jobs))
    if found.keys() & _MLFLOW_ON_AWS:
        services.add("aws")
    names = [name for service in services for name in _FORWARDED.get(service, ())]
    names += (name for job in grid.jobs for name in openai_variables(job))
    found |= {name: os.environ.get(name, "") for name in names}
    if "hub" in services:
        found["HF_TOKEN"] = get_token() or ""
    if "google" in services and os.path.isfile(os.environ.get(_GOOGLE_KEY, "")):
        found[_GOOGLE_KEY] = _GOOGLE_KEY_FILE
    return {name: value for name, value in found.items() if value}


def _warn(server: JobsServer, bundle: Bundle, variables: dict[str, str]) -> None:
    for path in bundle.left_behind:
        log.info(f"Not shipped: {path}. The cluster's nodes must see it at that path.")
    if "AWS_SESSION_TOKEN" in variables:
        until = os.environ.get("AWS_CREDENTIAL_EXPIRATION")
        log.info(
            f"The AWS keys being sent are temporary{f' (until {until})' if until else ''}. They "
            "take the place of the nodes' roles, and a run on S3 stops when they expire. To use "
            "the roles, pass --no-credentials, or set `credentials: false` in a schedule."
        )
    if server.ray_version.split(".")[:2] != version("ray").split(".")[:2]:
        log.info(
            f"The cluster has Ray {server.ray_version}, and this manyvote is made for "
            f"{version('ray')}. If the job fails at its start, install that version there."
        )


def _submit(
    server: JobsServer,
    bundle: Bundle,
    arguments: list[str],
    about: dict[str, str],
    variables: dict[str, str],
) -> Submission:
    """Start the job, or return the one that is already running on its folder.

    `about` is the metadata that the server keeps. Its `out` names the folder.
    """
    digest = hashlib.sha256(_zipped(bundle.without_priority())).hexdigest()
    files = _own_code()
    if variables.get(_GOOGLE_KEY) == _GOOGLE_KEY_FILE:
        files[_GOOGLE_KEY_FILE] = Path(os.environ[_GOOGLE_KEY]).read_bytes()
    _warn(server, bundle, variables)
    settings = _STOP_GENTLY | (
        {TIME_LIMIT: os.environ[TIME_LIMIT]} if TIME_LIMIT in os.environ else {}
    )
    while True:
        earlier = server.patiently(partial(_earlier_jobs, server, about["out"]))
        for job in earlier.values():
            if job["status"] not in ENDED:
                return Submission(job["submission_id"], False, job["metadata"]["digest"] == digest)
        names = ", ".join(sorted(variables)) or "none"
        log.info(f"Credentials and variables sent to {server.address}: {names}.")
        working_dir = server.patiently(partial(server.upload, _zipped({**bundle.files, **files})))
        request = {
            # Two simultaneous submissions choose the same id, and the server accepts only one.
            "submission_id": f"{_id_prefix(about['out'])}{max(earlier, default=0) + 1}",
            "entrypoint": shlex.join(["python3", _LAUNCHER, *arguments]),
            "runtime_env": {"working_dir": working_dir, "env_vars": settings | variables},
            "metadata": {"digest": digest, "owner": this_user(), **about},
        }
        if server.patiently(partial(server.start, request)):
            return Submission(str(request["submission_id"]), True, True)


def _id_prefix(out: str) -> str:
    label = re.sub(r"[^A-Za-z0-9]+", "-", out.partition("?")[0].rpartition("/")[2])[:40].strip("-")
    return f"manyvote-{label or 'run'}-{hashlib.sha256(out.encode()).hexdigest()[:8]}-"


def _earlier_jobs(server: JobsServer, out: str) -> dict[int, dict[str, Any]]:
    """Return the jobs that were submitted for a folder, by their numbers."""
    prefix = _id_prefix(out)
    return {
        int(number): job
        for job in server.submissions()
        if (number := job["submission_id"].removeprefix(prefix)).isdecimal()
        and job["submission_id"].startswith(prefix)
    }


def _own_code() -> dict[str, bytes]:
    """Return manyvote's files, with a package record so that `run.json` names this version."""
    package = Path(__file__).parents[3]
    files = {f"manyvote/{f.relative_to(package)}": f.read_bytes() for f in files_under(package)}
    record = f"Metadata-Version: 2.1\nName: manyvote\nVersion: {version('manyvote')}\n"
    return {**files, "manyvote.dist-info/METADATA": record.encode()}


def _zipped(files: dict[str, bytes]) -> bytes:
    """Zip files so that the same files give the same bytes, which the cluster needs only once."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def follow(server: JobsServer, submission_id: str, write: Callable[[str], None]) -> int:
    """Write the job's log as it grows, each line once, and return its exit status."""
    shown, lost_at = 0, None
    while True:
        try:
            # In this order, the log of a job that has ended is whole.
            job, text = server.details(submission_id), server.logs(submission_id)
        except UnreachableError as error:
            if lost_at is None:
                lost_at = time.monotonic()
                log.info(f"Lost the connection to {server.address}. The job goes on; reconnecting.")
            if time.monotonic() - lost_at > PATIENCE_SECONDS:
                raise UnreachableError(f"{error} {submission_id} may still be running.") from None
            time.sleep(2)
            continue
        if lost_at is not None:
            lost_at = None
            log.info("Reconnected.")
        write(text[shown:])
        shown = max(shown, len(text))
        if job["status"] in ENDED:
            return _exit_status(job)
        time.sleep(min(30, 0.5 + len(text) / 100_000))  # the server sends the whole log each time


def _exit_status(job: dict[str, Any]) -> int:
    code = job.get("driver_exit_code")
    if job["status"] == "STOPPED" and (tick := (job["metadata"] or {}).get("tick")):
        log.info(f"{job['submission_id']} was cancelled. Tick {tick} will not run again.")
        return 0
    if job["status"] == "STOPPED":
        log.info(f"{job['submission_id']} was cancelled. Submit it again to resume.")
    elif code is None and job["status"] == "FAILED":
        cause = (job.get("message") or "no cause given").strip().splitlines()[-1]
        log.info(f"Ray could not run {job['submission_id']}: {cause}")
    if job["status"] == "SUCCEEDED":
        return 0
    return code if code in (2, 3, 4) else 1
