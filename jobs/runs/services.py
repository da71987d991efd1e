"""Which outside services a job uses. A credential travels only to where its service is needed."""

import json
import os
import re
from collections.abc import Iterator
from typing import Literal

from ..data.formats.files import DATA_SUFFIXES, suffix_of
from ..scoring.judges.jobs import judge_job
from ..spec import Job
from ..spec.sections.scores import RewardModelSpec

Service = Literal["aws", "google", "hub", "openai"]

_STORES: dict[Service, str] = {"aws": r"\bs3://", "google": r"\b(gs|gcs)://"}
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def stores_of(*locations: str | None) -> set[Service]:
    text = " ".join(filter(None, locations))
    return {service for service, scheme in _STORES.items() if re.search(scheme, text)}


def services_of(job: Job) -> set[Service]:
    """Return the services that a job's data, model and scorers use, but not its own functions."""
    sources = [job.data.source, job.data.join, getattr(job.prompt.examples, "source", None)]
    services = stores_of(*sources)
    names = [source for source in sources if source and suffix_of(source) not in DATA_SUFFIXES]
    for each in _model_jobs(job):
        names += _model_names(each)
        if each.engine.traits.loads_weights:
            services |= stores_of(json.dumps(each.engine.args, default=str))
    names += (reward.model for reward in _rewards(job) if not reward.base_url)
    if job.vote.method == "similarity" and job.vote.embedding_model:
        names.append(job.vote.embedding_model)
    if any(map(_is_hub_name, names)):
        services.add("hub")
    if openai_variables(job):
        services.add("openai")
    return services


def openai_variables(job: Job) -> set[str]:
    """Return the environment variables that a job's server settings fall back on."""
    servers = [each.engine.args for each in _model_jobs(job) if each.engine.name == "openai"]
    own = os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    has_own_reward = own and any((r.base_url or "").rstrip("/") == own for r in _rewards(job))
    if has_own_reward or any("api_key" not in args for args in servers):
        return {"OPENAI_API_KEY", "OPENAI_BASE_URL"}  # the address says whose key it is
    return {"OPENAI_BASE_URL"} if any("base_url" not in args for args in servers) else set()


def _model_jobs(job: Job) -> list[Job]:
    return [job, *(judge_job(job, spec, key) for key, spec in job.judges.items())]


def _rewards(job: Job) -> list[RewardModelSpec]:
    return [score.reward_model for score in job.scores.values() if score.reward_model]


def _model_names(job: Job) -> Iterator[str]:
    """Yield the models whose files the job reads. Of a server's model, it reads the tokenizer."""
    args, traits = job.engine.args, job.engine.traits
    if traits.recorded:
        return
    draft = args.get("speculative_config")
    names = [job.lora, args.get("tokenizer"), isinstance(draft, dict) and draft.get("model")]
    if traits.loads_weights or ("/" in str(job.model) and not args.get("tokenizer")):
        names.append(job.model)
    yield from (name for name in names if isinstance(name, str))


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not os.path.exists(name)
