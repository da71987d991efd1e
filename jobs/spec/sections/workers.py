"""How many workers run, and on what."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ..keys.effects import NoEffect
from ..keys.section import Section

USUAL_NODE_GPUS = 8
_MOST_RANKS = 256


class WorkersSpec(Section):
    """How many workers run, and on what. A resumed run may change any of these keys."""

    count: NoEffect[Literal["auto"] | PositiveInt] = "auto"
    """The most workers. `auto` fills the GPUs, or starts one worker on a machine without GPUs."""
    priority: NoEffect[int] = 0
    """On a [shared cluster](how-to/share-a-cluster.md), a run takes GPUs from runs of lower
    priority."""
    max_count: NoEffect[PositiveInt | None] = None
    """Asks Ray's autoscaler for up to this many workers while there is work for them."""
    tensor_parallel_size: NoEffect[int] = Field(default=1, ge=1, le=_MOST_RANKS)
    """GPUs that each layer of the model is split over."""
    pipeline_parallel_size: NoEffect[int] = Field(default=1, ge=1, le=_MOST_RANKS)
    """Stages of the model's layers. A worker has this times `tensor_parallel_size` GPUs."""
    nodes: NoEffect[PositiveInt | None] = None
    """Nodes that each worker spans. The default is as few as possible."""
    gpus: NoEffect[float | None] = Field(default=None, ge=0)
    """GPUs that a worker reserves, by default one for each rank. A fraction shares a GPU."""
    stall_seconds: NoEffect[float] = Field(default=120, gt=0)
    """A busy worker that makes no token for this long is replaced."""
    start_seconds: NoEffect[float] = Field(default=3600, gt=0)
    """A worker that takes longer than this to download and load the model is replaced."""

    @property
    def ranks(self) -> int:
        """How many parts the model is in. Each has a process, and a GPU if there are any."""
        return self.tensor_parallel_size * self.pipeline_parallel_size

    @property
    def possible_spans(self) -> list[int]:
        """The numbers of nodes that a worker may span, fewest first.

        Every node has as many ranks, and holds either whole stages or an equal part of one.
        """
        stages = self.pipeline_parallel_size
        return [
            span
            for span in ([self.nodes] if self.nodes else range(1, self.ranks + 1))
            if self.ranks % span == 0 and (stages % span == 0 or span % stages == 0)
        ]

    def span_on(self, node_gpus: int) -> int:
        """Return how many nodes of that size a worker takes."""
        return self.nodes or next(n for n in self.possible_spans if self.ranks <= n * node_gpus)

    def copies_within(self, gpus_each: int) -> int | None:
        """Return how many copies of another model fit in these workers' GPUs. None is no limit."""
        count = self.max_count or (None if self.count == "auto" else self.count)
        return count and max(int(count * (self.gpus or self.ranks) / gpus_each), 1)

    @model_validator(mode="after")
    def _shape_is_possible(self) -> Self:
        size = self.ranks
        layout = f"workers.tensor_parallel_size={self.tensor_parallel_size}"
        if self.pipeline_parallel_size > 1:
            layout += f" times workers.pipeline_parallel_size={self.pipeline_parallel_size}"
        if not self.possible_spans:
            raise ValueError(
                f"{layout} does not divide evenly over workers.nodes={self.nodes}. Leave it out."
            )
        if self.gpus and self.gpus != size and (size > 1 or self.gpus > 1):
            raise ValueError(
                f"workers.gpus={self.gpus:g} does not fit {layout}. "
                "Leave workers.gpus out, or give a fraction to share one GPU."
            )
        if self.max_count and self.count != "auto" and self.max_count < self.count:
            raise ValueError("workers.max_count is below workers.count. Raise it or leave it out.")
        return self
