"""A run of a sweep, a tick or a folder, or the place where one was planned."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ...jobs.spec import Job
from ...jobs.store.folder import Folder

State = Literal["finished", "unfinished", "failed", "missing"]


@dataclass(frozen=True)
class FoundCell:
    name: str
    """Its path under the folder that was searched. Empty if it is that folder."""
    folder: Folder
    """Under `skip_unchanged`, that of the earlier tick which holds the run."""
    state: State
    job: Job | None = None
    """As it ran, else as planned. None where neither can be read."""
    error: str | None = None
    model: str | None = None
    """With its adapter, as `BASE + ADAPTER`. None for recorded samples that name no model."""
    benchmark: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    """What else sets its row apart. No two cells share a model, a benchmark and these."""
    axes: dict[str, Any] | None = None
    """Its values on a sweep's axes. None for a run that no sweep is known to have planned."""
    is_unlisted: bool = False
    """It lies in a sweep's or a tick's folder, and is not among the cells planned there."""


@dataclass(frozen=True)
class Found:
    cells: list[FoundCell]
    folder: Folder | None
    """The sweep's, the tick's or the one that was searched. None for a list of sources."""
    notes: list[str]
    """What the user should know of how the cells were chosen."""
