"""The vote: from one question's pooled ballots to a winner, by any method.

A tie goes to the answer that the fallback ballots prefer, and then to the one seen first.
An ensemble stores its ballots in the order of a hash, so no member's are seen first.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from ..spec.sections.vote import Method, VoteSpec, Weighting
from .ballots import Ballot
from .stopping.auto import length_fade

_PAPERS: dict[str, Weighting] = {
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
_SHORTEST = 100  # a trace below this many tokens has skipped its reasoning, and earns no more


class Winner(NamedTuple):
    first: int | None = None
    """The position of the winning class's first ballot; of its best, under a stored score or
    where its samples only do the same. None if every one abstained."""
    votes: int = 0
    tied: bool = False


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
    counted = voters(ballots)
    leaders = _leaders(_class_weights(counted, method, signal, spec))
    if len(leaders) > 1 and len(counted) < len(ballots):
        spare = Counter(ballot.answer_class for ballot in ballots if ballot.fallback)
        leaders = _leaders({answer: spare[answer] for answer in leaders})
    first = next((place for place, b in enumerate(ballots) if b.answer_class in leaders), None)
    if first is None:
        return Winner()
    winning = ballots[first].answer_class
    votes = sum(ballot.answer_class == winning for ballot in counted)
    takes_best = signal and (signal not in _PAPERS or ballots[first].outputs)
    if signal and takes_best and (scores := _filled(ballots, signal)):
        members = (place for place, b in enumerate(ballots) if b.answer_class == winning)
        first = max(members, key=scores.__getitem__)
    return Winner(first, votes, len(leaders) > 1)


def voters(ballots: Sequence[Ballot]) -> list[Ballot]:
    """Return the ballots that vote. Fallback ballots do so only if no other gave an answer."""
    regular = [ballot for ballot in ballots if not ballot.fallback]
    return regular if any(b.answer_class is not None for b in regular) else list(ballots)


def _class_weights(
    ballots: Sequence[Ballot], method: Method, signal: str | None, spec: VoteSpec
) -> Mapping[int | None, float]:
    classes = [ballot.answer_class for ballot in ballots]
    counts = Counter(classes)
    del counts[None]
    weights: Mapping[int | None, float] = counts
    if len(counts) < 2:
        return weights
    if method == "length":
        power = -length_fade(fmean(ballot.tokens for ballot in ballots)) / 2
        weights = _by_class(classes, [max(b.tokens, _SHORTEST) ** power for b in ballots])
    elif signal and (scores := _filled(ballots, signal)):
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
    weighting = _PAPERS.get(signal, "linear") if spec.weighting == "auto" else spec.weighting
    weights = _weights([score for _, score in kept], scores, weighting, spec.temperature)
    return _by_class([answer for answer, _ in kept], weights)


def _best(classes: Sequence[int | None], scores: list[float]) -> dict[int | None, float]:
    best: dict[int | None, float] = {}
    for answer, score in zip(classes, scores, strict=True):
        if answer is not None:
            best[answer] = max(score, best.get(answer, score))
    return best


def _filled(ballots: Sequence[Ballot], signal: str) -> list[float] | None:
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
