"""`manyvote history`."""

import logging
from functools import partial
from typing import Annotated

import typer

from ...jobs.terminal import one_line, print_table
from ..cells import score_columns
from ..options import Json, print_json
from .compare import Html, write_page

log = logging.getLogger(__name__)

_SHOWN_PROBLEMS = 5


def history(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="DIR", help="A schedule's root or file, a sweep, or any folder of runs."
        ),
    ],
    html: Html = None,
    as_json: Json = False,
) -> None:
    """List the runs under a folder with their scores, oldest first."""
    from ...analysis.compare.history import count_states, problem_of, read_history
    from ...analysis.sources import folder_of

    rows = read_history(folder_of(folder))
    if html:
        from ...analysis.compare.pages import history_page

        write_page(html, partial(history_page, rows))
    if as_json:
        print_json(rows)
    else:
        print_table(
            {"Run": row["run"], "Model": row["model"], **score_columns(row)}
            | {"Gate": row["gate"], "State": row["state"]}
            for row in rows
        )
        log.info(count_states(rows))
        for row in list(filter(problem_of, rows))[-_SHOWN_PROBLEMS:]:
            log.info(one_line(f"{row['run']}: {problem_of(row)}"))
