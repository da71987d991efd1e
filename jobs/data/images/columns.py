"""Which columns hold a question's images: as the job says, else by their values and names."""

import re
from typing import Any

from ...naming import natural
from ..columns.layout import Columns, Layout
from ..rows import Reading, Row, fold_name, get, unpack
from .decoding import ImageError
from .locating import is_embedded, source_of

_NAMED = re.compile("image|img|picture|photo|figure|diagram|screenshot")
_ONLY_IMAGES = re.compile(r"(?:image|img)s?(?:\d+|paths?|urls?|files?|bytes|base64)?")
"""Under these names any text is taken for a path, so that a wrong one fails and is seen."""
_NOT_ASKED = re.compile("rationale|solution|explanation|answer|preview|thumbnail|mask")
_FILE = re.compile(r"(?i)[^\n]+\.(?:png|jpe?g|gif|webp|bmp|tiff?|avif)(?:\?\S*)?")
_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8")

Rank = tuple[bool, bool, bool]
"""Whether a column holds the images themselves, is named as theirs, and needs no fetching."""


class ImageColumns:
    def __init__(
        self, columns: Columns, layout: Layout, reading: Reading, taken: tuple[str, ...] = ()
    ) -> None:
        """`taken` are the columns of recorded samples."""
        self.names = list(columns.given("images"))
        self._reading, self._is_guessed = reading, reading.spec.images is None
        used = (*layout.question, *layout.choices, *layout.wrong_choices, *taken)
        others = (layout.gold, layout.id, layout.system, layout.history)
        self._otherwise_used = {fold_name(name) for name in (*used, *others) if name}
        self._decided: set[str] = set()
        self._best: Rank = (False, False, False)
        self._guess(columns.head)
        if self.names and self._is_guessed:
            shown = ", ".join(self.names)
            columns.guesses["images"] = shown if len(self.names) == 1 else f"[{shown}]"

    def cells(self, row: Row) -> dict[str, list[Any]]:
        """Return the sources of the row's images, by column."""
        if self._is_guessed and not row.values.keys() <= self._decided:
            for name in self._guess([row]):
                self._reading.note(f"From {row.place}, the column {name} is read as images too.")
        return {name: _sources(get(row, name)) for name in self.names}

    def _guess(self, rows: list[Row]) -> list[str]:
        """Decide on the columns that these rows are the first to fill, and return the new ones.

        Data sets often give one image twice, as its bytes and its path. Only the best form is used.
        """
        firsts: dict[str, Any] = {}
        for row in rows if self._is_guessed else ():
            for name, value in row.values.items():
                if name not in self._decided and value not in (None, "", []):
                    self._decided.add(name)
                    if fold_name(name) not in self._otherwise_used:
                        firsts[name] = value
        ranks = {name: rank for name, value in firsts.items() if (rank := _rank(name, value))}
        if not ranks:
            return []
        self._best = max(self._best, *ranks.values())
        best = [name for name, rank in ranks.items() if rank == self._best]
        stems = {_stem(name) for name in (*self.names, *best)}
        new = [name for name in ranks if _stem(name) in stems]
        self.names += new
        if len(stems) == 1:
            self.names.sort(key=natural)
        return new


def _stem(name: str) -> str:
    return fold_name(name).rstrip("0123456789")


def _sources(cell: Any) -> list[Any]:
    cell = unpack(cell)
    return list(filter(None, map(source_of, cell if isinstance(cell, list) else [cell])))


def _rank(name: str, cell: Any) -> Rank | None:
    """Rank a column by its first cell. None if that is no image."""
    folded, source = fold_name(name), next(iter(_sources(cell)), None)
    if source is None or _NOT_ASKED.search(folded):
        return None
    is_named = bool(_NAMED.search(folded))
    if isinstance(source, bytes):
        fits = is_named or source.startswith(_MAGIC)
    elif not isinstance(source, str):
        fits = isinstance(source, ImageError)
    elif is_embedded(source):
        fits = not source.startswith("data:") or source.startswith("data:image") or is_named
    else:
        is_file = _FILE.fullmatch(source[:4096]) and (is_named or " " not in source)
        fits = bool(is_file or (_ONLY_IMAGES.fullmatch(folded) and " " not in source))
    is_here = is_embedded(source) or "://" not in source
    return (is_embedded(source), is_named, is_here) if fits else None
