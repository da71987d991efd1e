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
    """A language model that is asked about samples. `judge: MODEL` is a short form."""

    model: Secret[str | None] = None
    """A hub name, a folder, or the model's name on a server. The default is the job's model,
    without its adapter."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""
    prompt: str | None = None
    """What the judge is [asked](scores.md#prompts). manyvote adds the form of the verdict."""
    engine: EngineSpec = Field(default_factory=EngineSpec)
    tensor_parallel_size: PositiveInt = 1
    """GPUs for each copy of a model that is not the job's."""
    temperature: float = Field(default=0.0, ge=0)
    """0 is greedy."""
    max_tokens: PositiveInt | None = None
    """The judge's longest reply, thinking included. The default is its context, up to 32,768."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for the judge's chat template."""


class RewardModelSpec(_ModelSpec):
    """A sequence classifier. `reward_model: MODEL` is a short form."""

    model: Secret[str] = Field(min_length=1)
    """A hub name, a folder, or the model's name on a server."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""
    label: int | None = Field(default=None, ge=0)
    """The output whose log-odds are the score. With two outputs, the default is the second."""
    max_tokens: PositiveInt | None = None
    """A question and its reply are cut to this length. The default is the model's context."""
    system: str | None = None
    """A system message, for a model that was trained with one. AceMath gets its own by default."""
    trust_remote_code: bool = False
    """Runs the code that comes with the model."""
    base_url: Secret[str | None] = None
    """A vLLM server to ask instead of loading the model, such as `http://localhost:8000/v1`."""
    api: Literal["classify", "score", "pooling"] = "classify"
    """The server's endpoint. `classify` scores a chat, `score` gives a cross-encoder a pair of
    texts, and `pooling` takes the score of a chat's last token."""

    @model_validator(mode="after")
    def _a_server_can_do_it(self) -> Self:
        if self.base_url and self.max_tokens:
            raise ValueError("a server would not say which texts it has cut. Drop max_tokens.")
        if self.base_url and self.system and self.api == "score":
            raise ValueError("api=score sends no chat, so it has no system message. Drop system.")
        return self


class ScoreSpec(Section):
    """A [score](scores.md) for each sample. Give exactly one of these keys."""

    function: str | None = None
    """A function, as `module:name`, that returns a number, or a text for `vote.pool_by`."""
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
