"""Lines and tables for the terminal. Text from users and models cannot send control codes."""

import logging
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .formatting import UNKNOWN


def harmless(text: str) -> str:
    """Spell out control characters. Tabs and line ends stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


class StderrHandler(logging.Handler):
    """Prints manyvote's log to stderr while no run shows its progress. Stdout is for results."""

    def emit(self, record: logging.LogRecord) -> None:
        print(harmless(record.getMessage()), file=sys.stderr, flush=True)


def one_line(text: str) -> str:
    return " ".join(harmless(text).split())


def print_table(rows: Iterable[Mapping[str, str | None]]) -> None:
    """Print a line per row, under their keys. A column that is empty in every row is left out."""
    known = [{k: text if text != UNKNOWN else None for k, text in row.items()} for row in rows]
    heads = [key for key in (known[0] if known else ()) if any(row[key] for row in known)]
    print_grid([heads, *([one_line(row[head] or "-") for head in heads] for row in known)])


def print_facts(facts: Iterable[tuple[str, str | None]]) -> None:
    """Print each label beside its text, wrapped to the terminal. One without a text is left out."""
    width = min(max(shutil.get_terminal_size((100, 0)).columns, 60), 100)
    print_grid(((label.ljust(16), text) for label, text in facts if text), width)


def print_grid(
    lines: Iterable[Sequence[Any]], width: int = 1 << 16, right: Collection[int] = ()
) -> None:
    for line in grid_lines(lines, width, right):
        print(line)


def grid_lines(
    lines: Iterable[Sequence[Any]], width: int = 1 << 16, right: Collection[int] = ()
) -> Iterator[str]:
    """Yield aligned columns, with those in `right` set to the right. No cell is read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for cells in lines:
        grid.add_row(*(Text(harmless(str(cell))) for cell in cells))
    for number, column in enumerate(grid.columns):
        column.justify, column.overflow = "right" if number in right else "left", "fold"
    for line in Console(width=width, height=1).render_lines(grid, pad=False):
        yield "".join(segment.text for segment in line).rstrip()
