"""A mean over questions of which some lack a verdict, and how far those could move it."""

from dataclasses import dataclass, field
from typing import Self

from ...store.verdicts import is_too_wide
from .means import Mean


@dataclass(slots=True)
class BoundedMean:
    """A mean that leaves out what has no verdict. It is withheld if that could move it far."""

    _certain: Mean = field(default_factory=Mean)
    # Each question that lacks a verdict is scored in three ways: by the verdicts that it has,
    # with the missing ones all wrong, and with them all right.
    _partial: Mean = field(default_factory=Mean)
    _low: Mean = field(default_factory=Mean)
    _high: Mean = field(default_factory=Mean)

    def add(self, value: float | None) -> None:
        """Count one question. None is one with no verdict."""
        if value is None:
            self.add_between(0, 1)
        else:
            self._certain.add(value)

    def add_between(self, low: float, high: float) -> None:
        """Count a question that scores `low` if its ungraded samples are wrong, else `high`."""
        if low == high:
            self._certain.add(low)
            return
        self._low.add(low)
        self._high.add(high)
        if graded_share := 1 - high + low:
            self._partial.add(min(low / graded_share, 1))

    def __iadd__(self, other: Self) -> Self:
        self._certain += other._certain
        if other._low.count:
            self._partial += other._partial
            self._low += other._low
            self._high += other._high
        return self

    @property
    def graded(self) -> int:
        return self._certain.count + self._partial.count

    @property
    def ungraded(self) -> int:
        return self._low.count - self._partial.count

    @property
    def bounds(self) -> list[float] | None:
        """The mean if all that is ungraded were wrong, and if it were right.

        It is None if everything is graded.
        """
        if not self._low.count:
            return None
        return [(self._certain + end).value or 0.0 for end in (self._low, self._high)]

    @property
    def is_incomplete(self) -> bool:
        return is_too_wide(self.bounds)

    @property
    def shown(self) -> Mean:
        """The mean of what is graded. It is empty, and so has no value, where it is withheld."""
        return Mean() if self.is_incomplete else self._certain + self._partial
