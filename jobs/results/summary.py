"""`summary.json`. What the data cannot say is null, never a guess."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from ..data.columns.keep import EVERY_COLUMN
from ..errors import InputError
from ..sample import VOID, Ending
from ..scoring.scorers import scorers_of
from ..spec.sections.stopping import Evidence
from ..spec.sections.vote import Signal
from ..store.index import SampleIndex
from ..store.manifest import Manifest
from ..store.run_folder import RunFolder
from ..store.stops import read_stops
from ..store.verdicts import CHOICE
from ..voting.support import (
    NO_REWARDS,
    REREAD,
    capture_of,
    refusal,
    stored_signal,
    supported_methods,
)
from .diagnosis import cap_warnings, length_cap
from .ensemble.names import member_names
from .marks import marks
from .outcome import EXHAUSTED
from .part import unbiased_sizes
from .statistics.bounds import BoundedMean
from .statistics.means import Mean
from .statistics.stats import AGREEMENT_STEPS, LENGTH_BITS, Means, PartStats

Json = dict[str, Any]

_RARE_ENDINGS = ("repetition", *VOID)
"""These are listed only in a run that has them."""


def summarise(run: RunFolder, stats: Iterable[PartStats], index: SampleIndex) -> Json:
    """Return the run's scores. They do not depend on the order of `stats`."""
    total = PartStats()
    for part in stats:
        total += part
    job, counts, means, seen = run.job, total.counts, total.means, total.symptoms
    if counts["found_by", "function_error"] == seen.samples > 0:
        raise InputError(
            f"answers.function={job.answers.function} failed on every sample, so there is no "
            "score. Mend it, and run the same command again: the samples are stored."
        )
    aborted = index.old_stops.aborted_tokens + read_stops(run.folder).aborted_tokens
    drawn, scorers = total.cost["generated_tokens"] + aborted, scorers_of(run.manifest)
    judged = total.scores.judge_tokens("generated_tokens")
    spent = drawn + judged
    signals = [*get_args(Evidence), *(stored_signal(s.name) for s in scorers if s.name != CHOICE)]
    accuracy, single = means["accuracy"], means["sample_accuracy"]
    own, otherwise = accuracy.shown, means["accuracy_otherwise"].shown
    gain = Mean() if accuracy.is_incomplete or single.is_incomplete else means["vote_gain"].shown
    first, is_stopped = total.unbiased_symptoms, bool(total.tallied("biased_past"))
    # A rule stops where the samples that it likes agree, which hides how well they predict.
    has_auroc = not (is_stopped or single.is_incomplete)
    aurocs = {n: means["auroc", n].shown for n in signals if has_auroc and means["auroc", n].graded}
    pooled = _ratio(counts["unbiased_right"], counts["unbiased_samples"])
    unmarked = job.is_recorded and not (seen.max_tokens or counts["lengths_guessed"])
    cap = length_cap(total.longest, seen.samples) if unmarked else None
    summary = {
        "questions": counts["questions"],
        "graded": accuracy.graded,
        "ungraded": accuracy.ungraded,
        "ungraded_samples": counts["ungraded_samples"],
        "failed": counts["failed"],
        "undecided": counts["undecided"],
        "samples": seen.samples,
        "samples_stored": total.cost["samples"],
        "generated_tokens": spent,
        "kind": run.manifest.kind,
        "method": job.vote.method,
        "n": job.sampling.n,
        "capture": capture_of(job, run.manifest.engine),
        "incomplete": accuracy.is_incomplete,
        "marks": [],
        "accuracy": own.value,
        "accuracy_interval": own.interval,
        "accuracy_bounds": accuracy.bounds,
        "sample_accuracy": single.shown.value,
        "sample_accuracy_interval": single.shown.interval,
        "sample_accuracy_bounds": single.bounds,
        "sample_accuracy_rerun_error": None if single.is_incomplete else total.rerun.value,
        "pooled_sample_accuracy": None if single.is_incomplete else pooled,
        "vote_gain": gain.value,
        "vote_gain_interval": gain.difference_interval,
        "strict_accuracy": (own if job.answers.strict else otherwise).value,
        "lenient_accuracy": (otherwise if job.answers.strict else own).value,
        "agreement": means["agreement"].shown.value,
        "corrected_agreement": means["corrected_agreement"].shown.value if is_stopped else None,
        "tied": counts["tied"],
        "unanswered": counts["unanswered"],
        "unparsed_rate": _ratio(first.unparsed, first.samples),
        "truncated_rate": _ratio(first.truncated, first.samples),
        "forced_rate": _ratio(counts["forced"], first.samples),
        **(_tool_use(total) if job.sampling.tools else {}),
        **(total.fields.summary() if run.manifest.kind == "json" else {}),
        **_methods(run.manifest, total),
        "auroc": {name: mean.value for name, mean in aurocs.items()},
        "auroc_interval": {name: mean.interval for name, mean in aurocs.items()},
        "auroc_questions": means["auroc", "length"].graded if has_auroc else 0,
        **_curves(run.manifest, total),
        "by_agreement": list(_by_agreement(total)) if job.counts_votes else [],
        **_breakdowns(run.manifest, total),
        "lengths": _lengths(total, cap),
        "tokens": {
            "spent": spent,
            "used": counts["tokens_used"],
            "stored": total.cost["generated_tokens"],
            "aborted": aborted,
            "prompt": total.cost["prompt_tokens"],
            "cached_prompt": total.cost["cached_tokens"],
            "judge": judged,
            "judge_prompt": total.scores.judge_tokens("prompt_tokens"),
            "per_question": _ratio(spent, counts["questions"]),
            "estimated": bool(counts["lengths_guessed"]),
        },
        "time": _time(run.manifest, total, drawn),
        "endings": {
            name: getattr(seen, name)
            for name in get_args(Ending)
            if name not in _RARE_ENDINGS or getattr(seen, name)
        },
        "extraction": {"rules": total.tallied("found_by"), "given_up": counts["given_up"]},
        "stopping": {
            "rule": job.stopping.rule,
            "mean_samples": _ratio(seen.samples, seen.questions),
            "stopped_by": total.tallied("stopped_by"),
            "largest_error_bound": total.largest.get("error_bound"),
        },
        "scores": total.scores.summary(scorers),
        "members": list(_members(run.manifest, total)),
        "warnings": [
            *_warnings(run.manifest, total),
            *total.fields.warnings(),
            *cap_warnings(cap, seen.samples),
            *total.scores.warnings(scorers, counts["questions"]),
        ],
    }
    summary["marks"] = marks(summary)
    return summary


def _members(manifest: Manifest, total: PartStats) -> Iterator[Json]:
    names = member_names(manifest.members)
    for number, member in enumerate(manifest.members):
        alone, gain = total.means["member", number], total.means["member_gain", number].shown
        if alone.is_incomplete or total.means["accuracy"].is_incomplete:
            gain = Mean()
        yield {
            "name": names[number],
            **member.model_dump(exclude={"shuffled"}),
            **_score(alone),
            "sample_accuracy": total.means["member_sample", number].shown.value,
            "gain": gain.value,
            "gain_interval": gain.difference_interval,
            "samples": total.counts["member_samples", number],
            "tokens": total.counts["member_tokens", number],
        }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _score(mean: BoundedMean) -> Json:
    """Return a score with its interval, and with `bounds` only if something is ungraded."""
    score = {"accuracy": mean.shown.value, "interval": mean.shown.interval}
    return score | {"bounds": mean.bounds} if mean.bounds else score


def _methods(manifest: Manifest, total: PartStats) -> Json:
    job, counts = manifest.job, total.counts
    methods, lacking = supported_methods(job, manifest.engine)
    voters = total.symptoms.samples - total.symptoms.unparsed
    scores = {}
    for method, signal in methods.items():
        unscored = counts["unscored", method]
        if counts["stale", method]:
            lacking[method] = REREAD
        elif (
            signal in get_args(Signal)
            and unscored == voters
            and (voters or method != job.vote.method)
        ):
            lacking[method] = (
                NO_REWARDS if signal == "rewards" else f"a {signal} score, and no sample has one"
            )
        else:
            undecided = counts["undecided_by", method]
            scores[method] = {
                **_score(total.means["method", method]),
                "changed": _ratio(counts["changed", method], counts["questions"] - undecided),
                "unscored_samples": unscored,
                "failed_samples": counts["failed_scores", method],
                "undecided": undecided,
            }
    if job.vote.method in lacking:
        raise refusal(job, lacking[job.vote.method])
    reasons = {method: f"It needs {lack}." for method, lack in lacking.items()}
    return {"methods": scores, "methods_unavailable": reasons}


def _curves(manifest: Manifest, total: PartStats) -> Json:
    most = int(total.largest.get("unbiased", 0))
    limit = min(total.tallied("biased_past"), default=None)
    # A question uses all its samples for any larger k, so the curve ends where they all have.
    points: dict[int, int] = {}
    if most and total.means["sample_accuracy"].graded:
        for size in unbiased_sizes(manifest):
            if limit is None or min(size, most) <= limit:
                points.setdefault(min(size, most), size)
    names = "maj_at_k", "pass_at_k"
    complete = {
        k: size
        for k, size in points.items()
        if not any(total.means[name, size].is_incomplete for name in names)
    }
    curves = {
        name: [{"k": k, **_score(total.means[name, size])} for k, size in complete.items()]
        for name in names
    }
    if not manifest.job.counts_votes:
        curves["maj_at_k"] = []
    estimates: Json = dict.fromkeys(
        ("sample_accuracy", *curves), "complete" if limit is None else "corrected"
    )
    estimates["note"] = limit and (
        "Stopping early would bias sample accuracy, agreement and the other rates, so they count "
        "only the samples drawn before the stopping rule could first fire. maj@k and pass@k are "
        f"withheld beyond k={max(points, default=limit)}."
    )
    return {**curves, "estimates": estimates}


def _by_agreement(total: PartStats) -> Iterator[Json]:
    kept, accuracy = 0, BoundedMean()
    for step, questions in sorted(total.tallied("agreement").items(), reverse=True):
        kept += questions
        accuracy += total.means["by_agreement", step]
        yield {
            "min_agreement": step / AGREEMENT_STEPS,
            "questions": kept,
            "coverage": kept / total.counts["questions"],
            **_score(accuracy),
        }


def _breakdowns(manifest: Manifest, total: PartStats) -> Json:
    """Break the scores down by kept columns. Among all columns, only by those that form groups."""
    most = total.counts["questions"] / 2 if EVERY_COLUMN in manifest.job.data.keep else math.inf
    shown = {
        column: _breakdown(groups)
        for column, groups in total.groups.items()
        if groups and len(groups) <= most
    }
    return {"breakdown": shown, "breakdown_skipped": [c for c in total.groups if c not in shown]}


def _breakdown(groups: dict[str | None, Means]) -> list[Json]:
    def order(label: str | None) -> tuple[bool, int, str]:
        # Level 2 comes before level 10.
        return label is None, len(label) if label and label.isdigit() else 1000, label or ""

    return [
        {
            "value": label,
            "questions": groups[label]["questions"].graded,
            **_score(groups[label]["accuracy"]),
            "sample_accuracy": groups[label]["sample_accuracy"].shown.value,
            "agreement": groups[label]["agreement"].shown.value,
        }
        for label in sorted(groups, key=order)
    ]


def _lengths(total: PartStats, cap: Json | None) -> Json | None:
    longest, counted = total.longest_length, total.tallied("length")
    if not longest:
        return None
    width = 1 << max(longest.bit_length() - LENGTH_BITS, 0)
    bins = [
        {"from": low, "to": low + width - 1, "samples": 0, "correct": 0, "wrong": 0, "unparsed": 0}
        for low in range(0, longest + 1, width)
    ]
    for (length, outcome), count in counted.items():
        for name in {"samples", outcome} - {"ungraded"}:
            bins[length // width][name] += count
    mean = _ratio(total.counts["unbiased_tokens"], total.unbiased_symptoms.samples)
    return {"mean": mean, "max": longest, "cap": cap, "histogram": bins}


def _tool_use(total: PartStats) -> dict[str, Any]:
    samples = total.cost["samples"]
    return {
        "tool_calls_per_sample": _ratio(total.cost["tool_calls"], samples),
        "tool_use_rate": _ratio(total.cost["samples_with_calls"], samples),
    }


def _time(manifest: Manifest, total: PartStats, spent: int) -> Json:
    cost, continued = total.cost, manifest.continued or manifest.continued_from
    # A continued run holds tokens that another run took the time to draw.
    speed = None if continued else _ratio(spent, manifest.sampling_seconds)
    return {
        "sampling_seconds": manifest.sampling_seconds or None,
        "tokens_per_second": speed,
        "tokens_per_step": _tokens_per_step(manifest),
        **{
            name: _ratio(cost[name] / 1e6, cost[f"{name}_samples"])
            for name in ("queue_seconds", "prefill_seconds", "decode_seconds")
        },
        "decode_seconds_per_token": _ratio(cost["decode_seconds"] / 1e6, cost["decoded_tokens"]),
        "prefix_cache_hit_rate": _ratio(cost["cached_tokens"], cost["cacheable_tokens"]),
    }


def _tokens_per_step(manifest: Manifest) -> float | None:
    """Return the tokens per step, or None if another run drew all samples and may have drafted."""
    tokens, steps = manifest.step_counts
    if steps:
        return tokens / steps
    return None if manifest.engine and manifest.engine.drafts else 1.0


def _warnings(manifest: Manifest, total: PartStats) -> Iterator[str]:
    job, counts, facts = manifest.job, total.counts, manifest.engine
    of_all = f"of {counts['questions']:,} questions"
    yield from manifest.warnings
    yield from facts.warnings if facts else ()
    if facts and facts.capture == "synthetic":
        yield "The logits are synthetic: they load the storage path and say nothing of a model."
    # A single void sample is worth a warning. The others are about rates.
    void = {k: w for k, w in total.symptoms.warnings(job, final=True).items() if k in VOID}
    yield from (total.unbiased_symptoms.warnings(job, final=True) | void).values()
    yield from _ungraded_warnings(manifest, total)
    if not job.counts_votes and job.vote.method == "majority" and job.sampling.n > 1:
        yield "A majority counts only identical replies. Set vote.method=similarity, or judge."
    if any(not spec.model and not job.is_recorded for spec in job.judges.values()):
        keys = (f"{key}.model" for key, spec in job.judges.items() if not spec.model)
        yield f"The model judges its own samples. To compare models, set {' and '.join(keys)}."
    if unreadable := counts["unreadable_gold"]:
        yield (
            f"The gold of {unreadable:,} {of_all} cannot be read as an answer of kind "
            f"{manifest.kind}, so they count as wrong. Check answers.kind and data.gold."
        )
    if exhausted := counts["stopped_by", EXHAUSTED]:
        yield (
            f"{exhausted:,} {of_all} ran out of stored samples before stopping.rule fired, as "
            "answers are now read differently. They vote on the samples that they have: to draw "
            "the rest, `manyvote run` the job with these settings and the same --out."
        )
    if abandoned := counts["given_up"]:
        yield f"{abandoned:,} answers or comparisons were too costly, and count as not equal."
    if raised := counts["found_by", "function_error"]:
        yield f"answers.function raised an error on {raised:,} samples, which do not vote."
    if (unscored := counts["unscored", job.vote.method]) > counts["failed_scores", job.vote.method]:
        yield (
            f"{unscored:,} samples have no score for vote.method={job.vote.method}. Each takes "
            "its question's lowest."
        )


def _ungraded_warnings(manifest: Manifest, total: PartStats) -> Iterator[str]:
    job, counts, accuracy = manifest.job, total.counts, total.means["accuracy"]
    of_all, why = f"of {counts['questions']:,} questions", "The `error` column says why."
    if for_now := counts["failed_for_now"]:
        yield f"{for_now:,} {of_all} failed, and are left out of every score. {why}"
    if for_good := counts["failed"] - for_now:
        yield f"{for_good:,} {of_all} failed, and count as wrong. {why}"
    if undecided := counts["undecided"]:
        yield (
            f"{undecided:,} {of_all} have no answer, and are left out, as a score that "
            f"vote.method={job.vote.method} needs is missing. Mend the score, or vote another way."
        )
    if 0 < (with_gold := accuracy.graded + accuracy.ungraded) < counts["questions"]:
        needed = "tests (data.tests)" if manifest.kind == "code" else "a gold (data.gold)"
        yield f"Only {with_gold:,} {of_all} have {needed}. Accuracy is over those."
    if manifest.kind == "free" and manifest.gold_column and not job.answers.grader:
        yield "Replies in prose are not graded without a grader. Set answers.grader."
