"""A scorer whose first calls all fail is broken, and is called no further."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from ....jobs.formatting import clip
from ....jobs.runs.batches import ScoreStream
from ....jobs.runs.scores import Case
from ....jobs.store.contents.scores import NO_SCORE

FIRST_CALLS = 32
_OF_ONE_QUESTION = 4


class AllFailedError(Exception):
    """The first calls of a scorer gave no score."""


def spread_first(cases: Iterator[Case]) -> Iterator[Case]:
    """Reorder cases so that the first calls span several questions, since one may be odd."""
    taken, later = Counter[int](), []
    for case in cases:
        if taken[case.place.row] == _OF_ONE_QUESTION:
            later.append(case)
            continue
        taken[case.place.row] += 1
        yield case
        if taken.total() == FIRST_CALLS:
            break
    yield from later
    yield from cases


def unless_all_fail(scores: ScoreStream) -> ScoreStream:
    """Pass the scores on. Raise `AllFailedError` if the first `FIRST_CALLS` all fail."""
    failures = 0
    with closing(scores):
        for place, score in scores:
            yield place, score
            if score and score.status not in NO_SCORE:
                break
            failures += score is not None
            if score and failures == FIRST_CALLS:
                cause = score.output if score.status == "failed" else "no verdict that can be read"
                raise AllFailedError(
                    f"its first {FIRST_CALLS} calls all failed ({clip(cause or '', 300)})"
                )
        yield from scores
