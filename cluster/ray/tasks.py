"""Work on a run's stored samples, a piece at a time: as Ray tasks, if Ray is up."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from ...jobs.errors import ManyvoteError
from ...jobs.runs.plan import PartWork, T
from ...jobs.store.folder import Folder, NotSharedError
from ...jobs.store.index import SampleIndex
from ...jobs.store.manifest import MANIFEST_FILE, Manifest
from ...workers.environment import Environment
from .connection import ray_is_up

_WORTH_A_TASK = 2000  # samples; a task's new process takes seconds to import what it needs


def map_parts(
    work: PartWork[T], folder: Folder, manifest: Manifest, index: SampleIndex, parts: Iterable[int]
) -> Iterator[T]:
    """`map_in_turn`, with the parts at once."""
    calls = ((manifest, part, index.files_of(manifest.rows(part))) for part in parts)
    return map_calls(work, folder, calls, is_small(manifest, index))


def is_small(manifest: Manifest, index: SampleIndex) -> bool:
    return len(manifest.parts) == 1 and index.samples < _WORTH_A_TASK


def map_calls(
    work: Callable[..., T], folder: Folder, calls: Iterable[tuple[Any, ...]], here: bool = False
) -> Iterator[T]:
    """`work(folder, *call)` for each call, in order. A call begins with the run's manifest."""
    if here or not ray_is_up():
        yield from (work(folder, *call) for call in calls)
        return
    import ray

    # It reserves no CPU, so it runs even when only a head without any is left: we bound it.
    task = ray.remote(num_cpus=0, max_retries=5, scheduling_strategy="SPREAD")(_on_a_node)
    at_once = max(int(ray.cluster_resources().get("CPU", 0)), 1)
    running: deque[tuple[Any, tuple[Any, ...]]] = deque()
    environment: Environment | None = None

    def oldest() -> T:
        result, call = running.popleft()
        while not ray.wait([result], timeout=0.2)[0]:  # a thread hears of an interrupt in between
            pass
        try:
            return cast(T, result_of(result))
        except (NotSharedError, ray.exceptions.RayError):  # the driver itself can always do it
            return work(folder, *call)

    try:
        for call in calls:
            if len(running) >= at_once:
                yield oldest()
            environment = environment or Environment.of(call[0].job, folder.location)
            result = task.remote(environment, work, folder.location, *call)
            running.append((result, call))
        while running:
            yield oldest()
    finally:
        for result, _ in running if ray_is_up() else ():
            ray.cancel(result, force=True)


def _on_a_node(environment: Environment, work: Callable[..., T], location: str, *call: Any) -> T:
    environment.enter()
    folder = Folder(location)
    folder.check_shared(MANIFEST_FILE)
    return work(folder, *call)


def result_of(call: Any) -> Any:
    """A remote call's result. Our own errors are raised as they were, without Ray's wrapping."""
    import ray

    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ManyvoteError):
            raise error.cause from None
        raise
