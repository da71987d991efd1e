"""The allocator as a named Ray actor. Any driver starts it, and it ends when no job is left.

Its name, its class's path and its three methods are fixed, since other versions call them.
"""

import os
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..nodes import live_nodes
from .ledger import Ledger
from .messages import ACTOR, GRANTS, LISTING_FILE, NAMESPACE, REPORT, REPORTS

ROUND_SECONDS = 0.5
_LINGER_SECONDS = 10
_MUSTER_SECONDS = 3
"""A new allocator that finds GPUs in use gives their drivers this long to report."""


class Allocator:
    def __init__(self) -> None:
        self._ledger, self._lock = Ledger(), threading.Lock()
        threading.Thread(target=self._decide_until_idle, daemon=True).start()

    def report(self, driver: str, report: bytes) -> bytes:
        with self._lock:
            self._ledger.note(driver, REPORT.validate_json(report), time.monotonic())
            return GRANTS.dump_json(self._ledger.grants(driver))

    def leave(self, driver: str) -> None:
        with self._lock:
            self._ledger.forget(driver)

    def listing(self) -> bytes:
        with self._lock:
            return REPORTS.dump_json(list(self._ledger.reports.values()))

    def _decide_until_idle(self) -> None:
        started = needed_at = time.monotonic()
        try:
            while (now := time.monotonic()) - needed_at < _LINGER_SECONDS:
                nodes = live_nodes()
                with self._lock:
                    if now - started > _MUSTER_SECONDS or all(n.free_gpus == n.gpus for n in nodes):
                        self._ledger.decide(nodes, now)
                    needed_at = now if self._ledger.reports else needed_at
                _publish(self.listing())
                time.sleep(ROUND_SECONDS)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)  # an allocator that no longer decides must make way for another


def _publish(listing: bytes) -> None:
    """Write the listing where the dashboard serves it. A full disk must not stop the queue."""
    path = Path(ray._private.worker.global_worker.node.get_logs_dir_path(), LISTING_FILE)
    try:
        (draft := path.with_suffix(".tmp")).write_bytes(listing + b"\n")
        draft.replace(path)
    except OSError:
        traceback.print_exc()


def find_allocator() -> Any:
    try:
        return ray.get_actor(ACTOR, NAMESPACE)
    except ValueError:
        return None


def start_allocator() -> Any:
    """Start the allocator, unless it exists. It runs on this driver's node, which has the code."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"name": ACTOR, "namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
    return ray.remote(Allocator).options(num_cpus=0, scheduling_strategy=here, **options).remote()
