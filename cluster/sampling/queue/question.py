"""One question from its first lease to its last stored sample: what it still needs."""

from bisect import bisect_left
from dataclasses import dataclass, field

from ....jobs.voting.running_vote import RunningVote


@dataclass(eq=False, slots=True)
class OpenQuestion:
    row: int
    cap: int
    waiting: list[int]
    """The indices that are neither stored nor leased, ascending."""
    vote: RunningVote | None = None
    """The vote so far. None without a stopping rule."""
    holders: dict[int, int] = field(default_factory=dict)
    """The worker of each leased index."""
    home: int | None = None
    """The worker that last took a sample of it, and so has its prompt cached."""
    suspect: set[int] = field(default_factory=set)
    """Indices that may crash an engine. Until they are cleared, no other is leased."""
    refused: dict[int, str] = field(default_factory=dict)
    """Indices that an engine keeps refusing. That fails the question once one is needed."""
    failed: bool = False

    @property
    def needed(self) -> int:
        """Every sample below this index is certain to be used."""
        if self.failed:
            return 0
        return self.vote.needed if self.vote else self.cap

    @property
    def limit(self) -> int:
        """No sample from this index on can be used."""
        return self.needed if self.failed or (self.vote and self.vote.settled) else self.cap

    def waiting_below(self, index: int) -> int:
        return bisect_left(self.waiting, index)
