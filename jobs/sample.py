"""One sample, as an engine hands it over and as the store takes it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

Ending = Literal["stop_token", "stop_string", "max_tokens", "context"]
TRUNCATED: tuple[Ending, ...] = ("max_tokens", "context")


@dataclass(frozen=True, slots=True)
class Sample:
    text: str
    """Without the stop string and the final EOS; other special tokens are kept."""
    ended_by: Ending
    generated_tokens: int
    stop_reason: str | None = None
    """The string or the token, as text, that ended it."""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    """Prompt tokens that were not computed again."""
    queue_seconds: float | None = None
    prefill_seconds: float | None = None
    decode_seconds: float | None = None
    reward: float | None = None
    tokens: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The per-token columns that the engine has, by name: shape (tokens,), or (tokens, k)."""

    @property
    def truncated(self) -> bool:
        return self.ended_by in TRUNCATED
