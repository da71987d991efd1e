"""What is compared between two runs, question by question.

Only the samples drawn before a stopping rule could first fire are counted, as in the summary's
sample accuracy, so the rule biases nothing. A question or sample with no verdict is left out.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...formatting import count, percent
from ...sample import TRUNCATED
from ...store.contents.questions import sample_caps
from ...store.run_folder import RunFolder, result_groups
from ...store.storage.parquet import DamagedFileError, read_table
from ...voting.stopping import Stopper
from .paired import LEVEL, Change, mean_change, vote_change


class Metric(NamedTuple):
    label: str
    better: int
    """The sign of a change for the better. It is 0 where neither direction is better."""
    is_share: bool = True

    def value(self, value: float) -> str:
        return percent(value) if self.is_share else count(value)

    def change(self, difference: float) -> str:
        """Format a difference in its unit. Only 0 is written as 0, or an interval would mislead."""
        if not (size := 100 * difference if self.is_share else difference):
            return "0.0"
        digits = 0 if abs(size) >= 100 and not self.is_share else 1
        while not round(size, digits):
            digits += 1
        return f"{size:+,.{digits}f}"

    @property
    def unit(self) -> str:
        return "points" if self.is_share else "tokens"


METRICS = {
    "accuracy": Metric("Vote accuracy", 1),
    "sample_accuracy": Metric("Sample accuracy", 1),
    "truncated_rate": Metric("Truncated share", -1),
    "unparsed_rate": Metric("Unparsed share", -1),
    "length": Metric("Sample length", 0, is_share=False),
}
GRADED = ("accuracy", "sample_accuracy")
Metrics = dict[str, Change | None]
"""None where no question has the metric in both runs."""


def measure(
    a: RunFolder, b: RunFolder, rows: NDArray[np.int64], same_gold: NDArray[np.bool_] | None = None
) -> Metrics:
    """Measure the changes over paired rows. Pairs without `same_gold` count in no accuracy."""
    graded = rows if same_gold is None else rows[same_gold]
    values_a, values_b = _read_values(a), _read_values(b)
    metrics: Metrics = {}
    for name, metric in METRICS.items():
        rows_a, rows_b = (graded if name in GRADED else rows).T
        x, y = values_a[name][rows_a], values_b[name][rows_b]
        if name == "accuracy":
            known = ~np.isnan(x + y)
            metrics[name] = vote_change(x[known] == 1, y[known] == 1)
        else:
            metrics[name] = mean_change(x, y, metric.is_share)
    return metrics


def _read_values(run: RunFolder) -> dict[str, NDArray[np.float32]]:
    """Read vote accuracy by question, and the other metrics by sample. NaN means unknown."""
    counted = unbiased_counts(run)
    shape = len(counted), counted.max(initial=1)
    values = {name: np.full(shape, np.nan, np.float32) for name in METRICS if name != "accuracy"}

    def put(name: str, row: NDArray[Any], index: NDArray[Any], column: pa.ChunkedArray) -> None:
        keep = row < len(counted)
        keep[keep] = index[keep] < counted[row[keep]]
        values[name][row[keep], index[keep]] = _floats(column)[keep]

    values["accuracy"] = np.full(len(counted), np.nan, np.float32)
    for results in result_groups(run, ["row", "answers", "correct", "samples_correct"]):
        rows, answers, grades = (
            results["row"].to_numpy(),
            results["answers"],
            results["samples_correct"],
        )
        put("unparsed_rate", *_positions(rows, answers), pc.list_flatten(answers).is_null())
        put("sample_accuracy", *_positions(rows, grades), pc.list_flatten(grades))
        values["accuracy"][rows] = _floats(results["correct"])
    values["sample_accuracy"][counted == 0, 0] = values["accuracy"][counted == 0]
    for samples in _endings(run):
        keys = samples["row"].to_numpy(), samples["sample_index"].to_numpy()
        put("truncated_rate", *keys, pc.is_in(samples["ended_by"], pa.array(TRUNCATED)))
        put("length", *keys, samples["generated_tokens"])
    return values


def unbiased_counts(run: RunFolder) -> NDArray[Any]:
    """Count, for each question, the samples drawn before a stopping rule could first fire."""
    if run.manifest.source == "ensemble":
        return np.asarray(run.questions(["ballots_unbiased"])[0].to_numpy())
    used, rule = run.results(["num_samples"])[0].to_numpy(), run.job.stopping
    if rule.rule == "none":
        return np.asarray(used)
    caps = [cap for part in run.manifest.parts for cap in sample_caps(run, part)]
    needed = {cap: Stopper(rule, cap).needed for cap in set(caps)}
    return np.asarray(np.minimum(used, [needed[cap] for cap in caps]))


def _endings(run: RunFolder) -> Iterator[pa.Table]:
    """Read how samples ended. A run that was kept without its samples still compares."""
    columns = ["row", "sample_index", "ended_by", "generated_tokens"]
    for name in run.folder.files("samples", ".parquet"):
        with suppress(DamagedFileError):
            yield read_table(run.folder, name, columns)


def _positions(rows: NDArray[Any], lists: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each item's row, and its place in that row's list."""
    owner = pc.list_parent_indices(lists).to_numpy()
    return rows[owner], np.arange(len(owner)) - owner.searchsorted(owner)


def _floats(column: pa.ChunkedArray) -> NDArray[np.float32]:
    return np.asarray(column.cast(pa.float32(), safe=False).to_numpy())


def notes(a: RunFolder, b: RunFolder, metrics: Metrics, pairs: int) -> Iterator[str]:
    """Say what a reader needs to know of how the metrics were measured."""
    for side, run in (("A", a), ("B", b)):
        if run.job.stopping.rule != "none":
            yield (
                f"{side} stopped early, so only the samples that a question draws before its rule "
                "can fire are counted. Later ones would bias these figures."
            )
    if a.job.sampling.n != b.job.sampling.n:
        yield "sampling.n differs. A change is significant only if equally many samples show it."
    answered, ended = (
        change["questions"] if (change := metrics[name]) else 0
        for name in ("unparsed_rate", "truncated_rate")
    )
    if answered < pairs:
        yield (
            f"{pairs - answered:,} of {pairs:,} questions failed in one run or both, and are left "
            "out of the truncated and unparsed shares and of length."
        )
    if ended < answered:
        yield (
            f"The samples of {answered - ended:,} of {pairs:,} questions are missing or damaged, "
            "so their truncation and length are unknown."
        )
    if any(run.manifest.is_recorded and not run.summary.get("truncated_rate") for run in (a, b)):
        yield "A recorded sample counts as truncated only if its file says so."
    if any(run.summary.get("tokens", {}).get("estimated") for run in (a, b)):
        yield "Some recorded samples have no token count. Theirs is estimated from their text."


def p_text(p_value: float) -> str:
    """Write a p-value, with enough digits to show on which side of `LEVEL` it lies."""
    if p_value < 1e-9:
        return "p < 1e-09"
    digits = 2
    while p_value != LEVEL == float(f"{p_value:.{digits}g}"):
        digits += 1
    return f"p = {p_value:.{digits}g}"


def describe_change(name: str, change: Change) -> str:
    metric = METRICS[name]
    return (
        f"{metric.label} {'rose' if change['difference'] > 0 else 'fell'} from "
        f"{metric.value(change['a'])} to {metric.value(change['b'])} "
        f"({metric.change(change['difference'])} {metric.unit}, {p_text(change['p_value'])})"
    )
