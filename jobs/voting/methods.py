"""The vote: from one question's pooled ballots to a winner, by any method.

Where answers are JSON, each field has a vote of its own, and the winners make up the answer.
A tie goes to the answer that the fallback ballots prefer, and then to the one seen first.
An ensemble stores its ballots in the order of a hash, so no member's are seen first.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from ..answers import object_key, with_fields
from ..spec.sections.vote import Method, VoteSpec, Weighting
from .ballots import Ballot, field_classes
from .stopping.auto import length_fade

_PAPER_WEIGHTINGS: dict[str, Weighting] = {
    "logprob": "softmax",
    "entropy": "softmax",
    "self_certainty": "borda",
    "deepconf": "linear",
    "logtoku": "softmax",
    "margin": "linear",
    "rewards": "linear",
}

_PLAIN = VoteSpec()
PICK_ONE = ("best_of_n", "similarity", "judge")
_SHORT_TRACE = 100  # a trace below this many tokens has skipped its reasoning, and earns no more


class Winner(NamedTuple):
    first: int | None = None
    """The position of the winning class's first ballot, or None if every ballot abstained.

    It is the class's best-scored ballot instead if the vote reads a stored score, or reads any
    score of samples that were pooled by their outputs.
    """
    votes: int = 0
    tied: bool = False
    composite: str | None = None
    """The fields' winners as one object, if no ballot gave it. It then has no votes, and `first` is
    the ballot that has the most of those winners."""

    def answer(
        self, ballots: Sequence[Ballot], spelled: Mapping[int | None, str | None]
    ) -> str | None:
        """Return the winning answer, given the `spellings` of the ballots."""
        if self.first is None:
            return None
        return self.composite or spelled[ballots[self.first].answer_class]


def vote(
    ballots: Sequence[Ballot],
    method: Method = "majority",
    signal: str | None = None,
    spec: VoteSpec = _PLAIN,
) -> Winner:
    """Return the winner by `method`, which reads the score `signal`.

    Where no voter has that score, the majority's winner is returned, and a run's results report the
    question as undecided.
    """
    classes = [ballot.answer_class for ballot in ballots]
    winner = _vote_among(classes, ballots, method, signal, spec)
    if (first := winner.first) is None:
        return winner
    winning = classes[first]
    by_field = ballots[first].fields is not None and method not in PICK_ONE
    if by_field and len({*classes} - {None}) > 1:
        return _vote_by_field(ballots, method, signal, spec)
    takes_best = signal and (signal not in _PAPER_WEIGHTINGS or ballots[first].outputs)
    if signal and takes_best and (scores := _filled_scores(ballots, signal)):
        members = (place for place, b in enumerate(ballots) if b.answer_class == winning)
        first = max(members, key=scores.__getitem__)
    return Winner(first, winner.votes, winner.tied)


def _vote_among(
    classes: Sequence[int | None],
    ballots: Sequence[Ballot],
    method: Method,
    signal: str | None,
    spec: VoteSpec,
) -> Winner:
    """Return the winner among `classes`, which are those of whole answers or of one field."""
    counted, voted, spare = voters(ballots), classes, Counter[int | None]()
    if len(counted) < len(ballots):
        voted = [c for c, ballot in zip(classes, ballots, strict=True) if not ballot.fallback]
        spare.update(c for c, ballot in zip(classes, ballots, strict=True) if ballot.fallback)
    leaders = _leaders(_class_weights(voted, counted, method, signal, spec))
    if len(leaders) > 1 and spare:
        leaders = _leaders({answer: spare[answer] for answer in leaders})
    first = next((place for place, answer in enumerate(classes) if answer in leaders), None)
    if first is None:
        return Winner()
    return Winner(first, voted.count(classes[first]), len(leaders) > 1)


def _vote_by_field(
    ballots: Sequence[Ballot], method: Method, signal: str | None, spec: VoteSpec
) -> Winner:
    contests = {
        path: classes
        for path, classes in field_classes(ballots).items()
        if len({*classes} - {None}) > 1
    }
    winners = {path: _vote_among(c, ballots, method, signal, spec) for path, c in contests.items()}
    firsts = {path: winner.first or 0 for path, winner in winners.items()}

    def lost(place: int) -> list[str]:
        return [path for path, own in contests.items() if own[place] != own[firsts[path]]]

    answered = (place for place, ballot in enumerate(ballots) if ballot.fields is not None)
    nearest = min(answered, key=lambda place: len(lost(place)))
    tied = any(winner.tied for winner in winners.values())
    if paths := sorted(lost(nearest), key=lambda path: -winners[path].votes):
        sources = {path: ballots[firsts[path]].answer or "" for path in paths}
        composite = with_fields(ballots[nearest].answer or "", sources)
        key = object_key(composite)
        # If one winning field lies inside another, the composite may still equal a ballot's answer.
        equal = (p for p, b in enumerate(ballots) if b.answer and object_key(b.answer) == key)
        if (same := next(equal, None)) is None:
            return Winner(nearest, 0, tied, composite)
        nearest = same
    winning = ballots[nearest].answer_class
    return Winner(nearest, sum(b.answer_class == winning for b in voters(ballots)), tied)


def voters(ballots: Sequence[Ballot]) -> list[Ballot]:
    """Return the ballots that vote. Fallback ballots do so only if no other gave an answer."""
    regular = [ballot for ballot in ballots if not ballot.fallback]
    return regular if any(b.answer_class is not None for b in regular) else list(ballots)


def _class_weights(
    classes: Sequence[int | None],
    ballots: Sequence[Ballot],
    method: Method,
    signal: str | None,
    spec: VoteSpec,
) -> Mapping[int | None, float]:
    counts = Counter(classes)
    del counts[None]
    weights: Mapping[int | None, float] = counts
    if len(counts) < 2:
        return weights
    if method == "length":
        power = -length_fade(fmean(ballot.tokens for ballot in ballots)) / 2
        weights = _by_class(classes, [max(b.tokens, _SHORT_TRACE) ** power for b in ballots])
    elif signal and (scores := _filled_scores(ballots, signal)):
        if method in PICK_ONE:
            return _best(classes, scores)
        weights = _weighted(classes, scores, signal, spec)
    return weights if ballots[0].outputs is None else _by_input(ballots, weights)


def _by_input(
    ballots: Sequence[Ballot], weights: Mapping[int | None, float]
) -> dict[int | None, float]:
    """Give each class, on each input, the weight of all classes with the same output."""
    outputs = {ballot.answer_class: ballot.outputs or () for ballot in ballots}
    behind: dict[tuple[int, str | None], float] = defaultdict(float)
    for answer, weight in weights.items():
        for given in enumerate(outputs[answer]):
            behind[given] += 0 if given[1] is None else weight
    return {
        answer: math.fsum(map(behind.__getitem__, enumerate(outputs[answer]))) for answer in weights
    }


def _leaders(weights: Mapping[int | None, float]) -> set[int | None]:
    top = max(weights.values(), default=0)
    return {answer for answer, w in weights.items() if math.isclose(w, top, rel_tol=1e-12)}


def _by_class(classes: Sequence[int | None], weights: list[float]) -> dict[int | None, float]:
    by_class = defaultdict(list)
    for answer, weight in zip(classes, weights, strict=True):
        by_class[answer].append(weight)
    return {answer: math.fsum(each) for answer, each in by_class.items() if answer is not None}


def _weighted(
    classes: Sequence[int | None], scores: list[float], signal: str, spec: VoteSpec
) -> dict[int | None, float]:
    """Return each class's weight, among the best `spec.keep` of the samples that answered."""
    kept = [(answer, s) for answer, s in zip(classes, scores, strict=True) if answer is not None]
    if spec.keep < 1:
        # Rounded first, as 0.28 * 25 is a little over 7 in floating point.
        count = max(math.ceil(round(spec.keep * len(kept), 9)), 1)
        cut = sorted(score for _, score in kept)[-count]
        kept = [voter for voter in kept if voter[1] >= cut]
    weighting = (
        _PAPER_WEIGHTINGS.get(signal, "linear") if spec.weighting == "auto" else spec.weighting
    )
    weights = _weights([score for _, score in kept], scores, weighting, spec.temperature)
    return _by_class([answer for answer, _ in kept], weights)


def _best(classes: Sequence[int | None], scores: list[float]) -> dict[int | None, float]:
    best: dict[int | None, float] = {}
    for answer, score in zip(classes, scores, strict=True):
        if answer is not None:
            best[answer] = max(score, best.get(answer, score))
    return best


def _filled_scores(ballots: Sequence[Ballot], signal: str) -> list[float] | None:
    """Give each sample without a score the question's lowest. Return None if no voter has one."""
    if all(b.scores[signal] is None or b.answer_class is None for b in ballots):
        return None
    scores = [ballot.scores[signal] for ballot in ballots]
    lowest = min(score for score in scores if score is not None)
    return [lowest if score is None else score for score in scores]


def _weights(
    scores: list[float], everyone: list[float], weighting: Weighting, temperature: float
) -> list[float]:
    if weighting == "borda":
        # N - rank + 1 is the place from the bottom; equal scores share their places.
        order = sorted(everyone)
        return [((bisect_left(order, s) + bisect_right(order, s) + 1) / 2) ** 0.5 for s in scores]
    top = max(scores)
    # A negative weight would count a vote against its own answer, so such scores get a softmax.
    if weighting == "linear" and min(scores) >= 0 and top > 0:
        return scores
    if weighting == "equal":
        return [1.0] * len(scores)
    return [math.exp((score - top) / temperature) for score in scores]
