"""A command as a whole, as `manyvote jobs` shows it: its folder, its progress and its wait."""

import getpass
import os
from dataclasses import dataclass, field

from ...jobs.masking import without_secrets
from ...jobs.store.contents.status import Status
from ...jobs.store.storage.folder import Folder


def this_user() -> str:
    try:
        return os.environ.get("MANYVOTE_OWNER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


@dataclass
class Overview:
    out: str | None = None
    """None for a session between its calls."""
    runs: int = 1
    own_priority: int = 0
    ordered_priority: int | None = None
    """Set by submitting the job again."""
    waits_for: str | None = None
    waited_seconds: float = 0
    _statuses: dict[str, Status] = field(default_factory=dict)

    @property
    def priority(self) -> int:
        return self.own_priority if self.ordered_priority is None else self.ordered_priority

    def begin(self, folder: Folder, runs: int = 1) -> None:
        """Record where the command writes. Later calls are for runs inside it, and are ignored."""
        if not self.out:
            self.out, self.runs = without_secrets(folder.location), runs

    def end(self) -> None:
        self.out, self._statuses = None, {}

    def follow(self, location: str, status: Status) -> None:
        self._statuses[location] = status

    def progress(self) -> float | None:
        """Return the share of the work that is drawn. Each run counts the same."""
        shares = [status.share_drawn for status in list(self._statuses.values())]
        return round(min(sum(shares) / self.runs, 1), 4) if shares else None
