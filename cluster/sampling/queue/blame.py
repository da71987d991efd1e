"""Which question is to blame for a crash or a refusal, and when none is. Pure policy.

A crash does not show which sample caused it. Samples that are in two crashes, with no progress
between them, are run apart from the rest. Their groups shrink with each further crash, until the
guilty sample is alone and its question fails.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from ....jobs.errors import Failure, InputError, ManyvoteError
from ....jobs.results.diagnosis import NAN_FIX, Symptoms
from ....jobs.sample import SampleKey

CRASHES_BEFORE_ISOLATION = 2
CRASHES_ALONE = 2
GROUP_SPLIT = 4
TRIES = 3
# Faults of this many unrelated questions in a row are the set-up's, not the questions'.
UNRELATED_CRASHES = 3
UNRELATED_REFUSALS = 32


class BrokenSetupError(ManyvoteError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The engine fails whatever the question, so the run stops: {cause}")


class NaNWatch:
    """Stops a run whose every sample has NaN logits. A single such sample only loses its vote."""

    def __init__(self) -> None:
        self._rows: set[int] = set()
        self._any_sound = False

    def add(self, stored: Iterable[SampleKey], symptoms: Symptoms) -> None:
        self._any_sound |= symptoms.nan < symptoms.samples
        if symptoms.nan and not self._any_sound:
            self._rows.update(row for row, _ in stored)

    def check(self, questions: int = UNRELATED_REFUSALS) -> None:
        if self._rows and len(self._rows) >= questions and not self._any_sound:
            raise InputError(f"The model's logits hold NaN in every sample drawn. {NAN_FIX}")


def groups_of(rows: Collection[int]) -> list[list[int]]:
    order, count, parts = sorted(rows), len(rows), min(GROUP_SPLIT, len(rows))
    return [order[part * count // parts : (part + 1) * count // parts] for part in range(parts)]


class Blame:
    def __init__(self, failed_before: Mapping[int, Failure]) -> None:
        """Questions that failed an earlier attempt say nothing about the set-up."""
        self._failed_before = failed_before
        self._crashes: Counter[SampleKey] = Counter()
        self._crashes_alone: Counter[int] = Counter()
        self._refusals: Counter[SampleKey] = Counter()
        self._crashed_in_a_row: list[set[int]] = []
        self._refused_in_a_row: set[int] = set()

    @property
    def any_crashed_before(self) -> bool:
        return any(map(self.crashed_before, self._failed_before))

    def crashed_before(self, row: int) -> bool:
        return row in self._failed_before and self._failed_before[row].code == "crashed"

    def suspect(self, keys: Collection[SampleKey]) -> None:
        self._crashes.update(dict.fromkeys(keys, CRASHES_BEFORE_ISOLATION))

    def is_suspect(self, key: SampleKey) -> bool:
        return self._crashes[key] >= CRASHES_BEFORE_ISOLATION

    def progressed(self, key: SampleKey) -> None:
        self._crashes.pop(key, None)
        self._crashes_alone.pop(key[0], None)
        self._crashed_in_a_row.clear()

    def saw_tokens(self) -> None:
        """Note that an engine is making tokens, so the refusals so far were the questions' own."""
        self._refused_in_a_row.clear()

    def crashed(self, keys: Collection[SampleKey], cause: str) -> dict[int, Failure]:
        """Note that a worker died holding `keys`. Return any question that has failed for good."""
        rows, repeated = {row for row, _ in keys}, any(self._crashes[key] for key in keys)
        self._crashes.update(list(keys))
        if repeated and rows.isdisjoint(self._failed_before):
            unrelated = [other for other in self._crashed_in_a_row if other.isdisjoint(rows)]
            self._crashed_in_a_row = [*unrelated, rows]
            if len(self._crashed_in_a_row) >= UNRELATED_CRASHES:
                raise BrokenSetupError(cause)
        if not repeated or len(rows) > 1:
            return {}
        self._crashes_alone.update(rows)
        failure = Failure("crashed", f"It stopped the engine each time it was tried: {cause}")
        return {row: failure for row in rows if self._crashes_alone[row] >= CRASHES_ALONE}

    def refused(self, key: SampleKey, cause: str) -> bool:
        """Note that an engine refused a sample, and return whether to give up on it."""
        self._refusals[key] += 1
        if self._refusals[key] < TRIES:
            return False
        if key[0] not in self._failed_before:
            self._refused_in_a_row.add(key[0])
        if len(self._refused_in_a_row) >= UNRELATED_REFUSALS:
            raise BrokenSetupError(cause)
        return True
