"""The cluster's queue, for a command that has joined its Ray and has no Jobs server to ask."""

from contextlib import suppress
from typing import Any

import ray
from ray.experimental.internal_kv import _internal_kv_put

from ..nodes import Node, live_nodes
from .actor import find_allocator
from .messages import ORDER, REPORTS, Order, Report, mailbox


class Visitor:
    def submissions(self) -> list[dict[str, Any]]:
        """Return an empty list, since only the Jobs server knows the submissions."""
        return []

    def reports(self) -> list[Report]:
        if allocator := find_allocator():
            with suppress(ray.exceptions.RayError):  # it has just ended
                return REPORTS.validate_json(ray.get(allocator.listing.remote(), timeout=30))
        return []

    def nodes(self) -> list[Node]:
        return live_nodes()

    def send(self, job: str, order: Order) -> None:
        _internal_kv_put(f"gcs://{mailbox(job)}", ORDER.dump_json(order))
