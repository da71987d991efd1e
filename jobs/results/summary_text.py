"""The few lines that a run ends with."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..formatting import clip, counted, duration, listed, percent
from ..store.errors import retryable_failures
from ..store.run_folder import RunFolder
from ..store.verdicts import GRADER
from ..terminal import print_facts
from ..voting.support import stored_signal
from .conclusions import TWO_RANGES, ensemble_verdict, member_name
from .marks import INCOMPLETE, agreement_of, has_gold, rerun_text, score_text, truncation_mark

Summary = Mapping[str, Any]
Facts = Iterator[tuple[str, str | None]]
_FIELDS_SHOWN = 12


def summary_facts(summary: Summary) -> list[tuple[str, str | None]]:
    """Return labelled lines: the scores first, then what they rest on, and then the cost."""
    parts = (_scores, _members, _fields, _other_scores, _samples, _cost, _notes)
    return [fact for part in parts for fact in part(summary)]


def print_summary(summary: Summary) -> None:
    print_facts(summary_facts(summary))


def closing_lines(run: RunFolder) -> Iterator[str]:
    yield f"Results are in {run.folder}; open report.html there."
    if failed := run.summary["failed"]:
        again = ", and the same command tries again" if retryable_failures(run.folder) else ""
        yield f"{failed:,} failed: errors/ says why{again}."


def headline_fact(s: Summary) -> tuple[str, str | None]:
    """Return the run's main figure: its vote accuracy, or its agreement if it has no gold."""
    if has_gold(s):
        return "Vote accuracy", listed(score_text(s), f"by {s['method']}", truncation_mark(s))
    if not s["samples"]:
        return "Agreement", None
    is_prose = s["kind"] == "free"
    agreement = percent(agreement_of(s))
    if s["agreement"] is None:
        agreement = "withheld for prose" if is_prose else INCOMPLETE
    lacking = "grader" if is_prose and GRADER not in s.get("scores", {}) else "gold"
    return "Agreement", listed(f"{agreement}  (no {lacking}, so no accuracy)", truncation_mark(s))


def _percent(score: float | None) -> str:
    """Format a score of a run with golds, where None means that it is withheld."""
    return INCOMPLETE if score is None else percent(score)


def _scores(s: Summary) -> Facts:
    yield headline_fact(s)
    if not has_gold(s):
        return
    yield "Sample accuracy", listed(score_text(s, "sample_accuracy"), truncation_mark(s))
    if s["kind"] == "code":
        curve = s["pass_at_k"][1:]
        yield "pass@k", listed(*(f"pass@{p['k']} {percent(p['accuracy'])}" for p in curve))
    if s["n"] > 1 and s["agreement"] is not None:
        yield "Agreement", f"{percent(agreement_of(s))} of samples gave the voted answer"


def _fields(s: Summary) -> Facts:
    """Describe the fields of JSON answers. Their names are a model's text."""
    voted = [
        (path, own)
        for path, own in s.get("fields", {}).items()
        if own["agreement"] or own["graded"]
    ]
    for path, own in voted[:_FIELDS_SHOWN]:
        accuracy = own["graded"] and f"accuracy {_percent(own['accuracy'])}"
        agreement = own["agreement"] and f"agreement {percent(own['agreement'])}"
        yield f"Field {clip(path, 24)}", listed(accuracy, agreement)
    if len(voted) > _FIELDS_SHOWN:
        yield "Other fields", f"{len(voted) - _FIELDS_SHOWN:,}, in summary.json"
    if composite := s.get("composite"):
        yield (
            "Composite",
            f"in {counted(composite, 'question')}, no one sample gave every field's winner",
        )


def _members(s: Summary) -> Facts:
    for member in s.get("members", ()):
        scores = has_gold(s) and (
            f"vote accuracy {_percent(member['accuracy'])}, "
            f"sample accuracy {_percent(member['sample_accuracy'])}"
        )
        yield (
            "Member",
            f"{member_name(member)}: {listed(scores, counted(member['samples'], 'sample'))}",
        )
    yield "Together", " ".join(ensemble_verdict(s) or ())


def _other_scores(s: Summary) -> Facts:
    """Describe what the vote would score under other settings, and the samples' own scores."""
    if has_gold(s) and s["n"] > 1:
        others = [
            f"{name} {_percent(score['accuracy'])}"
            for name, score in s["methods"].items()
            if name != s["method"]
        ]
        yield "Other votes", f"vote accuracy by vote.method: {listed(*others)}" if others else None
    if len({s["strict_accuracy"], s["lenient_accuracy"]} - {None}) > 1:
        strict, lenient = percent(s["strict_accuracy"]), percent(s["lenient_accuracy"])
        yield (
            "Unmarked answers",
            f"vote accuracy is {lenient} if they count, and {strict} if not (answers.strict=true)",
        )
    for name, score in s.get("scores", {}).items():
        if results := score.get("results"):
            yield "Tests", listed(*(f"{result} {count:,}" for result, count in results.items()))
        elif "." not in name and score["mean"] is not None:
            mean = f"mean {score['mean']:.4g} over {score['scored'] + score['cut']:,} samples"
            auroc = s.get("auroc", {}).get(stored_signal(name))
            ranks = auroc is not None and (
                f"ranks a right sample above a wrong one {auroc:.0%} of the time"
            )
            yield f"Score {name}", listed(mean, ranks)


def _samples(s: Summary) -> Facts:
    keys = "failed", "undecided", "ungraded", "tied", "unanswered"
    counts = (f"{s[key]:,} {key}" for key in keys if s.get(key))
    yield "Questions", listed(f"{s['questions']:,}", *counts)
    truncated = f"{percent(s['truncated_rate'])} truncated"
    if cap := (s["lengths"] or {}).get("cap"):
        truncated = f"probably {percent(cap['samples'] / s['samples'])} truncated"
    rates = listed(f"{percent(s['unparsed_rate'])} unparsed", truncated) if s["samples"] else None
    forced = s.get("forced_rate") and f"{percent(s['forced_rate'])} forced to answer"
    yield "Samples", listed(f"{s['samples']:,}", rates, forced)
    endings = [f"{name.replace('stop_', 'stop ')} {n:,}" for name, n in s["endings"].items() if n]
    if s["time"]["decode_seconds"] and s["endings"]["stop_token"] < s["samples"]:
        yield "Ended by", listed(*endings)
    if (calls := s.get("tool_calls_per_sample")) is not None:
        yield "Tool calls", f"{calls:.1f} per sample; {percent(s['tool_use_rate'])} made any"
    stopping = s["stopping"]
    if stopping["rule"] != "none" and stopping["mean_samples"]:
        early = sum(stopping["stopped_by"].get(why, 0) for why in (stopping["rule"], "decided"))
        mean = f"{stopping['mean_samples']:.1f} of at most {s['n']:,} samples per question"
        yield "Stopping", f"{mean}; {counted(early, 'question')} stopped early"


def _cost(s: Summary) -> Facts:
    tokens, time = s["tokens"], s["time"]
    if spent := tokens["spent"]:
        used = tokens["used"] != spent and f"{tokens['used']:,} used by the vote"
        aborted = tokens["aborted"] and f"{tokens['aborted']:,} aborted"
        judge = (
            tokens.get("judge")
            and f"{tokens['judge']:,} by judges, which read {tokens['judge_prompt']:,}"
        )
        guessed = " (estimated from the texts)" if tokens["estimated"] else ""
        yield "Tokens", listed(f"{spent:,} generated{guessed}", used, aborted, judge)
    if seconds := time["sampling_seconds"]:
        speed = time["tokens_per_second"] and f"{time['tokens_per_second']:,.0f} tokens/s"
        hits = time["prefix_cache_hit_rate"]
        cached = hits is not None and f"{percent(hits)} of prompt tokens cached"
        per_step = time.get("tokens_per_step") or 1
        drafted = per_step > 1 and f"{per_step:.2f} tokens per step"
        yield "Time", listed(f"{duration(seconds)} sampling", speed, drafted, cached)
    if per_token := time["decode_seconds_per_token"]:
        stages = [(time["queue_seconds"], "queued"), (time["prefill_seconds"], "prefill")]
        waits = (f"{duration(value)} {name}" for value, name in stages if value is not None)
        decode = f"{duration(time['decode_seconds'])} decode ({duration(per_token)} per token)"
        yield "Time per sample", listed(*waits, decode)


def _notes(s: Summary) -> Facts:
    yield "Note", TWO_RANGES if rerun_text(s) else None
    yield "Note", s["estimates"]["note"]
    for warning in s["warnings"]:
        yield "Warning", warning
