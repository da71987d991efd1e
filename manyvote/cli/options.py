"""Arguments and output that commands share. Progress goes to stderr, results to stdout."""

import json
import sys
from typing import Annotated, Any

import typer

JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="A job file or a preset's name.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder: a path or a URI.")]
RunsArgument = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run, a sweep's folder or file, a tick, or a schedule's root or file."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Job keys to override, as in sampling.n=64."),
]
Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The run folder: a path or a URI. Default: runs/NAME."),
]
ClusterAddress = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="The cluster: its Jobs server (http://HOST:8265), its head (HOST:PORT), or auto.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result alone, as JSON.")]


def print_json(result: Any) -> None:
    escaped = sys.stdout.encoding != "utf-8"
    print(json.dumps(result, indent=2, ensure_ascii=escaped, allow_nan=False))
