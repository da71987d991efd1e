"""Cases that are too large to copy stay in their source, and are read again to run programs on.

A stored row has a note in place of such a cell: its hash, and all that a job needs before scoring.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...errors import InputError
from ...masking import without_secrets
from ...spec.keys.callables import IN_MEMORY
from ...spec.sections.inputs import DataSpec
from .. import names
from ..formats.foreign_logs import is_harness_log
from ..rows import Reading, Row, characters, fold_name
from ..sources import source_rows
from .cases import Style, cases_of, items_of, one_style
from .packed import as_shared, is_packed

Note = dict[str, Any]

_HASH = "left_in_source"
_MOST_CHARACTERS = 1 << 16
_PIECE = 1 << 20


def is_note(cell: Any) -> bool:
    return isinstance(cell, dict) and _HASH in cell


def key_of(notes: Sequence[Note]) -> str:
    return " ".join(note[_HASH] for note in notes)


def with_notes(row: Row, spec: DataSpec) -> dict[str, Any]:
    """Return the row's values, with a note for each large cell of cases."""
    named = [spec.tests] if isinstance(spec.tests, str) else spec.tests or []
    columns = {*names.TESTS, "generatedtests", *map(fold_name, named)} - {names.PUBLIC_TESTS}
    large = [
        name
        for name, cell in row.values.items()
        if fold_name(name) in columns and (is_packed(cell) or characters(cell) > _MOST_CHARACTERS)
    ]
    if not large or spec.source.startswith(IN_MEMORY) or is_harness_log(row):
        return row.values
    is_file = os.path.isfile(row.file)
    if os.path.exists(row.file) and not (is_file or os.path.isdir(row.file)):  # a pipe
        return row.values
    file = os.path.abspath(row.file) if is_file else None
    return row.values | {name: _note(row.values[name], name, file) for name in large}


def _note(cell: Any, column: str, file: str | None) -> Any:
    """Check every case. Return the cell itself if it holds Python, or unpacks to little."""
    count = size = 0
    styles, fault = set[Style](), None
    try:
        for item in items_of(cell):
            if isinstance(item, str):
                return cell
            for given, expected, style in cases_of(item):
                count, size = count + 1, size + len(given) + len(expected)
                styles.add(style)
        style = one_style(styles)
    except ValueError as error:  # it stops only a job that runs this column
        style, fault = Style(), str(error)
    if size <= _MOST_CHARACTERS and not fault:
        return cell
    place = {_HASH: _hash(cell), "column": column, "file": file}
    return place | {"count": count, "style": style, "fault": fault}


def _hash(cell: Any) -> str:
    text = cell if isinstance(cell, str) else json.dumps(cell, default=str)
    hashed = hashlib.sha256()
    for start in range(0, len(text), _PIECE):
        hashed.update(text[start : start + _PIECE].encode(errors="surrogatepass"))
    return hashed.hexdigest()[:32]


class CellReader:
    """Finds the cells that a row's notes stand for. Rows that are read in order take one pass."""

    def __init__(self, spec: DataSpec) -> None:
        self._spec, self._source = spec, spec.join or spec.source
        self._file: str | None = None
        self._rest: Iterator[Row] = iter(())

    def __call__(self, notes: Sequence[Note]) -> list[Any]:
        file = notes[0]["file"]
        if file != self._file:
            self._file, self._rest = file, iter(())
        # The file that the row came from is quicker to search than all of the job's source.
        for source in (None, *filter(None, [file, self._source])):
            with suppress(InputError):
                self._rest = self._rows(source) if source else self._rest
                if row := next((row for row in self._rest if _has(row.values, notes)), None):
                    return [as_shared(row.values.pop(note["column"])) for note in notes]
        raise InputError(
            f"Large tests stay in their source, and {file or without_secrets(self._source)} no "
            "longer gives those that this run was made with. Put it back, or run the job again "
            "with the same --out and the source's new place: its samples are kept."
        )

    def _rows(self, source: str) -> Iterator[Row]:
        return source_rows(Reading(self._spec.model_copy(update={"source": source})))


def _has(values: Mapping[str, Any], notes: Sequence[Note]) -> bool:
    return all(_hash(values.get(note["column"])) == note[_HASH] for note in notes)
