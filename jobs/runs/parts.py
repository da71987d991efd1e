"""A part of a run: a fixed range of its questions, and the unit of work on stored samples."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..errors import Failure
from ..store.errors import read_errors
from ..store.index import SampleIndex
from ..store.run_folder import RunFolder
from ..store.stops import read_stops


@dataclass(frozen=True)
class Part:
    """A part holds its own slice of the errors and stops, so that it never reads them whole."""

    run: RunFolder
    number: int
    files: list[str]
    """The files of `samples/` that hold any of its samples."""
    failures: dict[int, Failure] = field(default_factory=dict)
    """By row."""
    stops: dict[int, int] = field(default_factory=dict)
    """By row: how many samples the stopping rule took as they were drawn. 0 if it did not fire."""

    @property
    def rows(self) -> range:
        return self.run.manifest.rows(self.number)


MapParts = Callable[[Callable[[Part], Any], Iterable[Part]], Iterator[Any]]
"""Python's `map`, or the same on a cluster."""


def parts_of(run: RunFolder, index: SampleIndex) -> Iterator[Part]:
    """Return every part of a run whose drawing has ended, with its failures and its stops."""
    manifest, stops = run.manifest, read_stops(run.folder)
    used = stops.used if stops.rule == manifest.rule else []
    failures: dict[int, dict[int, Failure]] = defaultdict(dict)
    for row, failure in read_errors(run.folder).items():
        failures[row // manifest.part_rows][row] = failure
    for number in manifest.parts:
        rows = manifest.rows(number)
        own_stops = dict(zip(rows, used[rows.start : rows.stop], strict=False))
        yield Part(run, number, index.files_of(rows), failures[number], own_stops)


def bare_part(run: RunFolder, index: SampleIndex, number: int) -> Part:
    """Return a part with its sample files, and without its failures and stops."""
    return Part(run, number, index.files_of(run.manifest.rows(number)))
