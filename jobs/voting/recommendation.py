"""The cheapest stopping settings that lose no more than a user allows, from a pilot's samples.

They are chosen on one half of the questions and scored on the other, since the best of many
settings looks better than it is on the questions that picked it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, get_args

import numpy as np

from ..spec.sections.stopping import Evidence, StoppingSpec
from ..spec.sections.vote import VoteSpec
from .ballots import evidence_aurocs
from .simulation import MAJORITY, Recording, Voting, simulate

FEWEST_QUESTIONS = 40
_Z = 1.645  # one-sided, at a 5% significance level
_UNSEEN_LOSS = 25
"""In points. Counting one unseen question with this loss keeps an easy pilot from looking safe."""
_EFFORTS_AND_HORIZONS = [(4, None), (2, None), (1, None), *((1, h) for h in (32, 24, 16, 12, 8))]

Json = dict[str, Any]


def recommend(
    recordings: Sequence[Recording],
    max_loss: float,
    cap: int,
    orderings: int,
    seed: int,
    own: Voting = MAJORITY,
) -> tuple[Json | None, str]:
    """Return the settings that can be vouched for, if any, with their figures and a sentence."""
    graded = [recording for recording in recordings if recording.right is not None]
    if len(graded) < FEWEST_QUESTIONS:
        return None, (
            f"The pilot is too small to recommend settings: it has {len(graded):,} questions with "
            f"a gold, and needs at least {FEWEST_QUESTIONS}."
        )
    order = np.random.default_rng(seed % 2**64).permutation(len(graded))
    choosing, scoring = ([graded[i] for i in order[half::2]] for half in (0, 1))

    def tried(questions: list[Recording], settings: dict[str, Json]) -> dict[str, Json]:
        specs = {name: StoppingSpec(**each["stopping"]) for name, each in settings.items()}
        votes = {name: VoteSpec(**each["vote"]) for name, each in settings.items()}
        return dict(simulate(questions, specs, cap, orderings, seed, votes, own)["rules"])

    def margin(outcome: Json) -> float:
        return _Z * math.hypot(outcome["accuracy_delta_error"], _UNSEEN_LOSS / len(choosing))

    candidates = _candidates(_best_evidence(choosing), own.spec.method)
    outcomes = tried(choosing, candidates)
    safe = [name for name, o in outcomes.items() if o["accuracy_delta"] - margin(o) >= -max_loss]
    if not safe:
        least = min(margin(outcome) - outcome["accuracy_delta"] for outcome in outcomes.values())
        advice = ", or use stopping.rule=decided, which loses nothing"
        return None, (
            f"The pilot is too small to vouch for a loss of at most {max_loss:g} points: its "
            f"{len(graded):,} questions can vouch for {least:.2f} at best. "
            f"Add questions{advice if own.spec.method == 'majority' else ''}."
        )
    name = max(safe, key=lambda name: outcomes[name]["tokens_saved"])
    found = tried(scoring, {name: candidates[name]})[name]
    delta, error = found["accuracy_delta"], found["accuracy_delta_error"]
    figures = f"{found['tokens_saved']:.1f}× fewer tokens and {delta:+z.2f} ±{error:.2f} points"
    basis = (
        f"Chosen on {len(choosing):,} questions, it gave {figures} on the other {len(scoring):,}"
    )
    if delta < -max_loss:
        return None, f"The pilot is too small to settle it: {name} did not hold up. {basis}."
    keys = ("tokens_saved", "accuracy_delta", "accuracy_delta_error")
    recommendation = {
        "overrides": name.split(),
        "settings": candidates[name],
        **{key: found[key] for key in keys},
        "chosen_on": len(choosing),
        "scored_on": len(scoring),
    }
    return recommendation, f"Recommended: {name}\n{basis}."


def _best_evidence(recordings: Sequence[Recording]) -> str:
    aurocs: dict[str, list[float]] = defaultdict(list)
    for recording in recordings:
        right = recording.right or ()
        found = evidence_aurocs(
            recording.ballots, [b.answer_class in right for b in recording.ballots]
        )
        for evidence, value in found.items():
            if evidence in get_args(Evidence):
                aurocs[evidence].append(value)
    return max(aurocs, key=lambda evidence: fmean(aurocs[evidence]), default="length")


def _candidates(best: str, own_method: str) -> dict[str, Json]:
    """Return the settings to try, keyed by their overrides."""
    pairs = [("length", "majority"), ("length", "length"), (best, "majority"), (best, best)]
    pairs += [("length", own_method), (best, own_method)]
    settings: list[tuple[Json, str]] = [({"rule": "certified"}, "majority")]
    settings += (({"rule": "beta"}, method) for method in ("majority", own_method))
    for evidence, method in dict.fromkeys(pairs):
        for effort, horizon in _EFFORTS_AND_HORIZONS:
            auto = {"rule": "auto", "effort": effort, "horizon": horizon, "evidence": evidence}
            settings.append((auto, method))
    candidates = {}
    for stopping, method in settings:
        given = (f"stopping.{key}={to}" for key, to in stopping.items() if to)
        name = " ".join([*given, f"vote.method={method}"])
        candidates[name] = {"stopping": stopping, "vote": {"method": method}}
    return candidates
