"""Telling a bad node from a bad set-up, when workers fail to start. Pure policy."""

from collections import Counter
from collections.abc import Collection

from ....jobs.errors import InputError, ManyvoteError
from ....jobs.store.manifest import EngineFacts

_LIMIT = 6
_NODES_TRIED = 3


class Starts:
    def __init__(self) -> None:
        self.any_succeeded = False
        self._strikes: Counter[str] = Counter()
        self._last: ManyvoteError | None = None

    def succeeded(self, node: str) -> None:
        self.any_succeeded = True
        self._strikes.pop(node, None)

    def failed(self, node: str, error: ManyvoteError, died: bool) -> bool:
        """Count a failed start, and return whether to give up on the node.

        A worker that died counts for less than one that reported an error.
        """
        refused = isinstance(error, InputError)
        if refused and not self.any_succeeded:
            raise error
        if self.any_succeeded:
            self._strikes[node] += _LIMIT if refused else 1 if died else 2
        else:
            self._strikes[node] += 2 if died else _LIMIT
        self._last = error
        return self._strikes[node] >= _LIMIT

    def check(self, candidates: Collection[str], needed: int = 1) -> None:
        """Stop a run that has no worker left, unless `needed` of these nodes are worth a try."""
        bad = {node for node, strikes in self._strikes.items() if strikes >= _LIMIT}
        everywhere = len(set(candidates) - bad) < needed <= len(candidates)
        if everywhere or (len(bad) >= _NODES_TRIED * needed and not self.any_succeeded):
            raise ManyvoteError(f"The engine did not start: {self._last}")


def check_memory(facts: EngineFacts, stored: EngineFacts | None, longest: int) -> None:
    """Refuse a worker whose GPU has too little memory for the run's samples.

    This is not an `InputError`, since another process may hold this GPU while other workers do
    well.
    """
    needed = min(longest, stored.context) if stored and stored.context else longest
    if facts.short_of_memory and facts.context and facts.context < needed:
        raise ManyvoteError(
            f"Its GPU has memory for a context of {facts.context} tokens, which would cut samples "
            f"short: with their prompts they may reach {needed}. Free the GPU of other processes, "
            "raise workers.gpus or workers.tensor_parallel_size, or accept shorter samples with "
            f"engine.args.max_model_len={facts.context}."
        )
