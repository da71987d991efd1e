"""The environment and the engine arguments that the CPU build runs well with."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .....jobs.model.finding import Model

FORCED = "manyvote_forced"
"""In a request's `extra_args`: the tokens that our own draw is to write."""


def cpu_environment() -> dict[str, str]:
    variables = {
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    torch = find_spec("torch")
    assert torch and torch.origin
    if openmp := next(Path(torch.origin).parent.glob("lib/libgomp*.so*"), None):
        variables["LD_PRELOAD"] = str(openmp)  # vLLM sets it too late for the prespawned process
    return variables


def cpu_arguments(model: Model) -> dict[str, Any]:
    arguments = {
        "worker_extension_cls": f"{__package__}.old_runner.CpuExtension",
        "dtype": "float32",
        "enforce_eager": True,
        "enable_chunked_prefill": False,  # a seeded request whose prefill is split kills the engine
        "max_num_batched_tokens": max(model.context or 0, 4096),
        "block_size": 32,  # samples share a prompt in whole blocks, and the default is 128
    }
    if "VLLM_CPU_KVCACHE_SPACE" not in os.environ:
        arguments["kv_cache_memory_bytes"] = 2 << 30
    return arguments
