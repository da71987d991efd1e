"""What each stopping rule would have saved on samples that are already drawn."""

import logging
from collections.abc import Sequence
from typing import Any, get_args

from ...jobs.errors import InputError
from ...jobs.formatting import percent
from ...jobs.spec.sections.stopping import PLAIN_RULES, RuleName
from ...jobs.terminal import print_table
from ...jobs.voting import simulation
from ...jobs.voting.recommendation import recommend
from .source import open_source

log = logging.getLogger(__name__)

_SETTINGS = {"window": "window", "beta": "threshold", "certified": "delta", "auto": "effort"}


def savings(
    source: str, overrides: Sequence[str], orderings: int | None, max_loss: float | None
) -> dict[str, Any]:
    with open_source(source, overrides) as samples:
        if samples.most_samples < 2:
            raise InputError(
                "No question has more than one sample, so there is nothing to stop. "
                "Simulate a run with a larger sampling.n."
            )
        stopping, seed = samples.job.stopping, samples.job.sampling.seed or 0
        specs = {rule: stopping.model_copy(update={"rule": rule}) for rule in get_args(RuleName)}
        votes = {rule: samples.job.vote for rule in specs if rule not in PLAIN_RULES}
        recordings = samples.recordings() if max_loss is None else list(samples.recordings())
        orderings = orderings or simulation.default_orderings(samples.questions)
        result = simulation.simulate(
            recordings, specs, samples.cap, orderings, seed, votes, samples.voting
        )
    given = stopping.model_dump(include={"horizon", "evidence"}, exclude_defaults=True)
    for rule, outcome in result["rules"].items():
        key = _SETTINGS.get(rule)
        outcome["settings"] = {key: getattr(stopping, key)} if key else {}
        outcome["settings"] |= given if rule == "auto" else {}
        outcome["method"] = votes[rule].method if rule in votes else "majority"
    result["notes"] = samples.notes()
    for note in result["notes"]:
        log.info(note)
    if max_loss is not None:
        half = -(-orderings // 2)
        found = recommend(list(recordings), max_loss, samples.cap, half, seed, samples.voting)
        result["recommendation"], result["advice"] = found
    return result


def print_savings(result: dict[str, Any]) -> None:
    graded = result["accuracy"] is not None
    score = (
        f"scores {percent(result['accuracy'])}" if graded else "has no gold to be scored against"
    )
    print(", ".join(f"{key} {result[key]:,}" for key in ("questions", "cap", "orderings")))
    method = result["method"]
    by = "" if method == "majority" else f", by {method},"
    print(f"The full vote{by} spends {result['tokens']:,.0f} tokens and {score}.\n")
    print_table(
        _row(rule, each, method) for rule, each in result["rules"].items() if rule != "none"
    )
    if graded:
        print("\nAccuracy is in points against the full vote, ± a standard error over questions.")
    if advice := result.get("advice"):
        print(f"\n{advice}")


def _row(rule: str, outcome: dict[str, Any], method: str) -> dict[str, str]:
    settings = [
        f"{k}={to if isinstance(to, str) else f'{to:g}'}" for k, to in outcome["settings"].items()
    ]
    if outcome["method"] != method:
        settings.append(f"vote={outcome['method']}")
    row = {
        "rule": " ".join([rule, *settings]),
        "fewer tokens": f"{outcome['tokens_saved']:.2f}×",
        "samples": f"{outcome['mean_samples']:.1f}",
        "changed": percent(outcome["answers_changed"]),
    }
    if (delta := outcome["accuracy_delta"]) is not None:
        error, fixed = outcome["accuracy_delta_error"], outcome["fixed"]
        row["accuracy"] = f"{delta:+z.2f}" + ("" if error is None else f" ±{error:.2f}")
        row["fixed n, same cost"] = f"{fixed['accuracy_delta']:+z.2f} (n={fixed['n']:.1f})"
    return row
