"""`manyvote manifest`."""

from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from ..options import Json, Overrides, print_json


def manifest(
    file: Annotated[
        str, typer.Argument(metavar="JOB_OR_SCHEDULE", help="A job, sweep, preset or schedule.")
    ],
    overrides: Overrides = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="A job's run folder, or URI. Default: MOUNT/runs/NAME."),
    ] = None,
    image: Annotated[
        str | None, typer.Option(help="The image from infra/Dockerfile. Default: manyvote:VERSION.")
    ] = None,
    secret: Annotated[
        str, typer.Option(help="The Secret that holds HF_TOKEN and such.")
    ] = "manyvote",
    claim: Annotated[str, typer.Option(help="The volume claim that pods share.")] = "manyvote",
    mount: Annotated[str, typer.Option(help="Where pods see that claim.")] = "/mnt/manyvote",
    as_json: Json = False,
) -> None:
    """Print a KubeRay RayJob for a job or sweep, or a CronJob for a schedule."""
    from importlib.metadata import version

    from ...cluster.deploy.kubernetes.objects import cron_job, ray_job, to_yaml
    from ...cluster.deploy.kubernetes.pods import Site
    from ...cluster.schedule.spec import is_schedule, load_schedule
    from ...cluster.sweep.grid import load_grid
    from ...jobs.errors import InputError

    if not mount.startswith("/") or not mount.strip("/"):
        raise InputError(f"--mount {mount} is not an absolute folder. Give one, as in /mnt/runs.")
    site = Site(
        image or f"manyvote:{version('manyvote')}", secret, claim, str(PurePosixPath(mount))
    )
    if not is_schedule(file):
        objects = ray_job(load_grid(file, overrides or []), out, site)
    elif out:
        raise InputError("A schedule's runs go under its root. Drop --out, or change root.")
    else:
        schedule = load_schedule(file, roots_beside=site.mount)
        grid = load_grid(schedule.job, [*schedule.overrides, *(overrides or [])])
        objects = cron_job(Path(file).stem, schedule, grid, site)
    if as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        print(to_yaml(objects), end="")
