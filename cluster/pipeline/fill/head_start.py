"""Loading a run's model while its questions are still being worded and tokenized.

By then the data is checked. The load begins only when preparing is slow and will end soon. So a
small job is refused before any model loads, and a large job keeps no GPU idle.
"""

import logging
import threading
import time

from ....jobs.errors import ManyvoteError
from ....jobs.model.engine_config import EngineConfig
from ....jobs.spec import Job
from ....workers.environment import Environment
from ...sampling.dispatcher import Hold
from ..compute import Compute

log = logging.getLogger(__name__)

SLOW_SECONDS = 1
_LOAD_SECONDS = 120


class HeadStart:
    def __init__(self, compute: Compute, location: str) -> None:
        self._compute, self._location = compute, location
        self._began = time.monotonic()
        self._thread: threading.Thread | None = None
        self._hold: Hold | None = None

    def is_due(self, share_prepared: float) -> bool:
        spent = time.monotonic() - self._began
        left = spent * (1 / share_prepared - 1)
        return not self._thread and spent >= SLOW_SECONDS and SLOW_SECONDS <= left <= _LOAD_SECONDS

    def begin(self, job: Job, engine: EngineConfig) -> None:
        self._hold = self._compute.dispatcher.hold()
        self._thread = threading.Thread(target=self._load, args=[job, engine, self._hold])
        self._thread.start()

    def close(self) -> None:
        """Let go of the workers, unless a run has taken them."""
        if self._thread and self._hold:
            self._compute.dispatcher.release(self._hold)
            self._thread.join()

    def _load(self, job: Job, engine: EngineConfig, hold: Hold) -> None:
        try:
            self._compute.need_ray()
            environment = Environment.of(job, self._location)
            if self._compute.dispatcher.preload(job, engine, environment, hold):
                return
        except ManyvoteError as error:  # the run will meet it again, and report it
            log.debug("The model is not loaded early: %s", error)
        self._compute.dispatcher.release(hold)
