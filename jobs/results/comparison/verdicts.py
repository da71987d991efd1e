"""A run's verdicts, with null for every question and sample that has none.

Older results call those wrong, or hold a majority's in their place. So their errors and their
scores are read as well.
"""

from typing import Any

import pyarrow as pa

from ...runs.plan import is_lasting
from ...runs.run import Run
from ...scoring.grading import MOST_UNGRADED
from ...scoring.scorer import CHOICE, GRADER, SIMILARITY, TESTS
from ...store.errors import read_errors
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
    summary, stored = run.summary, run.results(_VERDICTS)
    lacks_scores = any(s["failed"] or s["unreadable"] for s in summary.get("scores", {}).values())
    cannot_grade = run.manifest.kind == "free" and not run.job.answers.grader
    if "ungraded_samples" in summary or not (summary["failed"] or lacks_scores or cannot_grade):
        return stored
    columns = [*_VERDICTS, "error", "sample_index", "tally"]
    rows = run.results([*columns, "samples_scores"] if lacks_scores else columns).to_pylist()
    for row in rows:
        if cannot_grade or is_retryable(row["error"]):
            row |= dict.fromkeys(_VERDICTS)
        elif lacks_scores and row["samples_correct"]:
            row |= _without_unscored(row, _score_of_vote(run))
    return pa.Table.from_pylist(rows, stored.schema)


def _score_of_vote(run: Run) -> str | None:
    job = run.job
    names = {"score": job.vote_score, "best_of_n": job.best_score}
    return (names | {"similarity": SIMILARITY, "judge": CHOICE}).get(job.vote.method)


def _without_unscored(row: dict[str, Any], score_of_vote: str | None) -> dict[str, Any]:
    values = [{score["name"]: score["value"] for score in own} for own in row["samples_scores"]]
    grades = [
        None if any(own.get(name, 0) is None for name in (GRADER, TESTS)) else grade
        for own, grade in zip(values, row["samples_correct"], strict=True)
    ]
    is_contested = score_of_vote and len(row["tally"]) > 1
    fell_back = is_contested and all(own.get(score_of_vote) is None for own in values)
    is_ungraded = fell_back or grades[row["sample_index"]] is None
    return {"correct": None if is_ungraded else row["correct"], "samples_correct": grades}
