"""How samples are drawn. Where vLLM has a name for a setting, this is that name."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ..keys.effects import Drawing, Extent, Samples
from ..keys.section import Section

LONGEST_SAMPLE = 32_768
"""The most tokens in a sample, where `sampling.max_tokens` is unset."""
_PLANNED_TOKENS = 2048


class SamplingSpec(Section):
    """How samples are drawn."""

    defaults: Drawing[Literal["manyvote", "model"]] = "manyvote"
    """With `model`, the temperature, cuts, penalties and `max_tokens` that you leave out come from
    the model's `generation_config`."""
    n: Extent[int] = Field(default=16, ge=1)
    """Samples per question, or the cap under a stopping rule. At temperature 0 the default is 1."""
    temperature: Samples[float] = Field(default=0.7, ge=0)
    """0 is greedy."""
    top_p: Samples[float] = Field(default=1.0, gt=0, le=1)
    """Keeps the likeliest tokens that hold this much probability."""
    top_k: Samples[int] = Field(default=0, ge=-1)
    """Keeps this many of the likeliest tokens. 0 keeps all."""
    min_p: Samples[float] = Field(default=0.0, ge=0, le=1)
    """Keeps tokens with at least this share of the top token's probability."""
    repetition_penalty: Samples[float] = Field(default=1.0, gt=0)
    """A value above 1 discourages tokens that the prompt or the sample already holds."""
    presence_penalty: Samples[float] = Field(default=0.0, ge=-2, le=2)
    """This is subtracted from the logit of each token that the sample already holds."""
    frequency_penalty: Samples[float] = Field(default=0.0, ge=-2, le=2)
    """This is subtracted from a token's logit once for each earlier use in the sample."""
    logit_bias: Samples[dict[NonNegativeInt, Annotated[float, Field(ge=-100, le=100)]]] = Field(
        default_factory=dict
    )
    """Maps a token id to a number, from -100 to 100, that is added to its logit."""
    min_tokens: Samples[int] = Field(default=0, ge=0)
    """Stop tokens and stop strings are ignored until a sample is longer than this."""
    max_tokens: Samples[PositiveInt | None] = None
    """The most tokens in a sample, within the model's context. If unset, the limit is 32,768, and a
    sample also ends after repeating itself exactly for 2,048 tokens."""
    thinking_budget: Samples[NonNegativeInt | None] = None
    """Closes a think block that is still open after this many tokens. The sample then answers
    within `max_tokens`, and is marked `forced`."""
    seed: Samples[int | None] = 0
    """Each sample's seed is a hash of this number, the question's id and the sample's index. `null`
    turns seeding off."""
    stop: Samples[list[Annotated[str, Field(min_length=1)]]] = Field(default_factory=list)
    """Strings that end a sample."""
    stop_token_ids: Samples[list[NonNegativeInt]] = Field(default_factory=list)
    """Tokens that end a sample, besides the model's own EOS tokens."""
    bad_words: Samples[list[Annotated[str, Field(min_length=1)]]] = Field(default_factory=list)
    """Words that are never sampled, with or without a leading space."""
    use_beam_search: Samples[bool] = False
    """Uses `n` beams as the samples. Only the `transformers` engine can do this."""
    tools: Samples[list[Literal["python"]]] = Field(default_factory=list)
    """`[python]` lets the model [run code](tools.md) as it reasons. This needs
    `answers.execute=true`."""
    max_tool_calls: Samples[PositiveInt] = 100
    """After this many calls, the model is told to answer without the tool."""

    @property
    def limit(self) -> int:
        """The most tokens that a sample may have, in a context with room for them."""
        return self.max_tokens or LONGEST_SAMPLE

    @property
    def planned_tokens(self) -> int:
        """The length to make room for at first. Most jobs that set no limit have short samples."""
        return self.max_tokens or _PLANNED_TOKENS

    @field_validator("stop", "stop_token_ids", "bad_words", "tools", mode="before")
    @classmethod
    def _one_stands_for_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    @model_validator(mode="before")
    @classmethod
    def _greedy_draws_one(cls, values: Any) -> Any:
        greedy = isinstance(values, dict) and values.get("temperature") in (0, "0", "0.0")
        if greedy and not values.get("use_beam_search"):
            return {"n": 1, **values}
        return values

    @model_validator(mode="after")
    def _lengths_agree(self) -> Self:
        if self.min_tokens > self.limit:
            raise ValueError(
                f"min_tokens={self.min_tokens} is above max_tokens={self.limit}. "
                "Lower sampling.min_tokens, or raise sampling.max_tokens."
            )
        return self

    @model_validator(mode="after")
    def _room_to_answer(self) -> Self:
        open_ended = self.defaults == "model" and self.max_tokens is None
        if (self.thinking_budget or 0) >= self.limit and not open_ended:
            raise ValueError(
                f"thinking_budget={self.thinking_budget} leaves no room to answer within "
                f"max_tokens={self.limit}. Raise sampling.max_tokens above it."
            )
        return self

    @model_validator(mode="after")
    def _greedy_samples_would_repeat(self) -> Self:
        if self.temperature == 0 and self.n > 1 and not self.use_beam_search:
            raise ValueError(
                f"temperature 0 would draw the same sample {self.n} times. "
                "Set sampling.n=1, or raise sampling.temperature."
            )
        return self


class LogitsSpec(Section):
    """What is captured for each token."""

    top_k: Samples[int] = Field(default=10, ge=0)
    """How many of the largest raw logits to store. 0 turns capture off."""
