"""vLLM's engine process, started early, so that it imports vLLM while the worker does.

Left to itself, vLLM starts it afterwards, and the same imports are waited for twice. It is
an ordinary spawned process, which takes on the worker's environment when vLLM gives it its work.
"""

import contextlib
import multiprocessing
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any


class PrespawnedProcess(SpawnProcess):
    def __init__(self, ranks: int) -> None:
        # With several ranks the engine's process holds no model.
        modules = ["vllm.v1.engine.core"]
        if ranks == 1:
            modules.append("vllm.v1.worker.cpu_worker")
        theirs, ours = multiprocessing.Pipe(duplex=False)
        super().__init__(target=_import_and_wait, args=(theirs, modules))
        super().start()
        theirs.close()
        self._orders = ours
        self._preloaded = os.environ.get("LD_PRELOAD")
        self._work: tuple[Callable[..., None], dict[str, Any]] | None = None

    @contextlib.contextmanager
    def offered(self) -> Iterator[None]:
        """Hand vLLM this process, within the block, when it asks for one like it."""
        from vllm.v1.engine import utils

        context = SpawnContext()
        context.Process = self._instead_of_a_new_one  # type: ignore[assignment, misc]
        theirs, utils.get_mp_context = getattr(utils, "get_mp_context", None), lambda: context
        try:
            yield
        finally:
            utils.get_mp_context = theirs

    def _instead_of_a_new_one(self, **process: Any) -> SpawnProcess:
        arguments = process.get("kwargs", {})
        fits = (
            not self._work
            and self.is_alive()
            and process.keys() == {"target", "name", "kwargs"}
            and process["name"] == "EngineCore"
            and self._preloaded == os.environ.get("LD_PRELOAD")
            # A queue can be handed over, and a NUMA node chosen, only as a process is born.
            and arguments.get("tensor_queue") is None
            and not arguments["vllm_config"].parallel_config.numa_bind
        )
        if not fits:
            return SpawnProcess(**process)
        self.name, self._work = process["name"], (process["target"], arguments)
        return self

    def start(self) -> None:
        with self._orders:
            self._orders.send((self.name, dict(os.environ), pickle.dumps(self._work)))

    def dismiss(self) -> None:
        """End the process, unless vLLM has taken it."""
        if not self._work:
            self.kill()
            self.join()


def _import_and_wait(orders: Connection, modules: Sequence[str]) -> None:
    for module in modules:
        with contextlib.suppress(Exception):  # if vLLM needs it, it will say what is wrong
            import_module(module)
    try:
        name, environment, work = orders.recv()
    except EOFError:
        return
    multiprocessing.current_process().name = name
    # Only what differs: setproctitle finds the command line by way of the unchanged variables.
    os.environ.update(environment.items() - os.environ.items())
    if (threads := environment.get("OMP_NUM_THREADS", "")).isdigit():
        import_module("torch").set_num_threads(int(threads))
    target, arguments = pickle.loads(work)
    target(**arguments)
