"""How samples are drawn. Where vLLM has a name for a setting, this is that name."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from manyvote.jobs.spec.section import Section


class SamplingSpec(Section):
    """Decoding. A model's own `generation_config` supplies stop tokens and nothing else."""

    n: int = Field(default=16, ge=1)
    """Samples a question; the cap under a stopping rule. 1 by default at temperature 0."""
    temperature: float = Field(default=0.7, ge=0)
    """0 is greedy."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Keep the likeliest tokens that hold this much probability."""
    top_k: int = Field(default=0, ge=-1)
    """Keep this many of the likeliest tokens; 0 keeps all."""
    max_tokens: int = Field(default=2048, ge=1)
    """The longest sample. It shrinks to what the model's context has room for."""
    seed: int | None = 0
    """Each sample's seed is a hash of this, its question's id and its index. `null`: unseeded."""
    stop: list[str] = Field(default_factory=list)
    """Strings that end a sample."""
    bad_words: list[str] = Field(default_factory=list)
    """Words that are never sampled."""
    use_beam_search: bool = False
    """The `n` beams are the samples. On the `transformers` engine only."""

    @model_validator(mode="before")
    @classmethod
    def _greedy_draws_one(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("temperature") in (0, "0", "0.0"):
            return {"n": 1, **values}
        return values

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

    top_k: int = Field(default=10, ge=0)
    """How many of the largest raw logits to store. 0 turns capture off."""


class EngineSpec(Section):
    """What draws the samples."""

    name: Literal["auto", "vllm", "transformers", "openai", "replay"] = "auto"
    """`auto` is `vllm` where it is installed, else `transformers`."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Passed to the engine as they are."""
