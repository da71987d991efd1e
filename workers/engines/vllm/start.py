"""Starts the `vllm` engine."""

import asyncio
import gc
import logging
import os
import tempfile
import threading
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock

from ....jobs.errors import InputError
from ....jobs.model.engine_config import EngineConfig
from ....jobs.model.files import fetch_weights
from ....jobs.model.finding import Model, find_model
from ..protocol import Engine
from ..select import is_cpu_vllm
from .arguments import engine_arguments, set_environment
from .cpu.prespawn import PrespawnedProcess
from .meeting import meet
from .speculation.arguments import why_not_by_default, with_drafts, without_drafts
from .versions import naming, untested

log = logging.getLogger(__name__)

_FIXES = {
    "siblings": "If the drafts are the cause, drop engine.speculation=siblings.",
    "model": "engine.speculation=model needs a model with an MTP head, or a drafter in "
    "engine.args.speculative_config. Without either, drop it.",
}


async def start(config: EngineConfig) -> Engine:
    assert config.model
    cpu = is_cpu_vllm()
    weights = fetch_weights(config.model, config.revision, "model")
    set_environment(config, cpu)
    with ExitStack() as stack:
        if prespawned := PrespawnedProcess(config.ranks) if cpu else None:
            stack.callback(prespawned.dismiss)
        import vllm  # it reads the environment as it loads

        stack.enter_context(naming(warning := untested(vllm.__version__, cpu)))
        model = find_model(config)
        stack.enter_context(prespawned.offered() if prespawned else turn_on_the_gpu(config))
        arguments = engine_arguments(config, model, weights, cpu)
        if config.meeting:
            meet(config.meeting)
        engine = await _start_with_drafts(config, model, arguments, is_tested=not warning)
    gc.freeze()  # or each full collection walks all of vLLM, while tokens wait
    return engine


async def follow(config: EngineConfig) -> None:
    """Run this node's ranks on a lasting thread. A rank dies with the thread that started it."""
    ended: Future[None] = Future()

    def run() -> None:
        try:
            _follow(config)
        except Exception as error:
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(ended)


def _follow(config: EngineConfig) -> NoReturn:
    """Launch this node's ranks, with the first node's arguments except the weights' folder."""
    assert config.model and config.meeting
    cpu = is_cpu_vllm()
    weights = fetch_weights(config.model, config.revision, "model")
    set_environment(config, cpu)
    import vllm

    from .launch import launch_ranks

    arguments = engine_arguments(config, find_model(config), weights, cpu)
    meet(config.meeting)
    drafting = _drafting(config, arguments, is_tested=not untested(vllm.__version__, cpu))
    launch_ranks(drafting or without_drafts(arguments), config.speculation)


def _drafting(
    config: EngineConfig, arguments: dict[str, Any], is_tested: bool
) -> dict[str, Any] | None:
    """Return the arguments with a drafter, if the engine is to have one."""
    from .launch import configure

    if (mode := config.speculation) == "off":
        return None
    plain = configure(without_drafts(arguments))
    if mode == "auto" and (reason := why_not_by_default(config, plain, is_tested)):
        print(f"The engine drafts no tokens, since {reason}.", flush=True)
        return None
    return with_drafts(arguments, mode, plain)


async def _start_with_drafts(
    config: EngineConfig, model: Model, arguments: dict[str, Any], is_tested: bool
) -> Engine:
    """Start with drafts where the job wants them. Under `auto`, any fault costs only the drafts."""
    mode, plain = config.speculation, without_drafts(arguments)
    if not (drafting := _drafting(config, arguments, is_tested)):
        return await _start(config, model, plain)
    try:
        return await _start(config, model, drafting)
    except Exception as error:
        cause = str(error).rstrip(". ")
        if mode != "auto":
            kind = InputError if isinstance(error, InputError) else RuntimeError
            raise kind(f"{cause}. {_FIXES[mode]}") from error
        if isinstance(error, InputError) and plain != arguments:  # the job's own drafter is wrong
            raise
        if config.meeting:  # all its nodes must start again, which is for the driver to do
            raise RuntimeError(cause) from error
        log.exception("The engine did not start with speculation, and starts again without it.")
    warning = f"vLLM did not start with speculation, so it runs without, which is slower: {cause}."
    return await _start(config, model, plain, warning)


async def _start(
    config: EngineConfig, model: Model, arguments: dict[str, Any], *warnings: str
) -> Engine:
    from .engine import VllmEngine
    from .launch import launch

    engine = VllmEngine(launch(arguments, config.speculation), model, config.features, warnings)
    try:
        await engine.set_up()
    except BaseException:
        await engine.close()
        raise
    return engine


def turn_on_the_gpu(config: EngineConfig) -> AbstractContextManager[object]:
    """Return a lock that starts the engines of a shared GPU one at a time.

    vLLM counts all the memory that fills during its start as its own.
    """
    if not config.gpus or config.gpus >= 1:
        return nullcontext()
    device = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("HIP_VISIBLE_DEVICES", "")
    name = f"manyvote-{os.getuid()}-gpu-{device.replace('/', '-')}.lock"
    return FileLock(Path(tempfile.gettempdir(), name))
