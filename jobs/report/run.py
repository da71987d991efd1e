"""A run's `report.html`. Its size and the memory to make it are bounded, whatever the run's."""

import io
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ..results import conclusions
from ..results.marks import agreement_of, has_gold, rerun_text, truncation_mark
from ..store.index import read_index
from ..store.manifest import REPORT_FILE
from ..store.run_folder import RunFolder
from ..voting.support import stored_signal
from . import findings
from .details import gather
from .listing import list_questions
from .page import render
from .survey import FLAGS, survey

DATA_BYTES = 17_000_000
"""For questions, samples and tokens. The rest of the page keeps the whole under 20 MB."""
_ASSETS = [
    "questions.css",
    "sample.css",
    "tally.css",
    "elements.js",
    "side.js",
    "typeset.js",
    "tokens.js",
    "shading.js",
    "overflow.js",
    "place.js",
    "strip.js",
    "sample_facts.js",
    "sample.js",
    "tally.js",
    "question.js",
    "search.js",
    "questions.js",
]


def write_report(run: RunFolder, summary: Mapping[str, Any]) -> None:
    run.folder.write_bytes(REPORT_FILE, pa.py_buffer(render_report(run, summary)))


def render_report(run: RunFolder, summary: Mapping[str, Any]) -> memoryview:
    """Return the page, in UTF-8. It reads `results/`, and never `summary.json`."""
    surveyed, keep = survey(run), list(summary["breakdown"])
    listing = list_questions(run, surveyed, keep)
    details = gather(run, read_index(run.folder), surveyed, DATA_BYTES - listing.size)
    counts = surveyed.counts()
    # Recorded samples count as finished unless their file says otherwise.
    endings_known = not run.manifest.is_recorded or bool(summary["truncated_rate"])
    pieces = render(
        "run.html",
        _ASSETS,
        s=summary,
        manifest=run.manifest,
        job=run.job,
        settings=findings.shown_settings(run.job),
        location=str(run.folder),
        headline=findings.headline(summary),
        has_gold=has_gold(summary),
        truncated=truncation_mark(summary),
        agreement=agreement_of(summary),
        rerun=rerun_text(summary),
        conclusions=conclusions,
        checks=list(findings.checks(summary, counts, endings_known)),
        endings_known=endings_known,
        left_out=list(findings.left_out(summary, run.manifest, listing, details)),
        rated={
            name: stored_signal(name)
            for name, score in summary.get("scores", {}).items()
            if score["mean"] is not None and not name.startswith("answers.")
        },
        flags=FLAGS,
        counts=counts,
        keep=keep,
        listing=listing,
        details=details,
    )
    page = io.BytesIO()
    page.writelines(piece.encode(errors="replace") for piece in pieces)
    return page.getbuffer()
