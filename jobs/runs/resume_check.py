"""What stored samples depend on. A run folder takes a job only if all of that is unchanged."""

import json
import re
from typing import Any

import pyarrow.compute as pc

from ..errors import InputError
from ..masking import without_secrets
from ..model.files import is_folder, is_hash
from ..spec import Job
from ..store.folder import Folder
from ..store.manifest import EngineFacts
from ..store.parquet import DamagedFileError, read_table

# The engine arguments that change how fast samples are drawn, or where, and not what they say.
# `max_model_len` changes only samples that reach it, which `check_same_context` looks for.
_FREE_ARGS = re.compile(
    r"""max_model_len | seed | trust_remote_code | (hf_)?token
    # vLLM and Transformers
    | max_num_\w+ | long_prefill_token_threshold | scheduling_policy | scheduler_\w+ | watermark
    | async_scheduling | stream_interval | (enable|disable)_chunked_\w+ | performance_mode
    | gpu_memory_utilization | kv_cache_memory_bytes | num_gpu_blocks_override | (mamba_)?block_size
    | \w*prefix_cach\w+ | mamba_cache_mode | disable_hybrid_kv_cache_manager | \w*offload\w*
    | swap_space | enforce_eager | compilation_config | \w*cudagraph\w* | optimization_level
    | \w*backend | attn_implementation | disable_cascade_attn | disable_custom_all_reduce
    | enable_expert_parallel | enable_eplb | eplb_config | enable_flashinfer_autotune
    | enable_sleep_mode | max_loras | max_cpu_loras | max_lora_rank | fully_sharded_loras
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
_UNSET: tuple[Any, ...] = (None, "auto", {})


def _identity(job: Job) -> dict[str, Any]:
    values = job.model_dump(mode="json")
    sampling = values["sampling"]
    del sampling["defaults"]  # what it came to is in the other keys
    if not job.sampling.use_beam_search:
        del sampling["n"]
    if job.engine.traits.recorded:  # the recordings themselves are in each prompt's hash
        sampling = {"max_tokens": sampling["max_tokens"]}
    args = without_secrets(values["engine"]["args"])
    return {
        **{key: values[key] for key in ("model", "revision", "lora", "lora_revision")},
        **{f"sampling.{key}": value for key, value in sampling.items()},
        "logits.top_k": job.logits.top_k,
        "engine.name": job.engine.name,
        **{
            f"engine.args.{key}": value
            for key, value in args.items()
            if value not in _UNSET and not _FREE_ARGS.fullmatch(key)
        },
    }


def differences(stored: Job, job: Job) -> dict[str, tuple[Any, Any]]:
    old, new = _identity(stored), _identity(job)
    keys = [key for key in old | new if (key in old and key in new) or "engine.args." in key]
    changed = {key: (old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)}
    # The same content under another path or name is the same model.
    for name, revision in (("model", "revision"), ("lora", "lora_revision")):
        if name in changed and old[revision] and revision not in changed:
            del changed[name]
        elif name in changed:
            changed.pop(revision, None)
    return changed


def stored_hashes(job: Job, stored: Job | None) -> dict[str, str]:
    """The revisions that the job's model folders keep if their files still match. A job update."""
    return {
        revision: getattr(stored, revision)
        for key, revision in (("model", "revision"), ("lora", "lora_revision"))
        if (name := getattr(job, key)) and is_folder(name) and not getattr(job, revision)
        if is_hash(getattr(stored, revision, None))
    }


def name_differences(changed: dict[str, tuple[Any, Any]]) -> str:
    def show(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    return "; ".join(f"{k} was {show(old)} and is {show(new)}" for k, (old, new) in changed.items())


def check_same_job(folder: Folder, stored: Job, job: Job) -> None:
    if not (changed := differences(stored, job)):
        return
    fix = "Use another --out, or put the old settings back."
    if set(changed) == {"sampling.max_tokens"} and can_continue(stored, job):
        fix = (
            "To keep its finished samples and continue the truncated ones, add "
            f"--from {folder} and give a new --out."
        )
    raise InputError(f"{folder} holds samples of another job: {name_differences(changed)}. {fix}")


def can_continue(stored: Job, job: Job) -> bool:
    no_shorter = job.sampling.limit >= stored.sampling.limit
    return no_shorter and job.engine.traits.can_continue and not job.sampling.use_beam_search


def check_continues(source: Folder, stored: Job, job: Job) -> None:
    changed = differences(stored, job)
    longer = changed.pop("sampling.max_tokens", None)
    if changed:
        raise InputError(
            f"--from {source} cannot be continued: {name_differences(changed)}. "
            "Only sampling.max_tokens and engine.args.max_model_len may change."
        )
    if not can_continue(stored, job) or not (longer or _reach(source)[1]):
        raise InputError(
            f"--from {source} needs a sampling.max_tokens above {stored.sampling.limit}, "
            "and cannot continue beams or a server's samples."
        )


def _reach(folder: Folder) -> tuple[int, int | None]:
    """The longest stored prompt with its sample, and the context that cut samples short, if any."""
    longest, cut_at = 0, None
    for name in folder.files("samples", ".parquet"):
        try:
            table = read_table(folder, name, ["prompt_tokens", "generated_tokens", "ended_by"])
        except DamagedFileError:  # its samples will be drawn again
            continue
        lengths = pc.add(table["prompt_tokens"].fill_null(0), table["generated_tokens"])
        longest = max(longest, pc.max(lengths).as_py() or 0)
        cut_at = pc.max(lengths.filter(pc.equal(table["ended_by"], "context"))).as_py() or cut_at
    return longest, cut_at


def check_same_context(folder: Folder, context: int | None, continuing: bool = False) -> None:
    """Another context is refused if it would have made any stored sample end elsewhere."""
    longest, cut_at = _reach(folder)
    if cut_at and context != cut_at and not continuing:
        raise InputError(
            f"{folder} holds samples that a context of {cut_at} tokens cut short, and the context "
            f"(engine.args.max_model_len) is now {context}. Put it back; or, to continue them in "
            f"a larger one, add --from {folder} and give a new --out."
        )
    if context and longest > context:
        raise InputError(
            f"{folder} holds a sample of {longest} tokens with its prompt, and the context is now "
            f"{context}. Raise engine.args.max_model_len, or use another --out."
        )


def check_same_engine(
    folder: Folder, stored: EngineFacts, facts: EngineFacts, longest: int | None = None
) -> None:
    """What `dtype: auto`, capture and the context come to is known only once an engine is loaded.

    Engines that work side by side must agree on any context that `longest` tokens do not fit in.
    """
    contexts = filter(None, (stored.context, facts.context))
    keys = ["dtype", "capture", *["context"] * any(size < (longest or 0) for size in contexts)]
    changed = {
        key: (getattr(stored, key), getattr(facts, key))
        for key in keys
        if getattr(stored, key) != getattr(facts, key)
    }
    if changed:
        raise InputError(
            f"This engine differs from the one that drew the samples in {folder}: "
            f"{name_differences(changed)}. Use the same kind of machine and the same engine "
            "version, or another --out."
        )
