"""Which tokens spell which characters, from `tokenizer.json` alone."""

import codecs
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..storage.folder import Folder

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE spells a printable byte as itself, and the others as U+0100 onwards.
_HIDDEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_BYTE = {0x100 + place: byte for place, byte in enumerate(_HIDDEN)}


class TokenBytes:
    """The bytes of each token. A token may hold part of a character, so text would not do."""

    def __init__(self, tokenizer_json: bytes) -> None:
        content = json.loads(tokenizer_json)
        vocab = content["model"]["vocab"]
        if isinstance(vocab, list):
            vocab = {entry[0]: place for place, entry in enumerate(vocab)}
        byte_level = "ByteLevel" in json.dumps(content.get("decoder"))
        spell = _byte_level if byte_level else _sentence_piece
        known = {place: spell(token) for token, place in vocab.items()}
        known |= {t["id"]: t["content"].encode() for t in content.get("added_tokens") or ()}
        # The last entry stands for every id that a model's padded vocabulary adds.
        self._bytes = np.array([known.get(i, b"") for i in range(max(known) + 2)], object)

    def pieces(self, ids: Sequence[int] | NDArray[Any]) -> list[bytes]:
        return list(self._bytes.take(np.asarray(ids, np.intp), mode="clip"))

    def covering(self, ids: NDArray[Any], text: str, span: tuple[int, int]) -> slice | None:
        """Return the tokens that spell `text[span]`, or None if `ids` do not spell it."""
        return covering(self.pieces(ids), text, span)


def covering(pieces: Sequence[bytes], text: str, span: tuple[int, int]) -> slice | None:
    # Offsets would not carry over: engines drop a leading space, and replace broken bytes.
    # Neither changes how many times the words occur before their place.
    words = text[span[0] : span[1]].strip()
    wanted = words.encode(errors="replace")
    if not wanted:
        return None
    earlier = text.count(words, 0, span[0])
    spelled = b"".join(pieces)
    cuts = spelled.split(wanted, earlier + 1)
    if len(cuts) < earlier + 2:
        return None
    stop = len(spelled) - len(cuts[-1])
    ends = np.fromiter(map(len, pieces), np.intp).cumsum()
    first, last = ends.searchsorted([stop - len(wanted), stop - 1], side="right").tolist()
    return slice(first, last + 1)


_parse = lru_cache(1)(TokenBytes)


def read_tokenizer(folder: Folder) -> TokenBytes | None:
    """Read the run's tokenizer. Recorded samples, and a server of an unknown model, have none."""
    try:
        return _parse(folder.read_bytes("tokenizer/tokenizer.json"))
    except FileNotFoundError:
        return None


def label(piece: bytes) -> str:
    """Return one token's text. Bytes that are only part of a character read as `\\xec`."""
    return piece.decode(errors="backslashreplace")


def completed(pieces: Sequence[bytes]) -> list[str]:
    """Return the characters that each token completes. Joined, they are the text."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return [decoder.decode(piece, step == len(pieces)) for step, piece in enumerate(pieces, 1)]


def _byte_level(token: str) -> bytes:
    try:
        return token.translate(_TO_BYTE).encode("latin-1")
    except UnicodeEncodeError:
        return token.encode()


def _sentence_piece(token: str) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.replace("\u2581", " ").encode()
