"""What a rule may know: one question's samples so far, in index order, and never the gold."""

from collections.abc import Hashable
from typing import NamedTuple


class Standing(NamedTuple):
    """A copy of a `Tally`'s counts, which can be a cache's key."""

    samples: int
    votes: tuple[int, ...]
    advantage: tuple[int, ...]
    leader: int | None
    first: int
    second: int


class Tally:
    """Votes by answer. Answers are numbered by first appearance, and the earlier wins a tie."""

    def __init__(self) -> None:
        self.samples = 0
        self.votes: list[int] = []
        self.leader: int | None = None
        self.first = 0
        """The leader's votes."""
        self.second = 0
        """The runner-up's votes."""
        self.streak = 0
        """How many of the latest samples gave one and the same answer."""
        self.advantage: list[int] = []
        """By answer: wins minus losses, when its samples' evidence is compared with the others'."""
        self._evidence: list[tuple[int | None, float]] = []
        self._total = 0.0
        self._latest: int | None = None
        self._numbers: dict[Hashable, int] = {}

    @property
    def mean_evidence(self) -> float:
        """The mean over the samples that have evidence, or 0 if none has."""
        return self._total / len(self._evidence) if self._evidence else 0.0

    def standing(self) -> Standing:
        votes, advantage = tuple(self.votes), tuple(self.advantage)
        return Standing(self.samples, votes, advantage, self.leader, self.first, self.second)

    def add(self, answer_class: Hashable, evidence: float | None) -> None:
        """Count a sample. An answer of None abstains. Higher evidence speaks for it."""
        self.samples += 1
        answer = None if answer_class is None else self._vote(answer_class)
        if answer is None:
            self.streak = 0
        else:
            self.streak = self.streak + 1 if answer == self._latest else 1
        self._latest = answer
        if evidence is not None:
            self._rank(answer, evidence)

    def _vote(self, answer_class: Hashable) -> int:
        answer = self._numbers.setdefault(answer_class, len(self.votes))
        if answer == len(self.votes):
            self.votes.append(0)
            self.advantage.append(0)
        self.votes[answer] += 1
        votes = self.votes[answer]
        if self.leader is None or answer == self.leader:
            self.leader, self.first = answer, votes
        elif votes > self.first or (votes == self.first and answer < self.leader):
            self.leader, self.first, self.second = answer, votes, self.first
        elif votes > self.second:
            self.second = votes
        return answer

    def _rank(self, answer: int | None, evidence: float) -> None:
        for other, theirs in self._evidence:
            if other != answer and theirs != evidence:
                sign = 1 if evidence > theirs else -1
                if answer is not None:
                    self.advantage[answer] += sign
                if other is not None:
                    self.advantage[other] -= sign
        self._evidence.append((answer, evidence))
        self._total += evidence
