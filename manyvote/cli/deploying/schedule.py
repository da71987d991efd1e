"""`manyvote schedule`."""

import logging
import time
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from ...jobs.terminal import one_line
from ..options import Json, print_json

if TYPE_CHECKING:
    from ...cluster.schedule.spec import Schedule

log = logging.getLogger(__name__)

FIRST_RETRY = timedelta(minutes=1)


def schedule(
    file: Annotated[str, typer.Argument(metavar="SCHEDULE", help="A schedule file.")],
    once: Annotated[bool, typer.Option("--once", help="Do what is due, and exit.")] = False,
    # A scheduler passes its own clock to the cluster, whose clock may be behind.
    now: Annotated[
        datetime | None, typer.Option(hidden=True, parser=datetime.fromisoformat)
    ] = None,
    # It also passes the latest tick that the Jobs server knows to be cancelled.
    cancelled: Annotated[str, typer.Option(hidden=True)] = "",
    as_json: Json = False,
) -> None:
    """Run a job or sweep at each tick of a cron expression."""
    from zoneinfo import ZoneInfo

    from ...cluster.schedule.spec import load_schedule
    from ...cluster.schedule.ticks import next_tick
    from ...cluster.sweep.grid import load_grid
    from ...jobs.errors import ManyvoteError

    spec = load_schedule(file)
    load_grid(spec.job, spec.overrides)
    if once:
        raise typer.Exit(_do_due(spec, now or datetime.now(UTC), as_json, cancelled))

    pause = FIRST_RETRY
    while True:
        started = datetime.now(UTC)
        try:
            status = _do_due(spec, started, as_json)
        except ManyvoteError as error:
            log.info(f"Error: {error}")
            status = error.exit_status
        wake = next_tick(spec.cron, spec.timezone, started)
        if status == 1 and datetime.now(UTC) + pause < wake:
            wake, pause = datetime.now(UTC) + pause, 2 * pause
        else:
            pause = FIRST_RETRY
        when = wake.astimezone(ZoneInfo(spec.timezone))
        log.info(f"Next {'tick' if pause == FIRST_RETRY else 'try'}: {when:%Y-%m-%d %H:%M:%S %Z}.")
        # Sleep in short steps, because one long sleep would not count time spent suspended.
        while (left := (wake - datetime.now(UTC)).total_seconds()) > 0:
            time.sleep(min(left, 30))


def _do_due(spec: "Schedule", now: datetime, as_json: bool, cancelled: str = "") -> int:
    from ...analysis.report import write_table_page
    from ...cluster.schedule.due import exit_status, run_due
    from ...jobs.store.storage.folder import Folder
    from ..cells import print_cells

    if spec.address:
        ticks, status = None, _do_due_on_cluster(spec, now)
    else:
        ticks = run_due(spec, now, cancelled)
        status = exit_status(ticks)
        for tick in ticks:
            write_table_page(Folder(spec.root).child(tick["tick"]))
    if as_json:
        print_json({"exit_status": status, "ticks": ticks})
    else:
        for tick in ticks or []:
            print_cells(tick["cells"], tick["tick"])
            for row in tick["cells"]:
                for note in row.get("gate_notes", ()):
                    print(one_line(f"{row['cell'] or tick['tick']}: {note}"))
    return status


def _do_due_on_cluster(spec: "Schedule", now: datetime) -> int:
    from ...cluster.deploy.submit.server import JobsServer
    from ...cluster.deploy.submit.submission import submit_tick
    from ...cluster.sweep.cells import worst
    from ...cluster.sweep.grid import load_grid
    from ...jobs.model.finding import keep_torch_out
    from .submit import wait_for

    server, grid = (
        JobsServer(spec.address, may_be_starting=True),
        load_grid(spec.job, spec.overrides),
    )
    keep_torch_out(*grid.jobs)
    statuses = []
    while submission := submit_tick(server, spec, grid, now):
        log.info(f"{'Submitted' if submission.is_new else 'Waiting for'} {submission.id}.")
        statuses.append(wait_for(server, submission.id))
        # A job that was there already may have been an earlier tick's.
        if submission.is_new or statuses[-1] == 1:
            break
    return worst(statuses)
