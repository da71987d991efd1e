"""CSV, TSV and plain lines. Every cell stays text, so `007` and `NA` survive."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from ...errors import InputError
from ..rows import MAX_ROW_CHARACTERS, Reading, Row, head_of
from .tables import HEAD_LINES, Line, header_score, table_rows

_NONE = "\x1f"
"""The delimiter of a file that has one column."""
_CELL_LINES, _CELL_CHARACTERS = 1_000_000, 64 << 20
"""How far quotes may carry a row past its first line."""
_DECLARATION = re.compile(r"sep=(.)")
"""Excel's way to name the delimiter."""


def delimited_rows(
    pieces: Iterator[str], name: str, suffix: str, reading: Reading
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = _lines(pieces, name)
    head = head_of(lines, 1000, str)
    declared = next(
        (m[1] for line in head[:2] if (m := _DECLARATION.fullmatch(line.strip("\n")))), None
    )
    delimiter = reading.spec.delimiter or declared or _detect(head, suffix, reading)
    cells = _cells(itertools.chain(head, lines), delimiter, name)
    # Editors trim tabs from the ends of lines, and with them the empty cells.
    return table_rows(cells, name, "line", reading, shortest=2 if delimiter == "\t" else None)


def _lines(pieces: Iterator[str], name: str) -> Iterator[str]:
    held: list[str] = []
    size, number = 0, 1
    for piece in pieces:
        *whole, rest = piece.split("\n")
        for line in whole:
            yield "".join([*held, line, "\n"])
            held, size, number = [], 0, number + 1
        held.append(rest)
        if (size := size + len(rest)) > MAX_ROW_CHARACTERS:
            raise InputError(
                f"{name}, line {number}, is over {MAX_ROW_CHARACTERS >> 20} MiB long. "
                "Check that this is the right file."
            )
    yield "".join(held)


def _detect(head: list[str], suffix: str, reading: Reading) -> str:
    """Return the delimiter that shows a header we know, or else gives the evenest table.

    The libraries' sniffers are not used. They know no header, and so misread a table under a
    title, and split a text file's sentences at their commas.
    """

    def merit(delimiter: str) -> tuple[int, float]:
        lines: list[list[str]] = []
        try:
            for _, cells in itertools.islice(_cells(head, delimiter, ""), HEAD_LINES):
                lines.append(cells)
        except InputError:
            pass
        if not lines:
            return 0, 0
        width, count = Counter(map(len, lines)).most_common(1)[0]
        score, header = max(((header_score(c, reading), c) for c in lines), key=lambda x: x[0])
        if delimiter == _NONE:
            return score, 0.5
        if score:
            return (score, 1) if len(header) > 1 else (0, 0)
        evenness = count / len(lines) if width > 1 else 0
        # Prose has commas, so in a .txt file only a header or tabs make a table.
        return 0, evenness if suffix != ".txt" or delimiter == "\t" else 0

    return max(("\t", ",", ";", "|", _NONE) if suffix != ".csv" else (*",\t;|", _NONE), key=merit)


def _cells(lines: Iterable[str], delimiter: str, name: str) -> Iterator[Line]:
    source, taken = iter(lines), list[str]()
    put_back: deque[str] = deque()
    size = 0

    def take() -> str | None:
        nonlocal size
        if len(taken) >= _CELL_LINES or size > _CELL_CHARACTERS:
            return None  # as if the file ended: the quote is not closed
        line = put_back.popleft() if put_back else next(source, None)
        if taken:
            size += len(line or "")
        taken.append(line or "")
        return line

    number, width = 1, 0
    while True:
        taken.clear()
        size = 0
        reader = csv.reader(
            iter(take, None), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        try:
            cells = next(reader)
            if delimiter in ("\t", _NONE) and len(taken) > 1 and _is_whole(taken, delimiter, width):
                raise csv.Error
        except StopIteration:
            return
        except csv.Error:
            put_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = _without_quoting(taken[0], delimiter, f"{name}, line {number},")
        cells = [cell.strip() for cell in cells]
        if any(cells) and not _DECLARATION.fullmatch(taken[0].strip("\n")):
            width = len(cells)
            yield number, cells
        number += len(taken)


def _is_whole(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether lines that quotes would join are each a full row already."""
    return width > 1 and all(line.count(delimiter) == width - 1 for line in lines)


def _without_quoting(line: str, delimiter: str, where: str) -> list[str]:
    """Split a line whose quotes are only text. Tab-separated files are mostly written so."""
    if delimiter not in ("\t", _NONE):
        raise InputError(
            f"{where} has a double quote that is not closed, or text after one. "
            'Put the whole cell in double quotes, and write a quote inside it as "".'
        )
    return line.split(delimiter)
