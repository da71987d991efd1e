"""Which vote methods a run's data can support, so that the others are refused before any work."""

from typing import get_args

from ..errors import InputError
from ..spec import Job
from ..spec.sections.vote import Method, Signal
from ..store.manifest import EngineFacts
from ..store.verdicts import CHOICE, SIMILARITY

REREAD = "the logits to be read again, which only a vote by that method does"
NO_REWARDS = "recorded samples with a `rewards` column"
_NEED_RAW_LOGITS = ("entropy", "self_certainty", "logtoku")
_NEED_TWO_LOGITS = ("logtoku", "margin")


def capture_of(job: Job, facts: EngineFacts | None) -> str:
    """Return what the engine captured or, before it has started, the most that it may."""
    if facts:
        return facts.capture
    return job.engine.traits.capture if job.logits.top_k else "off"


def signal_read_by(method: Method) -> Signal | None:
    """Return the score that a method is named after."""
    return next((signal for signal in get_args(Signal) if signal == method), None)


def stored_signal(name: str) -> str:
    """Return what a ballot calls a stored score. A user's may be named like a built-in one."""
    return f"scores.{name}" if name in (*get_args(Signal), "length") else name


def signal_of(method: Method, job: Job, facts: EngineFacts | None) -> str | None:
    """Return the score that `method` reads; None if it reads none."""
    stored = {"score": job.vote_score, "best_of_n": job.best_score}
    if name := (stored | {"similarity": SIMILARITY, "judge": CHOICE}).get(method):
        return stored_signal(name)
    if method != "best_of_n":
        return signal_read_by(method)
    if job.vote.best_by != "auto":
        return job.vote.best_by
    if job.is_recorded:
        return "rewards"
    return "logprob" if capture_of(job, facts) == "logprobs" else "self_certainty"


def why_unsupported(
    signal: str, job: Job, facts: EngineFacts | None, has_rewards: bool | None = None
) -> str | None:
    """Say what `signal` needs that this run lacks, worded to follow "it needs"."""
    if signal not in get_args(Signal):
        return None
    if signal == "rewards":
        return NO_REWARDS if not job.is_recorded or has_rewards is False else None
    capture = capture_of(job, facts)
    if job.is_recorded or capture == "synthetic":
        return "logits from a model, and recorded samples have none"
    if capture == "off":
        return "logits, and this run stores none (logits.top_k turns capture on)"
    if capture == "logprobs" and signal in _NEED_RAW_LOGITS:
        return "raw logits, and this run's engine gives only log-probabilities"
    if job.logits.top_k < 2 and signal in _NEED_TWO_LOGITS:
        return "each token's two largest logits, and this run has logits.top_k=1"
    return None


def supported_methods(
    job: Job, facts: EngineFacts | None
) -> tuple[dict[Method, str | None], dict[Method, str]]:
    """Return the methods to show, each with its score, and what each other method lacks."""
    methods: dict[Method, str | None] = {}
    lacking: dict[Method, str] = {}
    chosen = signal_of(job.vote.method, job, facts)
    for method in get_args(Method):
        signal = signal_of(method, job, facts)
        is_costly = method in ("similarity", "judge") and method != job.vote.method
        if is_costly or (method == "score" and not signal):
            continue
        if signal and (lack := why_unsupported(signal, job, facts)):
            lacking[method] = lack
        elif signal == "deepconf" and signal != chosen and job.vote.pooling != "mean":
            lacking[method] = REREAD
        else:
            methods[method] = signal
    return methods, lacking


def check_vote(job: Job, facts: EngineFacts | None = None, has_rewards: bool | None = None) -> None:
    """Refuse a method or evidence that the run's data cannot support.

    `facts` and `has_rewards` are None while they are not yet known.
    """
    signal = signal_of(job.vote.method, job, facts)
    if signal and (lack := why_unsupported(signal, job, facts, has_rewards)):
        raise refusal(job, lack)
    check_evidence(job.stopping.signal, job, facts, has_rewards)


def check_evidence(
    signal: Signal | None, job: Job, facts: EngineFacts | None, has_rewards: bool | None
) -> None:
    if signal and (lack := why_unsupported(signal, job, facts, has_rewards)):
        raise InputError(f"stopping.evidence={signal} needs {lack}. Use stopping.evidence=length.")


def refusal(job: Job, lack: str) -> InputError:
    return InputError(f"vote.method={job.vote.method} needs {lack}. Use vote.method=majority.")
