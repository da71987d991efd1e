"""`manyvote export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..jobs.errors import InputError
from ..jobs.terminal import say
from .options import Json, print_json

if TYPE_CHECKING:
    from ..analysis.export.stacking import Labels
    from ..jobs.store.run_folder import Run


def export(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="A run folder; or a sweep, a tick, a schedule or a folder of runs."
        ),
    ],
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="A .csv, .jsonl or .parquet file; with no suffix, a datasets folder.",
        ),
    ],
    form: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="NAME", help="csv, jsonl, parquet or datasets. Default: by FILE."
        ),
    ] = None,
    chat: Annotated[
        bool,
        typer.Option(
            "--chat", help="Write training data: the samples that agree with a confident vote."
        ),
    ] = False,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="Write chosen and rejected replies, in TRL's format.")
    ] = False,
    samples: Annotated[
        bool,
        typer.Option("--samples", help="Write a row for each sample, with its grade and scores."),
    ] = False,
    min_margin: Annotated[
        float | None,
        typer.Option(metavar="SHARE", min=0, help="With --pairs, the chosen reply's least lead."),
    ] = None,
    min_agreement: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Keep votes with this much agreement. With --chat, default 0.75, or 0.6 under a "
            "stopping rule.",
        ),
    ] = None,
    only_correct: Annotated[
        bool, typer.Option("--only-correct", help="Keep votes that match the gold.")
    ] = False,
    per_question: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="At most N chats, or pairs (default 1), a question."),
    ] = None,
    logits: Annotated[
        bool, typer.Option("--logits", help="Add the per-token columns of each row's sample.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace FILE if it exists, unless the job reads it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a run's results for a spreadsheet or a notebook, or its samples for training."""
    from ..analysis.export.tables import Selection
    from ..analysis.export.tables import export as write
    from ..jobs.interrupts import sigterm_raises
    from ..jobs.store.run_folder import is_run, open_run

    runs, left_out = ([(open_run(run), {})], None) if is_run(run) else _finished_cells(run, file)
    selection = Selection(
        chat, min_agreement, only_correct, per_question, logits, pairs, min_margin, samples
    )
    with sigterm_raises():  # so that the half-written file is removed
        written = write(runs, file, form, selection, say, force)
    if as_json:
        print_json(
            written | ({} if left_out is None else {"runs": len(runs), "left_out": left_out})
        )
        return
    rows = f"{written['rows']:,} {'pairs' if pairs else 'samples'} from " if selection.flags else ""
    total = sum(each.manifest.questions for each, _ in runs)
    questions = f"{written['questions']:,} of {total:,} questions"
    if left_out is not None:
        questions += f" in {len(runs):,} of {len(runs) + len(left_out):,} runs"
    bar = f" (agreement of {least:g} or more)" if (least := written["min_agreement"]) else ""
    print(f"Wrote {rows}{questions}{bar} to {file}.")


def _finished_cells(source: str, file: Path) -> "tuple[list[tuple[Run, Labels]], list[str] | None]":
    """Those cells with their labels, and the names of the others, whose inputs are spared too."""
    from ..analysis.export.destination import refuse_inputs
    from ..analysis.sources import find_cells
    from ..jobs.runs.inputs import job_inputs
    from ..jobs.store.run_folder import Run

    found = find_cells(source)
    left_out = [cell for cell in found.cells if cell.state != "finished"]
    if len(left_out) == len(found.cells):
        raise InputError(
            f"No run of {source} is finished, so there are no results yet. `manyvote status` "
            "shows how far each is."
        )
    refuse_inputs(file, {path for cell in left_out if cell.job for path in job_inputs(cell.job)})
    for note in found.notes:
        say(note)
    for cell in left_out:
        say(f"Warning: {cell.name} is left out ({cell.state}).")
    runs: list[tuple[Run, Labels]] = [
        (Run(cell.folder), {"cell": cell.name, "model": cell.model, "benchmark": cell.benchmark})
        for cell in found.cells
        if cell.state == "finished"
    ]
    return runs, [cell.name for cell in left_out]
