"""When a question has had enough samples."""

from typing import Literal

from pydantic import Field, field_validator

from ..keys.effects import Extent
from ..keys.section import Section
from .vote import Signal, as_papers_spell_it

RuleName = Literal["none", "decided", "window", "beta", "certified", "auto"]
PLAIN_RULES = ("decided", "certified")
"""Those that vouch only for a plain majority."""
Evidence = Literal["length", Signal]


class StoppingSpec(Section):
    """Stopping early. `sampling.n` is the cap, and each rule reads only its own setting."""

    rule: Extent[RuleName] = "none"
    """`none` draws every sample. Every other rule also stops once the vote is `decided`."""
    effort: Extent[float] = Field(default=1.0, gt=0)
    """For `auto`: higher spends more tokens and keeps more of the full vote's accuracy."""
    horizon: Extent[int | None] = Field(default=None, ge=1)
    """For `auto`: the number of samples at which any lead is enough. Lower spends fewer tokens.
    Default: 64, or `sampling.n` if that is more."""
    evidence: Extent[Evidence] = "length"
    """For `auto`: what weighs a sample in the lead. Its shortness, a confidence, or `rewards`."""
    window: Extent[int] = Field(default=5, ge=1)
    """For `window`: stop when a block of this many samples is unanimous."""
    threshold: Extent[float] = Field(default=0.95, gt=0.5, lt=1)
    """For `beta`: stop when the leader is this likely to beat the runner-up."""
    delta: Extent[float] = Field(default=0.05, gt=0, lt=1)
    """For `certified`: the highest chance of certifying an answer that is not the model's most
    likely one."""

    _spelling = field_validator("evidence", mode="before")(as_papers_spell_it)

    @property
    def signal(self) -> Signal | None:
        """The score that the rule reads."""
        return self.evidence if self.rule == "auto" and self.evidence != "length" else None
