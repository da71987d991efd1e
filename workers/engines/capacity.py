"""How many samples fill an engine, at the lengths that each of its runs has shown so far.

Asking for more would only queue them here, while another worker's GPU may be idle. A sample in
flight counts at its own run's mean length. A free place counts at the longest run's length, since
any run may take it.

A batch with samples of all ages holds fewer tokens than their final lengths. So as samples end, the
capacity grows to at most twice that estimate, while no sample waits and the cache has room.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .protocol import Request, Settings

_SLACK = 1.25  # a few wait inside, so that a freed place is taken in the very next step
_MEMORY = 512  # finished samples that the estimate looks back on
_SHARERS = 4  # how many samples are assumed to share a prompt's cache
_ROOMY, _FULL = 0.9, 0.95  # shares of the cache
_STRETCH_STEP = 0.5  # the stretch changes by this much each time the whole batch turns over
_MOST_STRETCH = 2  # in a batch of all ages, the mean sample is half drawn


@dataclass(slots=True)
class Lengths:
    """The lengths of one run's samples."""

    planned: int
    """Until some have been drawn, samples are taken to be half as long as this."""
    max_tokens: int
    samples_per_question: int
    in_flight: dict[int, Request] = field(default_factory=dict)
    prompt: float = 0
    _finished: float = 0
    _finished_tokens: float = 0

    def started(self, prompt_tokens: int) -> None:
        self.prompt += (prompt_tokens - self.prompt) / (64 if self.prompt else 1)

    def finished(self, tokens: int) -> None:
        keep = 1 - 1 / _MEMORY
        self._finished = self._finished * keep + 1
        self._finished_tokens = self._finished_tokens * keep + tokens

    def mean(self) -> float:
        """Estimate the mean length. Unfinished samples count too, since short ones end first."""
        unfinished = sum([request.tokens_made for request in self.in_flight.values()])
        tokens = self.planned / 2 + self._finished_tokens + unfinished
        return min(tokens / (1 + self._finished), self.max_tokens)

    def cache_tokens(self) -> float:
        return self.mean() + self.prompt / min(self.samples_per_question, _SHARERS)


class Capacity:
    def __init__(self, sequences: int, cache_tokens: int | None, longest: int) -> None:
        """No sample is expected to have more than `longest` tokens."""
        self._sequences, self._cache_tokens, self._longest = sequences, cache_tokens, longest
        self._runs: dict[Settings, Lengths] = {}
        self._fitting = math.inf
        self._stretch: float = 1
        """The samples in flight may add up to this many caches, at their final lengths."""
        self._ended = 0

    def open(self, settings: Settings) -> None:
        sampling = settings.sampling
        longest = min(sampling.limit, self._longest)
        lengths = Lengths(min(sampling.planned_tokens, longest), longest, sampling.n)
        self._runs.setdefault(settings, lengths)

    def release(self, settings: Settings) -> None:
        self._runs.pop(settings, None)

    @contextmanager
    def drawing(self, request: Request) -> Iterator[Lengths]:
        """Count the request as in flight, and yield its run's lengths for the caller to add to."""
        lengths = self._runs.get(request.settings) or Lengths(1, 1, 1)
        lengths.in_flight[id(request)] = request
        try:
            yield lengths
        finally:
            lengths.in_flight.pop(id(request), None)
            self._ended += 1
            if self.idle:
                self._stretch, self._ended = 1, 0

    @property
    def idle(self) -> bool:
        return not any(run.in_flight for run in self._runs.values())

    def saw(self, running: int, cache_used: float, waiting: int = 0) -> None:
        """Correct the estimate by what the engine reports of a step.

        Lengths hide a sequence's fixed cost, such as a recurrent state or a sliding window. They
        also overstate a batch whose samples are of all ages, since a sample's cache grows with it.
        That is corrected only as samples end: a young batch's empty cache is soon needed.
        """
        if not (running and cache_used > 0):
            return
        self._fitting = running / cache_used
        turnover, self._ended = self._ended / running, 0
        if waiting and cache_used > _FULL:
            self._stretch = max(self._stretch - _STRETCH_STEP * turnover, 1)
        elif turnover and not waiting and cache_used < _ROOMY and self._is_at_its_limit(running):
            self._stretch = min(self._stretch + _STRETCH_STEP * turnover, _MOST_STRETCH)

    def _is_at_its_limit(self, running: int) -> bool:
        return running >= 0.9 * self.capacity() - 1

    def capacity(self) -> int:
        most = min(self._sequences, self._fitting) * _SLACK
        if self._cache_tokens and self._runs:
            runs = [(len(run.in_flight), run.cache_tokens()) for run in self._runs.values()]
            largest = max(size for _, size in runs)
            room = self._cache_tokens * _SLACK * self._stretch
            left_by_shorter = sum(count * (largest - size) for count, size in runs)
            most = min(most, (room + left_by_shorter) / largest)
        return math.ceil(most)

    def cheap_capacity(self, doubling_tokens: float) -> float:
        """How many samples, each half drawn, hold the tokens that double a step's time."""
        runs = [
            (1 + len(run.in_flight), run.mean() / 2 + run.prompt) for run in self._runs.values()
        ]
        if not runs:
            return 0
        samples, tokens = sum(count for count, _ in runs), sum(count * size for count, size in runs)
        return doubling_tokens * samples / tokens
