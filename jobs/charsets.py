"""Bytes to text, however the file was saved. A guess is reported, and a doubt is refused."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from typing import IO

from manyvote.jobs.errors import InputError

_CHUNK = 1 << 18
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16",
}  # fmt: skip
# Nearly any bytes decode in several legacy encodings, and on a short file statistical detectors
# pick a wrong one. But each East Asian standard keeps its symbols and everyday characters in
# known rows, named here by their first byte, and a wrong decoding falls outside them.
_EVERYDAY_ROWS = {
    "cp949": ("euc_kr", {*range(0xA1, 0xAA), *range(0xB0, 0xC9)}),
    "cp932": ("shift_jis", {*range(0x81, 0x99)}),
    "gb18030": ("gb2312", {*range(0xA1, 0xA4), 0xA6, *range(0xB0, 0xD8)}),
    "cp950": ("big5", {*range(0xA1, 0xC7)}),
}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_INSIDE_A_WORD = re.compile(r"(?<=[A-Za-z])[^\x00-\x7f](?=[A-Za-z ])|(?<= )[^\x00-\x7f](?=[a-z])")
_KOREAN = "[가-힣] [가-힣]|[가-힣]{2} [0-9]|[가-힣]{10}"
_WESTERN_LETTER = "[À-ÏÑ-ÖØ-Üß-ïñ-öø-üœŒ]"
_EVERYDAY = {
    "cp1252": re.compile(
        rf"(?<=[A-Za-z]){_WESTERN_LETTER}{{1,2}}(?![À-ÿ])|(?<![À-ÿ]){_WESTERN_LETTER}(?![À-ÿ])"
        r"|[‘’“”–—…•«»\xa0]|(?<![^\x00-\x7f])[€£¥¢°±×÷½¼¾¿¡§·µºª©®™]|[²³](?![A-Za-z])"
    ),
    "cp1251": re.compile(r"(?<![A-Za-zЀ-ӿ])[А-ЯЁ]?[а-яёієї]+(?![A-Za-zЀ-ӿ])|[«»–—№]"),
}


def decode(
    stream: IO[bytes], name: str, encoding: str | None, fix: str, note: Callable[[str], None]
) -> Iterator[str]:
    """The stream's text in pieces, with `\\n` line ends. `fix` ends a refusal."""
    data = stream.read(_CHUNK)
    marked = next((codec for mark, codec in _MARKS.items() if data.startswith(mark)), None)
    encoding = marked or encoding or _unmarked_utf16(data)
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    while True:
        if not encoding and not data.isascii():
            data += stream.read(_CHUNK)
            encoding = _guess(data, name, fix)
            decoder = codecs.getincrementaldecoder(encoding)()
            if encoding != "utf-8":
                note(f"{name} is not UTF-8, and was read as {encoding}. If that is wrong: {fix}")
        try:
            text = newlines.decode(decoder.decode(data, not data), not data)
        except UnicodeError as error:
            line += data[: getattr(error, "start", 0)].count(b"\n")
            raise InputError(f"{name}, line {line}, is not valid {encoding}. {fix}") from None
        line += text.count("\n")
        yield text
        if not data:
            return
        data = stream.read(_CHUNK)


def _unmarked_utf16(data: bytes) -> str | None:
    even, odd = data[0:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) > max(4 * min(even, odd), min(len(data), 4096) / 50, 2):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _guess(data: bytes, name: str, fix: str) -> str:
    as_utf8 = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
    broken = as_utf8.count("\ufffd") - data.count("\ufffd".encode())
    # Mostly UTF-8 is damaged UTF-8, which is reported by line.
    if broken <= 0.25 * len(_NOT_ASCII.findall(as_utf8)) and not as_utf8.isascii():
        return "utf-8"
    if as_utf8.isascii():
        return "cp1252" if _everyday_share(data + b"\n", "cp1252") else "utf-8"
    shares = {codec: _everyday_share(data, codec) for codec in (*_EVERYDAY_ROWS, *_EVERYDAY)}
    best = max(shares.values())
    likely = [codec for codec, share in shares.items() if share >= max(0.8, best - 0.05)]
    # Hangul's rows lie inside the everyday Chinese ones, so Korean always passes for Chinese,
    # while Chinese seldom passes for Korean, with its spaces between words.
    if likely[:1] == ["cp949"] and re.search(_KOREAN, data.decode("cp949", "ignore")):
        return "cp949"
    # Lone dashes and apostrophes pass in several encodings, but other scripts come in runs.
    if "cp1252" in likely and not re.search(rb"[\x80-\xff]{4}", data):
        return "cp1252"
    if len(likely) == 1:
        return likely[0]
    readable = likely or [codec for codec, share in shares.items() if share]
    could_be = f" (it could be {' or '.join(readable)})" if readable else ""
    line = as_utf8.count("\n", 0, as_utf8.index("\ufffd")) + 1 if len(data) <= _CHUNK else None
    where = f" at line {line}" if line else ""
    raise InputError(f"{name} is not UTF-8{where}, and its encoding is unclear{could_be}. {fix}")


def _everyday_share(data: bytes, codec: str) -> float:
    """The share of non-ASCII characters that ordinary text in this encoding would hold."""
    try:
        text = codecs.getincrementaldecoder(codec)().decode(data)
    except UnicodeError:
        return 0
    foreign = _NOT_ASCII.findall(text)
    if codec in _EVERYDAY:
        everyday = len(_NOT_ASCII.findall("".join(_EVERYDAY[codec].findall(text))))
    else:
        standard, rows = _EVERYDAY_ROWS[codec]
        usual = {c for c in set(foreign) if len(b := c.encode(standard, "ignore")) == 2
                 and b[0] in rows}  # fmt: skip
        # A Western accent or apostrophe with the letter after it also makes one such character.
        everyday = sum(c in usual for c in foreign) - len(_INSIDE_A_WORD.findall(text))
    return max(everyday, 0) / max(len(foreign), 1)
