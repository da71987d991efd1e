"""How a model may be split over GPUs, read from its config."""

from dataclasses import dataclass
from typing import Any, Self

from ..errors import InputError
from ..formatting import counted
from .engine_config import EngineConfig

CONTEXT_SPLIT = "decode_context_parallel_size"
_EXPERT_KEYS = ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
_LARGE_MIXTURE = 4  # GPUs. From here on, a slice of each expert is too thin for its kernels


@dataclass(frozen=True)
class Shape:
    """The sizes that decide how a model splits. Each is None where the config does not say."""

    heads: int | None = None
    kv_heads: int | None = None
    layers: int | None = None
    experts: int | None = None
    is_latent: bool = False
    """The cache holds one vector per token for all heads, as DeepSeek-V3's does."""
    is_plain: bool = True
    """Every layer attends to the whole context."""

    @classmethod
    def of(cls, config: Any) -> Self:
        def number(*keys: str) -> int | None:
            values = (getattr(config, key, None) for key in keys)
            return next((value for value in values if isinstance(value, int) and value), None)

        kinds = set(getattr(config, "layer_types", None) or ()) - {"full_attention"}
        is_sparse = number("index_topk") or getattr(config, "linear_attn_config", None)
        return cls(
            heads=number("num_attention_heads"),
            kv_heads=number("num_key_value_heads"),
            layers=number("num_hidden_layers"),
            experts=number(*_EXPERT_KEYS),
            is_latent=bool(number("kv_lora_rank")),
            is_plain=not (kinds or is_sparse),
        )

    def takes(self, size: int) -> bool:
        """Whether its attention can be split over that many GPUs."""
        kv_heads = 1 if self.is_latent else self.kv_heads or 1
        return (self.heads or size) % size == 0 and (kv_heads % size == 0 or size % kv_heads == 0)

    def cache_copies(self, size: int) -> int:
        """Count the GPUs that hold the same part of the cache, at that tensor-parallel size."""
        return size if self.is_latent else max(size // (self.kv_heads or size), 1)

    def context_splits(self, size: int) -> list[int]:
        """Return the values of `decode_context_parallel_size` that vLLM takes."""
        group = 0 if self.is_latent else (self.heads or 0) // (self.kv_heads or 1)
        most = self.cache_copies(size)
        return [n for n in range(1, most + 1) if size % n == 0 and group % n == 0]


def check_split(engine: EngineConfig, shape: Shape) -> None:
    size, stages = engine.tensor_parallel_size, engine.pipeline_parallel_size
    if not shape.takes(size):
        heads = counted(shape.heads or 0, "attention head")
        if shape.kv_heads and shape.kv_heads != shape.heads and not shape.is_latent:
            heads += f" and {counted(shape.kv_heads, 'key-value head')}"
        fitting = ", ".join(str(n) for n in range(1, max(size, 16) + 1) if shape.takes(n))
        raise InputError(
            f"workers.tensor_parallel_size={size} does not divide the model's {heads}. It takes "
            f"{fitting}. For more GPUs, raise workers.pipeline_parallel_size."
        )
    if shape.layers and stages > shape.layers:
        raise InputError(
            f"workers.pipeline_parallel_size={stages} is more than the model's "
            f"{counted(shape.layers, 'layer')}. Lower it."
        )
    splits = shape.context_splits(size)
    if shape.heads and engine.args.get(CONTEXT_SPLIT, 1) not in splits:
        raise InputError(
            f"engine.args.{CONTEXT_SPLIT}={engine.args[CONTEXT_SPLIT]} does not fit this model at "
            f"workers.tensor_parallel_size={size}. It takes {', '.join(map(str, splits))}."
        )


def split_arguments(engine: EngineConfig, shape: Shape, ranks_on_node: int) -> dict[str, Any]:
    """Return what vLLM should do, beyond tensor parallelism, with a large model on GPUs."""
    size, arguments = engine.tensor_parallel_size, dict[str, Any]()
    if shape.experts and size >= _LARGE_MIXTURE and not engine.lora_rank:
        arguments["enable_expert_parallel"] = True
    # vLLM splits the context only with some kernels, which these settings may rule out.
    is_usual = engine.args.keys().isdisjoint({"kv_cache_dtype", "attention_backend"})
    if shape.is_latent and shape.is_plain and is_usual and not engine.insists_on_drafts:
        # The split stays within a node, since its GPUs communicate at every layer.
        arguments[CONTEXT_SPLIT] = min(size, ranks_on_node)
    return arguments
