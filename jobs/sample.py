"""One sample: the prompt that it follows, its seed, and what an engine hands over."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

if TYPE_CHECKING:  # `manyvote.vote` starts faster without numpy
    from numpy.typing import NDArray

Ending = Literal[
    "stop_token", "stop_string", "max_tokens", "context", "repetition", "filtered", "nan"
]
TRUNCATED: tuple[Ending, ...] = ("max_tokens", "context", "repetition")
VOID: tuple[Ending, ...] = ("filtered", "nan")
"""A server's filter ended the sample, or its logits held NaN. It has no text, and so no answer."""
TIMES = ("queue_seconds", "prefill_seconds", "decode_seconds")
SampleKey = tuple[int, int]
"""A question's row, and a sample's index."""


class Prompt(NamedTuple):
    """A row of `questions/`."""

    row: int
    question_id: str
    token_ids: Sequence[int] | None
    """None where the model has no tokenizer at hand: a server's model, or recorded samples."""
    text: str | None = None
    messages: Sequence[dict[str, str]] | None = None
    choices: Sequence[str] | None = None
    question: str | None = None
    """The question as the data has it, which decides how some answers are read."""
    images: Sequence[str] | None = None
    """The images' paths in the run folder, in the order that the prompt shows them."""


CallStatus = Literal["completed", "undone", "unreadable", "refused"]
"""A call that raises an exception is `completed`. One that broke a limit or crashed is `undone`,
and one past `sampling.max_tool_calls` is `refused`."""


class ToolCall(NamedTuple):
    """A call and its result. The calls of one turn share the last five fields."""

    code: str
    output: str
    status: CallStatus
    role: str
    """The role of the result's message: `tool`, `user`, or `assistant` if the turn goes on."""
    start: int
    """Where the turn's calls begin in the sample's text."""
    inserted_start: int
    inserted_end: int
    """The results, and the chat template's text around them, run from `inserted_start` to here."""
    token_end: int
    """The sample's length in tokens at `inserted_end`."""

    @property
    def places(self) -> tuple[int, int, int]:
        return self.start, self.inserted_start, self.inserted_end


@dataclass(frozen=True, slots=True)
class Sample:
    text: str
    """The text, without the stop string and the final EOS. Other special tokens are kept."""
    ended_by: Ending
    generated_tokens: int
    """How many tokens the model wrote, which leaves out `inserted_tokens`."""
    stop_reason: str | None = None
    """The string or the token, as text, that ended it."""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    """Prompt tokens that were not computed again."""
    queue_seconds: float | None = None
    prefill_seconds: float | None = None
    decode_seconds: float | None = None
    reward: float | None = None
    forced: bool = False
    """Whether the engine closed its think block, at `sampling.thinking_budget`."""
    tokens: dict[str, "NDArray[Any]"] = field(default_factory=dict)
    """The per-token columns that the engine has, by name: shape (tokens,), or (tokens, k)."""
    calls: Sequence[ToolCall] = ()
    inserted_tokens: int = 0
    messages: Sequence[dict[str, Any]] = ()
    """The sample as a chat server's messages, if tools are offered. Only checkpoints store them."""

    @property
    def length(self) -> int:
        return self.generated_tokens + self.inserted_tokens

    @property
    def tool_calls(self) -> int:
        return sum(call.status != "refused" for call in self.calls)

    def from_token(self, start: int) -> Self:
        """Return the sample with its per-token columns from this position on."""
        return replace(self, tokens={name: values[start:] for name, values in self.tokens.items()})

    @property
    def truncated(self) -> bool:
        return self.ended_by in TRUNCATED

    @property
    def void(self) -> bool:
        return self.ended_by in VOID


def between_calls(
    text: str, calls: Sequence[ToolCall]
) -> Iterator[tuple[tuple[int, int], list[ToolCall]]]:
    """Yield the span of each turn's own words, with the calls that follow. The last has none."""
    done = 0
    for (start, _, end), made in itertools.groupby(calls, lambda call: call.places):
        yield (done, start), list(made)
        done = end
    yield (done, len(text)), []


def as_drawn(temperature: float) -> float:
    """Raise a temperature above 0 to vLLM's floor of 0.01, which the other engines keep too."""
    return max(temperature, 0.01) if temperature else 0.0


def sample_seed(job_seed: int | None, question_id: str, index: int) -> int | None:
    """Return a 63-bit hash of the job's seed, the question's id and the sample's index.

    Resuming relies on the seed being the same wherever and whenever the sample is drawn.
    """
    if job_seed is None:
        return None
    identity = [job_seed, question_id, index]
    digest = hashlib.blake2b(json.dumps(identity).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
