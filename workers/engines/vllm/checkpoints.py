"""Gives a running engine another checkpoint's weights, if nothing else about it differs."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from ....jobs.model.files import read_json
from ....jobs.model.finding import Model
from ....jobs.model.weights import tensor_headers

_SAVED_WITH_IT = ("_name_or_path", "transformers_version", "use_cache")
_OTHER_SETTINGS = ("params.json", "*quant*.json", "*.py")


@dataclass(frozen=True)
class Layout:
    """All that an engine is built from, but for the values of the weights."""

    config: dict[str, Any]
    quantisation_or_code: dict[str, bytes]
    tokenizer: tuple[bytes | None, frozenset[int]]
    tensors: dict[str, tuple[str, list[int]]]

    @classmethod
    def of(cls, model: Model, folder: Path) -> Self:
        config = read_json(folder / "config.json")
        others = (path for pattern in _OTHER_SETTINGS for path in folder.glob(pattern))
        return cls(
            {key: value for key, value in config.items() if key not in _SAVED_WITH_IT},
            {path.name: path.read_bytes() for path in others},
            (model.tokenizer_files().get("tokenizer.json"), model.eos_token_ids),
            tensor_headers(folder),
        )

    def why_not(self, other: "Layout") -> str | None:
        """Say why the other's weights cannot replace these, if they cannot."""
        if not other.tensors:
            return "its weights are not safetensors"
        for name in (field.name for field in fields(self)):
            if getattr(self, name) != getattr(other, name):
                return f"it differs in its {name.replace('_', ' ')}"
        return None


async def load_in_place(llm: Any, weights: Path) -> str | None:
    """Load the weights. If that fails, return why: the engine is then of no more use."""
    # While the cache is empty and paused, vLLM lends its memory to the load.
    await llm.pause_generation(clear_cache=True)
    faults = await llm.collective_rpc("manyvote_reload", args=(str(weights),))
    await llm.resume_generation()
    if not await llm.reset_prefix_cache():
        return "the old model's cache could not be emptied"
    return next(filter(None, faults), None)
