"""What runs inside vLLM's own processes, which import this module as they start.

Each of them dies with its parent, so that none is left holding a GPU, and notes why it failed,
which vLLM itself only logs.
"""

import contextlib
import ctypes
import logging
import multiprocessing
import os
import signal
import sys
from typing import Any

from vllm.lora.request import LoRARequest
from vllm.v1.executor.multiproc_executor import MultiprocExecutor
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from ....jobs.model.adapter import Adapter
from .grammars import resume_grammars
from .penalties import count_earlier_tokens
from .reload import reload_and_prove
from .sampler import CapturingSampler
from .speculation.verifier import verify_by_matching

FAULTS = "MANYVOTE_VLLM_FAULTS"
"""The variable that names the file for causes of failure. It is set only for vLLM's processes."""

_PR_SET_PDEATHSIG = 1
_FATAL_LOGGERS = ("vllm.v1.engine.core", "vllm.v1.executor")


class OneProcess(UniProcExecutor):  # type: ignore[misc]
    """Unchanged. Naming it makes the engine's process import this module before all else."""


class ManyProcesses(MultiprocExecutor):  # type: ignore[misc]
    def _can_start_workers_concurrently(self, *_: Any) -> bool:
        """Say no: a rank dies with the thread that started it, and vLLM's would end at once."""
        return False


class Extension:
    """vLLM mixes this into its worker, so that `collective_rpc` can call these methods."""

    model_runner: Any

    @property
    def _samples(self) -> bool:
        """Of a model in stages, only the last has logits and a sampler."""
        return getattr(self.model_runner, "sampler", None) is not None

    def manyvote_count_earlier_tokens(self) -> None:
        if self._samples:
            count_earlier_tokens(self.model_runner, own_sampler(self.model_runner))

    def manyvote_start_drafting(self, numbers: list[int]) -> None:
        """Call it before any request, on every engine that has a drafter."""
        verify_by_matching(self.model_runner.rejection_sampler)
        if hasattr(speculator := self.model_runner.speculator, "first_choices"):
            self._inform_drafter(speculator, numbers)

    def _inform_drafter(self, ours: Any, numbers: list[int]) -> None:
        ours.drafter.know_numbers(numbers)
        ours.first_choices = lambda: getattr(self.model_runner.sampler, "first_choices", None)

    def manyvote_reload(self, folder: str) -> str | None:
        """Reload the weights, and return any fault. After a fault the engine is of no more use."""
        try:
            return reload_and_prove(self, folder)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def manyvote_add_adapter(
        self, name: str, number: int, path: str, source: list[Any]
    ) -> str | None:
        """Add an adapter, and return any fault. If raised, it could be blamed for a later crash."""
        try:
            if not os.path.isdir(path):  # it was downloaded on another node
                path = str(Adapter(*source).fetch()[0])
            self.model_runner.add_lora(LoRARequest(name, number, path))
        except Exception as error:
            self.model_runner.remove_lora(number)
            return f"{type(error).__name__}: {error}"
        return None

    def manyvote_widen_capture(self, k: int) -> None:
        if self._samples:
            self.model_runner.sampler.k = max(self.model_runner.sampler.k, k)

    def manyvote_start_capture(self, k: int) -> None:
        self.manyvote_end_self_test(passed=False)
        if self._samples:
            self.model_runner.sampler = CapturingSampler(self.model_runner, k)

    def manyvote_end_self_test(self, passed: bool) -> None:
        sampler = getattr(self.model_runner, "sampler", None)
        if isinstance(sampler, CapturingSampler):
            sampler.under_test = False
            self.model_runner.sampler = sampler if passed else sampler.remove()


def own_sampler(runner: Any) -> Any:
    """Return vLLM's own sampler, which may be wrapped in ours."""
    sampler = runner.sampler
    return sampler.sampler if isinstance(sampler, CapturingSampler) else sampler


def _die_with_parent(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _note_faults(path: str) -> None:
    make_record = logging.getLogRecordFactory()  # a handler would not outlive vLLM's log set-up

    def noting(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        error = record.exc_info and record.exc_info[1]
        if error and record.levelno >= logging.ERROR and record.name.startswith(_FATAL_LOGGERS):
            with contextlib.suppress(OSError), open(path, "a") as file:
                print(f"{type(error).__name__}:", *str(error).split(), file=file)
        return record

    logging.setLogRecordFactory(noting)


if FAULTS in os.environ:
    _owner, _, _path = os.environ[FAULTS].partition(":")
    if int(_owner) != os.getpid():
        # While a process is still unpickling its arguments, multiprocessing names no parent.
        _parent = multiprocessing.parent_process()
        _die_with_parent(_parent.pid if _parent and _parent.pid else int(_owner))
        _note_faults(_path)
        resume_grammars()
