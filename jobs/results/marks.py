"""What is written beside a run's score, wherever the score is shown.

Each `summary` is a `Run.summary`.
"""

from collections.abc import Mapping
from typing import Any

from ..formatting import counted, interval, percent, plus_minus
from ..store.errors import retryable_failures
from ..store.run_folder import RunFolder
from ..store.storage.folder import Folder
from ..store.verdicts import MOST_UNGRADED
from .diagnosis import MANY
from .statistics.rerun import rerun_range

INCOMPLETE = "incomplete"
_LISTED_SCORES = ("failed", "accuracy", "accuracy_interval", "sample_accuracy", "generated_tokens")


def is_incomplete(summary: Mapping[str, Any]) -> bool:
    """Whether `accuracy` is withheld, as ungraded questions could move it by over half a point."""
    return bool(summary.get("incomplete"))


def marks(summary: Mapping[str, Any]) -> list[str]:
    """Return the marks of the vote's accuracy, such as "incomplete" and "38% truncated"."""
    found = [INCOMPLETE if is_incomplete(summary) else None, truncation_mark(summary)]
    return [mark for mark in found if mark]


def truncation_mark(summary: Mapping[str, Any]) -> str | None:
    """Return a mark if many samples were cut off, or pile up at one length as if they were."""
    if mark := truncated_share_mark(summary.get("truncated_rate")):
        return mark
    pile = (summary.get("lengths") or {}).get("cap")
    mark = truncated_share_mark(pile["samples"] / summary["samples"]) if pile else None
    return mark and f"probably {mark}"


def truncated_share_mark(share: float | None) -> str | None:
    return f"{share:.0%} truncated" if share and share >= MANY else None


def why_incomplete(summary: Mapping[str, Any], figure: str = "accuracy") -> str:
    """Say what is ungraded, for `accuracy` or `sample_accuracy`."""
    ungraded, questions = summary.get("ungraded"), counted(summary["questions"], "question")
    if figure != "accuracy" and summary.get("ungraded_samples"):
        return f"no verdict on {summary['ungraded_samples']:,} of {summary['samples']:,} samples"
    some = f"{ungraded:,}" if ungraded else "some"
    return f"no verdict on {some} of {questions}"


def score_text(summary: Mapping[str, Any], figure: str = "accuracy") -> str:
    """Return `accuracy` or `sample_accuracy` in words, with its interval or its bounds."""
    if summary[figure] is None:
        bounds = interval(summary[f"{figure}_bounds"])
        return f"{INCOMPLETE}  ({why_incomplete(summary, figure)}; could be {bounds})"
    ranges = f"95% question interval {interval(summary[f'{figure}_interval'])}"
    if figure == "sample_accuracy" and (rerun := rerun_text(summary)):
        ranges += f"; {rerun}"
    return f"{percent(summary[figure])}  ({ranges})"


def rerun_text(summary: Mapping[str, Any]) -> str | None:
    """Return the rerun range of sample accuracy, as in "rerun ±1.6", if the run can tell it."""
    error = summary.get("sample_accuracy_rerun_error")
    return None if error is None else f"rerun {plus_minus(rerun_range(error))}"


def has_gold(summary: Mapping[str, Any]) -> bool:
    """Whether the run has something to be graded by, even if it got no verdict."""
    return bool(summary["graded"]) or is_incomplete(summary)


def agreement_of(summary: Mapping[str, Any]) -> float | None:
    """Return the mean agreement, corrected where a stopping rule would inflate it."""
    corrected: float | None = summary.get("corrected_agreement")
    return summary.get("agreement") if corrected is None else corrected


def needs_retry(summary: Mapping[str, Any]) -> bool:
    """Whether a question, a verdict or a score that the vote reads is missing: exit status 3."""
    own_method = summary.get("methods", {}).get(summary.get("method"), {})
    lacking = ("failed", "undecided", "ungraded", "ungraded_samples")
    return any(map(summary.get, lacking)) or bool(own_method.get("failed_samples"))


def can_improve(folder: Folder, summary: Mapping[str, Any]) -> bool:
    """Whether running again might fill in a question, a verdict or a score that is missing."""
    scores = summary.get("scores", {}).values()
    if any(score["failed"] or score["unreadable"] for score in scores):
        return True
    failed = retryable_failures(folder) if summary["failed"] else 0
    return needs_retry({**summary, "failed": failed})


def scores_of(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's scores as a list of runs shows them."""
    used = summary.get("tokens", {}).get("used")
    return {key: summary.get(key) for key in _LISTED_SCORES} | {
        "tokens_used": used,
        "ungraded": summary.get("ungraded"),
        "incomplete": is_incomplete(summary),
        "marks": marks(summary),
    }


def has_gaps(run: RunFolder) -> bool:
    """Whether so much of a run failed or is ungraded that it cannot vouch for the model."""
    summary = run.summary
    if summary.get("sample_accuracy_bounds") and summary["sample_accuracy"] is None:
        return True
    failed = min(retryable_failures(run.folder), summary["failed"]) if summary["failed"] else 0
    return is_incomplete(summary) or failed > MOST_UNGRADED * summary["questions"]
