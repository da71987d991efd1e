"""A summary from a release that counted a missing verdict as wrong, with those scores withheld."""

from typing import Any

from ..runs.plan import is_lasting
from ..scoring.grading import is_too_wide
from ..scoring.scorer import GRADER, TESTS
from .errors import read_errors
from .folder import Folder

Json = dict[str, Any]

_SCORES = ("accuracy", "interval", "gain")
"""How the keys of scores end."""
_EMPTIED = ("maj_at_k", "pass_at_k", "auroc", "auroc_interval")
_OF_SAMPLES = ("sample_accuracy", "sample_accuracy_interval", "maj_at_k", "pass_at_k")
_WARNING = (
    "An earlier release counted missing verdicts or scores in these results. `manyvote vote` on "
    "this folder works them out again."
)


def with_wrong_scores_withheld(folder: Folder, summary: Json) -> Json:
    """Return the summary itself, unless it is an older one that holds a score known to be wrong."""
    if "incomplete" in summary or not summary.get("graded"):
        return summary
    scores = summary.get("scores", {})
    if summary["kind"] == "free" and GRADER not in scores:
        return _without_scores(summary) | {"graded": 0}
    lacking = {name: score["failed"] + score["unreadable"] for name, score in scores.items()}
    # It counts samples and not questions, so each sample is taken to have decided a question.
    counted_wrong = lacking.pop(GRADER, 0) + lacking.pop(TESTS, 0)
    if summary["failed"]:
        counted_wrong += sum(not is_lasting(error) for error in read_errors(folder).values())
    methods, own_bounds = dict(summary["methods"]), None
    for name, method in summary["methods"].items():
        fell_back = method["unscored_samples"] if any(lacking.values()) else 0
        low = method["accuracy"] - fell_back / summary["graded"]
        high = method["accuracy"] + (fell_back + counted_wrong) / summary["graded"]
        if is_too_wide(bounds := [max(low, 0.0), min(high, 1.0)]):
            methods[name] = _without_scores(method)
            own_bounds = bounds if name == summary["method"] else own_bounds
    if not own_bounds:
        return summary | {"methods": methods}
    withheld = _without_scores(summary) | {
        "incomplete": True,
        "accuracy_bounds": own_bounds,
        "methods": methods,
        "warnings": [*summary["warnings"], _WARNING],
    }
    single = summary["sample_accuracy"]
    if is_too_wide(bounds := [single, min(single + counted_wrong / summary["graded"], 1.0)]):
        return withheld | {"sample_accuracy_bounds": bounds}
    return withheld | {key: summary[key] for key in _OF_SAMPLES if key in summary}


def _without_scores(section: Json) -> Json:
    """Return a copy with every accuracy, at any depth, set to None, and with no curves."""

    def withheld(key: str, value: Any) -> Any:
        if key in _EMPTIED:
            return type(value)()
        if key.endswith(_SCORES):
            return None
        if isinstance(value, list):
            return [withheld(key, item) for item in value]
        return _without_scores(value) if isinstance(value, dict) else value

    return {key: withheld(key, value) for key, value in section.items()}
