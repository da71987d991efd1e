"""The `openai` engine's `engine.args`."""

import os
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from ....jobs.errors import InputError
from ....jobs.naming import misspelt
from ....jobs.spec import Job
from ....jobs.spec.keys.section import Section

_USE_EXTRA_BODY = "To send the server a field of its own, use engine.args.extra_body."


class ServerArgs(Section):
    base_url: str = Field(default_factory=lambda: os.environ.get("OPENAI_BASE_URL", ""))
    api_key: str = Field(default_factory=lambda: os.environ.get("OPENAI_API_KEY", ""), repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    concurrency: int = Field(default=32, ge=1)
    retries: int = Field(default=8, ge=0)
    timeout: float = Field(default=100, gt=0)
    server: Literal["auto", "vllm", "other"] = "auto"
    api: Literal["auto", "chat", "completions"] = "auto"
    extra_body: dict[str, Any] = Field(default_factory=dict)
    tokenizer: str | None = None
    trust_remote_code: bool = False
    max_model_len: int | None = Field(default=None, ge=2)

    # httpx would refuse a key that ends in a line break, and quote it.
    model_config = ConfigDict(str_strip_whitespace=True, validate_default=True)


def read_args(args: Mapping[str, Any]) -> ServerArgs:
    for key in args.keys() - ServerArgs.model_fields.keys():
        hint = misspelt(key, list(ServerArgs.model_fields)) or f" {_USE_EXTRA_BODY}"
        raise InputError(f"engine.args.{key} is not a setting of the openai engine.{hint}")
    try:
        parsed = ServerArgs.model_validate(args)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"engine.args.{first['loc'][0]}: {first['msg']}.") from None
    if not parsed.base_url.startswith(("http://", "https://")):
        raise InputError(
            "The openai engine needs the server's URL. Set engine.args.base_url or "
            "OPENAI_BASE_URL, as http://localhost:8000/v1."
        )
    return parsed


def check_job(job: Job) -> None:
    """Refuse what no server can honour."""
    extra = read_args(job.engine.args).extra_body
    offers_functions = extra.get("functions") or any(
        isinstance(tool, dict) and "function" in tool for tool in extra.get("tools") or ()
    )
    if offers_functions and "none" not in (extra.get("tool_choice"), extra.get("function_call")):
        raise InputError(
            "engine.args.extra_body offers the model tools that manyvote does not run, so a sample "
            "that calls one would have no answer. Drop them. For Python, set "
            "sampling.tools=[python]."
        )
    if job.lora:
        raise InputError(
            "A server loads its own adapters. Drop lora, and set model to the name that it serves "
            "the adapter under."
        )
    if job.sampling.bad_words:  # vLLM's server lets a word through where a space splits it anew
        raise InputError(
            f"A server does not ban every form of sampling.bad_words. Use the vllm or "
            f"transformers engine. {_USE_EXTRA_BODY}"
        )
