"""A driver's place in the cluster's queue. A thread reports to the allocator, and takes its grants.

Without an allocator the driver decides alone, by the same rules. It cannot then see other jobs, so
it keeps what it has and takes only free GPUs. This happens on a private Ray, while the job is the
cluster's first, and once the allocator has been silent for some seconds.
"""

import logging
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get

from ...progress.overview import Overview, this_user
from ..nodes import Node
from .actor import ROUND_SECONDS, find_allocator, start_allocator
from .ledger import SILENCE_SECONDS, Ledger
from .messages import GRANTS, ORDER, REPORT, Claim, Grant, Report, mailbox

log = logging.getLogger(__name__)

_STUCK_SECONDS = 30
"""An allocator that answers no call for this long is killed, and started again."""
_BRIEF_SECONDS = 3
"""A job that needs no GPU and ends within this time is not worth listing."""


class Seat:
    def __init__(self, overview: Overview, is_shared: bool) -> None:
        self.overview, self._is_shared = overview, is_shared
        self.idle_chores: list[Callable[[], None]] = []
        """Called on the seat's thread each round, to tend the workers that no run is using."""
        self._ray_job = _this_job()
        given = dict(ray._private.worker.global_worker.core_worker.get_job_config().metadata)
        self._report = Report(
            given.get("job_submission_id", self._ray_job), given.get("owner") or this_user()
        )
        self._name = uuid.uuid4().hex
        self._grants: dict[str, Grant] = {}
        self._own_ledger, self._lock = Ledger(), threading.Lock()
        self._allocator = find_allocator() if is_shared else None
        self._opened_at = self._asked_at = time.monotonic()
        self._alone_from = self._opened_at + (SILENCE_SECONDS if self._allocator else 0)
        self._call: Any = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_rounds, daemon=True)
        self._thread.start()

    def ask(self, key: str, claim: Claim, nodes: Sequence[Node]) -> Grant:
        """Report a claim from now on, and return its latest grant without blocking."""
        with self._lock:
            self._report = replace(self._report, claims=self._report.claims | {key: claim})
            if (now := time.monotonic()) < self._alone_from:
                return self._grants.get(key, Grant())
            self._own_ledger.note(self._name, self._report, now)
            self._own_ledger.decide(nodes, now)
            return self._own_ledger.grants(self._name)[key]

    def withdraw(self, key: str) -> None:
        with self._lock:
            claims = {name: claim for name, claim in self._report.claims.items() if name != key}
            self._report = replace(self._report, claims=claims)

    @property
    def is_open(self) -> bool:
        """False once the user has shut this Ray down. Any call would then start another."""
        return bool(ray.is_initialized() and _this_job() == self._ray_job)

    def close(self) -> None:
        self._closed.set()
        self._thread.join(5)
        if self._allocator and self.is_open:
            with suppress(ray.exceptions.RayError):
                ray.get(self._allocator.leave.remote(self._name), timeout=1)

    def _run_rounds(self) -> None:
        while not self._closed.wait(ROUND_SECONDS) and self.is_open:
            for step in (self._exchange, *self.idle_chores):
                try:
                    step()
                except Exception as error:  # the next round may do better, and the job goes on
                    log.debug("A round of the cluster's queue failed: %r", error)

    def _exchange(self) -> None:
        """Send a report, unless the last one is still unanswered, and take any answer."""
        now = time.monotonic()
        is_brief = not self._report.claims and now - self._opened_at < _BRIEF_SECONDS
        if not self._is_shared or is_brief:
            return
        if not self._call:
            self._take_order()
            self._allocator = self._allocator or start_allocator()
            report = REPORT.dump_json(self._current_report())
            self._call, self._asked_at = self._allocator.report.remote(self._name, report), now
        self._take_answer(now)

    def _take_answer(self, now: float) -> None:
        try:
            grants = GRANTS.validate_json(ray.get(self._call, timeout=ROUND_SECONDS))
        except ray.exceptions.GetTimeoutError:
            if now - self._asked_at < _STUCK_SECONDS:
                return
            ray.kill(self._allocator)
            self._allocator = None
        except (ray.exceptions.RayError, ValueError) as error:
            log.debug("The allocator did not answer: %s", error)
            self._allocator = None
        else:
            with self._lock:
                self._grants = grants
                if grants or not self._report.claims:
                    self._alone_from = now + SILENCE_SECONDS
        self._call = None

    def _take_order(self) -> None:
        if not (content := _internal_kv_get(key := f"gcs://{mailbox(self._report.id)}")):
            return
        _internal_kv_del(key)
        order = ORDER.validate_json(content)
        if order.priority is not None:
            log.info("The job's priority is now %d.", order.priority)
            self.overview.ordered_priority = order.priority
        if order.cancels and self.overview.out:
            log.warning("The job is cancelled, by `manyvote cancel`.")
            os.kill(os.getpid(), signal.SIGTERM)

    def _current_report(self) -> Report:
        overview = self.overview
        return replace(
            self._report,
            priority=overview.priority,
            out=overview.out,
            progress=overview.progress(),
            waits_for=overview.waits_for,
            waited_seconds=round(overview.waited_seconds, 1),
        )


def _this_job() -> str:
    return str(ray.get_runtime_context().get_job_id())
