"""A RayJob for a job or a sweep, and a CronJob for a schedule, each with its ConfigMap."""

import logging
import math
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from typing import Any

import yaml
from cronsim import CronSim

from ....jobs.errors import InputError
from ....jobs.masking import without_secrets
from ....jobs.spec import Job
from ....jobs.spec.changes import masked
from ....jobs.spec.sections.workers import USUAL_NODE_GPUS
from ... import retry
from ...schedule.spec import Schedule
from ...schedule.webhook import webhook_variable
from ...sweep.grid import Grid
from ..submit.bundle import JOB_FILE, SCHEDULE_FILE, Bundle
from .pods import JOB_FOLDER, Object, Pods, Site, object_name

log = logging.getLogger(__name__)

DATA_LIMIT = 150_000  # `kubectl apply` copies an object, in base64, into an annotation of 256 KiB


def ray_job(grid: Grid, out: str | None, site: Site) -> list[Object]:
    out = out or f"runs/{object_name(grid.name).removeprefix('manyvote-')}"
    out = out if "://" in out else os.path.normpath(os.path.join(site.mount, out))
    if shlex.quote(out) != out:  # KubeRay passes the entry point through two shells
        raise InputError(
            "--out may hold only ASCII letters, digits and _@%+=:,./- in a RayJob. "
            "An S3 endpoint goes in AWS_ENDPOINT_URL, in the secret."
        )
    grid = replace(grid, series=[replace(each, job=_with_shape(each.job)) for each in grid.series])
    bundle = Bundle(DATA_LIMIT, site.is_shared)
    bundle.add_grid(grid)
    pods = _pods(grid.name, grid, bundle, [out], site)

    groups: dict[int, int] = {}
    for job in grid.jobs:
        gpus = _pod_gpus(job)
        groups[gpus] = max(groups.get(gpus, 0), _pod_count(job))
    cluster = {
        "rayVersion": version("ray"),
        "authOptions": {"mode": "token"},
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2", "idleTimeoutSeconds": 120},
        "headGroupSpec": {
            "rayStartParams": {"dashboard-host": "0.0.0.0"},
            "template": pods.template(4, 16),
        },
        # Groups start empty, so no GPU is rented while the job is checked or aggregated.
        "workerGroupSpecs": [
            {
                "groupName": f"gpu-{gpus}" if gpus else "cpu",
                "replicas": 0,
                "minReplicas": 0,
                "maxReplicas": count,
                "rayStartParams": {},
                "template": pods.worker(gpus),
            }
            for gpus, count in sorted(groups.items())
        ],
    }
    spec = {
        "entrypoint": f"python3 -m {retry.__name__} run {JOB_FOLDER}/{JOB_FILE} --out {out}",
        "backoffLimit": 0,  # KubeRay would retry every exit status
        "shutdownAfterJobFinishes": True,
        "ttlSecondsAfterFinished": 60,
        "rayClusterSpec": cluster,
    }
    return [pods.config_map(), _object("ray.io/v1", "RayJob", pods.name, spec)]


def cron_job(name: str, schedule: Schedule, grid: Grid, site: Site) -> list[Object]:
    """Return a schedule's CronJob.

    If the schedule has an address, the pod submits each tick there. Otherwise the pod holds the
    GPUs itself.
    """
    gate = schedule.gate
    if gate and gate.webhook and not webhook_variable(gate.webhook):
        raise InputError(
            "gate.webhook is a credential, and a CronJob holds none. Write `webhook: "
            f"$WEBHOOK_URL`, and put WEBHOOK_URL in the secret {site.secret}."
        )
    bundle = Bundle(DATA_LIMIT, site.is_shared)
    bundle.add_schedule(schedule, grid)
    locations = [schedule.root, *([gate.baseline] if gate and gate.baseline else [])]
    command = ["manyvote", "schedule", f"{JOB_FOLDER}/{SCHEDULE_FILE}", "--once"]
    if schedule.address:
        _refuse_secrets([schedule.address, *locations])
        pods = replace(_pods(name, grid, bundle, [], site), folders=[])
        token = {"secretKeyRef": {"name": f"{site.secret}-ray", "key": "auth_token"}}
        env = [{"name": "RAY_AUTH_TOKEN", "valueFrom": token}]
        template = pods.template(1, 2, command=command, env=env)
    else:
        pods = _pods(name, grid, bundle, locations, site)
        shaped = [_with_shape(job) for job in grid.jobs]
        gpus = max(_pod_gpus(job) * _pod_count(job) for job in shaped)
        if gpus > USUAL_NODE_GPUS or any((job.workers.nodes or 1) > 1 for job in shaped):
            raise InputError(
                f"The job needs {gpus} GPUs on several nodes, and a CronJob's pod has one node's. "
                "Lower workers.count, or give the schedule a Ray cluster's address."
            )
        template = pods.worker(gpus, command=command)
    only_status_1 = {"containerName": "manyvote", "operator": "NotIn", "values": [1]}
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": only_status_1},
    ]
    spec = {
        "schedule": _kubernetes_cron(schedule.cron),
        "timeZone": schedule.timezone,
        "concurrencyPolicy": "Forbid",
        "jobTemplate": {
            "spec": {"backoffLimit": 3, "podFailurePolicy": {"rules": rules}, "template": template}
        },
    }
    return [pods.config_map(), _object("batch/v1", "CronJob", pods.name, spec)]


def to_yaml(objects: list[Object]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.Node:
        style = "|" if "\n" in value else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    return str(yaml.dump_all(objects, Dumper=Dumper, sort_keys=False, width=math.inf))


def _object(api: str, kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _pods(name: str, grid: Grid, bundle: Bundle, locations: list[str], site: Site) -> Pods:
    for job in grid.jobs:
        _refuse_secrets(job.model_dump(mode="json"), masked)
    _refuse_secrets(locations)
    with_code = (job for job in grid.jobs if job.answers.kind == "code" or job.sampling.tools)
    if any(job.answers.sandbox for job in with_code):
        log.warning(
            "Warning: running code needs bubblewrap, which cannot start in a pod with default "
            "rights or with an NVIDIA GPU, so this job is likely to be refused there. Draw the "
            "samples with answers.kind=free, and run `manyvote vote` on a machine that has a "
            "sandbox: see docs/code.md. For sampling.tools, see docs/tools.md."
        )
    for path in bundle.left_behind:
        log.info(
            f"Not in the ConfigMap: {path}. Put it in the image, or move it under {site.mount}."
        )
    folders = [location for location in locations if "://" not in location]
    if any(f'"{site.mount}/'.encode() in content for content in bundle.files.values()):
        folders.append(site.mount)
    return Pods(object_name(name), site, bundle.files, list(dict.fromkeys(folders)))


def _refuse_secrets(value: Any, mask: Callable[[Any], Any] = without_secrets) -> None:
    if mask(value) != value:
        raise InputError(
            "A URL or engine.args holds a credential, and these objects hold none. Put it in the "
            "Kubernetes secret as a variable, such as OPENAI_API_KEY, OPENAI_BASE_URL or "
            "AWS_SECRET_ACCESS_KEY. In place of a signed link, give its s3:// or gs:// URI."
        )


def _with_shape(job: Job) -> Job:
    """Spell out the job's workers, since no node with a GPU is up yet to read them from."""
    workers = job.workers
    default = workers.ranks if job.engine.traits.loads_weights else 0
    shape = {
        "gpus": default if workers.gpus is None else workers.gpus,
        "max_count": workers.max_count or (1 if workers.count == "auto" else workers.count),
    }
    if (span := workers.span_on(USUAL_NODE_GPUS)) > 1:
        shape["nodes"] = span
    return job.model_copy(update={"workers": workers.model_copy(update=shape)})


def _pod_count(job: Job) -> int:
    """Count the pods that the workers need. Workers that share a GPU share a pod."""
    gpus = job.workers.gpus or 1
    parts = (job.workers.max_count or 1) * (job.workers.nodes or 1)
    return math.ceil(parts / max(1, int(1 / gpus + 1e-9)))


def _pod_gpus(job: Job) -> int:
    return math.ceil((job.workers.gpus or 0) / (job.workers.nodes or 1))


def _kubernetes_cron(cron: str) -> str:
    fields = cron.split()
    if len(fields) != 5 or re.search(r"#|(?<![A-Z])L", cron.upper()):
        raise InputError(f"Kubernetes cannot read cron {cron!r}. Use five fields, without L or #.")
    if "7" in fields[4]:  # Kubernetes takes only 0 for Sunday
        days = CronSim(cron, datetime.min).weekdays
        fields[4] = ",".join(sorted({str(day % 7) for day in days if isinstance(day, int)}))
    return " ".join(fields)
