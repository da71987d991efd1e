"""In vLLM's terms: an engine's environment and arguments, and a request's parameters."""

import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from ....jobs.model.engine_config import EngineConfig
from ....jobs.model.finding import Model
from ....jobs.model.splitting import split_arguments
from ..argument_names import refuse_unknown
from ..decoding.stop_and_ban import StopsAndBans
from .cpu.arguments import FORCED, cpu_arguments, cpu_environment
from .grammars import HELD
from .meeting import meeting_arguments, network_variables
from .penalties import DRAWN

Forcing = Literal["one token", "trace replay", "our draw"]
"""How an engine is made to write given tokens. `one token` takes a request for each token."""

_OF_A_SHARE = 0.95  # vLLM does not count a process's CUDA context, and a shared GPU has several
_HELD_ADAPTERS = 32  # in host memory: more than are ever open, so that none is read again mid-run


def set_environment(config: EngineConfig, cpu: bool) -> None:
    """Call before vLLM is imported."""
    os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1")
    os.environ.pop("VLLM_PORT", None)  # workers of one node would fight over it
    # FlashInfer looks there for ninja, which is beside Python in a venv that is not activated.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    defaults = {
        **network_variables(config.meeting),
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        **(cpu_environment() if cpu else {}),
    }
    # A request beyond these limits would kill the engine. A word has three forms, a form has at
    # most one token per byte, and a continued sample adds more.
    for limit in ("VLLM_MAX_NUM_BAD_WORDS", "VLLM_MAX_BAD_WORDS_TOTAL_TOKENS"):
        defaults[limit] = str(6 * config.max_ban_bytes)
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def engine_arguments(
    config: EngineConfig, model: Model, weights: Path, cpu: bool
) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "model": str(weights),
        "generation_config": "vllm",
        "tensor_parallel_size": config.tensor_parallel_size,
        "pipeline_parallel_size": config.pipeline_parallel_size,
        # Unnamed, vLLM would pick `ray` inside a placement group.
        "distributed_executor_backend": "uni" if config.ranks == 1 else "mp",
        "worker_extension_cls": f"{__package__}.worker_extension.Extension",
        "max_model_len": -1,  # the model's context, or as much of it as fits
        "max_logprobs": config.max_logprobs,
        "language_model_only": True,  # or a vision tower would be loaded and profiled
        "seed": int.from_bytes(os.urandom(3)),  # or workers would draw the same unseeded samples
    }
    if config.images:
        arguments["language_model_only"] = False
        arguments["limit_mm_per_prompt"] = {"video": 0, "audio": 0}
        arguments["skip_mm_profiling"] = cpu  # whose cache has a fixed size
    if cpu:
        arguments |= cpu_arguments(model)
    elif config.gpus and config.gpus < 1:  # of a whole GPU, vLLM takes what is left after warm-up
        arguments["gpu_memory_utilization"] = _OF_A_SHARE * config.gpus
    if not cpu:
        nodes = config.meeting.nodes if config.meeting else 1
        arguments |= split_arguments(config, model.shape, config.ranks // nodes)
    if config.meeting:
        arguments |= meeting_arguments(config.meeting)
    if config.closes_thinking or config.has_turns:
        arguments["scheduling_policy"] = "priority"  # a sample's later requests go first
    if config.closes_thinking and not cpu:  # on the CPU build, our own draw forces tokens
        arguments["enable_trace_replay"] = True
    if config.lora_rank:
        arguments |= _lora_arguments(config)
    return arguments | config.args


def _lora_arguments(config: EngineConfig) -> dict[str, Any]:
    from vllm import AsyncEngineArgs

    slots, held = config.args.get("max_loras"), config.args.get("max_cpu_loras")
    arguments = {
        "enable_lora": True,
        "max_lora_rank": config.lora_rank,
        "max_loras": min(config.max_loras, held) if isinstance(held, int) else config.max_loras,
        "max_cpu_loras": max(_HELD_ADAPTERS, slots if isinstance(slots, int) else 0),
    }
    # Without it vLLM 0.35 leaves that part of an adapter out. Earlier versions always apply it.
    if config.lora_embeddings and hasattr(AsyncEngineArgs, "enable_lora_embedding_modules"):
        arguments["enable_lora_embedding_modules"] = True
    return arguments


def parse(arguments: dict[str, Any]) -> Any:
    from vllm import AsyncEngineArgs

    refuse_unknown(arguments, [field.name for field in fields(AsyncEngineArgs)], "vLLM")
    return AsyncEngineArgs(**arguments)


def sampling_params(
    stops: StopsAndBans,
    *,
    seed: int | None,
    max_tokens: int,
    logprobs: int | None,
    drawn: int = 0,
    also_banned: Sequence[tuple[int, ...]] = (),
) -> Any:
    """Return the parameters for a sample with `drawn` tokens.

    Text and stop strings are left to us.
    """
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    sampling = stops.sampling
    # Given the words, vLLM would leave out forms of them that the other engine bans.
    banned = [list(word) for word in (*stops.bad_words, *also_banned)]
    if size := stops.vocab_size:  # its kernel would write past the logits for any other token
        banned = [word for word in banned if max(word) < size]
    counts_tokens = sampling.presence_penalty or sampling.frequency_penalty
    return SamplingParams(
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k,
        min_p=sampling.min_p,
        repetition_penalty=sampling.repetition_penalty,
        presence_penalty=sampling.presence_penalty,
        frequency_penalty=sampling.frequency_penalty,
        extra_args={DRAWN: drawn} if drawn and counts_tokens else None,
        logit_bias=dict(sampling.logit_bias) or None,
        seed=seed,
        max_tokens=max_tokens,
        min_tokens=min(max(0, sampling.min_tokens - drawn), max_tokens),
        stop_token_ids=sorted(stops.stop_tokens),
        logprobs=logprobs,
        detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
        skip_clone=True,
        **({"_bad_words_token_ids": banned} if banned else {}),
    )


def hold_to(params: Any, grammar: str, held: int) -> None:
    """Add a grammar, which the sample's last `held` tokens have already been through."""
    from vllm.sampling_params import StructuredOutputsParams

    params.structured_outputs = StructuredOutputsParams(structural_tag=grammar)
    if held:
        params.extra_args = {**(params.extra_args or {}), HELD: held}


def forcing_params(
    token_ids: Sequence[int], how: Forcing, temperature: float, logprobs: int | None
) -> Any:
    """Return the parameters for tokens that are chosen already. Their logits are captured raw."""
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    ways: dict[Forcing, dict[str, Any]] = {
        "one token": {"allowed_token_ids": list(token_ids)},
        "trace replay": {"trace_decode_token_ids": list(token_ids)},
        "our draw": {"extra_args": {FORCED: list(token_ids)}},
    }
    return SamplingParams(
        temperature=temperature or 1,  # a greedy request would bypass our draw
        max_tokens=len(token_ids),
        ignore_eos=True,
        logprobs=logprobs,
        detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
        **ways[how],
    )
