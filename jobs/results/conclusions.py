"""What a run's figures say, in sentences. A difference is claimed only where its interval allows.

Each function takes `Run.summary`.
"""

from collections.abc import Mapping
from typing import Any

from ..formatting import counted, interval, percent, points
from .statistics.rerun import ONE_POINT, rerun_range, samples_for_range

Summary = Mapping[str, Any]
TWO_RANGES = (
    "The question interval is what other questions of this kind might score. The rerun range is "
    "how far new samples of these same questions might move sample accuracy."
)


def member_name(member: Summary) -> str:
    return str(member.get("name", member["run"]))


def ensemble_verdict(s: Summary) -> tuple[str, str] | None:
    """Say whether an ensemble beat its best member, and on what grounds.

    The best member is known only afterwards, so a win must be clear against every member.
    """
    members = s.get("members")
    if not members or any(member["gain"] is None for member in members):
        return None
    best = min(members, key=lambda member: (member["gain"], member["gain_interval"][0]))
    scores = f"({percent(best['accuracy'])}): it scored {percent(s['accuracy'])}"
    if all(member["gain_interval"][0] > 0 for member in members):
        verdict = "Combining beat the best member"
    elif best["gain_interval"][1] < 0:
        verdict = "Combining did worse than the best member"
    elif best["gain"] > 0:
        verdict = "Combining did not clearly beat the best member"
    else:
        verdict = "Combining did not beat the best member"
    grounds = (
        f"The combined vote minus the vote of {member_name(best)} is {points(best['gain'])} points "
        f"(95% question interval {interval(best['gain_interval'], '+')}), "
        f"paired over {counted(s['graded'], 'question')}."
    )
    return f"{verdict} {scores}.", grounds


def enough_for_the_vote(s: Summary) -> str | None:
    """Say how many samples bring maj@k within a point of its best, if the run can show that."""
    curve = {point["k"]: point["accuracy"] for point in s["maj_at_k"]}
    # A curve omits each k at which it is incomplete, and k=1 is the first that it omits.
    if len(curve) < 2 or 1 not in curve or s["estimates"]["note"] or not any(curve.values()):
        return None
    most, best = max(curve), max(curve.values())
    enough = min(k for k, accuracy in curve.items() if best - accuracy <= ONE_POINT)
    # A curve must stay flat while k doubles. Two samples can only agree or tie, so it takes three.
    if enough * 2 <= most and most > 2:
        are = "One sample is" if enough == 1 else f"{enough:,} samples are"
        return f"{are} enough for the vote here: going on to {most:,} adds at most a point."
    half = max(k for k in curve if k * 2 <= most)
    if best - curve[half] <= ONE_POINT:
        return "Two samples can only agree or tie. Draw more to see how many the vote needs."
    return (
        f"More samples may still help the vote: it gains {100 * (best - curve[half]):.1f} points "
        f"between {half:,} and {most:,}."
    )


def enough_for_a_rerun(s: Summary) -> str | None:
    """Say how many samples bring the rerun range of sample accuracy to ±1 point."""
    if not (error := s.get("sample_accuracy_rerun_error")):
        return None
    is_stopped = s["estimates"]["note"] and s["pass_at_k"]
    counted_samples = s["pass_at_k"][-1]["k"] if is_stopped else s["stopping"]["mean_samples"]
    if round(rerun_range(error), 3) <= ONE_POINT:
        return "The rerun range of sample accuracy is already within ±1 point."
    needed = samples_for_range(error, counted_samples, ONE_POINT)
    condition = ", with no stopping rule" if is_stopped else ""
    return (
        "To bring the rerun range of sample accuracy to ±1 point takes about "
        f"{needed:,} samples per question{condition}."
    )
