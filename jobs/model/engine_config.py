"""All that an engine is built from, and which jobs can share one."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from ..errors import ManyvoteError
from ..spec import Job
from ..spec.sections.decoding import SamplingSpec
from ..spec.sections.engine import TRAITS, EngineName, Speculation
from .adapter import Adapter

Feature = Literal["capture", "bans", "penalties", "grammar"]

_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_VLLM_USUAL_RANK = 16
_WORKER_KEYS = {"tensor_parallel_size", "pipeline_parallel_size", "gpus"}
_SUMMED_RANKS = 128  # each slot takes the GPU memory of an adapter of the largest rank
_LEAST_SLOTS, _MOST_SLOTS = 2, 8


@dataclass(frozen=True)
class Meeting:
    """How the nodes of one worker find each other."""

    nodes: int
    host: str
    port: int
    seed: int
    """Every rank must draw the same unseeded tokens."""
    node_rank: int = 0
    own_host: str = ""
    socket: int | None = None
    """On the first node: the descriptor that listens on the port."""


@dataclass(frozen=True)
class EngineConfig:
    name: EngineName
    args: dict[str, Any] = field(repr=False)
    model: str | None
    revision: str | None
    tensor_parallel_size: int
    pipeline_parallel_size: int
    gpus: float | None
    max_logprobs: int
    max_ban_bytes: int
    """With `max_logprobs`, this sizes buffers as the engine starts. Few jobs raise either."""
    speculation: Speculation = "auto"
    lora_rank: int | None = None
    """The largest adapter rank that the engine has room for. None if it takes no adapters."""
    max_loras: int = 0
    """How many adapters share a batch. Others wait their turn."""
    lora_embeddings: bool = False
    """Whether adapters may change the embeddings and the output layer."""
    only_adapter: Adapter | None = None
    """Set for the rare adapter that can share an engine with no other, nor with its base model."""
    images: bool = False
    """Whether the model's vision part is loaded. It is known once the questions are prepared."""
    features: frozenset[Feature] = field(default=frozenset(), compare=False)
    """The features that its jobs use. They are best tested while the engine is still empty."""
    closes_thinking: bool = field(default=False, compare=False)
    """Whether a job has a thinking budget. Any engine serves such a job, but faster with this."""
    has_turns: bool = field(default=False, compare=False)
    """Whether a sample may take several requests, for tools or a form. It too is only for speed."""
    workers_on_node: int = field(default=1, compare=False)
    """How many workers share the node's memory, where they have no GPU."""
    meeting: Meeting | None = field(default=None, compare=False)
    """Set for a worker that spans several nodes."""

    @property
    def ranks(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size

    @property
    def insists_on_drafts(self) -> bool:
        has_drafter = any(key.startswith("spec") for key in self.args)
        return self.speculation in ("siblings", "model") or (
            has_drafter and self.speculation != "off"
        )

    @classmethod
    def of(cls, job: Job) -> Self:
        bans = sum(len(word.encode()) + 2 for word in job.sampling.bad_words)
        config = cls(
            **job.engine.model_dump(),
            **job.model_dump(include={"model", "revision"}),
            **job.workers.model_dump(include=_WORKER_KEYS),
            max_logprobs=max(20, job.logits.top_k),
            max_ban_bytes=max(512, bans),
            features=features_of(job.sampling, job.logits.top_k, job.answers.has_form),
            closes_thinking=job.sampling.thinking_budget is not None,
            has_turns=bool(job.sampling.tools) or job.answers.has_form,
        )
        if adapter := Adapter.of(job):
            with suppress(ManyvoteError):  # resolving the job says what is wrong with it
                return config._with_room_for(adapter)
        if config.args.get("enable_lora"):
            return replace(config, lora_rank=config._asked_rank or _VLLM_USUAL_RANK, max_loras=1)
        return config

    def widened(self, other: "EngineConfig") -> Self | None:
        """Return the smallest config that serves the jobs of both. None if no engine could."""
        if self._identity != other._identity:
            return None
        rank = max(self.lora_rank or 0, other.lora_rank or 0)
        most_slots = min(max(_SUMMED_RANKS // (rank or 1), _LEAST_SLOTS), _MOST_SLOTS)
        return replace(
            self,
            max_logprobs=max(self.max_logprobs, other.max_logprobs),
            max_ban_bytes=max(self.max_ban_bytes, other.max_ban_bytes),
            lora_rank=rank or None,
            max_loras=min(self.max_loras + other.max_loras, most_slots),
            lora_embeddings=self.lora_embeddings or other.lora_embeddings,
            features=self.features | other.features,
            closes_thinking=self.closes_thinking or other.closes_thinking,
            has_turns=self.has_turns or other.has_turns,
        )

    def serves(self, other: "EngineConfig") -> bool:
        """Whether an engine of this config can serve a job of `other`."""
        if self._identity != other._identity or self.images < other.images:
            return False
        return self.name not in ("vllm", "auto") or (  # the others size nothing as they start
            self.max_logprobs >= other.max_logprobs
            and self.max_ban_bytes >= other.max_ban_bytes
            and (self.lora_rank or 0) >= (other.lora_rank or 0)
            and self.lora_embeddings >= other.lora_embeddings
        )

    def with_model_of(self, other: "EngineConfig") -> Self:
        return replace(self, model=other.model, revision=other.revision)

    def can_move_on_to(self, other: "EngineConfig") -> bool:
        """Whether its workers can serve the jobs of `other`, once they have loaded that model."""
        return TRAITS[self.name].loads_weights and self.with_model_of(other) == other

    @property
    def _identity(self) -> tuple[object, ...]:
        weights = self.model, self.revision, self.only_adapter
        engine = self.name, self.args, self.speculation
        return *engine, self.tensor_parallel_size, self.pipeline_parallel_size, self.gpus, *weights

    @property
    def _asked_rank(self) -> int | None:
        asked = self.args.get("max_lora_rank")
        return asked if isinstance(asked, int) else None

    def _with_room_for(self, adapter: Adapter) -> Self:
        needs = adapter.config()
        if self.name == "transformers":
            # Weights that are offloaded from the device cannot be shared between two models.
            alone = needs.changes_base or "device_map" in self.args
        else:
            alone = needs.rank > _VLLM_RANKS[-1]  # vLLM would not start, for the others either
        fitting = min((rank for rank in _VLLM_RANKS if rank >= needs.rank), default=needs.rank)
        return replace(
            self,
            lora_rank=self._asked_rank or fitting,
            max_loras=1,
            lora_embeddings=needs.adapts_embeddings,
            only_adapter=adapter if alone else None,
        )


def features_of(
    sampling: SamplingSpec, top_logits: int, has_form: bool = False
) -> frozenset[Feature]:
    used: dict[Feature, object] = {
        "capture": top_logits,
        "bans": sampling.bad_words or sampling.thinking_budget is not None,
        "penalties": sampling.presence_penalty or sampling.frequency_penalty,
        "grammar": has_form,
    }
    return frozenset(feature for feature, value in used.items() if value)
