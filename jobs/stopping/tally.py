"""What a rule may know: one question's samples so far, in index order, and never the gold."""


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
        self._latest: int | None = None
        self._numbers: dict[int, int] = {}

    def add(self, answer_class: int | None) -> int | None:
        """Count a sample, and return its answer's number. None abstains."""
        self.samples += 1
        if answer_class is None:
            self.streak, self._latest = 0, None
            return None
        answer = self._numbers.setdefault(answer_class, len(self.votes))
        if answer == len(self.votes):
            self.votes.append(0)
        self.votes[answer] += 1
        votes = self.votes[answer]
        self.streak = self.streak + 1 if answer == self._latest else 1
        self._latest = answer
        if self.leader is None or answer == self.leader:
            self.leader, self.first = answer, votes
        elif votes > self.first or (votes == self.first and answer < self.leader):
            self.leader, self.first, self.second = answer, votes, self.first
        else:
            self.second = max(self.second, votes)
        return answer
