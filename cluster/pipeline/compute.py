"""The Ray and the models of one command. Each starts when it is first needed."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ...jobs.scoring.scorer import Scorer
from ..progress.display import Screen
from ..ray.connection import ray_connection, ray_is_up
from .fill.draw import Attempt

if TYPE_CHECKING:
    from ..ray.pool import Pool


class Compute:
    """All that it starts ends with `stack`. A `pool` that is given stays its owner's."""

    def __init__(
        self, stack: ExitStack, screen: Screen, address: str | None, pool: "Pool | None" = None
    ) -> None:
        self.screen, self.address = screen, address
        self._stack, self._pool, self._owns_pool = stack, pool, pool is None
        self._loaded: Scorer | None = None
        self._actors: list[Any] = []

    def need_ray(self) -> None:
        if not ray_is_up():
            self._stack.enter_context(ray_connection(self.address))

    def draw(self, attempt: Attempt, keep_warm: bool = False) -> None:
        while attempt.plan.samples:
            self.need_ray()
            from ..ray.pool import Pool
            from ..sampling.worker_loop import Dispatcher

            self._unload()
            if not self._pool:
                self._pool = Pool()
                self._stack.callback(self._pool.close)
            if self._owns_pool:
                self._pool.keep_warm = keep_warm
            Dispatcher(self._pool, sampling := attempt.begin_sampling()).run()
            attempt.end_sampling(sampling)

    def release(self) -> None:
        """Before work that needs no GPU. One who lends a pool has more runs to come."""
        if self._owns_pool:
            self._unload()
            self.end_engine()

    def end_engine(self) -> None:
        if self._pool:
            self._pool.close()

    def actors_of(self, scorer: Scorer) -> list[Any]:
        """Those that hold its model, for its next run. Asking for another's ends them."""
        if scorer != self._loaded:
            self._unload()
            self._loaded = scorer
            self._stack.callback(self._unload)
        return self._actors

    def _unload(self) -> None:
        while self._actors and ray_is_up():
            import ray

            ray.kill(self._actors.pop())
