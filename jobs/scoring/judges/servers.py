"""Which of a job's servers gets the key in `OPENAI_API_KEY`. It is never sent to two."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from ...masking import MASK
from ...spec import Job

_NO_KEY = (None, "", MASK)


def server_of(args: Mapping[str, Any]) -> str:
    """Return the address that a server's `engine.args` lead to, without its login and query."""
    url = str(args.get("base_url") or os.environ.get("OPENAI_BASE_URL", ""))
    try:
        parts = urlsplit(url)
    except ValueError:  # the engine refuses it
        return url
    host, path = parts.netloc.rpartition("@")[2].lower(), parts.path.rstrip("/")
    return f"{parts.scheme}://{host}{path.removesuffix('/v1')}"


def gets_env_key(job: Job, base_url: str | None) -> bool:
    """Return whether the server at `base_url` is sent the key in `OPENAI_API_KEY`.

    If the job has several servers, the key goes to the server at `OPENAI_BASE_URL`. Failing that,
    it goes to the sampling server, and failing that, to the only server without a key of its own.
    """
    sampling = [job.engine.args] if job.engine.name == "openai" else []
    judges = [
        spec.engine.args
        for spec in job.judges.values()
        if "base_url" in spec.engine.args or (spec.engine.name == "openai" and not sampling)
    ]
    rewards = [score.reward_model for score in job.scores.values() if score.reward_model]
    every = [*sampling, *judges, *({"base_url": r.base_url} for r in rewards if r.base_url)]
    server = server_of({"base_url": base_url})
    others = [args for args in every if server_of(args) != server]
    if not others:
        return True
    if os.environ.get("OPENAI_BASE_URL"):
        return server == server_of({})
    if sampling and "api_key" not in job.engine.args:
        return server == server_of(job.engine.args)
    env_key = os.environ.get("OPENAI_API_KEY")
    if env_key and any(args.get("api_key") == env_key for args in others):
        return False
    return not any(args.get("api_key") in _NO_KEY for args in judges if args in others)
