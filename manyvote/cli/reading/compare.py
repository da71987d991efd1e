"""`manyvote compare`."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import Json, print_json

if TYPE_CHECKING:
    from ...jobs.store.storage.folder import Folder

log = logging.getLogger(__name__)

Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write it as a web page.")]


def compare(
    a: Annotated[
        str, typer.Argument(metavar="A", help="The run, sweep, tick or schedule to compare with.")
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="The one to judge.")],
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Compare two runs or sweeps, question by question.

    It tests the changes in vote accuracy, sample accuracy, the truncated and unparsed shares, and
    sample length. It also lists the questions that flipped between right and wrong.
    """
    from ...analysis.compare import api as comparison

    result = comparison.compare(a, b)
    if html:
        from ...analysis.compare.pages import comparison_page

        write_page(html, partial(comparison_page, result))
    if as_json:
        print_json(result)
    else:
        print(result)


def write_page(path: Path, page_for: Callable[["Folder"], str]) -> None:
    from ...analysis.export import destination
    from ...jobs.store.storage.folder import Folder

    destination.write_page(path, page_for(Folder(path.parent)).encode(errors="replace"))
    log.info(f"Wrote {path}.")
