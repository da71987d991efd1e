"""The `manyvote` command."""

import io
import logging
import sys
from typing import Annotated

import typer

from .. import __version__
from ..jobs.errors import ManyvoteError
from .deploying.jobs import cancel, jobs
from .deploying.kubernetes import manifest
from .deploying.schedule import schedule
from .deploying.submit import logs, submit
from .reading.compare import compare
from .reading.export import export
from .reading.history import history
from .reading.report import report
from .reading.show import show
from .reading.simulate import simulate
from .reading.status import status
from .reading.table import table
from .running.check import check
from .running.run import run, run_help
from .running.vote import vote

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Self-consistency at scale: sample, vote, and keep the logits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(run, check, vote, simulate),
    *(status, show, report, table, compare, history, export),
    *(submit, jobs, logs, cancel, schedule, manifest),
):
    app.command(epilog=run_help() if command is run else None)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"manyvote {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="manyvote")
    except ManyvoteError as error:
        log.error("Error: %s", error)
        sys.exit(error.exit_status)
