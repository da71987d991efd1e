"""Starts the `vllm` engine."""

import gc
import os
import tempfile
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from filelock import FileLock

from ....jobs.model.engine_config import EngineConfig
from ....jobs.model.files import fetch_weights
from ....jobs.model.finding import find_model
from ..protocol import Engine
from ..select import is_cpu_vllm
from .arguments import engine_arguments, set_environment
from .cpu.prespawn import PrespawnedProcess
from .versions import naming, untested


async def start(config: EngineConfig) -> Engine:
    assert config.model
    cpu = is_cpu_vllm()
    weights = fetch_weights(config.model, config.revision, "model")
    set_environment(config, cpu)
    with ExitStack() as stack:
        if prespawned := PrespawnedProcess(config.tensor_parallel_size) if cpu else None:
            stack.callback(prespawned.dismiss)
        import vllm  # it reads the environment as it loads

        stack.enter_context(naming(untested(vllm.__version__, cpu)))
        from .engine import VllmEngine
        from .launch import launch

        model = find_model(config)
        stack.enter_context(prespawned.offered() if prespawned else turn_on_the_gpu(config))
        launched = launch(engine_arguments(config, model, weights, cpu))
        engine = VllmEngine(launched, model, config.features)
    gc.freeze()  # or each full collection walks all of vLLM, while tokens wait
    return engine


def turn_on_the_gpu(config: EngineConfig) -> AbstractContextManager[object]:
    """Start one GPU's engines in turn, since vLLM counts all that fills it meanwhile as its own."""
    if not config.gpus or config.gpus >= 1:
        return nullcontext()
    device = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("HIP_VISIBLE_DEVICES", "")
    name = f"manyvote-{os.getuid()}-gpu-{device.replace('/', '-')}.lock"
    return FileLock(Path(tempfile.gettempdir(), name))
