"""A job: its sections, and what they must agree on."""

import re
from typing import Any, Self, get_args

from pydantic import Field, field_validator, model_validator

from ..naming import nearest
from .keys.effects import NoEffect, Samples, Scores, Secret
from .keys.section import Section
from .sections.answers import AnswersSpec
from .sections.decoding import LogitsSpec, SamplingSpec
from .sections.engine import EngineSpec
from .sections.inputs import DataSpec, PromptSpec
from .sections.scores import JudgeSpec, ScoreSpec
from .sections.stopping import PLAIN_RULES, StoppingSpec
from .sections.trackers import Tracker
from .sections.vote import Signal, VoteSpec, as_papers_spell_it
from .sections.workers import WorkersSpec


class Job(Section):
    """A job says what to ask, which model answers, and how its samples are voted on."""

    name: NoEffect[str] = "job"
    """Names the default run folder, `runs/<name>`. A job file defaults to its own file name."""
    benchmark: NoEffect[str | None] = None
    """Names the run's column in a [table](tables.md#rows-and-columns). By default the data names
    the column."""
    model: Samples[Secret[str | None]] = None
    """A hub name or a folder. Every engine but `replay` needs a model."""
    revision: Samples[str | None] = None
    """A branch, tag or commit of a hub model. A run pins the commit that it started with."""
    lora: Samples[Secret[str | None]] = None
    """A LoRA adapter's hub name or folder."""
    lora_revision: Samples[str | None] = None
    """A branch, tag or commit of the adapter."""
    data: DataSpec
    prompt: PromptSpec = Field(default_factory=PromptSpec)
    sampling: SamplingSpec = Field(default_factory=SamplingSpec)
    logits: LogitsSpec = Field(default_factory=LogitsSpec)
    answers: AnswersSpec = Field(default_factory=AnswersSpec)
    scores: Scores[dict[str, ScoreSpec]] = Field(default_factory=dict)
    """[Scores](scores.md) for each sample, under names that you choose. `null` removes a score."""
    vote: VoteSpec = Field(default_factory=VoteSpec)
    stopping: StoppingSpec = Field(default_factory=StoppingSpec)
    engine: EngineSpec = Field(default_factory=EngineSpec)
    workers: WorkersSpec = Field(default_factory=WorkersSpec)
    log_to: NoEffect[list[Tracker]] = Field(default_factory=list)
    """The [trackers](tracking.md) that get the finished run: `mlflow`, `wandb` or both."""

    @field_validator("log_to", mode="before")
    @classmethod
    def _each_tracker_once(cls, value: Any) -> Any:
        """Drop repeats. Also take `mlflow,wandb`, which is easy to type in a shell."""
        names = [value] if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            return value
        return list(dict.fromkeys(" ".join(names).replace(",", " ").lower().split()))

    @field_validator("scores", mode="before")
    @classmethod
    def _scores_are_named_like_folders(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        for name in value:
            if not re.fullmatch(r"[^\W_][\w-]{0,63}", str(name)):
                raise ValueError(f"{name!r} cannot name a score. Use letters, digits, _ and -.")
        return {str(name): score for name, score in value.items() if score is not None}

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
        if self.stopping.rule != "none" and (self.pools_by_output or self.answers.kind == "free"):
            raise ValueError(
                "A stopping rule compares answers as they are drawn, which it cannot do for code, "
                "prose or vote.pool_by. Drop stopping.rule."
            )
        return self

    @model_validator(mode="after")
    def _the_vote_names_scores_that_exist(self) -> Self:
        vote, built_in = self.vote, ("auto", *get_args(Signal))
        ranked = None if vote.best_by in built_in or self.best_score else vote.best_by
        for key, name in (("score", vote.score), ("pool_by", vote.pool_by), ("best_by", ranked)):
            if name is not None and name not in self.scores:
                known = [*self.scores, *built_in] if key == "best_by" else [*self.scores]
                fix = f" Give one of {', '.join(known)}." if known else f" Add scores.{name}."
                raise ValueError(f"vote.{key}={name} names no score.{nearest(name, known) or fix}")
        if vote.method == "score" and not self.vote_score:
            raise ValueError(
                "vote.method=score needs vote.score=NAME, where scores.NAME has a function, a "
                "judge or a reward_model."
            )
        if vote.pool_by and not self.scores[vote.pool_by].function:
            raise ValueError("vote.pool_by needs a score with a function, which returns a text.")
        return self

    @property
    def is_recorded(self) -> bool:
        """Whether the data holds the samples, so that no model is needed."""
        return self.engine.traits.recorded

    @property
    def vote_score(self) -> str | None:
        """The name of the score that weighs the vote."""
        vote, others = self.vote, [name for name in self.scores if name != self.vote.pool_by]
        wanted = vote.method == "score" or (vote.method, vote.best_by) == ("best_of_n", "auto")
        return vote.score or (others[0] if wanted and len(others) == 1 else None)

    @property
    def best_score(self) -> str | None:
        """The name of the score that `best_of_n` ranks by."""
        if self.vote.best_by == "auto":
            return self.vote_score
        return next((n for n in self.scores if as_papers_spell_it(n) == self.vote.best_by), None)

    @property
    def pools_by_output(self) -> bool:
        """Whether samples count as one answer when their outputs agree, whatever their text."""
        return self.answers.kind == "code" or bool(self.vote.pool_by)

    @property
    def grades_by_sample(self) -> bool:
        """Whether a class's samples may differ in grade. The winning sample's grade counts."""
        return self.pools_by_output or bool(self.answers.grader)

    @property
    def counts_votes(self) -> bool:
        """Whether a share of votes means anything. Two replies in prose are hardly ever equal."""
        return self.answers.kind != "free" or bool(self.vote.pool_by)

    @property
    def is_scored(self) -> bool:
        """Whether anything is worked out between drawing the samples and voting."""
        picks = self.vote.method in ("similarity", "judge")
        return bool(self.scores) or picks or self.grades_by_sample

    @property
    def functions(self) -> dict[str, str]:
        """The user's own functions, by job key."""
        grader = self.answers.grader if self.answers.grader != "judge" else None
        named = {"answers.function": self.answers.function, "answers.grader": grader}
        named |= {f"scores.{name}.function": spec.function for name, spec in self.scores.items()}
        return {key: reference for key, reference in named.items() if reference}

    @property
    def judges(self) -> dict[str, JudgeSpec]:
        """The judges that the job asks, by job key."""
        named = {f"scores.{name}.judge": spec.judge for name, spec in self.scores.items()}
        named["answers.judge"] = self.answers.judge if self.answers.grader == "judge" else None
        named["vote.judge"] = self.vote.judge if self.vote.method == "judge" else None
        return {key: spec for key, spec in named.items() if spec}
