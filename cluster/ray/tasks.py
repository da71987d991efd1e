"""Work on a run's stored samples, a piece at a time: as Ray tasks, if Ray is up."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar, cast

from ...jobs.errors import ManyvoteError
from ...jobs.interrupts import check_cancelled, wait_until
from ...jobs.runs.parts import Part
from ...jobs.store.find import MANIFEST_FILE
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder, NotSharedError
from ...workers.environment import Environment
from .connection import ray_is_up

T = TypeVar("T")

_WORTH_A_TASK = 2000  # samples; a task's new process takes seconds to import what it needs


def map_parts(work: Callable[[Part], T], parts: Iterable[Part]) -> Iterator[T]:
    """Do the work on each part, several at once, and return the results in order."""
    parts = iter(parts)
    if first := next(parts, None):
        yield from map_calls(work, first.run, ((part,) for part in chain([first], parts)))


def map_calls(
    work: Callable[..., T], run: RunFolder, calls: Iterable[tuple[Any, ...]]
) -> Iterator[T]:
    """Return `work(*call)` for each call, in order. The work is on files of `run`."""
    manifest = run.manifest
    is_small = len(manifest.parts) == 1 and manifest.questions * run.job.sampling.n < _WORTH_A_TASK
    if is_small or not ray_is_up():
        for call in calls:
            check_cancelled()
            yield work(*call)
        return
    import ray

    # A task reserves no CPU, so that it runs even when only a head without any is left.
    # `at_once` bounds the tasks instead.
    task = ray.remote(num_cpus=0, max_retries=5, scheduling_strategy="SPREAD")(_on_a_node)
    at_once = max(int(ray.cluster_resources().get("CPU", 0)), 1)
    running: deque[tuple[Any, tuple[Any, ...]]] = deque()
    environment = Environment.of(run.job, run.location)

    def oldest_result() -> T:
        result, call = running[0]
        wait_until(lambda: ray.wait([result], timeout=0.2)[0])
        running.popleft()
        try:
            return cast(T, result_of(result))
        except (NotSharedError, ray.exceptions.RayError):  # the driver itself can always do it
            return work(*call)

    try:
        for call in calls:
            if len(running) >= at_once:
                yield oldest_result()
            result = task.remote(environment, run.location, pickle.dumps((work, call)))
            running.append((result, call))
        while running:
            yield oldest_result()
    finally:
        if ray_is_up():
            for result, _ in running:
                ray.cancel(result, force=True)


def _on_a_node(environment: Environment, location: str, pickled_call: bytes) -> Any:
    """Make a call. It is unpickled only once the driver's credentials can open its folders."""
    environment.enter()
    Folder(location).check_shared(MANIFEST_FILE)
    work, call = pickle.loads(pickled_call)
    return work(*call)


def result_of(call: Any) -> Any:
    """Return a remote call's result. Raise our own errors without Ray's wrapping."""
    import ray

    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ManyvoteError):
            raise error.cause from None
        raise
