"""What a run shares with the other runs of its command. The defaults are those of a lone run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ...jobs.model.engine_config import EngineConfig
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder
from ..sampling.dispatcher import Hold

Siblings = Callable[[RunFolder], list[Folder]]


@dataclass(eq=False)
class Sharing:
    name: str = ""
    """The prefix of the run's lines on the screen."""
    engine: EngineConfig | None = None
    """An engine that is wide enough for all the runs of its model."""
    hold: Hold | None = None
    """Keeps that engine until the run begins to draw."""
    siblings: Siblings = field(default=lambda run: [])
    """Returns the runs that draw the same samples, and may have drawn or scored them already."""
    on_drawn: Callable[[], None] = field(default=lambda: None)
    """Called once the run has no more use for its own engine."""
    postpones_other_models: bool = False
    """Whether the run pauses before another model scores it, to be finished later."""
    is_postponed: bool = False
