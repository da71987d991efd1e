"""A model's config, in whichever form its folder has it, and what follows from it."""

import re
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .files import MISTRAL_CONFIG, read_json

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_TEXT_KEYS = ("text_config", "llm_config", "language_config")
_MISTRAL_CONTEXT = 128_000  # what vLLM assumes where params.json is silent
_OTHER_TASKS = re.compile(
    r"(Classification|Reward|Embedding)Model$"
    r"|For(\w*Classification|MaskedLM|QuestionAnswering|Retrieval|Ranking|Embedding|Reward\w*)$"
)


class PlainConfig(SimpleNamespace):
    """A config's keys as they are, for a model that Transformers has no class for."""

    def __init__(self, keys: dict[str, Any]) -> None:
        super().__init__(**{"model_type": "", "architectures": None} | keys)

    def get_text_config(self) -> "PlainConfig":
        nested = (getattr(self, key, None) for key in _TEXT_KEYS)
        return next((PlainConfig(keys) for keys in nested if isinstance(keys, dict)), self)


def read_config(folder: Path, trust_remote_code: bool, needs_class: bool) -> Any:
    """Return Transformers' config. Unless `needs_class`, an unknown model gets a `PlainConfig`."""
    from transformers import CONFIG_MAPPING, AutoConfig

    if not (folder / "config.json").is_file():
        params = read_json(folder / MISTRAL_CONFIG)
        longest = params.get("max_position_embeddings") or _MISTRAL_CONTEXT
        context = min(longest, params.get("max_seq_len") or longest)
        return PlainConfig({"vocab_size": params.get("vocab_size"), "max_seq_len": context})
    keys = read_json(folder / "config.json")
    own_code = "AutoConfig" in keys.get("auto_map", {})
    if needs_class or own_code or keys.get("model_type") in CONFIG_MAPPING:
        return AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    return PlainConfig(keys)


def can_generate(config: Any, needs_class: bool) -> bool:
    """Return whether the model can write text.

    An architecture that Transformers does not know is assumed to, unless `needs_class` is set.
    """
    auto = import_module("transformers.models.auto.modeling_auto")  # `from` would demand torch
    if getattr(config, "is_encoder_decoder", False):
        return False
    causal = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if config.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:  # BERT has a causal head too
        return bool(getattr(config, "is_decoder", False))
    if not config.architectures:
        return config.model_type in causal or isinstance(config, PlainConfig)
    writers = {*causal.values(), *auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.values()}
    own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    if own_code or any(a in writers or a.endswith("ForCausalLM") for a in config.architectures):
        return True
    headless = {name for name in auto.MODEL_MAPPING_NAMES.values() if str(name).endswith("Model")}
    return not needs_class and not all(
        name in headless or _OTHER_TASKS.search(name) for name in config.architectures
    )


def override(config: Any, values: dict[str, Any]) -> None:
    """Apply `hf_overrides` as vLLM does: a nested config is updated, and all else is replaced."""
    for key, value in values.items():
        nested = getattr(config, key, None)
        if isinstance(value, dict) and hasattr(nested, "get_text_config"):
            override(nested, value)
        elif isinstance(value, dict) and isinstance(nested, dict) and key in _TEXT_KEYS:
            nested.update(value)
        else:
            setattr(config, key, value)


def context_of(config: Any) -> int | None:
    """Return the positions that Transformers can give the model."""
    context, (kind, rope) = _positions(config), _rope(config)
    if context and kind == "yarn":
        trained = rope.get("original_max_position_embeddings") or context
        context = max(context, int(trained * (rope.get("factor") or 1)))
    return context


def vllm_contexts(config: Any) -> tuple[int | None, int | None]:
    """Return the context that vLLM gives the model by default, and the longest that it allows."""
    longest, (kind, rope) = _positions(config), _rope(config)
    if longest and kind in ("linear", "dynamic") and "gemma3" not in config.model_type:
        longest = int(longest * (rope.get("factor") or 1))
    if kind in ("longrope", "su"):
        return getattr(config, "original_max_position_embeddings", longest), longest
    return longest, longest


def _positions(config: Any) -> int | None:
    found = next(filter(None, (getattr(config, key, None) for key in _CONTEXT_KEYS)), None)
    return int(found) if found else None


def _rope(config: Any) -> tuple[str | None, dict[str, Any]]:
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    return rope.get("rope_type", rope.get("type")), rope
