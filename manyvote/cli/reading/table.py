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
            help="Any of avg, vote, maj@K and pass@K, as in avg,maj@8,pass@5. Default: avg,vote.",
        ),
    ] = None,
    form: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="How to print it.")
    ] = Format.text,
    intervals: Annotated[
        bool, typer.Option(help="Show the 95% intervals. CSV and JSON always have them.")
    ] = True,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Tabulate many runs: models down, benchmarks across, with intervals and a macro average."""
    from ...analysis.table.api import table as tabulate

    made = tabulate(sources, metrics or None)
    if html:
        write_page(html, partial(made.page, intervals=intervals))
    print(made.format("json" if as_json else form, intervals))
    if form == Format.csv:
        for note in made.notes:
            log.info(note)
