"""Which of vLLM's arguments bear on `engine.speculation`, and which of them contradict it."""

from collections.abc import Mapping
from typing import Any

from ....jobs.spec.sections.engine import TRAITS, EngineName, EngineSpec

_SHORTHANDS = {
    "spec_method": "method",
    "spec_model": "model",
    "spec_tokens": "num_speculative_tokens",
}
DRAFTER_ARGS = ("speculative_config", *_SHORTHANDS)
# These replace the scheduler, or draw in a way that our verifier cannot repeat for each position.
_INCOMPATIBLE_ARGS = (
    "scheduler_cls",
    "logits_processors",
    "watermark_config",
    "enable_batch_sharded_sampling",
)


def drafter_settings(args: Mapping[str, Any]) -> dict[str, Any]:
    """Return the job's `speculative_config`, with what its shorthands add."""
    short = {key: args[name] for name, key in _SHORTHANDS.items() if args.get(name)}
    return {**(args.get("speculative_config") or {}), **short}


def names_drafter(args: Mapping[str, Any]) -> bool:
    """Whether the arguments choose a drafter. Otherwise they only adjust the usual one."""
    return any(map(drafter_settings(args).get, ("method", "model")))


def rules_out_drafts(args: Mapping[str, Any]) -> str | None:
    return next((key for key in _INCOMPATIBLE_ARGS if args.get(key)), None)


def contradiction(engine: EngineSpec, name: EngineName) -> str | None:
    """Say why the engine `name` cannot draft as the job asks, if it cannot."""
    mode, args = engine.speculation, engine.args
    if name == "vllm" and not isinstance(args.get("speculative_config") or {}, dict):
        return "engine.args.speculative_config must be a mapping, such as {method: mtp}."
    if mode in ("auto", "off"):
        return None
    if not TRAITS[name].drafts:
        return f"The {name} engine drafts nothing. Drop engine.speculation, or use vllm."
    if key := rules_out_drafts(args):
        return f"engine.speculation={mode} cannot be combined with engine.args.{key}. Drop either."
    if mode == "siblings" and names_drafter(args):
        return (
            "engine.speculation=siblings has its own drafter, and engine.args names another. Set "
            "engine.speculation=model to use that one."
        )
    return None
