"""Starts vLLM's processes, and says why when they fail."""

import os
import re
import tempfile
from typing import Any, NamedTuple, NoReturn

from pydantic import ValidationError
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.executor import Executor

from ....jobs.errors import InputError
from . import worker_extension
from .arguments import parse
from .speculation.scheduler import schedule_drafts
from .stats import Stats

_WRONG_SET_UP = re.compile(r"(Value|Type|Key|Assertion|NotImplemented|Validation|Safetensor)Error")
_NO_MEMORY = re.compile(r"(free|available)( KV cache)? memory|memory profiling|auto-fit", re.I)
_DEVICE_IN_USE = re.compile(r"(free|available) memory on", re.I)
_RECURRENT_STATES = re.compile(r"exceeds available Mamba cache blocks \((\d+)\)")
_EXIT_SECONDS = 5
_HYBRID_SEQUENCES = 256  # each has a recurrent state, and those of 1,024 may not fit a large GPU


class Faults:
    """A nameless file that vLLM's processes write their fatal errors to."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def first(self) -> str | None:
        """Return the first error, which is the cause. The others echo it in other processes."""
        self._file.seek(0)
        return self._file.readline().strip()[:2000] or None


class Launched(NamedTuple):
    llm: Any
    faults: Faults
    stats: Stats
    full_context: int
    """The model's context before vLLM fitted it to memory."""


def launch(arguments: dict[str, Any], speculation: str) -> Launched:
    config, faults, stats = _scheduled(arguments, speculation), Faults(), Stats()
    full_context = config.model_config.max_model_len
    ours = {"uni": worker_extension.OneProcess, "mp": worker_extension.ManyProcesses}
    executor = ours.get(config.parallel_config.distributed_executor_backend)
    os.environ[worker_extension.FAULTS] = f"{os.getpid()}:{faults.path}"
    try:
        llm = AsyncLLM(
            vllm_config=config,
            executor_class=executor or Executor.get_class(config),
            log_stats=False,  # its own lines would count no tokens, as they pass by it
            log_requests=False,
            stat_loggers=[lambda *_: stats],
        )
        return Launched(llm, faults, stats, full_context)
    except Exception as error:
        cause = faults.first() or f"{type(error).__name__}: {error}"
        if not (again := with_fewer_sequences(arguments, cause)):
            raise failure(cause, is_measured(config)) from error
    finally:
        del os.environ[worker_extension.FAULTS]
    print(f"Starting again with max_num_seqs={again['max_num_seqs']}. {cause}", flush=True)
    return launch(again, speculation)


def launch_ranks(arguments: dict[str, Any], speculation: str) -> NoReturn:
    """Run the ranks of a node that is not the engine's first. Raise once one of them ends."""
    config, faults = _scheduled(arguments, speculation), Faults()
    os.environ[worker_extension.FAULTS] = f"{os.getpid()}:{faults.path}"
    try:
        executor = worker_extension.ManyProcesses(config, monitor_workers=False)
    except Exception as error:
        cause = faults.first() or f"{type(error).__name__}: {error}"
        raise failure(cause, is_measured(config)) from error
    print("This node's ranks have their weights.", flush=True)
    executor.start_worker_monitor(inline=True)
    raise RuntimeError(f"A rank on another of its nodes ended. {faults.first() or ''}")


def _scheduled(arguments: dict[str, Any], speculation: str) -> Any:
    config = configure(arguments)
    if config.speculative_config:  # also under `off`, for a model that brings its own drafter
        schedule_drafts(config, speculation)
    return config


def configure(arguments: dict[str, Any]) -> Any:
    try:
        # As `LLM`, vLLM sizes its batches to the GPU. `AsyncLLM`'s own limits leave it half empty.
        config = parse(arguments).create_engine_config(UsageContext.LLM_CLASS)
    except InputError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        given = f"{first['loc'][0]}={first['input']!r}: " if first["loc"] else ""
        raise _refusal(given + first["msg"].removeprefix("Value error, ")) from error
    except Exception as error:
        raise _refusal(f"{type(error).__name__}: {error}") from error
    too_many = config.scheduler_config.max_num_seqs > _HYBRID_SEQUENCES
    if config.model_config.is_hybrid and too_many and "max_num_seqs" not in arguments:
        return configure(arguments | {"max_num_seqs": _HYBRID_SEQUENCES})
    return config


def is_measured(config: Any) -> bool:
    """Whether the KV cache gets what memory a GPU has free, which another try may find more of."""
    cache = config.cache_config
    chosen = cache.kv_cache_memory_bytes or cache.num_gpu_blocks_override
    return config.device_config.device_type != "cpu" and not chosen


def with_fewer_sequences(arguments: dict[str, Any], cause: str) -> dict[str, Any] | None:
    """Return arguments to start again with, if the cause is that recurrent states did not fit.

    Only a loaded model tells how many states fit. A `max_num_seqs` that the user gave is kept.
    """
    is_fixed = "max_num_seqs" in arguments or "nnodes" in arguments  # by the other nodes too
    if is_fixed or not (fit := _RECURRENT_STATES.search(cause)):
        return None
    return arguments | {"max_num_seqs": max(int(fit[1]) * 9 // 10, 1)}


def failure(cause: str, measured: bool) -> Exception:
    """Return the error for a failed start.

    An `InputError` stops the run, so it is used only for a cause that would fail on every worker.
    """
    if _NO_MEMORY.search(cause) and (measured or _DEVICE_IN_USE.search(cause)):
        return RuntimeError(
            f"vLLM has too little memory. {cause} Free the device of other processes, or raise "
            "workers.gpus or workers.tensor_parallel_size."
        )
    if _WRONG_SET_UP.search(cause.partition(":")[0]):
        return _refusal(cause)
    return RuntimeError(f"vLLM could not start. {cause}")


def stop(llm: Any) -> None:
    """Shut vLLM down. Several ranks get time to remove their shared memory segments."""
    processes = llm.engine_core.resources.engine_manager.processes
    llm.shutdown(timeout=5 if llm.vllm_config.parallel_config.world_size > 1 else 0.01)
    llm.shutdown = lambda: None  # its __del__ would do it again, and fail as Python exits
    for process in processes:  # the next engine may need their memory
        process.join(_EXIT_SECONDS)


def _refusal(cause: str) -> InputError:
    cause = " ".join(cause.split()).rstrip(".")
    return InputError(f"vLLM cannot start with these settings ({cause}). Check engine.args.")
