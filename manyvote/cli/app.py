"""The `manyvote` command."""

import importlib
import importlib.util
import io
import sys

import typer

from manyvote.cli.options import say
from manyvote.jobs.errors import ManyvoteError

COMMANDS = {
    "run": "run",
    "check": "check",
    "vote": "vote",
    "simulate": "simulate",
    "status": "status",
    "show": "show",
    "report": "report",
    "compare": "compare",
    "history": "history",
    "export": "export",
    "submit": "submit",
    "logs": "submit",
    "cancel": "submit",
    "schedule": "schedule",
    "manifest": "manifest",
}

app = typer.Typer(
    help="Self-consistency at scale: sample, vote, and keep the logits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(lambda: None)
for name, module in COMMANDS.items():
    if importlib.util.find_spec(f"manyvote.cli.{module}"):
        app.command(name)(getattr(importlib.import_module(f"manyvote.cli.{module}"), name))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="manyvote")
    except ManyvoteError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)
