"""A job: its sections, and what they must agree on."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from .answers import AnswersSpec
from .decoding import LogitsSpec, SamplingSpec
from .engine import EngineSpec
from .inputs import DataSpec, PromptSpec
from .section import Section
from .stopping import PLAIN_RULES, StoppingSpec
from .trackers import Tracker
from .vote import VoteSpec
from .workers import WorkersSpec

_ADDED_KEYS = {
    "sampling": ("defaults", "presence_penalty", "frequency_penalty", "thinking_budget"),
    "stopping": ("horizon", "evidence"),
    "vote": ("forced",),
}


class Job(Section):
    """What to ask, which model answers, and how its samples are voted on."""

    name: str = "job"
    """Names the default run folder, `runs/<name>`. Default: the job file's name."""
    model: str | None = None
    """A hub name or a folder. Required, except by the `replay` engine."""
    revision: str | None = None
    """A branch, tag or commit of a hub model. A run pins the commit that it started with."""
    lora: str | None = None
    """A LoRA adapter's hub name or folder."""
    lora_revision: str | None = None
    """What `revision` is to `model`."""
    data: DataSpec
    prompt: PromptSpec = Field(default_factory=PromptSpec)
    sampling: SamplingSpec = Field(default_factory=SamplingSpec)
    logits: LogitsSpec = Field(default_factory=LogitsSpec)
    answers: AnswersSpec = Field(default_factory=AnswersSpec)
    vote: VoteSpec = Field(default_factory=VoteSpec)
    stopping: StoppingSpec = Field(default_factory=StoppingSpec)
    engine: EngineSpec = Field(default_factory=EngineSpec)
    workers: WorkersSpec = Field(default_factory=WorkersSpec)
    log_to: list[Tracker] = Field(default_factory=list)
    """The [trackers](tracking.md) that get the finished run: any of `mlflow` and `wandb`."""

    @field_validator("log_to", mode="before")
    @classmethod
    def _each_tracker_once(cls, value: Any) -> Any:
        """Also takes `mlflow,wandb`, which is easier to type in a shell than brackets."""
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            return value
        return list(dict.fromkeys(" ".join(names).replace(",", " ").lower().split()))

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if not self.model and not self.engine.traits.recorded:
            raise ValueError("model is missing. Add model=<hub name or folder>.")
        if self.sampling.use_beam_search and self.stopping.rule != "none":
            raise ValueError("Beams are found together and cannot stop early. Drop stopping.rule.")
        if self.stopping.rule in PLAIN_RULES and self.vote.method != "majority":
            raise ValueError(
                f"stopping.rule={self.stopping.rule} vouches only for a plain majority. "
                "Use vote.method=majority, or another rule."
            )
        return self


def unused_additions(job: Job) -> dict[str, set[str]]:
    """By section, the keys that the first release lacked and that the job leaves at their default.

    A stored name or hash of a job leaves them out, so that an upgrade does not change it.
    """
    changed = job.model_dump(include=set(_ADDED_KEYS), exclude_defaults=True)
    return {name: {*keys} - {*changed.get(name, ())} for name, keys in _ADDED_KEYS.items()}
