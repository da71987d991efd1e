"""A run's verdicts, with null for every question and sample that has none.

Older results call those wrong, or hold a majority's in their place. So their errors and their
scores are read as well.
"""

from typing import Any

import pyarrow as pa

from ....analysis.export.older_grades import without_missing_verdicts
from ...runs.plan import is_lasting
from ...scoring.grading import MOST_UNGRADED
from ...scoring.scorer import CHOICE, SIMILARITY
from ...store.errors import read_errors
from ...store.run_folder import Run
from ..marks import is_incomplete

_VERDICTS = ["correct", "samples_correct"]


def is_retryable(error: str | None) -> bool:
    """Whether a question failed for a reason that says nothing of the model."""
    return error is not None and not is_lasting(error)


def retryable_failures(run: Run) -> int:
    errors = read_errors(run.folder).values() if run.summary.get("failed") else ()
    return min(sum(map(is_retryable, errors)), run.summary.get("failed", 0))


def has_gaps(run: Run) -> bool:
    """Whether so much of a run failed or is ungraded that it cannot vouch for the model."""
    summary = run.summary
    if summary.get("sample_accuracy_bounds") and summary["sample_accuracy"] is None:
        return True
    return is_incomplete(summary) or retryable_failures(run) > MOST_UNGRADED * summary["questions"]


def read_verdicts(run: Run) -> pa.Table:
    """Return the columns `correct` and `samples_correct`."""
    if "ungraded_samples" in run.summary:
        return run.results(_VERDICTS)
    job, columns = run.job, [*_VERDICTS, "error", "sample_index", "tally"]
    results = run.results([*columns, "samples_scores"] if job.is_scored else columns)
    rows = without_missing_verdicts(results).to_pylist()
    scores = {"score": job.vote_score, "best_of_n": job.best_score}
    score = (scores | {"similarity": SIMILARITY, "judge": CHOICE}).get(job.vote.method)
    for row in rows:
        if run.manifest.kind == "free" and not job.answers.grader:
            row |= dict.fromkeys(_VERDICTS)
        elif score and _fell_back(row, score):
            row["correct"] = None
    return pa.Table.from_pylist(rows, results.select(_VERDICTS).schema)


def _fell_back(result: dict[str, Any], name: str) -> bool:
    """Whether the vote had answers to choose from, and no score to choose by."""
    values = (
        s["value"] for own in result["samples_scores"] or () for s in own if s["name"] == name
    )
    return len(result["tally"]) > 1 and all(value is None for value in values)
