"""`manyvote run`."""

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from ...jobs.errors import InputError
from ...jobs.presets import presets
from ..cells import print_cells
from ..options import JobArgument, Json, Out, Overrides, print_json

if TYPE_CHECKING:
    from ...jobs.store.run_folder import RunFolder

log = logging.getLogger(__name__)

FAILED_QUESTIONS = 3


def run_help() -> str:
    return (
        "\b\nExamples:\n"
        "  manyvote run demo\n"
        "  manyvote run gsm8k model=Qwen/Qwen3-8B sampling.n=16 --out runs/gsm8k\n"
        "  manyvote run job.yaml data.limit=50 sampling.temperature=0.6\n\n"
        f"Presets: {', '.join(presets())}.\n\n"
        "A job needs `model` and `data.source`. Its other sections are prompt, sampling, answers, "
        "vote, stopping, scores, logits, engine and workers: see docs/job-file.md."
    )


def run(
    job: JobArgument,
    overrides: Overrides = None,
    out: Out = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="RAY", help="A Ray cluster to join: HOST:PORT, or auto."),
    ] = None,
    continue_from: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="RUN", help="Continue that run's truncated samples in a new run."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw samples, vote, and write a run folder. Running it again resumes."""
    from ...cluster.progress.display import screen
    from ...cluster.sweep.grid import load_grid

    grid = load_grid(job, overrides or [])
    if grid.is_sweep and continue_from:
        raise InputError("--from continues one run. Give it a job, not a sweep.")
    with screen() as stderr:
        stderr.own.enter("starting", checks_input=True)
        from ...cluster.pipeline.driver import run_job
        from ...cluster.sweep.cells import run_sweep
        from ...jobs.model.finding import keep_torch_out
        from ...jobs.store.storage.folder import Folder

        keep_torch_out(*grid.jobs)
        if grid.is_sweep:
            folder = Folder(out or f"runs/{grid.name}")
            table = run_sweep(grid, folder, address)
        else:
            finished = run_job(grid.jobs[0], out, address, continue_from)
    if not grid.is_sweep:
        raise typer.Exit(print_run(finished, as_json))
    from ...analysis.report import write_table_page

    if as_json:
        print_json(table)
    else:
        print_cells(table["cells"])
    log.info("Results are in %s; `manyvote table` on it sets models against benchmarks.", folder)
    write_table_page(folder)
    raise typer.Exit(table["exit_status"])


def print_run(run: "RunFolder", as_json: bool) -> int:
    """Print a finished run's summary, and return the command's exit status."""
    from ...jobs.results.marks import needs_retry
    from ...jobs.results.summary_text import closing_lines, print_summary

    (print_json if as_json else print_summary)(run.summary)
    for line in closing_lines(run):
        log.info(line)
    return FAILED_QUESTIONS if needs_retry(run.summary) else 0
