"""Whether the model's chat template will do what the job's prompt section asks of it."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from ..errors import InputError
from ..model.finding import Model
from ..naming import nearest
from ..spec import Job
from .chat_template import uses_chat

# `enable_thinking` and `thinking` are real arguments of different models, with a similarity of 0.7.
_TYPO = 0.85
_SUPPLIED = re.compile(
    r"messages|add_generation_prompt|raise_exception|strftime_now|(bos|eos|pad|unk)_token"
)
_READ_BY_TRANSFORMERS = {"chat_template", "continue_final_message"}
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}")  # Transformers' own
_PLAIN = "prompt.chat=false"
_GIVE_TEMPLATE = "give a Jinja template in prompt.chat_template_kwargs.chat_template"


def format_warnings(job: Job, model: Model) -> Iterator[str]:
    """Say what `prompt.chat=auto` had to guess. Refuse a chat model that cannot get its format."""
    prompt = job.prompt
    if prompt.chat is False or prompt.chat_template_kwargs.get("chat_template"):
        return
    if model.chat_format == "needs_mistral_common":
        raise InputError(
            f"{job.model} has its chat format in tekken.json, and reading that needs: pip install "
            f"mistral-common. For a base model, set {_PLAIN}."
        )
    if model.chat_format == "code":
        raise InputError(
            f"{job.model} has no chat template: its chat format is Python code. Sample it from a "
            f"vLLM server with engine.name=openai, or {_GIVE_TEMPLATE}. For a base model, set "
            f"{_PLAIN}."
        )
    if prompt.chat == "auto" and model.chat_format == "none":
        yield (
            f"{job.model} has no chat template, so it gets plain text, as a base model does. If it "
            f"is one, set {_PLAIN}; if not, {_GIVE_TEMPLATE}."
        )
    if prompt.chat == "auto" and model.chat_format == "tekken":
        yield (
            f"{job.model} has no chat template, so it gets the chat format of its tekken.json. Set "
            f"prompt.chat=true if it is an instruct model, and {_PLAIN} if it is a base model."
        )


def unused_arguments(job: Job, tokenizer: Any, stored: Job | None = None) -> Iterator[str]:
    """Yield a warning for each argument that the template never reads. Refuse a new job's typo."""
    given = job.prompt.chat_template_kwargs
    if not given or tokenizer is None:  # a server's template is out of sight
        return
    if not uses_chat(job, tokenizer):
        for key in given:
            yield _unused(key, "the prompt is plain text. Remove it.")
        return
    read = _variables(job, tokenizer)
    spare = sorted(name for name in read - given.keys() if not _SUPPLIED.fullmatch(name))
    for key in (key for key in given if key not in read | _READ_BY_TRANSFORMERS):
        others = f" It also reads: {', '.join(spare)}." if spare else ""
        hint = nearest(key, spare) or f" Remove it.{others}"
        message = _unused(key, f"the chat template of {job.model} never reads it.{hint}")
        is_new = not stored or key not in stored.prompt.chat_template_kwargs
        if is_new and difflib.get_close_matches(key.lower(), spare, cutoff=_TYPO):
            raise InputError(message)
        yield message


def _unused(key: str, why: str) -> str:
    return f"prompt.chat_template_kwargs.{key} has no effect: {why}"


def _variables(job: Job, tokenizer: Any) -> set[str]:
    from jinja2 import Environment, TemplateError, meta

    given = job.prompt.chat_template_kwargs
    try:
        source = tokenizer.get_chat_template(given.get("chat_template"), given.get("tools"))
        jinja = Environment(extensions=["jinja2.ext.loopcontrols"])
        return meta.find_undeclared_variables(jinja.parse(_GENERATION_TAG.sub("", source)))
    except (TemplateError, TypeError, ValueError):  # rendering will say what is wrong with it
        return set(given)
