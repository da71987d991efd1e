"""`manyvote vote`."""

from typing import Annotated

import typer

from ..jobs.terminal import say
from .options import Json, Overrides, print_json
from .run import FAILED_QUESTIONS

Source = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A run folder, or a file of recorded samples.")
]
Out = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", help="Where to write. Default: the run folder itself, or runs/FILE_NAME."
    ),
]
Address = Annotated[
    str | None,
    typer.Option(metavar="RAY", help="A Ray to fan out over. Default: a local one, if it pays."),
]


def vote(
    source: Source,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Extract, vote and grade stored samples, with no model and no GPU."""
    from ..cluster.revote import revote
    from ..jobs.results.summary_text import print_summary

    run = revote(source, overrides or [], out, address, say)
    (print_json if as_json else print_summary)(run.summary)
    say(f"Results are in {run.folder}.")
    if run.summary["failed"]:
        raise typer.Exit(FAILED_QUESTIONS)
