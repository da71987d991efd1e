"""One leased sample on a worker, from its task until it is stored or given up."""

import asyncio
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..jobs.runs.plan import Inherited
from ..jobs.sample import Sample, SampleKey
from ..jobs.store.contents.checkpoints import NewTokens, Segment, read_checkpoint
from ..jobs.store.manifest import EngineFacts
from ..jobs.store.storage.folder import Folder
from ..jobs.voting.ballots import Ballot
from .engines.protocol import Request, RequestError


@dataclass(eq=False, slots=True)
class Draw:
    key: SampleKey
    request: Request
    chain: Sequence[Segment] = ()
    """The segments of the sample's checkpoint at the time it was leased."""
    inherited: Inherited | None = None
    earlier: "asyncio.Future[dict[int, Sample]] | None" = None
    """Its question's samples in the run that this one continues."""
    task: "asyncio.Task[None] | None" = None
    started: float = 0
    saved: Segment | None = None
    """The last segment of its checkpoint."""
    resumed_tokens: int = 0
    so_far: Callable[[int], Sample] | None = None
    """Replaces `request.so_far` for a sample of several turns, since that knows only the last."""
    sample: Sample | None = None
    ballot: Ballot | None = None
    scores: Mapping[str, Any] | None = None

    @property
    def tokens(self) -> int:
        """How many tokens the model has generated so far."""
        return self.resumed_tokens + self.request.tokens_made

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def load_checkpoint(self, folder: Folder, facts: EngineFacts) -> None:
        """Read the sample's checkpoint, or else that of the run it continues. Blocks on storage."""
        if found := read_checkpoint(folder, self.chain, self._identity(facts)):
            self.request.continues, self.saved = found
        elif self.inherited and (chain := self.inherited.checkpoints.get(self.key[1])):
            found = read_checkpoint(self.inherited.folder, chain, self._identity(facts))
            self.request.continues = found and found[0]

    def unsaved(self, facts: EngineFacts) -> NewTokens | None:
        """Return the tokens since the last checkpoint, or None if the engine cannot resume them."""
        start, so_far = self.saved.stop if self.saved else 0, self.so_far or self.request.so_far
        if not so_far or not self.request.tokens_made or (self.sample and self.sample.void):
            return None
        if self.sample and not self.so_far:
            new = self.sample.from_token(start)
        else:
            try:
                new = so_far(start)
            except (RequestError, RuntimeError):  # the engine will report this fault
                return None
        if new.length <= start:
            return None
        return NewTokens(self.key, self._identity(facts), self.saved, new)

    def let_go(self) -> None:
        """Drop the `so_far` callbacks, which refer back to the request and hold megabytes."""
        self.so_far = self.request.so_far = None

    def _identity(self, facts: EngineFacts) -> int:
        prompt = self.request.prompt
        known = prompt.question_id, prompt.text, len(prompt.token_ids or ()), self.request.seed
        images = prompt.images or ()
        return zlib.crc32(ascii((*known, *images, facts.dtype, facts.capture)).encode())
