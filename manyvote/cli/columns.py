"""Plain tables for the terminal. No value is read as markup or as an escape code."""

from collections.abc import Iterable, Mapping, Sequence

from manyvote.jobs.terminal import harmless


def one_line(text: str) -> str:
    return " ".join(harmless(text).split())


def print_columns(rows: Iterable[Mapping[str, str | None]]) -> None:
    """A column that is empty in every row is left out."""
    from rich.cells import cell_len

    rows = list(rows)
    heads = [head for head in (rows[0] if rows else ()) if any(row[head] for row in rows)]
    lines = [heads, *([one_line(row[head] or "-") for head in heads] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines if heads else ():
        padded = (text + " " * (w - cell_len(text)) for text, w in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


def number(count: int | None) -> str | None:
    return None if count is None else f"{count:,}"


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def interval(ends: Sequence[float] | None, sign: str = "") -> str | None:
    return " to ".join(f"{100 * end:{sign}.1f}" for end in ends) if ends else None
