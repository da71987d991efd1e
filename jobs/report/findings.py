"""What the report says in words. It claims a difference only where the interval supports one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..answer_format import VERBATIM
from ..formatting import counted, percent, points
from ..results.conclusions import ensemble_verdict
from ..results.marks import agreement_of, has_gold, is_incomplete, truncation_mark, why_incomplete
from ..spec import Job
from ..spec.changes import settings
from ..store.manifest import Manifest
from ..store.verdicts import GRADER
from .details import Details
from .listing import MOST_TYPESET, TALLIED, Listing
from .tokens import MOST_ALTERNATIVES

Summary = Mapping[str, Any]
WIDE_INTERVAL = 0.2
MANY = 0.05


@dataclass(frozen=True)
class Check:
    fine: bool
    finding: str
    detail: str = ""
    flag: str | None = None
    """The name of the filter that lists the questions concerned."""


def headline(s: Summary) -> tuple[str, str]:
    """Return the answer to "did voting help?", or "did combining help?", and its grounds."""
    answer, grounds = ensemble_verdict(s) or _headline(s)
    mark = truncation_mark(s)
    return f"{answer.removesuffix('.')} ({mark})." if mark else answer, grounds


def _headline(s: Summary) -> tuple[str, str]:
    questions, mean = (
        counted(s["graded"] or s["questions"], "question"),
        s["stopping"]["mean_samples"],
    )
    if not s["samples"]:
        return "Every question failed.", "Nothing was sampled, so there is nothing to score."
    if is_incomplete(s):
        return "The score is incomplete.", (
            f"There is {why_incomplete(s)}, so vote accuracy is withheld. The warnings "
            "below say what is missing."
        )
    without_answer = s["unanswered"] + s["failed"] + s.get("undecided", 0)
    answered = counted(s["questions"] - without_answer, "question")
    lacking = "grader" if s["kind"] == "free" and GRADER not in s.get("scores", {}) else "gold"
    if not s["graded"] and mean == 1:
        return f"{answered} answered, from one sample each.", (
            f"With no {lacking} there is no accuracy, and with one sample per question there is "
            "no vote."
        )
    if not s["graded"] and s["agreement"] is None and s["kind"] != "free":
        return "The vote is incomplete.", f"Only {answered} could be decided: see the warnings."
    if not s["graded"] and s["agreement"] is None:
        return f"A reply was chosen for {answered}.", (
            f"By {s['method']}. With no grader there is no accuracy, and replies in prose are too "
            "seldom equal for agreement to mean anything."
        )
    if not s["graded"]:
        return f"On average, {percent(agreement_of(s))} of samples agree with the vote.", (
            f"These {questions} have no {lacking}, so this is agreement, not accuracy: "
            "samples can agree on a wrong answer."
        )
    vote, single = percent(s["accuracy"]), percent(s["sample_accuracy"])
    if mean == 1:
        return f"Sample accuracy is {vote}, with one sample per question.", (
            f"Over {questions}. Nothing was voted on: raise sampling.n to see what a vote adds."
        )
    if s["vote_gain"] is None:
        return f"Vote accuracy is {vote}.", (
            f"Sample accuracy is incomplete: there is {why_incomplete(s, 'sample_accuracy')}."
        )
    low, high = s["vote_gain_interval"]
    grounds = (
        f"Vote accuracy minus sample accuracy is {points(s['vote_gain'])} points (95% question "
        f"interval {points(low)} to {points(high)}), paired over {questions}, "
        f"with {round(mean, 1):g} samples per question."
    )
    if low > 0:
        return f"Voting raised accuracy from {single} to {vote}.", grounds
    if high < 0:
        return f"Voting lowered accuracy from {single} to {vote}.", grounds
    if s["vote_gain"] >= MANY:  # a large gain that chance could still explain
        return f"Voting took {single} to {vote}, on too few questions to be sure.", grounds
    return f"No clear gain from voting: {vote}, against a sample accuracy of {single}.", grounds


def checks(s: Summary, counts: Mapping[str, int], endings_known: bool) -> Iterator[Check]:
    """Return the answer to "can I trust this number?"."""
    questions = s["questions"]
    if s["accuracy"] is not None:
        low, high = s["accuracy_interval"]
        enough = high - low < WIDE_INTERVAL
        detail = f"The question interval is {100 * (high - low):.1f} points wide."
        finding = counted(s["graded"], "graded question")
        yield Check(enough, finding if enough else f"Only {finding}", detail)
    if s["failed"]:
        detail = "One that may pass next time is left out. Any other counts as wrong."
        finding = f"{counted(s['failed'], 'question')} failed"
        yield Check(False, finding, detail if has_gold(s) else "", "Failed")
    if ungraded := counts["Ungraded"]:
        finding = f"{counted(ungraded, 'question')} ungraded"
        yield Check(False, finding, "They are left out of every score.", "Ungraded")
    if not s["samples"]:
        return
    unparsed, truncated = s["unparsed_rate"], s["truncated_rate"]
    if unparsed:
        finding = f"{percent(unparsed)} of samples unparsed"
        yield Check(unparsed < MANY, finding, "They do not vote.", "Unparsed")
    elif not counts["Unparsed"]:  # under a stopping rule, a rate counts only the first samples
        yield Check(True, "Every sample has an answer")
    if truncated:
        finding = f"{percent(truncated)} of samples truncated"
        yield Check(truncated < MANY, finding, "They were cut off before they ended.", "Truncated")
    elif cap := (s["lengths"] or {}).get("cap"):
        share = cap["samples"] / s["samples"]
        finding = f"{percent(share)} of samples stop at {cap['tokens']:,} tokens"
        detail = "That looks like a length cap, so they were probably truncated."
        yield Check(share < MANY, finding, detail, "Truncated")
    elif endings_known and not counts["Truncated"]:
        yield Check(True, "No sample was truncated")
    if tied := s["tied"]:
        detail = (
            "A fixed hash chose." if s.get("members") else "The answer that appeared first won."
        )
        yield Check(tied < MANY * questions, counted(tied, "tied vote"), detail, "Tied")
    for name, score in s.get("scores", {}).items():
        if lacking := score["failed"] + score["unreadable"]:
            detail = f"{score['failed']:,} failed, and {score['unreadable']:,} could not be read."
            yield Check(False, f"{name} gave no score {counted(lacking, 'time')}", detail)
    strict, lenient = s["strict_accuracy"], s["lenient_accuracy"]
    if strict != lenient and None not in (strict, lenient):
        finding = f"{percent(strict)} on marked answers alone"
        detail = f"{percent(lenient)} if a sample's concluding value counts too."
        yield Check(abs(strict - lenient) < 0.02, finding, detail)
    if suspect := counts["Confidently wrong"]:
        finding = f"{counted(suspect, 'question')} confidently wrong"
        cause = (
            "The vote's inputs miss what the tests find."
            if s["kind"] == "code"
            else "The gold may be at fault."
        )
        yield Check(False, finding, cause, "Confidently wrong")


def left_out(s: Summary, manifest: Manifest, listing: Listing, details: Details) -> Iterator[str]:
    total, sampled = s["questions"], s["questions"] - s["failed"]
    if listing.questions < total:
        yield f"The list holds the {listing.questions:,} most remarkable of {total:,} questions."
    if listing.cut_to:
        yield f"The list, and so its search, has long questions' first {listing.cut_to} characters."
    if len(details.texts) < sampled:
        yield (
            f"{len(details.texts):,} of {total:,} questions have their samples here, the most "
            "remarkable first. The others have their tallies."
        )
    if not listing.whole_tallies:
        yield f"The list, and so its search, has {TALLIED} leading answers each, and a right one."
    if listing.questions > MOST_TYPESET and manifest.kind not in VERBATIM:
        yield f"In the list, {MOST_TYPESET:,} questions are typeset."
    if not details.all_typeset:
        yield "Thinking is typeset in a few samples per question. The others show its source."
    if details.samples_each:
        yield f"A question shows up to {details.samples_each} samples, as varied as they come."
    if unused := s["samples_stored"] - s["samples"]:
        yield f"The run also holds {counted(unused, 'sample')} that the vote did not use."
    if details.tokens:
        if len(details.tokens) < sampled or not details.all_shaded:
            which = "their samples" if details.all_shaded else "a few samples each"
            yield f"{len(details.tokens):,} of {total:,} questions have tokens here, for {which}."
        if (top_k := manifest.job.logits.top_k) > MOST_ALTERNATIVES:
            yield f"A token shows {MOST_ALTERNATIVES} of its {top_k} stored alternatives."
    elif s["capture"] == "off":
        yield "There are no tokens to shade: this run captured no logits."
    elif s["capture"] == "synthetic":
        yield "Tokens are not shaded: this run's logits are synthetic."
    elif sampled:
        yield "Tokens are not shaded: they are too many, or the run has no tokenizer to spell them."


def shown_settings(job: Job) -> dict[str, Any]:
    """Return the job's settings by dotted key, without empty ones and judges that are not asked."""
    idle = tuple(f"{key}." for key in ("answers.judge", "vote.judge") if key not in job.judges)
    return {k: v for k, v in settings(job).items() if v != [] and not k.startswith(idle)}
