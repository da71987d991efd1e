"""Old run folders, brought up to date as they are read. No other module knows their formats.

Nothing here writes to a folder. Each function takes what was stored, and returns what today's
release would have stored.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..spec import Job
from ..spec.labels import Labels, benchmark_of
from ..spec.sections.stopping import StoppingSpec
from .schemas import QUESTIONS, RESULTS, kept_names
from .verdicts import CHOICE, GRADER, SIMILARITY, TESTS, is_too_wide, pass_rate

Json = dict[str, Any]

VERDICTS = ["correct", "samples_correct"]
BEHIND_VERDICTS = ["error", "sample_index", "tally", "samples_scores"]
"""The further columns of `results/` that `verdicts` reads."""
_ADDED_COLUMNS = ("other_golds", "row_json", "prompt_images", "prompt_fault")
_TAKEN_SINCE = ("data.pass_rate", "data.field_agreement", "data.composite", "data.inserted")
_SCORES = ("accuracy", "interval", "gain")
"""How the keys of scores end."""
_EMPTIED = ("maj_at_k", "pass_at_k", "auroc", "auroc_interval")
_OF_SAMPLES = ("sample_accuracy", "sample_accuracy_interval", "maj_at_k", "pass_at_k")
_WARNING = (
    "An earlier release counted missing verdicts or scores in these results. `manyvote vote` on "
    "this folder works them out again."
)


def manifest(stored: Json) -> Json:
    """Fill in the keys that an old `run.json` lacks."""
    job = Job.model_validate(stored["job"])
    source = "ensemble" if stored.get("members") else "recorded" if job.is_recorded else "drawn"
    derived = {
        "job": job,
        "source": stored.get("source", source),
        "kept": stored.get("kept", kept_names(job.data.keep)),
        "answers": stored.get("answers")
        or {"kind": stored["kind"], "kind_was_set": job.answers.kind != "auto"},
    }
    return stored | derived


def listed_labels(cell: Json, job: Job | None) -> Labels | None:
    """Return the labels in a sweep's listing of a cell. An old listing has few of them, or none."""
    axes = cell.get("axes", {})
    if "row_keys" in cell:
        return Labels(benchmark=cell["benchmark"], axes=axes, row_keys=cell["row_keys"])
    if not (job and cell.keys() & {"benchmark", "axes"}):
        return None
    return Labels(benchmark=benchmark_of(job, cell.get("benchmark"), axes), axes=axes)


def questions(table: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    """Add, as nulls, the wanted columns that an old `questions/` lacks."""
    for name in _ADDED_COLUMNS:
        if (columns is None or name in columns) and name not in table.column_names:
            field = QUESTIONS.field(name)
            table = table.append_column(field, pa.nulls(len(table), field.type))
    return (
        table.select([name for name in columns if name in table.column_names]) if columns else table
    )


def with_kept_names(
    read: Callable[[list[str] | None], pa.Table], columns: Sequence[str] | None, kept: Sequence[str]
) -> pa.Table:
    """Read a table. An old one may keep a user's column under a name that manyvote now takes."""
    old = {name: name[5:] for name in kept if name.casefold() in _TAKEN_SINCE}
    table = read(None if columns is None else [*dict.fromkeys([*columns, *old, *old.values()])])
    renamed = {was: now for now, was in old.items() if now not in table.column_names}
    return table.rename_columns([renamed.get(name, name) for name in table.column_names])


def with_pass_rate(results: pa.Table) -> pa.Table:
    """Add the column that old results lack, if they have been read with their samples' grades."""
    names = results.column_names
    if "pass_rate" in names or "samples_correct" not in names:
        return results
    rates = pa.array(map(pass_rate, results["samples_correct"].to_pylist()), pa.float64())
    return results.add_column(names.index("samples_correct") + 1, RESULTS.field("pass_rate"), rates)


def failure_code(message: str) -> str:
    """Return the code of a failure that an old `errors/` holds only in words."""
    if message == "It has no recorded sample.":
        return "not_recorded"
    if "which leaves no room in the model's context" in message:
        return "too_long"
    return "crashed" if message.startswith("It stopped the engine each time") else "refused"


def rule(stored: str) -> str:
    """Spell a stored stopping rule with every key that a rule has today."""
    cap, _, stopping = stored.partition(" ")
    with suppress(ValueError):
        return f"{cap} {StoppingSpec.model_validate_json(stopping).model_dump_json()}"
    return stored


class FooterStops:
    """What an old run kept in the footers of `samples/`, and a new one keeps in `stops.json`."""

    def __init__(self) -> None:
        self.aborted_tokens = 0
        self._settled: dict[str, list[NDArray[np.int32]]] = defaultdict(list)

    def add(self, footer: Json) -> None:
        if "rule" in footer:
            self._settled[rule(footer["rule"])].append(np.array(footer["settled"], np.int32))
            self.aborted_tokens += footer["aborted_tokens"]

    def settled_rows(self, current_rule: str) -> NDArray[np.int32]:
        return np.concatenate([np.empty(0, np.int32), *self._settled.get(current_rule, [])])


def has_old_verdicts(stored_summary: Json) -> bool:
    """Whether the run's results count a missing verdict as wrong."""
    return "incomplete" not in stored_summary


def verdicts(results: pa.Table, job: Job) -> pa.Table:
    """Return old results with null in the place of every verdict that is missing."""
    needed = [name for name in (*VERDICTS, *BEHIND_VERDICTS) if name in results.column_names]
    rows = [_verdicts(row, job) for row in results.select(needed).to_pylist()]
    for name in VERDICTS:
        column = pa.array([row[name] for row in rows], results.field(name).type)
        results = results.set_column(results.column_names.index(name), name, column)
    return results


def _verdicts(result: Json, job: Job) -> Json:
    may_pass = result["error"] and failure_code(result["error"]) in ("crashed", "refused")
    if may_pass or (job.answers.kind == "free" and not job.answers.grader):
        return dict.fromkeys(VERDICTS)
    if not (result["samples_correct"] and result.get("samples_scores")):
        return result
    grades = [
        None if any(s["name"] in (GRADER, TESTS) and s["value"] is None for s in own) else grade
        for grade, own in zip(result["samples_correct"], result["samples_scores"], strict=True)
    ]
    is_ungraded = result["sample_index"] is not None and grades[result["sample_index"]] is None
    is_missing = is_ungraded or _fell_back_to_majority(result, job)
    return {"correct": None if is_missing else result["correct"], "samples_correct": grades}


def _fell_back_to_majority(result: Json, job: Job) -> bool:
    """Whether the vote had answers to choose from, and no score to choose by."""
    name = {
        "score": job.vote_score,
        "best_of_n": job.best_score,
        "similarity": SIMILARITY,
        "judge": CHOICE,
    }.get(job.vote.method)
    values = (s["value"] for own in result["samples_scores"] for s in own if s["name"] == name)
    return bool(name) and len(result["tally"]) > 1 and all(value is None for value in values)


def summary(stored: Json, retryable_failures: int) -> Json:
    """Return an old summary without the scores that missing verdicts are known to make wrong."""
    if not stored.get("graded"):
        return stored
    scores = stored.get("scores", {})
    if stored["kind"] == "free" and GRADER not in scores:
        return _without_scores(stored) | {"graded": 0}
    lacking = {name: score["failed"] + score["unreadable"] for name, score in scores.items()}
    # The summary counts samples, not questions, so each is taken to have decided a question.
    counted_wrong = lacking.pop(GRADER, 0) + lacking.pop(TESTS, 0)
    counted_wrong += retryable_failures
    methods, own_bounds = dict(stored["methods"]), None
    for name, method in stored["methods"].items():
        fell_back = method["unscored_samples"] if any(lacking.values()) else 0
        low = method["accuracy"] - fell_back / stored["graded"]
        high = method["accuracy"] + (fell_back + counted_wrong) / stored["graded"]
        if is_too_wide(bounds := [max(low, 0.0), min(high, 1.0)]):
            methods[name] = _without_scores(method)
            own_bounds = bounds if name == stored["method"] else own_bounds
    if not own_bounds:
        return stored | {"methods": methods}
    withheld = _without_scores(stored) | {
        "incomplete": True,
        "accuracy_bounds": own_bounds,
        "methods": methods,
        "warnings": [*stored["warnings"], _WARNING],
    }
    single = stored["sample_accuracy"]
    if is_too_wide(bounds := [single, min(single + counted_wrong / stored["graded"], 1.0)]):
        return withheld | {"sample_accuracy_bounds": bounds}
    return withheld | {key: stored[key] for key in _OF_SAMPLES if key in stored}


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
