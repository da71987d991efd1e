"""Bytes to text, however the file was saved. A guess is reported, and the user can overrule it."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

import chardet

from .errors import InputError

_CHUNK = 1 << 18
_ENCODINGS = (
    "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32",
    "cp949", "cp932", "gb18030", "cp950", "cp1252", "cp1251",
)  # fmt: skip
_WITH_A_MARK = ("utf-8-sig", "utf-16", "utf-32")


def decode(
    stream: IO[bytes], name: str, encoding: str | None, fix: str, note: Callable[[str], None]
) -> Iterator[str]:
    """Yield the stream's text in pieces, with `\\n` line ends.

    `fix` says how to overrule a guess.
    """
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    chunks = iter(lambda: stream.read(_CHUNK) + stream.readline(_CHUNK), b"")
    for chunk in chunks:
        # Plain ASCII says nothing of the encoding, and would drown the few lines that do.
        lines = (line for line in chunk.splitlines(True) if not line.isascii())
        telling = chunk if b"\0" in chunk else b"".join(lines)
        if not telling and not encoding:
            yield newlines.decode(chunk.decode())
            continue
        found = chardet.detect(telling, include_encodings=_ENCODINGS, compat_names=False)
        guess = (found["encoding"] or "utf-8").replace("big5hkscs", "cp950")  # one name for both
        if not encoding and guess not in ("utf-8", *_WITH_A_MARK):
            note(f"{name} is not UTF-8, and was read as {guess}. If that is wrong: {fix}")
        encoding = guess if guess in _WITH_A_MARK else encoding or guess
        try:
            yield from map(newlines.decode, codecs.iterdecode(chain([chunk], chunks), encoding))
        except UnicodeError:
            raise InputError(f"{name} is not valid {encoding}. {fix}") from None
    yield newlines.decode("", final=True)
