"""What a worker needs from an engine: one cancellable request per sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

from ...jobs.model.adapter import Adapter
from ...jobs.model.engine_config import EngineConfig
from ...jobs.sample import Prompt, Sample
from ...jobs.spec import Job
from ...jobs.spec.sections.decoding import SamplingSpec
from ...jobs.spec.sections.inputs import PromptSpec
from ...jobs.store.contents.images import StoredImage
from ...jobs.store.manifest import EngineFacts
from .form import Form

CHEAP_ON_CPU = 16  # up to this many rows, a CPU's step mostly waits for the weights


class RequestError(Exception):
    """This question cannot be sampled, but the engine is well.

    A `ManyvoteError` from `generate` stops the run. Any other exception means that the engine is
    dead and must be replaced.
    """


def image_refusal(error: Exception) -> RequestError:
    cause = " ".join(str(error).split())[:300]
    return RequestError(f"The engine cannot read its images ({type(error).__name__}: {cause}).")


class NaNError(RequestError):
    """The sample's logits hold NaN. Its seed would bring them back, so it is stored as void."""


@dataclass(frozen=True, eq=False)
class Settings:
    """How a run's samples are drawn. They travel with each request, so runs can share a batch."""

    sampling: SamplingSpec
    top_logits: int = 0
    """`logits.top_k`."""
    prompt: PromptSpec = field(default_factory=PromptSpec)
    """For a server that renders the prompt itself."""
    adapter: Adapter | None = None
    functions: Sequence[dict[str, Any]] = ()
    """The tools that such a server is to offer."""
    form: Form | None = None
    """What an engine holds the answers to, if it can."""

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(job.sampling, job.logits.top_k, job.prompt, Adapter.of(job), form=Form.of(job))


@dataclass(frozen=True, slots=True)
class History:
    """A sample's earlier turns, with the results of their tool calls. They follow its prompt.

    An engine takes them in the form that it needs, and returns only the turn that it draws.
    """

    turns: int = 0
    generated_tokens: int = 0
    token_ids: Sequence[int] = ()
    text: str = ""
    messages: Sequence[dict[str, Any]] = ()


@dataclass(slots=True)
class Request:
    prompt: Prompt
    settings: Settings
    sample_index: int
    seed: int | None
    continues: Sample | None = None
    """An unfinished turn to go on from. The engine returns the whole: old tokens and new."""
    history: History = field(default_factory=History)
    recorded: Sample | None = None
    """What the data holds for it, if the engine serves recorded samples."""
    images: Sequence[StoredImage] = ()
    """The images that the prompt names. A question's requests share them."""
    tokens_made: int = 0
    """New tokens so far. The engine keeps it current, and exact when the request is cancelled."""
    drafts_kept: int = 0
    """How many of the new tokens were kept drafts, which took no step of their own."""
    waits_because: str | None = None
    """Why the request may be making no token. An engine that times its own waits sets this.

    Such a request does not count towards `workers.stall_seconds`.
    """
    so_far: Callable[[int], Sample] | None = None
    """Returns the sample so far, with no text, and with its columns from the given position on.

    An engine that can continue the sample sets this. It still works after a cancel or a crash.
    """

    @property
    def limit(self) -> int:
        """The most tokens that this turn may have."""
        return self.settings.sampling.limit - self.history.generated_tokens


class Engine(Protocol):
    @property
    def capacity(self) -> int:
        """How many requests, of all its runs, keep it full just now. More would only queue."""

    @property
    def cheap_capacity(self) -> float:
        """How many requests make a step twice as slow as one does. It prices drawing ahead.

        It is infinite where a fuller batch is no slower, and 0 where every token costs the same.
        """

    async def prepare(self, settings: Settings) -> EngineFacts:
        """Prepare for requests with `settings`, and say what they will store.

        Call it before the first such request. Other requests and other calls may be under way. A
        setting that the engine cannot honour is an `InputError`, and the other runs go on.
        """

    def release(self, settings: Settings) -> None:
        """Let go of a run that has left, and has no request or `prepare` in flight.

        The run no longer counts in `capacity`, and its adapter is freed unless another run uses it.
        The call may be repeated, and may follow a `prepare` that failed.
        """

    async def generate(self, request: Request) -> Sample:
        """Draw one sample without blocking the event loop. Cancelling frees it at once."""

    async def close(self) -> None:
        """Free the device, and end any process that the engine started."""


@runtime_checkable
class Reloads(Protocol):
    async def reload(self, config: EngineConfig) -> bool:
        """Take another model's weights in place, while no run is open.

        If this returns False or raises, the engine must be closed.
        """
