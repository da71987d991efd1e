"""`manyvote simulate`: what each stopping rule would have saved."""

from typing import Annotated

import typer

from ..options import Json, Overrides, print_json


def simulate(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A finished run, or a file of recorded samples.")
    ],
    overrides: Overrides = None,
    orderings: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Seeded orderings of each question's samples. Default: about 20,000 in all.",
        ),
    ] = None,
    as_json: Json = False,
    max_loss: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            min=0,
            help="Also recommend the cheapest settings that lose at most this much accuracy.",
        ),
    ] = None,
) -> None:
    """Show what each stopping rule would have saved, and at what cost in accuracy.

    sampling.n is the most samples that a question may use. The default is all that are stored.
    """
    from ...analysis.simulate.api import simulate as replay

    result = replay(source, overrides, orderings=orderings, max_loss=max_loss)
    (print_json if as_json else print)(result)
