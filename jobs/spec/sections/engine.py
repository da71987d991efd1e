"""The engines that a job may name, and all that code outside `workers/engines/` knows of them.

The traits stand beside the names because a stored run is read by them, with no engine at hand.
"""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, field_validator

from ..keys.effects import NoEffect, Samples, Secret
from ..keys.section import Section

EngineName = Literal["auto", "vllm", "transformers", "openai", "replay"]
Speculation = Literal["auto", "off", "siblings", "model"]


@dataclass(frozen=True)
class EngineTraits:
    recorded: bool = False
    """It serves samples that the data holds, and needs no model."""
    loads_weights: bool = True
    needs_model_class: bool = False
    """It runs only models that Transformers has a class for."""
    capture: Literal["raw_logits", "logprobs", "off"] = "raw_logits"
    """The most that it can store of a model's logits."""
    can_continue: bool = True
    """It can go on from a truncated sample."""
    drafts: bool = False
    """It honours `engine.speculation`."""


TRAITS: dict[EngineName, EngineTraits] = {
    "auto": EngineTraits(),
    "vllm": EngineTraits(drafts=True),
    "transformers": EngineTraits(needs_model_class=True),
    "openai": EngineTraits(loads_weights=False, capture="logprobs", can_continue=False),
    "replay": EngineTraits(recorded=True, loads_weights=False, capture="off"),
}


class EngineSpec(Section):
    """The [engine](engines.md) that draws the samples."""

    name: Samples[EngineName] = "auto"
    """`auto` is `vllm` if vLLM is installed, and otherwise `transformers`."""
    args: Samples[Secret[dict[str, Any]]] = Field(default_factory=dict)
    """Arguments that are passed to the engine unchanged."""
    speculation: NoEffect[Speculation] = "auto"
    """How `vllm` [drafts tokens](speculation.md), which changes no sample. `siblings` drafts from
    the question's other samples, and `model` uses the model's own drafter. `auto` drafts only while
    that is faster."""

    @field_validator("speculation", mode="before")
    @classmethod
    def _yaml_reads_off_as_false(cls, value: Any) -> Any:
        return "off" if value is False else value

    @property
    def traits(self) -> EngineTraits:
        return TRAITS[self.name]
