"""How a question's answers become one."""

from typing import Any, Literal

from pydantic import Field, field_validator

from ..keys.effects import Scores, Secret, Voting
from ..keys.section import Section
from .scores import JudgeSpec

Signal = Literal["logprob", "entropy", "self_certainty", "deepconf", "logtoku", "margin", "rewards"]
Method = Literal["majority", Signal, "best_of_n", "length", "score", "similarity", "judge"]
Weighting = Literal["auto", "softmax", "borda", "linear", "equal"]
Pooling = Literal["mean", "tail", "lowest", "bottom10"]


def as_papers_spell_it(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    name = name.lower().replace("-", "_")
    return "rewards" if name == "reward" else name


class VoteSpec(Section):
    """The vote. Changing it redraws nothing."""

    method: Voting[Method] = "majority"
    """`majority` counts samples, `best_of_n` takes one, `length` favours the shorter of long
    traces, `similarity` and `judge` pick the most consistent reply, and the others weigh each
    sample by a score. For `answers.kind=free`, the default is `similarity`."""
    score: Voting[str | None] = None
    """Which of `scores` the methods `score` and `best_of_n` read. Default: the only one."""
    pool_by: Voting[str | None] = None
    """One of `scores`. Samples to which its function gives the same text count as one answer."""
    embedding_model: Scores[Secret[str | None]] = None
    """For `similarity`: a Sentence Transformers model's hub name or folder. Default: ROUGE-L."""
    judge: Scores[JudgeSpec] = Field(default_factory=JudgeSpec)
    forced: Voting[Literal["fallback", "equal"]] = "fallback"
    """How a sample that ran out of its thinking budget votes. `fallback`: only to break a tie, or
    when nothing else voted."""
    weighting: Voting[Weighting] = "auto"
    """How scores become weights. `auto` follows each method's paper; `equal` only filters."""
    temperature: Voting[float] = Field(default=1.0, gt=0)
    """T in the weights softmax(score / T). Lower trusts the score more."""
    keep: Voting[float] = Field(default=1.0, gt=0, le=1)
    """The share of a question's answers, best scores first, that a weighted vote counts."""
    best_by: Voting[Literal["auto", Signal] | str] = "auto"
    """What `best_of_n` ranks by; also a name in `scores`. `auto`: `vote.score`, else rewards, else
    self-certainty, else logprob."""
    pooling: Voting[Pooling] = "mean"
    """For `deepconf`: the whole sample, its last window, its lowest, or its lowest tenth."""
    window: Voting[int | None] = Field(default=None, ge=1)
    """For `deepconf`: tokens in a window. Default: a quarter of the sample, at most 2,048."""

    _spelling = field_validator("method", "best_by", mode="before")(as_papers_spell_it)
