"""A judge's replies are drawn by a job of its own. This is what it takes from the user's job."""

import os
from typing import Any

from ...errors import InputError
from ...spec import Job
from ...spec.loading import apply_overrides
from ...spec.sections.engine import EngineSpec
from ...spec.sections.scores import JudgeSpec
from .servers import gets_env_key, server_of

_SERVER_ARGS = ("base_url", "api_key", "headers", "concurrency", "retries", "timeout", "server")
"""The `engine.args` that hold for every model of one server."""

_VERDICT_LINE = r"(?i)\b(?:verdict|score|rating|choice)\W{0,4}:.{0,80}"
"""Picks a reply's verdict line for the judge's own results, which would otherwise hold it whole."""


def judge_job(job: Job, spec: JudgeSpec, name: str = "judge") -> Job:
    """Return the job that draws a judge's replies. It takes no more GPUs than `job` may."""
    is_own = _is_own_model(job, spec)
    if not (spec.model or is_own):
        raise InputError(f"Recorded samples have no model to judge them. Set {name}.model.")
    engine = _engine(job, spec)
    kept = {"max_count", "priority", "stall_seconds", "start_seconds"}
    workers = job.workers.model_dump(include=kept)
    workers["tensor_parallel_size"] = spec.tensor_parallel_size
    if not job.workers.max_count:
        workers["count"] = job.workers.copies_within(spec.tensor_parallel_size) or "auto"
    return Job.model_validate(
        {
            "name": name,
            "model": spec.model or job.model,
            "revision": spec.revision or (job.revision if is_own else None),
            "data": {"source": name, "id": "id", "question": "prompt", "gold": False},
            "prompt": {"user": "{question}", "chat_template_kwargs": spec.chat_template_kwargs},
            "sampling": {"n": 1, "temperature": spec.temperature, "max_tokens": spec.max_tokens},
            "logits": {"top_k": 0},
            "answers": {"kind": "free", "pattern": _VERDICT_LINE},
            "vote": {"method": "majority"},
            "engine": engine,
            "workers": job.workers if is_own and engine.name == job.engine.name else workers,
        }
    )


def identifying_args(job: Job, spec: JudgeSpec) -> dict[str, Any]:
    """Return the `engine.args` that a judge's stored verdicts are found by.

    They include the job's own, even those that the judge is not sent: run folders hold verdicts
    under those names.
    """
    is_related = _is_own_model(job, spec) or job.engine.name == "openai"
    if is_related and spec.engine.name in ("auto", job.engine.name):
        return job.engine.args | spec.engine.args
    return spec.engine.args


def with_judge_defaults(job: Job, stored: Job | None) -> Job:
    """Keep each judge's stored limit, and keep a judge's key from being sent with the samples."""
    earlier = stored.judges if stored else {}
    overrides = [
        f"{key}.max_tokens={earlier[key].max_tokens}"
        for key, spec in job.judges.items()
        if key in earlier and earlier[key].max_tokens and earlier[key].model == spec.model
        if "max_tokens" not in spec.model_fields_set
    ]
    if _must_go_without_key(job, job.engine):
        overrides.append('engine.args.api_key=""')
    return apply_overrides(job, overrides)


def _is_own_model(job: Job, spec: JudgeSpec) -> bool:
    return spec.model in (None, job.model) and not job.is_recorded


def _engine(job: Job, spec: JudgeSpec) -> EngineSpec:
    engine, ours = spec.engine, job.engine
    if engine.name == "auto" and "base_url" in engine.args:
        engine = engine.model_copy(update={"name": "openai"})
    is_same_place = engine.name in ("auto", ours.name) and (
        "base_url" not in engine.args or server_of(engine.args) == server_of(ours.args)
    )
    if is_same_place and _is_own_model(job, spec):
        engine = ours.model_copy(update={"args": ours.args | engine.args})
    elif is_same_place and ours.name == "openai":
        shared = {key: value for key, value in ours.args.items() if key in _SERVER_ARGS}
        engine = ours.model_copy(update={"args": shared | engine.args})
    args = {key: value for key, value in engine.args.items() if value is not None}
    engine = engine.model_copy(update={"args": args})
    if spec.engine.speculation != "auto":
        engine = engine.model_copy(update={"speculation": spec.engine.speculation})
    if _must_go_without_key(job, engine):
        return engine.model_copy(update={"args": args | {"api_key": ""}})
    return engine


def _must_go_without_key(job: Job, engine: EngineSpec) -> bool:
    """Whether the engine would otherwise take another server's key from the environment."""
    takes_env_key = engine.name == "openai" and "api_key" not in engine.args
    is_set = bool(os.environ.get("OPENAI_API_KEY"))
    return takes_env_key and is_set and not gets_env_key(job, engine.args.get("base_url"))
