"""`manyvote vote`."""

import glob
import os
from typing import Annotated

import typer

from ...jobs.errors import InputError
from ..options import Json
from .run import print_run

Source = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A run folder, or a file of recorded samples.")
]
More = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SOURCE]... [KEY=VALUE]...",
        help="Further sources, for one vote over all; and job keys, as in vote.method=deepconf.",
    ),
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
    more: More = None,
    out: Out = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Vote on stored samples, without drawing new ones.

    It reads each sample's answer, scores the samples, votes, and grades the vote.
    """
    from ...cluster.pipeline.revote import revote, vote_together

    others = list(filter(_is_source, more or ()))
    overrides = [word for word in more or () if word not in others]
    if others:
        run = vote_together([source, *others], overrides, out, address)
    else:
        run = revote(source, overrides, out, address)
    raise typer.Exit(print_run(run, as_json))


def _is_source(word: str) -> bool:
    """Tell a source from an override. `runs/lr=0.1` is a source, since no key has a `/`."""
    key, equals, _ = word.partition("=")
    if equals and "/" not in key:
        return os.path.exists(word)
    if "://" in key or os.path.exists(os.path.expanduser(word)) or glob.glob(word, recursive=True):
        return True
    raise InputError(f"{word!r} is not KEY=VALUE, and there is no such run or file. Check it.")
