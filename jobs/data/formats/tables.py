"""Lines of cells to rows: finds the header, and leaves out what surrounds a table."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from ...errors import InputError
from ...formatting import counted
from .. import names
from ..rows import Reading, Row, fold_name

Line = tuple[int, list[str]]
"""A line's number and its cells. Blank lines are left out."""

HEAD_LINES = 50
_ASKING = ("?", "？", "。")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean|합계|合計|合计|总计)\s*:?")
_UNIT = re.compile(r"(?i)\([^()\d]{1,12}\)|\[[^\[\]\d]{1,12}\]|-")


def header_score(cells: list[str], reading: Reading) -> int:
    """Count the cells that name a known column. Return 0 unless one names questions or samples."""
    spec = reading.spec
    asked = [
        name
        for value in (spec.question, spec.samples, list(reading.fields))
        for name in ([value] if isinstance(value, str) else value or [])
    ]
    main = {*names.QUESTION, *names.SAMPLES, *names.SAMPLE}
    main |= {fold_name(part) for name in asked for part in (name, name.split(".")[0])}
    others = {
        *names.GOLD,
        *names.ID,
        *names.CHOICES,
        fold_name(str(spec.gold)),
        fold_name(str(spec.id)),
    }
    # In a table with no header, a gold may happen to be a column's name; a sentence never is.
    if any(len(cell) > 200 or cell.endswith(_ASKING) for cell in cells[:1]):
        return 0
    folded = {fold_name(cell) for cell in cells if len(cell) <= 200}
    return len(folded & (main | others)) if folded & main else 0


def table_rows(
    lines: Iterator[Line], name: str, unit: str, reading: Reading, shortest: int | None = None
) -> Iterator[Row]:
    """Yield the rows under a table's header. A line may have as few as `shortest` cells."""
    head = list(itertools.islice(lines, HEAD_LINES))
    if not head:
        return
    start, header = _find_header(head, name, reading)
    above = start - (header is not None)
    if above:
        reading.note(f"Skipped what is above {unit} {head[above][0]} of {name}.")
    if header is None:
        width = Counter(len(cells) for _, cells in head[start:]).most_common(1)[0][0]
        header = [f"column_{number}" for number in range(1, width + 1)]
    columns = _column_names(header, name, reading)
    body = itertools.chain(head[start:], lines, [(0, [])])
    for index, ((number, cells), (more, _)) in enumerate(itertools.pairwise(body)):
        is_units = index == 0 and more and all(_UNIT.fullmatch(cell) for cell in cells if cell)
        is_total = index and not more and _holds_totals(columns, cells, reading)
        if is_units or is_total or cells == header:
            what = "units" if is_units else "totals" if is_total else "the header again"
            reading.note(f"Skipped {unit} {number} of {name}: it holds {what}.")
            continue
        needed = min(shortest or len(columns), max(i for i, c in enumerate(header, 1) if c))
        if unit == "line" and (len(cells) < needed or any(cells[len(columns) :])):
            raise InputError(
                f"{name}, line {number}, has {counted(len(cells), 'cell')} where the "
                f"table has {len(columns)}. Put text that holds the separator or a line break in "
                f"double quotes, or set {reading.key}.delimiter."
            )
        padded = itertools.chain(cells, itertools.repeat(""))
        values = {column: cell or None for column, cell in zip(columns, padded, strict=False)}
        yield Row(values, name, f"{unit} {number}", from_table=True)


def _holds_totals(columns: list[str], cells: list[str], reading: Reading) -> bool:
    """Whether a row starts with a word such as "total" and asks nothing, as a sum does."""
    filled = [pair for pair in zip(columns, cells, strict=False) if pair[1]]
    if not filled or not _TOTAL.fullmatch(filled[0][1]):
        return False
    (label, _), *others = filled
    if not header_score(columns, reading):  # no telling which column asks
        return all(re.fullmatch(r"[-\d.,%$ ]+", cell) for _, cell in others)
    asking = [column for column, _ in others if header_score([column], reading)]
    return not asking or fold_name(label) in names.QUESTION


def _find_header(head: list[Line], name: str, reading: Reading) -> tuple[int, list[str] | None]:
    """Return the index of the first line of data, and the header if there is one."""
    widths = [sum(map(bool, cells)) for _, cells in head]
    usual = Counter(reversed(widths)).most_common(1)[0][0]
    scores = [
        header_score(cells, reading) if width > 1 or usual == 1 or index == 0 else 0
        for index, ((_, cells), width) in enumerate(zip(head, widths, strict=True))
    ]
    if max(scores) and reading.spec.header is not False:
        index = max(range(len(head)), key=lambda i: (scores[i], widths[i] >= usual, -i))
        # Titles are few and narrow. Below full rows, such a line is data that looks like names.
        if scores[index] > 1 or sum(width >= usual for width in widths[:index]) < 4:
            return index + 1, head[index][1]
    first = next(
        index
        for index, ((_, cells), width) in enumerate(zip(head, widths, strict=True))
        if width >= min(usual, 2) or "".join(cells).endswith(_ASKING)
    )
    header = reading.spec.header
    if header or (header is None and all(map(_could_be_a_name, head[first][1]))):
        return first + 1, head[first][1]
    reading.note(f"{name} has no header: its columns are column_1, column_2 and so on.")
    return (first if header is None else 0), None


def _could_be_a_name(cell: str) -> bool:
    return (
        len(cell) <= 40
        and len(cell.split()) <= 4
        and not re.search(r"^[-+$]?\d|[?？。=+*]|\.$", cell)
    )


def _column_names(header: list[str], name: str, reading: Reading) -> list[str]:
    used = {*names.QUESTION, *names.GOLD, fold_name(str(reading.spec.gold))}
    columns: list[str] = []
    seen: Counter[str] = Counter()
    for number, cell in enumerate(header, 1):
        seen[cell] += 1
        if seen[cell] > 1 and fold_name(cell) in used:
            raise InputError(f"{name} has two columns named {cell}. Rename one of them.")
        columns.append(cell if cell and seen[cell] == 1 else f"column_{number}")
    return columns
