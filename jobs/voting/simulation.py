"""What each rule would have done, over seeded orderings of samples that were all drawn.

Every stop comes from a run's own `Stopper`, and its answer from `vote`. All rules, the full
vote and fixed n see the same orderings, so their differences are paired.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..answers import object_key
from ..errors import InputError
from ..spec.sections.stopping import StoppingSpec
from ..spec.sections.vote import VoteSpec
from .ballots import Ballot
from .methods import vote
from .stopping.stopper import Stopper
from .support import signal_read_by

ABSTAINS = -1
_ORDERINGS_AT_ONCE = 1024
_PREFIXES = 16
"""A weighted vote is slow, so fixed n is voted at only this many sizes, and interpolated."""
Ints = NDArray[np.int64]


class Voting(NamedTuple):
    """A vote's settings, and the score that its method reads."""

    spec: VoteSpec = VoteSpec()
    signal: str | None = None


MAJORITY = Voting()


@dataclass(frozen=True)
class Recording:
    """One question's samples. There is at least one."""

    ballots: Sequence[Ballot]
    """The ballots, pooled into classes."""
    right: frozenset[int] | None
    """The classes that match the gold; None without one."""
    is_right: Callable[[str], bool] = lambda answer: False
    """Grades a JSON answer that is made up of several ballots' fields."""


@dataclass
class _Sums:
    """Sums over the questions. Each question adds its mean over the orderings."""

    tokens: float = 0
    samples: float = 0
    changed: float = 0
    gain: float = 0
    gain_squared: float = 0
    reasons: Counter[str] = field(default_factory=Counter)


def default_orderings(questions: int) -> int:
    """Return a number of orderings that runs in seconds and leaves about 0.1 points of noise."""
    return min(math.ceil(20_000 / questions), 1000)


def simulate(
    recordings: Iterable[Recording],
    specs: Mapping[str, StoppingSpec],
    cap: int,
    orderings: int,
    seed: int = 0,
    votes: Mapping[str, VoteSpec] | None = None,
    own: Voting = MAJORITY,
) -> dict[str, Any]:
    """Replay a rule on random orderings of at most `cap` samples of each question.

    `own` is the run's vote, which the full vote and fixed n use. `votes` are the rules', by name:
    by default, a plain majority.
    """
    votings = dict.fromkeys(specs, MAJORITY) | {
        name: own if spec.method == own.spec.method else Voting(spec, signal_read_by(spec.method))
        for name, spec in (votes or {}).items()
    }
    sums = {name: _Sums() for name in specs}
    # By n, from 0, for a vote over the first n samples.
    fixed_tokens, fixed_right = np.zeros(cap + 1), np.zeros(cap + 1)
    questions = graded = 0
    for recording in recordings:
        generator = np.random.default_rng([seed % 2**64, questions])
        questions += 1
        graded += recording.right is not None
        gains, ballots = dict.fromkeys(specs, 0.0), recording.ballots
        classes = np.array([_number(ballot) for ballot in ballots])
        tokens = np.array([ballot.tokens for ballot in ballots])
        fallback = np.array([ballot.fallback for ballot in ballots])
        for done in range(0, orderings, _ORDERINGS_AT_ONCE):
            count = min(orderings - done, _ORDERINGS_AT_ONCE)
            order = generator.random((count, len(ballots))).argsort()[:, :cap]
            spent = tokens[order].cumsum(axis=1)
            orders = _Orderings(recording, order, (2 * classes + fallback)[order])
            if own.spec.method == "majority" and not any(ballot.fields for ballot in ballots):
                sizes = np.arange(order.shape[1]) + 1
                winners = running_winners(classes[order], fallback[order])
            else:
                sizes, winners = orders.prefix_winners(own)
            right = np.isin(winners, orders.right).astype(np.int64)
            upto = np.arange(cap).clip(max=order.shape[1] - 1)
            fixed_tokens[1:] += spent.sum(axis=0)[upto] / orderings
            fixed_right[1:] += np.interp(upto + 1, sizes, right.sum(axis=0)) / orderings
            for name, spec in specs.items():
                used, reasons, won = orders.stops(spec, votings[name])
                total = sums[name]
                total.tokens += spent[np.arange(count), used - 1].sum() / orderings
                total.samples += used.sum() / orderings
                total.changed += (won != winners[:, -1]).sum() / orderings
                total.reasons.update(reasons.tolist())
                gains[name] += (np.isin(won, orders.right) - right[:, -1]).sum() / orderings
        for name, gain in gains.items():
            sums[name].gain += gain
            sums[name].gain_squared += gain**2
    if not questions:
        raise InputError("Every question failed or has no samples. Simulate a run that has some.")

    def points(questions_gained: float) -> float | None:
        return float(100 * questions_gained / graded) if graded else None

    def outcome(total: _Sums) -> dict[str, Any]:
        # A fractional n means that a share of the questions get one sample more than the rest.
        costs, sizes = np.unique(fixed_tokens[1:], return_index=True)
        n = float(np.interp(total.tokens, costs, sizes + 1))
        fixed_gain = np.interp(n, range(cap + 1), fixed_right) - fixed_right[-1]
        squares = max(total.gain_squared - total.gain**2 / max(graded, 1), 0)
        return {
            "tokens_saved": float(fixed_tokens[-1] / total.tokens) if total.tokens else 1.0,
            "accuracy_delta": points(total.gain),
            "accuracy_delta_error": (
                points(math.sqrt(squares * graded / (graded - 1))) if graded > 1 else None
            ),
            "answers_changed": float(total.changed / questions),
            "mean_samples": float(total.samples / questions),
            "stopped_by": {
                reason: stops / (questions * orderings)
                for reason, stops in total.reasons.most_common()
            },
            "fixed": {"n": n, "accuracy_delta": points(float(fixed_gain))},
        }

    return {
        "questions": questions,
        "graded": graded,
        "method": own.spec.method,
        "cap": cap,
        "orderings": orderings,
        "tokens": float(fixed_tokens[-1]),
        "accuracy": float(fixed_right[-1] / graded) if graded else None,
        "rules": {name: outcome(total) for name, total in sums.items()},
    }


def running_winners(classes: Ints, fallback: NDArray[np.bool_]) -> Ints:
    """Return the class that a plain `vote` gives each prefix of each row, all at once."""
    size = classes.shape[1]
    order, places = classes.argsort(kind="stable"), np.arange(size)
    opens = np.diff(np.take_along_axis(classes, order, 1), prepend=ABSTAINS - 1) != 0
    start = np.maximum.accumulate(np.where(opens, places, 0), axis=1)
    # A sample's standing: its class's votes so far, then how early that class first appeared.
    standing = np.empty_like(classes)
    weights = np.where(np.take_along_axis(fallback, order, 1), 1, size + 1)
    totals, first = weights.cumsum(axis=1), np.take_along_axis(order, start, 1)
    votes = totals - np.take_along_axis(totals - weights, start, 1)
    np.put_along_axis(standing, order, votes * size + size - 1 - first, 1)
    best = np.maximum.accumulate(np.where(classes == ABSTAINS, 0, standing), axis=1)
    return np.where(best, np.take_along_axis(classes, size - 1 - best % size, 1), ABSTAINS)


class _Orderings:
    """Some orderings of one question's ballots. Its methods return a row for each."""

    def __init__(self, recording: Recording, order: Ints, stances: Ints) -> None:
        ballots, self._is_right = recording.ballots, recording.is_right
        self.right = list(recording.right or ())
        """The right classes. A vote on fields may make an answer that no ballot has, and add it."""
        self._objects: dict[Hashable, int] = {
            object_key(ballot.answer): _number(ballot)
            for ballot in ballots
            if ballot.fields and ballot.answer
        }
        # No evidence matters while all samples vote alike, so such orderings end as the first does.
        agreed = (stances == stances[0, 0]).all(axis=1)
        rows = np.where(agreed, agreed.argmax(), np.arange(len(stances)))
        replayed, self._source = np.unique(rows, return_inverse=True)
        self._orderings = [[ballots[i] for i in row] for row in order[replayed].tolist()]

    def stops(self, spec: StoppingSpec, voting: Voting) -> list[NDArray[Any]]:
        """Return the samples that the rule uses, why it stops, and who wins."""
        stops = (self._stop(spec, voting, ordering) for ordering in self._orderings)
        return [np.array(column)[self._source] for column in zip(*stops, strict=True)]

    def prefix_winners(self, voting: Voting) -> tuple[Ints, Ints]:
        """Return some numbers of samples, from one to all, and who wins with each."""
        most = len(self._orderings[0])
        spaced = np.geomspace(1, most, _PREFIXES).round().astype(np.int64)
        sizes = np.arange(most) + 1 if most <= _PREFIXES else np.unique(spaced)
        winners = [
            [self._winner(voting, each[:size]) for size in sizes] for each in self._orderings
        ]
        return sizes, np.array(winners)[self._source]

    def _stop(
        self, spec: StoppingSpec, voting: Voting, ballots: list[Ballot]
    ) -> tuple[int, str, int]:
        reason = "cap"
        if spec.rule != "none":
            stopper = Stopper(spec, len(ballots))
            while not stopper.stop:
                ballots[stopper.used].count_in(stopper)
            ballots, reason = ballots[: stopper.used], stopper.stop.reason
        return len(ballots), reason, self._winner(voting, ballots)

    def _winner(self, voting: Voting, ballots: Sequence[Ballot]) -> int:
        winner = vote(ballots, voting.spec.method, voting.signal, voting.spec)
        if not winner.composite:
            return _number(ballots[winner.first or 0])
        if (key := object_key(winner.composite)) not in self._objects:
            self._objects[key] = number = ABSTAINS - 1 - len(self._objects)
            if self._is_right(winner.composite):
                self.right.append(number)
        return self._objects[key]


def _number(ballot: Ballot) -> int:
    return ABSTAINS if ballot.answer_class is None else ballot.answer_class
