"""What a worker reserves, and whether the cluster can hold it. Pure policy."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...jobs.errors import InputError
from ...jobs.formatting import counted
from ...jobs.spec import Job
from ...jobs.spec.sections.workers import USUAL_NODE_GPUS
from ...workers.engines.select import gpus_per_worker
from .nodes import Node

# CPU workers share out their node's cores as threads, so any number of them may be asked for.
SLIVER_OF_A_CPU = 0.001


@dataclass(frozen=True)
class Resources:
    """What one worker reserves on each of its nodes: its GPUs, or its CPUs if it has no GPU."""

    gpus: float
    cpus: float = 0
    nodes: int = 1

    @property
    def bundle(self) -> dict[str, float]:
        return {"GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        return self._part if self.nodes == 1 else f"{self._part} on each of {self.nodes} nodes"

    @property
    def wanted_nodes(self) -> str:
        return f"{'a node' if self.nodes == 1 else f'{self.nodes} nodes'} with {self._part}"

    @property
    def _part(self) -> str:
        return _amount(self.gpus, "GPU") if self.gpus else "a CPU"

    def parts_on(self, node: Node) -> int:
        """Count the workers that `workers.count=auto` puts on the node, wholly or in part."""
        if not self.gpus:
            return int(node.cpus >= self.cpus)
        if self.gpus < 1:
            return int(node.gpus) * math.floor(1 / self.gpus + 1e-9)
        return int(node.gpus // self.gpus)

    def room(self, nodes: Sequence[Node]) -> int:
        """Count the workers that fit on these nodes. No two parts of a worker share a node."""
        parts = [self.parts_on(node) for node in nodes]
        count = sum(parts) // self.nodes
        while sum(min(each, count) for each in parts) < count * self.nodes:
            count -= 1
        return count


def _amount(number: float, unit: str) -> str:
    return f"{number:g} {unit}{'' if 0 < number <= 1 else 's'}"


def describe(nodes: Sequence[Node]) -> str:
    kinds = Counter((node.gpus, node.cpus) for node in nodes)
    return "; ".join(
        f"{counted(count, 'node')} with {_amount(gpus, 'GPU')} and {_amount(cpus, 'CPU')}"
        for (gpus, cpus), count in sorted(kinds.items(), reverse=True)
    )


def resources_of(job: Job, nodes: Sequence[Node]) -> Resources:
    """Return what a worker reserves, on as few nodes as hold it.

    Refuse one that the cluster cannot hold, unless an autoscaler may add nodes.
    """
    workers, gpus = job.workers, gpus_per_worker(job, any(node.gpus for node in nodes))
    cpus = 1 if workers.max_count else SLIVER_OF_A_CPU
    spans = workers.possible_spans
    if not gpus and not workers.nodes:  # on CPUs, stages are for a model that one node cannot hold
        spans = [workers.pipeline_parallel_size, 1]
    layouts = [Resources(gpus / span, cpus, span) for span in spans]
    if fitting := next((layout for layout in layouts if layout.room(nodes)), None):
        return fitting
    if not gpus and not workers.nodes:
        return layouts[-1]
    if workers.max_count:
        widest = max(node.gpus for node in nodes) if workers.ranks > USUAL_NODE_GPUS else 0
        span = workers.span_on(int(widest) or USUAL_NODE_GPUS)
        return Resources(gpus / span, cpus, span)
    ways = ", or ".join(layout.wanted_nodes for layout in layouts[:3])
    raise InputError(
        f"A worker needs {ways}, and the cluster has {describe(nodes)}. Lower "
        "workers.tensor_parallel_size or workers.pipeline_parallel_size, add nodes, or set "
        "workers.max_count to have the autoscaler add them."
    )


def placement_warning(job: Job, resources: Resources, nodes: Sequence[Node]) -> str | None:
    """Return a warning if the workers that can start are not those that the job seems to want."""
    workers, room = job.workers, resources.room(nodes)
    if workers.max_count:
        if not resources.gpus and workers.gpus is None and job.engine.traits.loads_weights:
            return (
                "No node has a GPU, so the workers run on CPUs, even on a node that has one later. "
                "To ask the autoscaler for GPUs, set workers.gpus=1."
            )
    elif resources.gpus and workers.count != "auto" and workers.count > room:
        fix = "Lower it" if workers.ranks > 1 else "A lower workers.gpus shares each GPU"
        return (
            f"workers.count is {workers.count}, but there is room for {room} with {resources} "
            f"each, so the rest wait for a node. {fix}."
        )
    return None


def pick_cpu_nodes(
    resources: Resources, nodes: Sequence[Node], ours: Counter[str], stack: bool
) -> tuple[str, ...]:
    """Choose the nodes that have the fewest of our workers. With `stack`, workers may share one."""

    def fits(node: Node) -> bool:
        most = node.cpus / resources.cpus if stack else resources.parts_on(node)
        return ours[node.id] + 1 <= most

    roomy = sorted((node.id for node in nodes if fits(node)), key=ours.__getitem__)
    return tuple(roomy[: resources.nodes]) if len(roomy) >= resources.nodes else ()
