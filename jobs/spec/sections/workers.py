"""How many workers run, and on what."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from ..keys.effects import NoEffect
from ..keys.section import Section


class WorkersSpec(Section):
    """The workers. None of these changes a result, so a resumed run may change them all."""

    count: NoEffect[Literal["auto"] | PositiveInt] = "auto"
    """`auto` is one worker for each GPU group, or one on a machine without GPUs."""
    max_count: NoEffect[PositiveInt | None] = None
    """Ask Ray's autoscaler for up to this many workers while there is work for them."""
    tensor_parallel_size: NoEffect[PositiveInt] = 1
    """GPUs of one node that each worker spreads the model over."""
    gpus: NoEffect[float | None] = Field(default=None, ge=0)
    """GPUs a worker reserves; a fraction shares one. Default: `tensor_parallel_size`, if any."""
    stall_seconds: NoEffect[float] = Field(default=120, gt=0)
    """A busy worker that makes no token for this long is replaced."""
    start_seconds: NoEffect[float] = Field(default=3600, gt=0)
    """A worker that takes longer than this to download and load the model is replaced."""

    def copies_within(self, gpus_each: int) -> int | None:
        """Return how many copies of another model fit in these workers' GPUs. None: no limit."""
        count = self.max_count or (None if self.count == "auto" else self.count)
        return count and max(int(count * (self.gpus or self.tensor_parallel_size) / gpus_each), 1)

    @model_validator(mode="after")
    def _shape_is_possible(self) -> Self:
        size = self.tensor_parallel_size
        if self.gpus and self.gpus != size and (size > 1 or self.gpus > 1):
            raise ValueError(
                f"workers.gpus={self.gpus:g} does not fit workers.tensor_parallel_size={size}. "
                "Leave workers.gpus out, or give a fraction to share one GPU."
            )
        if self.max_count and self.count != "auto" and self.max_count < self.count:
            raise ValueError("workers.max_count is below workers.count. Raise it or leave it out.")
        return self
