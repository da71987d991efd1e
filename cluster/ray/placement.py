"""Where workers go. Pure policy over a picture of the cluster."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...jobs.errors import InputError
from ...jobs.formatting import counted
from ...jobs.spec import Job
from ...workers.engines.select import gpus_per_worker

# CPU workers share out their node's cores as threads, so any number of them may be asked for.
_SLIVER_OF_A_CPU = 0.001


@dataclass(frozen=True)
class Node:
    id: str
    cpus: float
    gpus: float
    free_gpus: float


@dataclass(frozen=True)
class Resources:
    """What one worker reserves, all of it on one node."""

    gpus: float
    cpus: float = 0

    @property
    def bundle(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        return f"{self.gpus:g} {'GPUs' if self.gpus > 1 else 'GPU'}" if self.gpus else "a CPU"

    def workers_per_node(self, node: Node) -> int:
        """Count the workers that `workers.count=auto` puts on the node."""
        if not self.gpus:
            return int(node.cpus >= self.cpus)
        if self.gpus < 1:
            return int(node.gpus) * math.floor(1 / self.gpus + 1e-9)
        return int(node.gpus // self.gpus)


def describe(nodes: Sequence[Node]) -> str:
    kinds = Counter((node.gpus, node.cpus) for node in nodes)
    return "; ".join(
        f"{counted(count, 'node')} with {gpus:g} GPUs and {cpus:g} CPUs"
        for (gpus, cpus), count in sorted(kinds.items(), reverse=True)
    )


def resources_of(job: Job, nodes: Sequence[Node]) -> Resources:
    """Return what a worker reserves.

    Refuse one that fits no node, unless an autoscaler may add one.
    """
    workers, gpus = job.workers, gpus_per_worker(job, any(node.gpus for node in nodes))
    resources = Resources(gpus, 1 if workers.max_count else _SLIVER_OF_A_CPU)
    if (
        gpus
        and not workers.max_count
        and not any(resources.workers_per_node(node) for node in nodes)
    ):
        raise InputError(
            f"A worker needs {resources} on one node, and the cluster has {describe(nodes)}. Lower "
            "workers.tensor_parallel_size, add such a node, or set workers.max_count to have the "
            "autoscaler add it."
        )
    return resources


def placement_warning(job: Job, resources: Resources, nodes: Sequence[Node]) -> str | None:
    """Return a warning if the workers that can start are not those that the job seems to want."""
    workers, room = job.workers, sum(resources.workers_per_node(node) for node in nodes)
    if workers.max_count:
        if not resources.gpus and workers.gpus is None and job.engine.traits.loads_weights:
            return (
                "No node has a GPU, so the workers run on CPUs, even on a node that has one later. "
                "To ask the autoscaler for GPUs, set workers.gpus=1."
            )
    elif resources.gpus and workers.count != "auto" and workers.count > room:
        fix = "Lower it" if resources.gpus > 1 else "A lower workers.gpus shares each GPU"
        return (
            f"workers.count is {workers.count}, but there is room for {room} with {resources} "
            f"each, so the rest wait for a node. {fix}."
        )
    return None


def pick_node(
    resources: Resources,
    nodes: Sequence[Node],
    ours: Counter[str],
    unplaced: Counter[str],
    stack: bool,
) -> Node | None:
    """Choose, of the nodes where a worker fits, the one that has the fewest of our workers.

    `unplaced` are those of `ours` that a node's free GPUs do not reflect yet. With `stack`, CPU
    workers may share a node.
    """

    def fits(node: Node) -> bool:
        if not resources.gpus:
            most = node.cpus / resources.cpus if stack else resources.workers_per_node(node)
            return ours[node.id] + 1 <= most
        free = node.free_gpus - unplaced[node.id] * resources.gpus
        return ours[node.id] < resources.workers_per_node(node) and free >= resources.gpus - 1e-9

    return min(filter(fits, nodes), key=lambda node: ours[node.id], default=None)
