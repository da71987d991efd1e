"""`manyvote report`."""

from pathlib import Path
from typing import Annotated

import typer

from ..options import Json, RunsArgument, print_json


def report(
    run: RunsArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the page here. Default: RUN/report.html."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a run's report again.

    For a sweep, a tick or a schedule, the page is a table that links to each run's report.
    """
    from ...analysis.report import report_on

    location = report_on(run, out)
    if as_json:
        print_json({"report": location})
    else:
        print(location)
