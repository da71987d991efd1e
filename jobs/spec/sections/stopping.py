"""When a question has had enough samples."""

from typing import Literal

from pydantic import Field, field_validator

from ..keys.effects import Extent
from ..keys.section import Section
from .vote import Signal, as_papers_spell_it

RuleName = Literal["none", "decided", "window", "beta", "certified", "auto"]
PLAIN_RULES = ("decided", "certified")
"""The rules that vouch only for a plain majority."""
Evidence = Literal["length", Signal]


class StoppingSpec(Section):
    """When a question [stops early](stopping.md), before `sampling.n` samples."""

    rule: Extent[RuleName] = "none"
    """`none` draws every sample. Every other rule also stops once the vote is `decided`."""
    effort: Extent[float] = Field(default=1.0, gt=0)
    """Under `auto`, a higher effort spends more tokens and keeps more of the full vote's
    accuracy."""
    horizon: Extent[int | None] = Field(default=None, ge=1)
    """Under `auto`, any lead is enough after this many samples. The default is 64, or `sampling.n`
    if that is more."""
    evidence: Extent[Evidence] = "length"
    """Under `auto`, this weighs each sample. `length` favours short samples."""
    window: Extent[int] = Field(default=5, ge=1)
    """The `window` rule stops when a block of this many samples is unanimous."""
    threshold: Extent[float] = Field(default=0.95, gt=0.5, lt=1)
    """The `beta` rule stops when the leader is this likely to beat the runner-up."""
    delta: Extent[float] = Field(default=0.05, gt=0, lt=1)
    """The highest chance that `certified` certifies an answer other than the model's likeliest."""

    _spelling = field_validator("evidence", mode="before")(as_papers_spell_it)

    @property
    def signal(self) -> Signal | None:
        """The score that the rule reads."""
        return self.evidence if self.rule == "auto" and self.evidence != "length" else None
