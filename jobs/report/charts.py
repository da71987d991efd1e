"""Where a chart's marks go, in percent of its box, so that text keeps its size at any width."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ..formatting import compact

_MOST_TICKS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    log: bool = False

    def x(self, value: float) -> float:
        low, high, value = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return round(100 * (value - low) / (high - low), 2) if high > low else 50

    def y(self, value: float) -> float:
        return round(100 - self.x(value), 2)


def _round_steps(low: float, high: float) -> list[float]:
    """Round numbers, evenly spaced, from at most `low` to at least `high`."""
    least = (high - low) / _MOST_TICKS
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * m for m in (1, 2, 5, 10) if unit * m >= least * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [round(i * step, 9) for i in range(first, last + 1)]


def shares(values: Iterable[float | None]) -> Axis:
    known = [value for value in values if value is not None] or [0, 1]
    margin = max(0.05 - (max(known) - min(known)), 0) / 2
    ticks = _round_steps(max(min(known) - margin, 0), min(max(known) + margin, 1))
    return Axis(ticks[0], ticks[-1], [(tick, f"{tick * 100:g}%") for tick in ticks])


def scores(rows: Iterable[Mapping[str, Any]]) -> Axis:
    """An axis that holds each row's `interval`."""
    return shares(end for row in rows for end in row["interval"] or ())


def counts(most: float) -> Axis:
    ticks = _round_steps(0, max(most, _MOST_TICKS))
    return Axis(0, ticks[-1], [(tick, compact(tick)) for tick in ticks])


def steps(values: Sequence[int]) -> Axis:
    """An axis of training steps, from a round number to a round number."""
    low, high = min(values), max(values)
    ticks = _round_steps(low, max(high, low + _MOST_TICKS))
    short = [compact(tick) for tick in ticks]
    is_exact = all(float(f"{tick:.4g}") == tick for tick in ticks)
    texts = short if is_exact else [f"{tick:,.0f}" for tick in ticks]
    return Axis(ticks[0], ticks[-1], list(zip(ticks, texts, strict=True)))


def sizes(ks: Sequence[int]) -> Axis:
    most = max(ks)
    powers = [2**i for i in range(0, most.bit_length(), 1 + most.bit_length() // 9)]
    ticks = [k for k in powers if k * 1.4 < most] + [most]
    return Axis(1, most, [(k, f"{k:,}") for k in ticks], log=True)


def times(seconds: Sequence[float]) -> Axis:
    low, high = min(seconds), max(seconds)
    span = timedelta(seconds=high - low)
    form = "%H:%M:%S" if span < timedelta(minutes=5) else "%H:%M"
    if span.days:
        form = "%b %d %Hh" if span.days < 4 else "%b %d" if span.days < 300 else "%b %Y"
    ticks = sorted({low + (high - low) * third / 3 for third in range(4)})
    return Axis(low, high, [(t, datetime.fromtimestamp(t, UTC).strftime(form)) for t in ticks])


def line(rows: Sequence[Mapping[str, Any]], across: str, up: str, x: Axis, y: Axis) -> str:
    return " ".join(f"{x.x(row[across])},{y.y(row[up])}" for row in rows)


def band(rows: Sequence[Mapping[str, Any]], across: str, x: Axis, y: Axis) -> str:
    corners = [(row, 0) for row in rows] + [(row, 1) for row in reversed(rows)]
    return " ".join(f"{x.x(row[across])},{y.y(row['interval'][end])}" for row, end in corners)
