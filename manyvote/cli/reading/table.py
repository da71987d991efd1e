"""`manyvote table`."""

import logging
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from ..options import Json
from .compare import Html, write_page

log = logging.getLogger(__name__)

Format = StrEnum("Format", "text markdown latex csv json html")


def table(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="DIR...",
            help="A sweep's folder or file, a tick, a schedule's root or file, or folders of runs.",
        ),
    ],
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="Any of sample_accuracy (or avg), vote, maj@K and pass@K, as in "
            "avg,maj@8,pass@5. Default: sample_accuracy,vote.",
        ),
    ] = None,
    form: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="How to print it.")
    ] = Format.text,
    intervals: Annotated[
        bool,
        typer.Option(
            help="Show the question intervals and rerun ranges. CSV and JSON always have them."
        ),
    ] = True,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Print the scores of many runs as one table.

    Each model has a row, and each benchmark has a column. The best score in a column is marked.
    """
    from ...analysis.table.api import table as tabulate

    made = tabulate(sources, metrics or None)
    if html:
        write_page(html, partial(made.page, intervals=intervals, name=html.name))
    print(made.format("json" if as_json else form, intervals))
    if form == Format.csv:
        for note in made.notes:
            log.info(note)
