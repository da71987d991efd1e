"""What scores a sample: a function, a judge or a reward model."""

import os
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ..keys.callables import with_reference
from ..keys.effects import Secret
from ..keys.section import Section
from .engine import EngineSpec


class _ModelSpec(Section):
    @model_validator(mode="before")
    @classmethod
    def _a_name_stands_for_the_section(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str | os.PathLike) else value


class JudgeSpec(_ModelSpec):
    """A language model that is asked about samples. Its name alone stands for the section."""

    model: Secret[str | None] = None
    """A hub name, a folder, or a server's name for it. Default: the job's, without its adapter."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""
    prompt: str | None = None
    """What it is [asked](scores.md#prompts). The form of the verdict is added."""
    engine: EngineSpec = Field(default_factory=EngineSpec)
    tensor_parallel_size: PositiveInt = 1
    """GPUs for each copy of a model that is not the job's."""
    temperature: float = Field(default=0.0, ge=0)
    """0 is greedy."""
    max_tokens: PositiveInt | None = None
    """Its longest reply, thinking included. Default: its context, up to 32,768."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for its chat template, such as `{enable_thinking: false}`."""


class RewardModelSpec(_ModelSpec):
    """A sequence classifier. Its name alone stands for the section."""

    model: Secret[str] = Field(min_length=1)
    """A hub name, a folder, or a server's name for it."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""
    label: int | None = Field(default=None, ge=0)
    """Of several outputs, the one whose log-odds are the score. Default: the second of two."""
    max_tokens: PositiveInt | None = None
    """A question and its reply are cut to this. Default: the model's context."""
    system: str | None = None
    """A system message before the question, for a model that was trained with one. Default: none,
    or for AceMath its own."""
    trust_remote_code: bool = False
    """Run the code that comes with the model."""
    base_url: Secret[str | None] = None
    """A vLLM server that holds the model, as `http://localhost:8000/v1`. Default: load it."""
    api: Literal["classify", "score", "pooling"] = "classify"
    """On a server: `classify` sends a chat, and `score` a pair of texts, for a cross-encoder.
    `pooling` sends a chat to a model that scores each token, and takes the last."""

    @model_validator(mode="after")
    def _a_server_can_do_it(self) -> Self:
        if self.base_url and self.max_tokens:
            raise ValueError("a server would not say which texts it has cut. Drop max_tokens.")
        if self.base_url and self.system and self.api == "score":
            raise ValueError("api=score sends no chat, so it has no system message. Drop system.")
        return self


class ScoreSpec(Section):
    """A [score](scores.md) for each sample. It has one of these keys."""

    function: str | None = None
    """`module:name` of a function that returns a number, or a text for `vote.pool_by`."""
    judge: JudgeSpec | None = None
    """A model that rates each sample by a prompt."""
    reward_model: RewardModelSpec | None = None
    """A sequence classifier."""

    @model_validator(mode="wrap")
    @classmethod
    def _a_function_is_its_name(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        return with_reference("function", values, validate)

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if sum(part is not None for part in (self.function, self.judge, self.reward_model)) != 1:
            raise ValueError("give one of function, judge and reward_model, and set the rest null.")
        return self
