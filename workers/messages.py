"""What passes between the driver and a worker. It holds answers, but never a sample's text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..jobs.errors import ManyvoteError
from ..jobs.model.engine_config import EngineConfig, Meeting
from ..jobs.results.diagnosis import Symptoms
from ..jobs.runs.plan import Inherited
from ..jobs.sample import Prompt, SampleKey
from ..jobs.store.contents.checkpoints import Segment
from ..jobs.store.manifest import EngineFacts, Manifest
from ..jobs.store.storage.folder import Folder
from ..jobs.voting.ballots import Ballot
from .environment import Environment


@dataclass(frozen=True)
class RunContext:
    """What every worker of one attempt is told."""

    location: str
    manifest: Manifest
    probe: str
    """A file that only a node which shares the run folder can see."""
    attempt: str
    environment: Environment = field(default_factory=Environment)

    @property
    def name(self) -> str:
        """The name that tells this run from the others on a worker."""
        return self.probe

    def log_name(self, number: int, node_rank: int = 0) -> str:
        node = f"-node-{node_rank}" if node_rank else ""
        return f"logs/{self.attempt}-worker-{number}{node}.log"

    def shared_folder(self) -> Folder:
        self.environment.enter()
        folder = Folder(self.location)
        folder.check_shared(self.probe)
        return folder


class Whereabouts(NamedTuple):
    """What a new worker says of its place."""

    device: str | None
    """The first of its GPUs."""
    meeting: Meeting | None


class Load(NamedTuple):
    """The engine that a worker is to hold."""

    config: EngineConfig
    threads: int | None
    environment: Environment


class Assignment(NamedTuple):
    """Some samples of one question."""

    prompt: Prompt
    indices: Sequence[int]
    checkpoints: Mapping[int, Sequence[Segment]]
    inherited: Inherited | None = None


@dataclass(frozen=True)
class Task:
    assignments: Sequence[Assignment] = ()
    recalls: Mapping[SampleKey, bool] = field(default_factory=dict)
    """Samples to give up, and whether to checkpoint each first."""
    stop: bool = False
    """Draw no more of the run, and save all that is held."""


@dataclass(frozen=True)
class Call:
    tasks: Mapping[str, Task]
    """Each run's task, joining runs included. A run that has no task leaves the worker."""
    joins: Sequence[RunContext] = ()


class Receipt(NamedTuple):
    """A file under `staging/`, which waits for the driver to publish it."""

    file: str
    keys: Sequence[SampleKey]
    symptoms: Symptoms
    answers: Mapping[SampleKey, str | None]
    """The answers of the samples that the worker has read."""


class Released(NamedTuple):
    """A sample that a worker gave up unfinished."""

    key: SampleKey
    tokens: int
    refusal: str | None = None


@dataclass(frozen=True)
class Update:
    """A run's state on a worker, and what has happened since its last update."""

    demand: int = 0
    """How many more samples the worker would take."""
    running: int = 0
    """Samples that should be making tokens."""
    waits_because: str | None = None
    """Why the other samples in the engine may be making no tokens."""
    tokens: int = 0
    """All the tokens that the run has made here, in running and aborted samples too."""
    drafts_kept: int = 0
    """How many of those tokens were kept drafts, which took no step of their own."""
    finished: Mapping[SampleKey, Ballot | None] = field(default_factory=dict)
    """The samples that have finished. Under a stopping rule, each comes with its ballot."""
    released: Sequence[Released] = ()
    segments: Sequence[tuple[SampleKey, Segment]] = ()
    receipts: Sequence[Receipt] = ()
    stopped: bool = False
    """The run was told to stop, and has saved all that it held."""
    crash: str | None = None
    """Why the engine is dead."""


@dataclass(frozen=True)
class Reply:
    updates: Mapping[str, Update] = field(default_factory=dict)
    """The update of each open run, by name."""
    opened: Mapping[str, EngineFacts] = field(default_factory=dict)
    errors: Mapping[str, ManyvoteError] = field(default_factory=dict)
    """Why a run could not open or go on. Such a run has left the worker."""
    free: int = 0
    """How many more samples would start at once."""
    capacity: int = 0
    cheap_capacity: float = 0
    seconds_per_token: float = 0
    """How long one of its recent requests took for each token; 0 until one has ended."""

    @property
    def crash(self) -> str | None:
        return next(filter(None, (update.crash for update in self.updates.values())), None)
