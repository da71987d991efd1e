"""maj@k and pass@k for one question: means over subsets of its samples, never the first k.

A subset keeps its samples' order and is voted on like the whole, so maj@1 is the share of right
samples and maj@N is the majority vote. A question with fewer than k samples uses them all.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

SUBSETS = 512
"""maj@k is exact up to this many subsets. Beyond that, it uses a seeded choice of subsets."""
_FEW_SAMPLES = 8  # with so few, many questions have the same pattern, so their curves are cached


def curve_sizes(n: int) -> tuple[int, ...]:
    """Return the values of k that a curve over `n` samples shows."""
    if n <= 10:
        return tuple(range(1, n + 1))
    return (*(2**power for power in range((n - 1).bit_length())), n)


def pass_at_k(n: int, right: int, sizes: Sequence[int]) -> list[float]:
    return [_pass_at(n, right, min(k, n)) for k in sizes]


@lru_cache(maxsize=4096)
def _pass_at(n: int, right: int, k: int) -> float:
    subsets = math.comb(n, k)
    return (subsets - math.comb(n - right, k)) / subsets


def maj_at_k(
    classes: Sequence[int | None],
    right: Sequence[bool],
    sizes: Sequence[int],
    fallback: Sequence[bool] = (),
) -> list[float]:
    """Return maj@k for each size. `right` marks right samples, and `fallback` the tie-breakers."""
    n, hits = len(classes), sum(right)
    if not hits or hits == n - classes.count(None):
        return pass_at_k(n, hits, sizes)  # no wrong answer can outvote a right one
    return field_vote_at_k([(classes, right)], sizes, fallback)


def field_vote_at_k(
    fields: Sequence[tuple[Sequence[int | None], Sequence[bool]]],
    sizes: Sequence[int],
    fallback: Sequence[bool] = (),
) -> list[float]:
    """Return maj@k where every field's vote must be right.

    Each of `fields` holds the samples' classes and their grades.
    """
    contests = tuple({(tuple(classes), tuple(right)) for classes, right in fields})
    curve = _known_curve if len(contests[0][0]) <= _FEW_SAMPLES else _curve
    return curve(contests, tuple(sizes), tuple(fallback))


def _curve(
    contests: tuple[tuple[tuple[int | None, ...], tuple[bool, ...]], ...],
    sizes: tuple[int, ...],
    fallback: tuple[bool, ...],
) -> list[float]:
    n = len(contests[0][0])
    capped = tuple(sorted({min(k, n) for k in sizes}))
    member, subset, starts, firsts = _subsets(n, capped)
    # One regular vote outweighs all the fallback ones.
    weights = np.where(fallback, 1, n + 1)[member] if any(fallback) else None
    won = np.ones(len(starts), np.int64)
    for classes, right in contests:
        answers = np.array([0 if answer is None else answer + 1 for answer in classes])
        cell = (answers * len(starts))[member] + subset
        votes = np.bincount(cell, weights).astype(np.int64, copy=False)
        votes[: len(starts)] = 0
        # The member whose answer has most votes, and the earliest of those, speaks for its subset.
        speakers = -np.maximum.reduceat(votes[cell] * n - member, starts) % n
        won &= np.array(right)[speakers]
    wins = np.add.reduceat(won, firsts[:-1]) / np.diff(firsts)
    hits = sum(map(all, zip(*(right for _, right in contests), strict=True)))
    by_size = dict(zip(capped, wins.tolist(), strict=True)) | {1: hits / n}
    return [by_size[min(k, n)] for k in sizes]


_known_curve = lru_cache(maxsize=8192)(_curve)


def output_vote_at_k(
    outputs: Sequence[Sequence[str | None]],
    right: Sequence[bool],
    sizes: Sequence[int],
    fallback: Sequence[bool],
) -> list[float]:
    """Return maj@k where the winner is the sample whose outputs agree most with the others'."""
    n, width = len(outputs), max(map(len, outputs))
    agreement = np.zeros((n, n))
    for place in range(width):
        ids: dict[str | None, int] = {None: 0}
        given = np.array([ids.setdefault(own[place], len(ids)) if own else 0 for own in outputs])
        agreement += (given[:, None] == given) & (given > 0)
    # Regular votes outweigh all the fallback ones, and a regular voter beats any fallback one.
    regular = ~np.array(fallback) & agreement.diagonal().astype(bool)
    weights, lead = np.where(regular, n * width + 1, 1), regular * (n * width + 1) ** 2
    curve = []
    for k in sizes:
        subsets = np.sort(_of_size(n, min(k, n)))
        inside = np.zeros((len(subsets), n))
        np.put_along_axis(inside, subsets, 1, axis=1)
        totals = np.take_along_axis((inside * weights) @ agreement + lead, subsets, axis=1)
        speakers = subsets[np.arange(len(subsets)), totals.argmax(axis=1)]
        curve.append(float(np.array(right)[speakers].mean()))
    return curve


@lru_cache(maxsize=64)
def _subsets(n: int, sizes: tuple[int, ...]) -> tuple[NDArray[np.intp], ...]:
    """Lay the subsets of every size end to end, and return four arrays.

    They hold the members, each member's subset, where each subset starts, and each size's first
    subset.
    """
    groups = [_of_size(n, k) for k in sizes]
    lengths = np.concatenate([np.full(len(group), group.shape[1]) for group in groups])
    return (
        np.concatenate([group.ravel() for group in groups]),
        np.repeat(np.arange(len(lengths)), lengths),
        lengths.cumsum() - lengths,
        np.cumsum([0, *(len(group) for group in groups)]),
    )


@lru_cache(maxsize=64)
def _of_size(n: int, k: int) -> NDArray[np.intp]:
    # Large subsets nearly all agree, so fewer are as precise, and the cost stays linear in n.
    count = max(min(SUBSETS, SUBSETS * 16 // k), 32)
    if math.comb(n, k) <= SUBSETS:
        return np.array(list(combinations(range(n), k)))
    # Cutting whole shuffles into subsets gives every sample the same say. RandomState's stream
    # is frozen, so the curve does not change with numpy's version.
    shuffles = np.random.RandomState(n * 100_003 + k)
    each = n // k
    cuts = [shuffles.permutation(n)[: each * k] for _ in range(math.ceil(count / each))]
    return np.concatenate(cuts).reshape(-1, k)
