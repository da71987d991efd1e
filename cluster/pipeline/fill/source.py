"""What the pipeline asks of a source of samples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from ....jobs.scoring.scorer import Scorer
from ....jobs.spec.sections.trackers import Tracker
from ....jobs.store.manifest import Manifest
from ....jobs.store.run_folder import RunFolder
from ....jobs.store.storage.folder import Folder
from ...progress.status import Progress
from ..compute import Compute
from ..sharing import Sharing


class Source(ABC):
    folder: Folder
    """The run folder."""
    draft_kind: str
    """The kind of draft that keeps a finished folder's results until the new ones are whole."""
    advises: bool = True
    """Whether the user is told of guesses and of wasteful settings."""
    left_out: Sequence[Scorer] = ()
    """Scorers that may not be called, since only a stored job vouches for them."""

    @abstractmethod
    def check(self) -> None:
        """Refuse what can be refused before the folder is made or claimed."""

    def is_finished(self) -> bool:
        """Whether the folder already holds the results that the steps would give."""
        return False

    def warming_up(self, compute: Compute, sharing: Sharing) -> AbstractContextManager[None]:
        """Return a context around `prepare` and `fill`, in which the engine can start early."""
        return nullcontext()

    @abstractmethod
    def prepare(self, draft: Folder) -> Manifest:
        """Write the manifest. The folder is claimed, and its old results are safe."""

    @abstractmethod
    def fill(self, run: RunFolder, progress: Progress, compute: Compute, sharing: Sharing) -> None:
        """Store every sample that the run needs, and the failure of each question that has none."""

    def trackers(self, run: RunFolder) -> Sequence[Tracker]:
        return run.job.log_to
