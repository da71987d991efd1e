"""`manyvote run`."""

from typing import Annotated

import typer

from ..jobs.errors import InputError
from ..jobs.presets import presets
from ..jobs.terminal import say
from .options import JobArgument, Json, Out, Overrides, print_json
from .sweep import run_sweep_command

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
    """Sample, vote and write a run folder. Running it again resumes."""
    from ..cluster.progress.display import screen
    from ..cluster.sweep.grid import is_sweep
    from ..jobs.spec.loading import load_job

    if is_sweep(job, overrides):
        if continue_from:
            raise InputError("--from continues one run. Give it a job, not a sweep.")
        run_sweep_command(job, overrides or [], out, address, as_json)
        return
    loaded = load_job(job, overrides or [])
    with screen() as stderr:
        stderr.own.enter("starting", checks_input=True)
        from ..cluster.pipeline.driver import run_job
        from ..jobs.model.finding import keep_torch_out
        from ..jobs.results.marks import needs_retry
        from ..jobs.results.summary_text import closing_lines, print_summary

        keep_torch_out(loaded)
        finished = run_job(loaded, out, address, continue_from)
    summary = finished.summary
    if as_json:
        print_json(summary)
    else:
        print_summary(summary)
    for line in closing_lines(finished):
        say(line)
    if needs_retry(summary):
        raise typer.Exit(FAILED_QUESTIONS)
