"""Detects a sample that is stuck in a loop, which would otherwise run on until its limit."""

LOOP_TOKENS = 2048
CHECK_EVERY = 64
"""In tokens. A check reads the whole sample, which is too slow to do at every token."""


def is_looping(sample: bytes, span: int) -> bool:
    """Whether the last `span` bytes repeat what came before them, with nothing new in between.

    A long passage that is only quoted again, as a program is after the thinking that drafted it,
    is no loop: a loop repeats the whole of its period.
    """
    backwards = sample[::-1]  # `find` takes linear time, and `rfind` may not
    period = backwards.find(backwards[:span], 1)
    return period > 0 and backwards.startswith(backwards[:period], period)
