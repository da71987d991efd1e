"""One question's vote while its samples arrive, in any order.

Which samples are needed, and where the vote stops, is decided in index order alone. Only `chance`
looks past a missing sample, and it decides only which samples are drawn first.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping

from ..answer_format import Kind
from ..spec.sections.stopping import StoppingSpec
from .ballots import Ballot, Ballots, in_order
from .stopping import Stopper


class RunningVote:
    def __init__(
        self, kind: Kind, rule: StoppingSpec, cap: int, stored: Mapping[int, Ballot]
    ) -> None:
        self._kind, self._rule, self._cap, self._known = kind, rule, cap, dict(stored)
        self._pooled = Ballots(kind, rule, cap)
        self._needed = self._expected = 0
        """Both are computed when they are first asked for, and are 0 until then."""
        self._count()

    @property
    def settled(self) -> bool:
        return self._pooled.stopper.stop is not None

    @property
    def needed(self) -> int:
        """Every sample below this index will be used, whatever any of them says."""
        if not self._needed:
            self._needed = self._pooled.stopper.used + self._pooled.stopper.needed
        return self._needed

    def add(self, index: int, ballot: Ballot) -> None:
        self._known[index], self._expected = ballot, 0
        if index == len(self._pooled.counted):
            self._count()

    def forget(self, indices: Iterable[int]) -> None:
        """Forget samples that were lost before they were stored. A redraw may answer otherwise."""
        if lost := self._known.keys() & indices:
            for index in lost:
                del self._known[index]
            self._pooled = Ballots(self._kind, self._rule, self._cap)
            self._count()

    def _count(self) -> None:
        self._pooled.add(in_order(self._known, len(self._pooled.counted)))
        self._needed = self._expected = 0

    def chance(self, index: int) -> float:
        """Guess the chance that the vote uses a sample: a Cauchy tail around the expected stop."""
        if index < self.needed:
            return 1
        self._expected = self._expected or self._expected_stop()
        spread = self._expected / math.sqrt(1 + len(self._known))
        return 0.5 - math.atan((index + 1 - self._expected) / spread) / math.pi

    def _expected_stop(self) -> int:
        """Return where the vote stops if the missing samples answer as the known ones did."""
        numbers: dict[str | None, int | None] = {None: None}
        answers = {
            index: numbers.setdefault(None if ballot.fallback else ballot.answer, len(numbers))
            for index, ballot in sorted(self._known.items())
        }
        counts = Counter(answer for answer in answers.values() if answer is not None)
        guesses = itertools.cycle(
            [max(counts, key=counts.__getitem__, default=0), *answers.values()]
        )
        stopper = Stopper(self._rule, self._cap)
        while not stopper.stop:
            stopper.add(answers[stopper.used] if stopper.used in answers else next(guesses))
        return max(stopper.used, self.needed)
