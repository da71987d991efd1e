"""`manyvote submit` and `logs`."""

import logging
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import JobArgument, Json, Overrides, print_json

if TYPE_CHECKING:
    from ...cluster.deploy.submit.server import JobsServer

log = logging.getLogger(__name__)

Address = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="The Ray Jobs server, as in http://HOST:8265. Default: $RAY_API_SERVER_ADDRESS.",
    ),
]
Id = Annotated[str, typer.Argument(metavar="ID", help="What `manyvote submit` printed.")]


def submit(
    job: JobArgument,
    overrides: Overrides = None,
    address: Address = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="The run folder: an absolute path on the cluster, or a URI."
        ),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Show progress, and exit with the job's status.")
    ] = False,
    check: Annotated[
        bool,
        typer.Option(
            help="Check the model and data here first. Skip it if only the cluster sees them."
        ),
    ] = True,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An environment variable to send, by its name."),
    ] = None,
    credentials: Annotated[
        bool,
        typer.Option(help="Send the keys that the job uses. Skip it to use the nodes' own."),
    ] = True,
    as_json: Json = False,
) -> None:
    """Run a job or sweep on a Ray cluster. Submitting it again resumes."""
    from ...cluster.deploy.submit.server import JobsServer
    from ...cluster.deploy.submit.submission import lasting_location, submit_grid
    from ...cluster.sweep.cells import check_cells, check_for_cluster
    from ...cluster.sweep.grid import load_grid
    from ...jobs.errors import InputError
    from ...jobs.model.finding import keep_torch_out

    grid, location = load_grid(job, overrides or []), lasting_location(out)
    server = JobsServer(address, may_be_starting=True)
    if check:
        keep_torch_out(*grid.jobs)
        try:
            check_cells(grid.cells(), check_for_cluster)
        except InputError as error:
            raise InputError(f"{error} (--no-check leaves this to the cluster.)") from None
    submission = submit_grid(server, grid, location, env or [], credentials)
    verb = "Submitted" if submission.is_new else "Already running:"
    log.info(f"{verb} {submission.id}, writing to {location}.")
    if not wait:
        log.info(
            f"Follow it with: manyvote logs {submission.id} --address {server.address} --follow"
        )
    status = wait_for(server, submission.id) if wait else None
    if as_json:
        result = {"id": submission.id, "address": server.address, "out": location}
        print_json({**result, "new": submission.is_new, "exit_status": status})
    else:
        print(submission.id)
    raise typer.Exit(status or 0)


def logs(
    submission_id: Id,
    address: Address = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job ends, and exit as it does.")
    ] = False,
) -> None:
    """Print a submitted job's log."""
    from ...cluster.deploy.submit.server import JobsServer

    server = JobsServer(address)
    if follow:
        raise typer.Exit(wait_for(server, submission_id, to_stdout=True))
    print(server.logs(submission_id), end="")


def wait_for(server: "JobsServer", submission_id: str, to_stdout: bool = False) -> int:
    from ...cluster.deploy.submit.submission import follow

    stream = sys.stdout if to_stdout else sys.stderr
    try:
        return follow(server, submission_id, lambda t: print(t, end="", file=stream, flush=True))
    except KeyboardInterrupt:
        log.info(
            f"It goes on. To end it: manyvote cancel {submission_id} --address {server.address}"
        )
        raise
