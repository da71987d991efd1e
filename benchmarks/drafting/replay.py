"""Replays recorded samples as one running batch, and counts the steps that a drafter would take.

A draft is kept while it equals the recorded token, as it would if it equalled a live draw. All
samples in the batch draft before any of them learns that step's tokens.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from manyvote.workers.engines.speculation.drafter import Drafter
from manyvote.workers.engines.vllm.speculation.arguments import MOST_DRAFTS


class Recording(NamedTuple):
    prompt: list[int]
    tokens: list[int]
    first_choices: list[int] | None = None
    """The token with the largest logit at each position, if the logits were captured."""


@dataclass(eq=False, slots=True)
class Running:
    recording: Recording
    slot: int
    length: int = 0


class Rule(Protocol):
    def begin(self, sample: Running) -> None: ...

    def draft(self, samples: Sequence[Running]) -> list[list[int]]: ...

    def learn(self, samples: Sequence[Running], counts: Sequence[int]) -> None:
        """Each sample is about to grow by its count."""


class Counts(NamedTuple):
    tokens: int
    steps: int
    rows: int


def replay(questions: Sequence[Sequence[Recording]], rule: Rule, batch: int) -> Counts:
    """A question joins the batch whole, as soon as there is room for all its samples."""
    waiting, running, free = deque(questions), list[Running](), list(range(batch))
    tokens = steps = rows = 0
    while waiting or running:
        drafts = rule.draft(running) if running else []
        while waiting and len(waiting[0]) <= len(free):
            for recording in waiting.popleft():
                running.append(Running(recording, free.pop()))
                rule.begin(running[-1])
                drafts.append([])  # its first token comes out of its prefill
        counts = [_tokens_gained(*pair) for pair in zip(running, drafts, strict=True)]
        rule.learn(running, counts)
        tokens, steps = tokens + sum(counts), steps + len(running)
        rows += len(running) + sum(map(len, drafts))
        for sample, count in zip(running, counts, strict=True):
            sample.length += count
        free += [each.slot for each in running if each.length == len(each.recording.tokens)]
        running = [each for each in running if each.length < len(each.recording.tokens)]
    return Counts(tokens, steps, rows)


def _tokens_gained(sample: Running, draft: list[int]) -> int:
    coming = sample.recording.tokens[sample.length : sample.length + MOST_DRAFTS + 1]
    kept = 0
    while kept < min(len(draft), len(coming) - 1) and draft[kept] == coming[kept]:
        kept += 1
    return kept + 1


class OurRule:
    """The product's drafter, called as an engine calls it."""

    def __init__(self, drafter: Drafter, least_odds: float) -> None:
        self._drafter, self._least_odds = drafter, least_odds

    def begin(self, sample: Running) -> None:
        prompt = sample.recording.prompt
        self._drafter.begin(sample.slot, prompt, len(prompt))

    def draft(self, samples: Sequence[Running]) -> list[list[int]]:
        drafts = self._drafter.draft(_slots(samples), MOST_DRAFTS)
        lengths = drafts.lengths(self._least_odds).tolist()
        return [own[:length] for own, length in zip(drafts.tokens.tolist(), lengths, strict=True)]

    def learn(self, samples: Sequence[Running], counts: Sequence[int]) -> None:
        def new(column: str) -> torch.Tensor:
            rows = (
                getattr(sample.recording, column)[sample.length : sample.length + count]
                for sample, count in zip(samples, counts, strict=True)
            )
            return torch.tensor([row + [0] * (MOST_DRAFTS + 1 - len(row)) for row in rows])

        best = new("first_choices") if samples[0].recording.first_choices else None
        self._drafter.learn(
            _slots(samples), new("tokens"), torch.tensor(counts), best, is_drafting=True
        )


def _slots(samples: Sequence[Running]) -> torch.Tensor:
    return torch.tensor([sample.slot for sample in samples])
