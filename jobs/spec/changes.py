"""How two jobs differ, and what each difference affects, by the tags of `effects.py`.

Resuming, sharing samples, voting again, skipping a scheduled run and tracking all use this module.
"""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ..masking import without_secrets
from .job import Job
from .keys.effects import MAY_HOLD_SECRET, Effect
from .settings.fields import child_of, section_of

# The engine arguments that change how fast samples are drawn, or where, and not what they say.
# `max_model_len` changes only the samples that reach it, which a resume looks for.
_DRAWING_ARGS = re.compile(
    r"""max_model_len | seed | trust_remote_code | (hf_)?token
    # vLLM and Transformers
    | max_num_\w+ | long_prefill_token_threshold | scheduling_policy | scheduler_\w+ | watermark
    | async_scheduling | stream_interval | (enable|disable)_chunked_\w+ | performance_mode
    | gpu_memory_utilization | kv_cache_memory_bytes | num_gpu_blocks_override | (mamba_)?block_size
    | \w*prefix_cach\w+ | mamba_cache_mode | disable_hybrid_kv_cache_manager | \w*offload\w*
    | speculative_config | spec_(method|model|tokens)
    | swap_space | enforce_eager | compilation_config | \w*cudagraph\w* | optimization_level
    | \w*backend | attn_implementation | disable_cascade_attn | disable_custom_all_reduce
    | enable_expert_parallel | enable_eplb | eplb_config | enable_flashinfer_autotune
    | decode_context_parallel_size | enable_sleep_mode | max_loras | max_cpu_loras | max_lora_rank
    | fully_sharded_loras
    | limit_mm_per_prompt | language_model_only | skip_mm_profiling | mm_processor_cache_\w+
    | download_dir | cache_dir | safetensors_load_strategy | max_parallel_loading_workers
    | use_tqdm_on_load | low_cpu_mem_usage | local_files_only | device | device_map | max_memory
    | (enable|disable)_log\w+ | \w*metrics\w* | otlp_\w+
    # a server
    | base_url | api_key | headers | concurrency | retries | timeout
    # replay
    | step_seconds | doubling_tokens | batch | slowdown | load_seconds | crash_on | hang_on | refuse
    """,
    re.VERBOSE,
)
_OF_THE_TOOL = ("answers.time_limit", "answers.memory_limit", "answers.packages")
_OF_A_REPLAY = ("n", "max_tokens", "tools", "max_tool_calls")


class Change(NamedTuple):
    key: str
    old: Any
    new: Any
    effect: Effect | None


def changes(old: Job, new: Job, *effects: Effect) -> list[Change]:
    """Return the keys that differ: those with one of `effects`, or else all. Secrets are masked."""
    before, after = settings(old), settings(new)
    found = (
        Change(key, before.get(key), after.get(key), effect_of(key, new))
        for key in before | after
        if before.get(key) != after.get(key)
    )
    return [change for change in found if not effects or change.effect in effects]


def settings(job: Job, *effects: Effect) -> dict[str, Any]:
    """Return the job's values by dotted key: those with one of `effects`, or else all.

    Secrets are masked, and keys without a value are left out.
    """
    values = masked(job.model_dump(mode="json"))
    for column, condition in job.data.filter.items():
        if condition is None:  # it asks for empty cells, so it is a value
            values["data"]["filter"][column] = [None]
    if job.answers.schema:  # one value, in which order and empty parts count
        values["answers"]["schema"] = json.dumps(job.answers.schema, ensure_ascii=False)
    return {
        key: value
        for key, value in flatten(values).items()
        if value not in (None, {}) and not (key.startswith("engine.args.") and value == "auto")
        if not effects or effect_of(key, job) in effects
    }


def effect_of(key: str, job: Job | None = None) -> Effect | None:
    """Return what a dotted key affects, or None for a whole section. It may depend on `job`."""
    section, _, name = key.partition(".")
    if key.startswith("engine.args.") and _DRAWING_ARGS.fullmatch(key.split(".")[2]):
        return Effect.DRAWING
    if job and key == "sampling.n" and job.sampling.use_beam_search:
        return Effect.SAMPLES  # beams are found together
    if job and job.sampling.tools and key in _OF_THE_TOOL:
        return Effect.SAMPLES  # the model reads what the sandbox allows
    if job and job.is_recorded and section == "sampling" and name not in _OF_A_REPLAY:
        return Effect.DRAWING  # no other setting changes a recorded sample
    return next((tag for tag in _tags(key) if isinstance(tag, Effect)), None)


def masked(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a job's values, nested or dotted, with the keys that may hold a secret masked.

    Prompts and the like stay as they are, since they are hashed.
    """
    result = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if MAY_HOLD_SECRET in _tags(key):
            result[name] = without_secrets({key: value})[key]
        else:
            result[name] = masked(value, f"{key}.") if isinstance(value, dict) else value
    return result


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


@lru_cache(maxsize=4096)
def _tags(key: str) -> tuple[object, ...]:
    """Return the tags of a dotted key and of the sections that hold it, outermost first."""
    tags: list[object] = []
    field: Any = Job
    for name in key.split("."):
        if (section := section_of(field)) and name in section.model_fields:
            tags += section.model_fields[name].metadata
        field = child_of(field, name)
    return tuple(tags)
