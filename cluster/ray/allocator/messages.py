"""What passes between drivers, the allocator and `manyvote jobs`, as JSON.

Drivers of different versions share an allocator. So a field keeps its name and meaning for good, a
new one has a default, and an unknown one is ignored.
"""

import hashlib
from dataclasses import dataclass, field

from pydantic import TypeAdapter

ACTOR, NAMESPACE = "manyvote-allocator", "manyvote"
LISTING_FILE = "manyvote-jobs.json"
"""In the log folder of the allocator's node, which Ray's dashboard serves."""


@dataclass(frozen=True)
class Held:
    """The GPUs of one worker."""

    name: str
    nodes: tuple[str, ...]
    is_idle: bool = False
    """The worker only keeps its model warm."""
    is_leaving: bool = False
    device: str | None = None
    """For a fraction of a GPU: which GPU, once the worker has said so."""


@dataclass(frozen=True)
class Claim:
    """What a job's workers, or its scoring models, hold and want."""

    gpus: float = 1
    """The GPUs that one worker takes on each of its nodes."""
    nodes: int = 1
    wanted: int = 0
    """How many workers the job wants, including those that it holds."""
    held: tuple[Held, ...] = ()
    """Oldest first."""
    avoids: tuple[str, ...] = ()
    """Nodes that have failed this job."""
    queued_at: float = 0
    """When the job last began to wait with no worker."""
    is_due: bool = False
    """The job may end another job's turn, since it has had no turn or has waited long."""
    had_turn: bool = False
    """The job has worked long enough to pay for loading its model."""
    is_finishing: bool = False
    """The job will end sooner than a model loads."""
    yields_often: bool = False
    """The job has recently had to give up workers more than once."""

    @property
    def shape(self) -> tuple[float, int]:
        return self.gpus, self.nodes

    @property
    def worker_gpus(self) -> float:
        return self.gpus * self.nodes

    @property
    def held_gpus(self) -> float:
        return round(self.worker_gpus * len(self.held), 4)


@dataclass(frozen=True)
class Report:
    """What a driver says of itself."""

    id: str = ""
    owner: str = ""
    priority: int = 0
    claims: dict[str, Claim] = field(default_factory=dict)
    out: str | None = None
    progress: float | None = None
    waits_for: str | None = None
    waited_seconds: float = 0

    @property
    def held_gpus(self) -> float:
        return round(sum(claim.held_gpus for claim in self.claims.values()), 4)

    @property
    def wanted_gpus(self) -> float:
        return round(sum(claim.wanted * claim.worker_gpus for claim in self.claims.values()), 4)


@dataclass(frozen=True)
class Grant:
    """What a claim must do. The grant is repeated until the claim shows that it is done."""

    starts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The nodes of each worker to start, by the name that it will be held under."""
    yields: tuple[str, ...] = ()
    """The workers to give up."""
    holders: str = ""
    """For a claim with no worker: who holds the cluster's GPUs, in words."""


@dataclass(frozen=True)
class Order:
    """What a user asks of a running driver."""

    priority: int | None = None
    cancels: bool = False


REPORT, REPORTS = TypeAdapter(Report), TypeAdapter(list[Report])
GRANTS, ORDER = TypeAdapter(dict[str, Grant]), TypeAdapter(Order)


def mailbox(job: str) -> str:
    """Name the package that holds a job's order. A Jobs server lets clients write only packages."""
    return f"_ray_pkg_manyvote-order-{hashlib.sha256(job.encode()).hexdigest()[:16]}.zip"
