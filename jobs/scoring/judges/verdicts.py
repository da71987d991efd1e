"""A sample's text in a judge's prompt, and the verdict in the judge's reply.

Quoted text cannot close its quote, end a turn, or hold a verdict for the judge to echo.
A verdict is a whole value after the marker that was asked for. Its formatting does not matter.

A reply with no marker may open with a bare verdict. Each vote reads the stored replies again.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ...answers import reply_span
from ..scorer import digest

_WORDS = {"yes": 1.0, "true": 1.0, "correct": 1.0, "no": 0.0, "false": 0.0, "incorrect": 0.0}
_CONTROL = r"<[|｜][^<>\s]{1,40}>|</?(?:s|think|start_of_turn|end_of_turn)>|\[/?INST\]"
_INVISIBLE = "[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"
_MARKERS = ("verdict", "score", "rating", "choice")
_ANY_MARKER = re.compile("|".join(f"{_INVISIBLE}*".join(word) for word in _MARKERS), re.I)

_FORMATTING = [
    (re.compile(pattern, re.I), replacement)
    for pattern, replacement in (
        (f"{_INVISIBLE}|\r", ""),
        ("\u2212", "-"),
        (r"~~[^~\n]{1,80}~~|&nbsp;|[^\S\n]", " "),
        (r"\\[dt]?frac\{(\d+(?:\.\d+)?)\}\{(\d+)\}", r"\1/\2"),
        (r"\\(?:boxed|fbox|text\w*|math\w+|bf|large|q?quad|displaystyle)\b|\\[][(),;! ]", " "),
        (r"<br ?/?>|</?(?:p|div|li|h\d)(?: [^<>\n]{0,80})?>", "\n"),
        (r"</?(?:b|i|u|em|strong|code|span|mark|answer)(?: [^<>\n]{0,80})?>", " "),
        (r"<\|(?:begin|end)_of_box\|>|[*`$]|(?<![^\W_])_+|_+(?![^\W_])", " "),
        ("[\u2600-\u27bf\u2b50\U0001f300-\U0001faff]", " "),  # emoji
        (" {2,}", " "),
    )
]

# Before a marker come the start of a line, a sentence or a field, and then only filler words.
_FILLER = (
    r"(?:(?:my|our|the|final|overall|total|revised|updated|corrected|so|thus|hence|therefore)"
    r",?[ _]){0,3}"
)
_STARTS = re.compile(
    rf"(?:(?:\n|[.!?。] ?)(?:[ #>|•+\[({{-]|\d{{1,2}}[.)])*|\n[ -]*[\"']|[{{,]\s*[\"']|<|\| ?)"
    rf"{_FILLER}\Z",
    re.I,
)
_CONTINUES = re.compile(rf"(?:[,;:(—–] ?| - |→ ?|\b(?:an?|my|the|so|thus|hence) ){_FILLER}\Z", re.I)
# After a marker. An equals sign counts only after a capital, since programs have `score = 0`.
_SEPARATOR = (
    r"(?: ?\((?P<range>[^()\n]{0,20}(?:\d|no))\))?[\"' }\]]*"
    r"(?:[:：>|→⇒—–]|[-=]>|- |(?=\n)|(?-i:(?<=Verdict )|(?<=Score )|(?<=Choice ))=)"
)
_AFTER_MARKER = re.compile(_SEPARATOR, re.I)
_VALUE = re.compile(
    r"(?:[\s\"'“”‘’«»「」【\[({}<>#•:—|→]|[-–] |–(?=[a-z])|-(?=[a-z]))*"
    r"(?:(?:reply|response) ?#? ?(?=\d))?"
    r"(?P<value>(?:yes|no|true|false|correct|incorrect)\b|[-+]?(?:\d{1,9}(?:\.\d+)?|\.\d+))"
    r"(?:[ \])}]*(?:points? )?[(,]? ?(?:/|(?:out )?of(?: a possible)?"
    r"|on a(?: scale of| scale from)?(?: \d ?(?:to|[-–]))?|(?<=\()\d ?(?:to|[-–]))"
    r" ?(?P<scale>\d+(?:\.\d+)?)(?:-point)?(?: scale)?"
    r"|(?P<percent> ?%))?(?: points?\b)?[ \"'“”‘’«»「」】\])}>]*",
    re.I,
)
# After a value: the end of its line or field, or the start of an explanation.
_ENDS = re.compile(
    r"$|[.,;!:](?![\w])|,[\"']|[。，！；|(—]|</|(?<= )[-–]+ |(?<= )(?:because|since|as)\b", re.I
)
_HEDGE = re.compile(
    r"\W*(?:(?:or|maybe|perhaps|possibly|partly|partially)\b(?! (?:the|it|a)\b)|\.\.\.? ?\?)", re.I
)
_ANOTHER_NUMBER = re.compile(
    r"[ ,;:(—–-]+(?:and |to )?\d+(?:\.\d+)?"
    r"(?: ?[-+=/)]|\W*$|, ?\d| (?:depending|out of|or|points?$))",
    re.I,
)
_LAST_WORD = re.compile(r"(?:[,;:.(—–-]|\b(?:so|but|actually|mean|thus)) ?(yes|no)\W*$", re.I)
_LONGEST_VALUE, _MOST_OBJECTS = 200, 200
_QUOTED = " (quoted)"
_QUOTES = "\"'"
_JSON_OBJECT = re.compile(r"\{\s*\"")


class Verdict(NamedTuple):
    value: float
    is_word: bool
    """Whether the verdict was a yes or a no."""
    scale: float | None
    """The best mark, where the judge named one, as in 4/5."""


def quoted(label: str, text: str) -> str:
    """Put the text between tags. They are named after its hash, so the text cannot hold them."""

    def disarm(marker: re.Match[str]) -> str:
        after = _plain(text[marker.start() : marker.end() + _LONGEST_VALUE])
        separator = _AFTER_MARKER.match(after, len(_plain(marker[0])))
        is_verdict = separator and _VALUE.match(after, separator.end())
        return marker[0] + _QUOTED if is_verdict else marker[0]

    tag = f"{label}-{digest(text)[-6:]}"
    return f"<{tag}>\n{_ANY_MARKER.sub(disarm, text)}\n</{tag}>"


def without_control_tokens(prompt: str, special_tokens: Iterable[str]) -> str:
    """Put a space inside each control token, so that the judge's tokenizer reads it as text."""
    own = (re.escape(token) for token in special_tokens if len(token) > 2 and token.strip())
    return re.sub("|".join([*own, _CONTROL]), lambda found: f"{found[0][0]} {found[0][1:]}", prompt)


def markers_in(prompt: str) -> list[str]:
    """Return the markers that a user's own prompt may have asked for."""
    return [marker for marker in _MARKERS if marker in prompt.lower()]


def read_verdict(text: str, markers: Sequence[str], shown: Iterable[str]) -> Verdict | None:
    """Return the last marked verdict outside the judge's thinking, or else the opening verdict.

    `markers` are tried in order, and the first that the reply has decides. `shown` are the texts
    that the judge was given.
    """
    reply = text[slice(*reply_span(text))]
    for marker in markers:
        plain = f"\n{_plain(_with_fields_as_lines(reply, marker))}\n"
        if separator := _last_marker(plain, marker):
            verdict = _whole_value(plain, separator.end())
            named = re.search(r"\d+$", separator["range"] or "")
            if verdict and named and not verdict.scale:
                return verdict._replace(scale=float(named[0]))
            return verdict
    return _opening_verdict(_plain(reply), shown)


def _plain(text: str) -> str:
    """Strip Markdown, LaTeX, HTML and invisible characters, and turn wide digits into ASCII."""
    text = re.sub("[０-９．／％]", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    for pattern, replacement in _FORMATTING:
        text = pattern.sub(replacement, text)
    return text


def _with_fields_as_lines(reply: str, marker: str) -> str:
    """Replace each JSON object that has the marker as a field with a line for that field."""
    pieces, done = [], 0
    for opening in islice(_JSON_OBJECT.finditer(reply), _MOST_OBJECTS):
        if opening.start() >= done:
            with suppress(ValueError, RecursionError):
                fields, end = json.JSONDecoder(strict=False).raw_decode(reply, opening.start())
                if line := _field_as_line(fields, marker):
                    pieces += [reply[done : opening.start()], line]
                    done = end
    return "\n".join([*pieces, reply[done:]])


def _field_as_line(fields: dict[str, Any], marker: str) -> str | None:
    names = [name for name in fields if re.fullmatch(_FILLER + marker, name.strip(), re.I)]
    return f"{marker}: {json.dumps(fields[names[-1]], ensure_ascii=False)}" if names else None


def _last_marker(plain: str, marker: str) -> re.Match[str] | None:
    """Return the separator after the last marker that starts a line, a sentence or a field.

    A marker inside a sentence counts only if there is no such marker.
    """
    found = [
        (plain[max(word.start() - 60, 0) : word.start()], separator)
        for word in re.finditer(marker, plain, re.I)
        if (separator := _AFTER_MARKER.match(plain, word.end()))
        if plain[word.start() - 1] not in _QUOTES or plain[word.end()] in _QUOTES  # a field's name
    ]
    for place in (_STARTS, _CONTINUES):
        for before, separator in reversed(found):
            if place.search(before):
                return separator
    return None


def _whole_value(plain: str, start: int) -> Verdict | None:
    """Read the value at `start`, unless it only begins a longer value, a range or a sentence."""
    if not (found := _VALUE.match(plain, start)):
        return None
    word, line = found["value"].lower(), plain[: found.end() + _LONGEST_VALUE]
    rest = line[found.end() :].partition("\n")[0]
    if rest and (not _ENDS.match(line, found.end()) or _HEDGE.match(rest)):
        return None
    if word in _WORDS:
        last = _LAST_WORD.search(rest)
        is_reversed = last and _WORDS[last[1].lower()] != _WORDS[word]
        is_label = word not in ("yes", "no") and rest.startswith(":")
        return None if is_reversed or is_label else Verdict(_WORDS[word], True, None)
    is_list_item = (
        "\n" in found[0] and re.search(r"\d[.)] ?$", line[: found.end() + 1]) and rest[2:]
    )
    if is_list_item or _ANOTHER_NUMBER.match(rest):
        return None
    scale = 100 if found["percent"] else found["scale"]
    return Verdict(float(word), False, float(scale) if scale else None)


def _opening_verdict(plain: str, shown: Iterable[str]) -> Verdict | None:
    """Read an unmarked verdict: a number that is the whole first line, or an opening yes or no."""
    first = plain.strip().partition("\n")[0].strip()
    if not (found := _VALUE.match(first)) or not (verdict := _whole_value(first, 0)):
        return None
    unmarked = first.replace(_QUOTED, "")
    is_echo = any(unmarked == line.strip() for each in shown for line in _plain(each).splitlines())
    is_alone = not first[found.end() :].strip(".! ")
    return verdict if (is_alone or verdict.is_word) and not is_echo else None
