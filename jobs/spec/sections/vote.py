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
    """How a question's answers become one. Changing the vote redraws no samples."""

    method: Voting[Method] = "majority"
    """The [voting method](votes.md). With `answers.kind=free`, the default is `similarity`."""
    score: Voting[str | None] = None
    """The entry of `scores` that the methods `score` and `best_of_n` read. A job with one score
    need not name it."""
    pool_by: Voting[str | None] = None
    """An entry of `scores` whose function returns a text. Samples with the same text count as one
    answer."""
    embedding_model: Scores[Secret[str | None]] = None
    """A Sentence Transformers model for `similarity`, which otherwise uses ROUGE-L."""
    judge: Scores[JudgeSpec] = Field(default_factory=JudgeSpec)
    forced: Voting[Literal["fallback", "equal"]] = "fallback"
    """How a sample votes if it ran out of its thinking budget. With `fallback`, it only breaks
    ties, or votes when no other sample does."""
    weighting: Voting[Weighting] = "auto"
    """How scores become weights. `auto` follows each method's paper, and `equal` uses scores only
    to filter."""
    temperature: Voting[float] = Field(default=1.0, gt=0)
    """T in the weights softmax(score / T). A lower T trusts the score more."""
    keep: Voting[float] = Field(default=1.0, gt=0, le=1)
    """A weighted vote counts only this share of the samples that answered, best scores first."""
    best_by: Voting[Literal["auto", Signal] | str] = "auto"
    """What `best_of_n` ranks by, which may be a name in `scores`. `auto` tries `vote.score`,
    rewards, self-certainty and logprob, in that order."""
    pooling: Voting[Pooling] = "mean"
    """What `deepconf` averages: the whole sample, the last window, the lowest window, or the lowest
    tenth of windows."""
    window: Voting[int | None] = Field(default=None, ge=1)
    """Tokens in a `deepconf` window. The default is a quarter of the sample, up to 2,048."""

    _spelling = field_validator("method", "best_by", mode="before")(as_papers_spell_it)
