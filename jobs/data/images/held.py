"""A data set's images, each checked once and held on disk until a run folder takes it."""

import hashlib
import re
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from ...formatting import counted
from ...store.contents.images import FOLDER, StoredImage, mark, stored_images
from ...store.storage.folder import Folder
from ..asked.messages import IMAGE_PART
from ..columns.layout import Layout
from ..question import Question, read_question
from ..rows import Reading, Row, fold_name
from .columns import ImageColumns
from .decoding import ImageError, storable
from .locating import described, is_embedded, read_bytes, source_of

_UNFILLED = (
    "A message has a place for an image, and the row has no image left for it. Add one, or name "
    "its column in data.images."
)


class HeldImages:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        """The name of each usable image, by the hash of its source's bytes."""
        self.files: dict[str, str | None] = {}
        """The local files that were read. Each has the place that its path leads to from the data
        file, or None if that path is absolute."""
        self.may_change = False
        """Whether any image lies outside the data, and so can change while the data does not."""
        self.failed, self._first_fault = 0, ""
        self._by_path: dict[tuple[str, str], str] = {}
        """Each image's name, by its data file and path. For base64, the key is ("", its hash)."""

    def __bool__(self) -> bool:
        return bool(self.names)

    def question(
        self, row: Row, layout: Layout, columns: ImageColumns, reading: Reading
    ) -> Question:
        """Read a row's question with its images, and mark the places that the row gives them."""
        cells = columns.cells(row)
        question = read_question(row, layout, reading, has_images=any(cells.values()))
        if not (row.image_parts or any(cells.values())):
            return question

        def take(source: Any) -> str:
            try:
                return self._hold(source, row, reading)
            except ImageError as error:
                question.fault = question.fault or f"{described(source)} {error}"
                # No file has this name. It still tells the question from one with another image.
                return f"{FOLDER}/{_hash(ascii(source).encode())}.png"

        by_column = {name: list(map(take, sources)) for name, sources in cells.items()}
        question.images = _by_number(by_column)
        shown = {fold_name(name): "".join(map(mark, own)) for name, own in by_column.items()}
        for field, text in question.fields.items():
            question.fields[field] = shown.get(fold_name(field), text)
        if row.image_parts:
            _mark_parts(question, row, take if reading.spec.images is not False else None)
        return question

    def count_fault(self, question: Question, row: Row) -> None:
        if question.fault:
            self.failed += 1
            self._first_fault = self._first_fault or f"{row.file}, {row.place}: {question.fault}"

    def warnings(self) -> list[str]:
        if not self.failed:
            return []
        warning = f"{counted(self.failed, 'question')} cannot be asked, for a fault in an image."
        if_none = "" if self.names else " If the questions need no images, set data.images=false."
        return [f"{warning} {self._first_fault}{if_none}"]

    def in_place_of_bytes(self, row_json: str) -> str:
        """Replace each base64 image in a row's JSON with the name of its stored file."""
        if not self._by_path:
            return row_json
        return re.sub(
            r'(?<=")[\w+/=:;,-]{100,}(?=\\*")',
            lambda found: self._by_path.get(("", _hash(found[0].encode())), found[0]),
            row_json,
        )

    def usable(self, names: list[str] | None) -> list[str] | None:
        """Return those of a question's images that have a file, or None if none has."""
        return [name for name in names or () if Path(name).stem in self.names] or None

    def read(self, name: str) -> StoredImage:
        return StoredImage(name, self._path(name).read_bytes())

    def store(self, folder: Folder, keeps_others: bool) -> None:
        """Write the images that a run folder lacks."""
        stored, own = stored_images(folder), set(self.names.values())
        for name in sorted(own - stored):
            folder.write_bytes(name, self.read(name).content)
        for name in () if keeps_others else stored - own:
            folder.delete(name)

    def _hold(self, source: Any, row: Row, reading: Reading) -> str:
        key = ("", _hash(source.encode(errors="replace"))) if isinstance(source, str) else None
        if key and not is_embedded(source):
            self.may_change, key = True, (row.file, source)
        if key in self._by_path:
            return self._by_path[key]
        content = read_bytes(source, row, reading.spec, self.files)
        if (digest := _hash(content)) not in self.names:
            content, suffix = storable(content)
            self.names[digest] = f"{FOLDER}/{digest}.{suffix}"
            self._path(self.names[digest]).write_bytes(content)
        if key:
            self._by_path[key] = self.names[digest]
        return self.names[digest]

    def _path(self, name: str) -> Path:
        return Path(self._folder.name, name.rpartition("/")[2])

    @cached_property
    def _folder(self) -> "tempfile.TemporaryDirectory[str]":
        folder = tempfile.TemporaryDirectory(prefix="manyvote-images-")
        weakref.finalize(self, folder.cleanup)
        return folder


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _by_number(by_column: dict[str, list[str]]) -> list[str]:
    """List the images so that `image_3` is the third, even if `image_2` is empty."""
    images: list[str] = []
    for column, own in by_column.items():
        if own and (number := re.search(r"(?<!\d)\d\d?$", column)):
            images += [""] * (int(number[0]) - 1 - len(images))
        images += own
    return images


def _mark_parts(question: Question, row: Row, take: Callable[[Any], str] | None) -> None:
    """Mark each image of the messages. A part that holds none gets the columns' next image."""
    unplaced = iter(list(filter(None, question.images)))
    marks: dict[int, str] = {}

    def marked(found: re.Match[str]) -> str:
        if take is None or (number := int(found[1])) >= len(row.image_parts):
            return ""
        if number not in marks:
            if source := source_of(row.image_parts[number]):
                question.images.append(name := take(source))
            elif not (name := next(unplaced, "")):
                question.fault = question.fault or _UNFILLED
            marks[number] = name and mark(name)
        return marks[number]

    for turn in question.turns:
        turn["content"] = IMAGE_PART.sub(marked, turn["content"])
    question.text = IMAGE_PART.sub(marked, question.text or "") or None
