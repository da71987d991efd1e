"""Signs that a job is wasting its tokens, and the key that fixes each.

The driver adds up `Symptoms` as tasks arrive, and aggregation does the same over the whole run.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

from ..formatting import percent
from ..sample import TRUNCATED, VOID
from ..spec import Job
from ..spec.sections.decoding import LONGEST_SAMPLE
from ..voting.ballots import Ballot

MANY = 0.1
"""The share of samples, truncated or unparsed, that is worth a warning."""
ENOUGH_SAMPLES = 16
ENOUGH_QUESTIONS = 4
NEAR_LONGEST = 0.8
SHORTEST_CAP = 50
"""Tokens. Bare answers are often all of one length."""
NAN_FIX = "Try a wider engine.args.dtype, with a new --out."


@dataclass(frozen=True, slots=True)
class Symptoms:
    questions: int = 0
    samples: int = 0
    stop_token: int = 0
    stop_string: int = 0
    max_tokens: int = 0
    context: int = 0
    repetition: int = 0
    filtered: int = 0
    nan: int = 0
    unparsed: int = 0
    unparsed_finished: int = 0
    """Unparsed samples that neither their ending nor an open think block explains."""
    cut_off_thinking: int = 0
    stopped_thinking: int = 0
    """Samples that stopped by themselves, and never closed their think block."""
    several: int = 0
    """Questions with more than one sample."""
    identical: int = 0
    """Questions whose samples are all the same text."""

    @classmethod
    def of(cls, ballots: Sequence[Ballot]) -> Self:
        """Return the symptoms of one question."""
        unparsed = [ballot for ballot in ballots if ballot.answer is None]
        unclosed = Counter(ballot.ended_by in TRUNCATED for ballot in ballots if ballot.unclosed)
        whole = [ballot for ballot in ballots if ballot.ended_by not in VOID]
        return cls(
            questions=int(bool(ballots)),
            samples=len(ballots),
            unparsed=len(unparsed),
            unparsed_finished=sum(
                b.ended_by not in TRUNCATED + VOID and not b.unclosed for b in unparsed
            ),
            cut_off_thinking=unclosed[True],
            stopped_thinking=unclosed[False],
            several=int(len(whole) > 1),
            identical=int(len(whole) > 1 and len({b.text_hash for b in whole}) == 1),
            **Counter(ballot.ended_by for ballot in ballots),
        )

    @property
    def truncated(self) -> int:
        return sum(getattr(self, ending) for ending in TRUNCATED)

    def __add__(self, other: Self) -> "Symptoms":
        return Symptoms(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def warnings(self, job: Job, final: bool = False) -> dict[str, str]:
        """Return the warnings, each under a code that stays the same while its figures change.

        There are none until there is enough evidence, unless `final` says that no more will come.
        """
        enough = self.samples >= ENOUGH_SAMPLES and self.questions >= ENOUGH_QUESTIONS
        if not self.samples or not (final or enough):
            return {}
        # Samples of one question fail together, so a few questions must show it more clearly.
        return dict(self._warnings(job, MANY if final else MANY + 0.6 / self.questions**0.5, final))

    def _warnings(self, job: Job, many: float, final: bool) -> Iterator[tuple[str, str]]:
        def share(count: int) -> str:
            return f"{count:,} of {self.samples:,} samples ({percent(count / self.samples)})"

        recorded = job.is_recorded
        # Samples that are cut off in several ways add up, and each large part gets its advice.
        enough = many * self.samples
        if self.truncated >= enough:
            enough = min(enough, self.truncated / len(TRUNCATED))
        if not recorded and self.truncated == self.samples and self.max_tokens:
            yield (
                "never_stops",
                f"The model never emitted its stop token: all {self.samples:,} samples were "
                f"truncated. If they had not finished, {_limit_advice(job)}. "
                "If they ran on after the answer, set sampling.stop or sampling.stop_token_ids, "
                "and check prompt.chat.",
            )
        elif self.max_tokens >= enough:
            yield (
                "truncated",
                f"{share(self.max_tokens)} were truncated, and those with no stated answer do not "
                f"vote. {_limit_advice(job).capitalize()}.",
            )
        if self.context >= enough:
            yield (
                "context",
                f"{share(self.context)} filled the model's context. Shorten the prompt "
                "(prompt.examples), or raise engine.args.max_model_len if the model allows.",
            )
        if self.repetition >= enough:
            yield (
                "repetition",
                f"{share(self.repetition)} were truncated, as they only repeated themselves. Use "
                "the model's own settings (sampling.defaults=model), or raise sampling.temperature "
                "or sampling.presence_penalty. If they ran on after the answer, set sampling.stop.",
            )
        if self.filtered:
            yield (
                "filtered",
                f"{share(self.filtered)} were withheld by the server's content filter, and do not "
                "vote.",
            )
        if self.nan:
            yield "nan", f"{share(self.nan)} had NaN in their logits, and do not vote. {NAN_FIX}"
        if self.cut_off_thinking >= many * self.samples:
            yield (
                "cut_off_thinking",
                f"{share(self.cut_off_thinking)} were cut off before they closed their think "
                f"block, and do not vote, whatever they had guessed.{_budget_advice(job)}",
            )
        if self.stopped_thinking >= (1 if final else many * self.samples):
            yield (
                "stopped_thinking",
                f"{share(self.stopped_thinking)} never closed their think block. One that opened "
                "the block itself does not vote. "
                + ("" if recorded else "Check sampling.stop and the chat template. ")
                + "To read answers from inside the block, set answers.pattern.",
            )
        if self.unparsed_finished >= many * self.samples:
            fixes = ["Check answers.kind, or set answers.pattern to the form that they use"]
            if job.answers.pattern or job.answers.function:
                fixes = [f"Check answers.{'pattern' if job.answers.pattern else 'function'}"]
            elif job.answers.has_form:
                key = "answers.labels" if job.answers.labels else "answers.schema"
                fixes = [f"Check that they fit {key}, which the vllm engine holds them to"]
            elif job.answers.kind == "code":
                fixes = [
                    "Check that they hold Python, in a fenced block or continuing the question"
                ]
            if not recorded:
                fixes.append("ask for the format in prompt.user")
            if job.answers.strict:
                fixes.append("set answers.strict=false")
            yield (
                "unparsed",
                f"{share(self.unparsed_finished)} finished with no answer that could be read, so "
                f"they are unparsed and do not vote. {', or '.join(fixes)}.",
            )
        # A bare answer is often the same every time; reasoning never should be.
        suspect = 0.9 if job.prompt.style == "direct" or recorded else max(many, 0.25)
        if self.identical and self.identical >= suspect * self.several:
            yield (
                "identical",
                f"In {self.identical:,} of {self.several:,} questions every sample is identical, "
                "so the vote adds nothing. Raise sampling.temperature "
                + ("where they are drawn." if recorded else _loosen(job)),
            )


def length_cap(longest: Mapping[int, int], samples: int) -> dict[str, int] | None:
    """Find a length at which samples with unknown endings pile up.

    `longest` counts the samples at each length near the maximum.

    Lengths thin out towards their maximum, so the top fiftieth of the range should hold fewer than
    the stretches below it. The test looks at a band and not at one length, because a cap on prompt
    and sample together blurs the pile.
    """
    top = max(longest, default=0)
    width = top - shortest_at_cap(top) + 1
    piled = sum(count for length, count in longest.items() if length >= shortest_at_cap(top))
    below = sum(longest.values()) - piled
    expected = below * width / max(top * (1 - NEAR_LONGEST) - width, 1)
    is_pile = piled >= max(5 * expected + 5, samples / 200) and top >= SHORTEST_CAP
    return {"tokens": top, "samples": piled} if is_pile else None


def shortest_at_cap(cap: int) -> int:
    """Return the least length that counts as stopping at a cap of this many tokens."""
    return cap - math.ceil(cap / 50) + 1


def cap_warnings(cap: Mapping[str, int] | None, samples: int) -> Iterator[str]:
    if cap and cap["samples"] >= MANY * samples:
        yield (
            f"{cap['samples']:,} of {samples:,} samples ({percent(cap['samples'] / samples)}) stop "
            f"at or just below {cap['tokens']:,} tokens, and were probably truncated. Raise the "
            "limit where they are drawn, or give their endings in data.finish_reason."
        )


def _limit_advice(job: Job) -> str:
    sampling = job.sampling
    if job.is_recorded:
        return "raise sampling.max_tokens where they are drawn"
    if sampling.max_tokens is None:
        return f"set sampling.max_tokens above its default of {sampling.limit:,}"
    if sampling.max_tokens < LONGEST_SAMPLE:
        return f"raise sampling.max_tokens (now {sampling.max_tokens:,}), or set it to null"
    return f"raise sampling.max_tokens (now {sampling.max_tokens:,})"


def _budget_advice(job: Job) -> str:
    if job.is_recorded:
        return ""
    if (budget := job.sampling.thinking_budget) is None:
        return " sampling.thinking_budget makes such a sample answer."
    return f" Lower sampling.thinking_budget (now {budget:,}), to leave them room to answer."


def _loosen(job: Job) -> str:
    sampling = job.sampling
    narrow = {"top_p": sampling.top_p < 1, "top_k": sampling.top_k > 0}
    keys = "".join(f" and sampling.{key}" for key, is_set in narrow.items() if is_set)
    return f"(now {sampling.temperature:g}){keys}, or lower sampling.n."
