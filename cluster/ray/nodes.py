"""The cluster's nodes, as Ray sees them."""

import socket
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    id: str
    cpus: float
    gpus: float
    free_gpus: float


def live_nodes() -> list[Node]:
    """Return the live nodes, except those that are draining, such as a reclaimed spot node."""
    import ray
    from ray._private.state import available_resources_per_node

    free, draining = available_resources_per_node(), draining_nodes()
    return [
        Node(
            id=node["NodeID"],
            cpus=node["Resources"].get("CPU", 0),
            gpus=node["Resources"].get("GPU", 0),
            free_gpus=free.get(node["NodeID"], {}).get("GPU", 0),
        )
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] not in draining
    ]


def draining_nodes() -> set[str]:
    from ray._private.state import state

    return set(state.get_draining_nodes())


def answers(node: str) -> bool:
    """Whether a node is alive. Ray is slow to tell, so this connects to the node's manager."""
    import ray

    for found in ray.nodes():
        if found["NodeID"] == node and found["Alive"]:
            with suppress(OSError):
                manager = found["NodeManagerAddress"], found["NodeManagerPort"]
                socket.create_connection(manager, timeout=2).close()
                return True
    return False
