"""Applying a model's chat template, with the job's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..spec import Job
from ..spec.sections.inputs import PromptSpec


def template_of(spec: PromptSpec, tokenizer: Any) -> Any:
    """Return the job's own chat template, or else the tokenizer's, if there is a tokenizer."""
    own = None if tokenizer is None else tokenizer.chat_template
    return spec.chat_template_kwargs.get("chat_template") or own


def uses_chat(job: Job, tokenizer: Any) -> bool:
    """Whether prompts are chats. With no tokenizer, a server applies its own template."""
    has_template = tokenizer is None or bool(template_of(job.prompt, tokenizer))
    return has_template and job.prompt.chat is not False


def apply_template(
    tokenizer: Any,
    spec: PromptSpec,
    chats: Sequence[Sequence[Mapping[str, Any]]],
    tools: Mapping[str, Any],
) -> list[str]:
    """Return each chat's text, up to the assistant's next turn. `tools` are further arguments."""
    arguments = {"strftime_now": spec.date.strftime, **spec.chat_template_kwargs, **tools}
    try:
        return list(
            tokenizer.apply_chat_template(
                chats, tokenize=False, add_generation_prompt=True, **arguments
            )
        )
    except Exception as error:  # a template may raise anything
        if len(chats) > 1:  # find the chat at fault, so that the error can name it
            return [t for chat in chats for t in apply_template(tokenizer, spec, [chat], tools)]
        raise InputError(
            f"The model's chat template refuses the prompt that ends "
            f"{chats[0][-1]['content'][-60:]!r}: {error}. Check the messages and "
            "prompt.chat_template_kwargs, or set prompt.chat=false."
        ) from None
