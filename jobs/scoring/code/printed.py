"""Whether a program printed what its test expects."""

import math
import operator
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from itertools import takewhile, zip_longest

from ...formatting import clip

_TOLERANCE = 1e-6
_SHOWN, _SHOWN_BEFORE = 80, 20


def words_of(output: str, caseless: Sequence[str]) -> list[list[str]]:
    """Return the words of each line that has any, with those of `caseless` in lower case."""
    lines = [line.split() for line in _filled_lines(output)]
    if not (free := set(caseless)):
        return lines
    return [[word.lower() if word.lower() in free else word for word in line] for line in lines]


def is_same_output(output: str, expected: str, caseless: Sequence[str], is_exact: bool) -> bool:
    """Compare word by word, or if `is_exact`, line by line as LiveCodeBench does."""
    if output.strip() == expected.strip():
        return True
    if is_exact:
        lines, wanted = output.strip().split("\n"), expected.strip().split("\n")
        pairs = zip(lines, wanted, strict=False)
        return len(lines) == len(wanted) and all(_is_same_line(*p, caseless) for p in pairs)
    words, others = words_of(output, caseless), words_of(expected, caseless)
    return list(map(len, words)) == list(map(len, others)) and all(
        word == other or _is_close(word, other)
        for line in zip(words, others, strict=True)
        for word, other in zip(*line, strict=True)
    )


def difference(output: str, expected: str, caseless: Sequence[str], is_exact: bool) -> str:
    """Quote a wrong output and the expected one, or of long outputs the first line that differs."""
    got, wanted = output.strip(), expected.strip()
    if max(len(got), len(wanted)) <= _SHOWN:
        return f"{got!r}, not {wanted!r}"
    lines = (text.split("\n") if is_exact else _filled_lines(text) for text in (got, wanted))
    for number, (line, other) in enumerate(zip_longest(*lines, fillvalue=""), 1):
        if line != other and not is_same_output(line, other, caseless, is_exact):
            alike = sum(1 for _ in takewhile(bool, map(operator.eq, line, other)))
            start = max(alike - _SHOWN_BEFORE, 0) if max(len(line), len(other)) > _SHOWN else 0
            cut = "…" if start else ""
            line, other = (f"{cut}{clip(text[start:], _SHOWN)}" for text in (line, other))
            return f"line {number:,} is {line!r}, not {other!r}"
    return f"{clip(got, _SHOWN)!r}, not {clip(wanted, _SHOWN)!r}"


def _filled_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]


def _is_same_line(line: str, expected: str, caseless: Sequence[str]) -> bool:
    if line.strip() == expected.strip():
        return True
    try:
        return [*map(Decimal, line.split())] == [*map(Decimal, expected.split())]
    except InvalidOperation:
        return bool(caseless) and words_of(line, caseless) == words_of(expected, caseless)


def _is_close(word: str, expected: str) -> bool:
    try:
        close = math.isclose(float(word), float(expected), rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    except ValueError:
        return False
    return close and "." in expected
