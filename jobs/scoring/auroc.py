"""How well a score tells right samples from wrong ones, among those of one question."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable


def auroc(scored: Iterable[tuple[float | None, bool]]) -> float | None:
    """Return the chance that a right sample outscores a wrong one, or None without both kinds."""
    right: list[float] = []
    wrong: list[float] = []
    for score, is_right in scored:
        if score is not None:
            (right if is_right else wrong).append(score)
    if not right or not wrong:
        return None
    wrong.sort()
    beaten = sum(bisect_left(wrong, score) + bisect_right(wrong, score) for score in right)
    return beaten / (2 * len(right) * len(wrong))
