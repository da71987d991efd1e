"""The regression gate: has a run got worse by more than chance explains?

Every metric is tested and reported. Only those in `gate.metrics` can trip the gate, and they share
`alpha`. A run is tested against a baseline, and against an anchor to catch small falls that add up.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from ...spec.keys.section import Section
from ...store.run_folder import RunFolder
from ...store.storage.folder import Folder
from ..marks import INCOMPLETE, has_gaps, marks
from .metrics import GRADED, METRICS, Metrics, describe_change, measure, p_text
from .paired import Change
from .pairing import Pairs, pair_rows, read_results
from .runs import TEST, PairCounts

GATE_FILE = "gate.json"
Gated = Literal["accuracy", "sample_accuracy", "truncated_rate", "unparsed_rate"]


class GateSpec(Section):
    """When a scheduled run counts as a regression."""

    baseline: str | None = None
    """A finished run or sweep to compare with. Default: both the last run that passed, and the
    first run or the last one that you accepted."""
    metrics: list[Gated] = Field(default=["accuracy", "sample_accuracy"])
    """Which can trip the gate: a fall in an accuracy, or a rise in a rate."""
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The most false alarms a tick may have, as a share. All of its tests split it."""
    min_drop: float = Field(default=0, ge=0, lt=1)
    """Ignore a smaller change for the worse, however significant: 0.01 is one point."""
    webhook: str | None = None
    """A URL to POST to when the gate trips, or `$NAME` of a variable that holds it."""

    @field_validator("metrics")
    @classmethod
    def _each_once(cls, metrics: list[Gated]) -> list[Gated]:
        if not metrics:
            raise ValueError("gate.metrics is empty. Name one, or leave it out for the default.")
        return list(dict.fromkeys(metrics))

    @property
    def needs_gold(self) -> bool:
        return any(name in GRADED for name in self.metrics)


def verdict_of(outcome: Mapping[str, Any]) -> str:
    if outcome["tripped"]:
        return "tripped"
    return INCOMPLETE if outcome.get("incomplete") else "passed"


def gate_verdict(folder: Folder) -> str | None:
    """Return "passed", "tripped" or "incomplete"; None for a run that was not gated."""
    return verdict_of(folder.read_json(GATE_FILE)) if folder.exists(GATE_FILE) else None


def is_worse(metric: str, change: Change | None, alpha: float, min_drop: float = 0) -> bool:
    # The two-sided p-value is the one `compare` prints. It also leaves half of alpha spare,
    # which a "last good" baseline needs: lucky runs stay the baseline for longer.
    if change is None:
        return False
    drop = -METRICS[metric].better * change["difference"]
    return drop > 0 and drop >= min_drop and change["p_value"] <= alpha


def check_regression(
    baseline: RunFolder,
    run: RunFolder,
    gate: GateSpec,
    cells: int = 1,
    anchor: RunFolder | None = None,
) -> dict[str, Any] | None:
    """Return the outcome, or None if the run has no gaps and no gated metric can be compared."""
    alpha = gate.alpha / cells / len(gate.metrics) / (2 if anchor else 1)
    outcome, incomplete = _against(baseline, run, gate, alpha), has_gaps(run)
    if not (incomplete or any(outcome["metrics"][name] for name in gate.metrics)):
        return None
    drift = anchor and _against(anchor, run, gate, alpha)
    for name in gate.metrics:
        if drift and name in drift["worse"] and name not in outcome["worse"]:
            outcome["worse"].append(name)
            outcome["notes"].append(
                f"{describe_change(name, drift['metrics'][name])} since the anchor, "
                f"{drift['baseline']}. That tripped the gate."
            )
    return {
        "tripped": any(name in gate.metrics for name in outcome["worse"]),
        "incomplete": incomplete,
        "marks": marks(run.summary),
        **outcome,
        "anchor": drift and {"run": drift["baseline"], "metrics": drift["metrics"]},
    }


def _against(baseline: RunFolder, run: RunFolder, gate: GateSpec, alpha: float) -> dict[str, Any]:
    """Compare a run with a baseline, so that changed data is not taken for a worse model.

    A question whose text changed is left out. One whose gold changed counts in no accuracy.
    """
    a, b = read_results(baseline), read_results(run)
    rows = pair_rows(a, b, baseline.manifest.answer_format).rows
    rows = rows[a.contents[rows[:, 0]] == b.contents[rows[:, 1]]]
    counts = PairCounts()
    for x, y in Pairs(a, b, rows):
        counts.add(x, y, is_comparable=x.gold == y.gold)
    metrics = measure(baseline, run, rows, a.golds[rows[:, 0]] == b.golds[rows[:, 1]])
    worse = [name for name in metrics if is_worse(name, metrics[name], alpha, gate.min_drop)]
    outcomes = counts.outcomes
    accuracy: Mapping[str, Any] = metrics["accuracy"] or {}
    return {
        "run": str(run.folder),
        "baseline": str(baseline.folder),
        "questions": outcomes.total(),
        "gained": outcomes[False, True],
        "lost": outcomes[True, False],
        **{key: accuracy.get(key) for key in TEST},
        "alpha": alpha,
        "gated": gate.metrics,
        "worse": worse,
        "metrics": metrics,
        "notes": [
            *_notes(gate, metrics, worse, len(rows)),
            *counts.left_out(("the baseline", "this run")),
        ],
    }


def _notes(gate: GateSpec, metrics: Metrics, worse: list[str], pairs: int) -> Iterator[str]:
    for name, change in metrics.items():
        gated = name in gate.metrics
        if change and name in worse:
            effect = (
                "tripped the gate" if gated else f"trips nothing: {name} is not in gate.metrics"
            )
            yield f"{describe_change(name, change)}. That {effect}."
        if gated and not change:
            yield f"{name} was not checked: no question has it in both runs."
        elif gated and change and change["questions"] < pairs and name not in GRADED:
            yield (
                f"{name} was checked on {change['questions']:,} of {pairs:,} questions: the rest "
                "failed, or their samples cannot be read."
            )


def describe(outcome: dict[str, Any]) -> str:
    changes = [
        f"{METRICS[name].label.lower()} {METRICS[name].change(change['difference'])} points "
        f"({p_text(change['p_value'])})"
        for name in outcome["gated"]
        if (change := outcome["metrics"][name])
    ]
    if outcome["questions"]:
        changes.append(
            "{lost} lost and {gained} gained of {questions} questions".format_map(outcome)
        )
    marked = f" ({', '.join(outcome['marks'])})" if outcome["marks"] else ""
    verdict = (
        f"Gate {verdict_of(outcome)}: {outcome['run']}{marked} against {outcome['baseline']}: "
        f"{', '.join(changes) or 'nothing could be compared'}."
    )
    return " ".join([verdict, *outcome["notes"]])
