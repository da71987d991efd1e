"""The part of a sample that is addressed to the reader.

Thinking is left out, and an invented next turn is cut off. Thinking in the middle of a reply is
blanked instead, so that a position in the reply can be traced back to the sample.
"""

import re
from typing import NamedTuple

from .models import BOXES, MARKERS, TOOL_CALLS
from .search import Search

_OPENS = re.compile("|".join(filter(None, (markers.opens for markers in MARKERS.values()))))
_THINKING = Search(pattern for m in MARKERS.values() for pattern in (m.opens, m.closes) if pattern)
_SPECIAL_TOKEN = re.compile(
    r"<(?:\|(?:open|close)\|>\w{1,20}|[|｜][^<>\s]{1,40}[|｜]>|\|turn>(?:model)?|turn\|>"
    r"|(?:/?s|/?response|end_of_turn|eo[aes]|pad|seed:eos)>)"
)
_NEW_TURN = re.compile(
    r"<(?:(?:\|(?:im_start|start_header_id|start)\||start_of_turn|\|turn)>user"
    r"|\|(?:endoftext|user)\|>|｜User｜>)"
)
_TOOL_CALL = Search(TOOL_CALLS)
_AFTER_A_CALL = re.compile(
    r"(?:</[\w:]*(?i:call|response|result)s?>|<\|(?:eom_id|call)\|>|▁end｜>|\[/TOOL_RESULTS\])"
    r"(?:\s|<(?![\w:|]*(?i:call|function))[^<>]{1,40}>)*+[^<\s]"
)
_KEPT = {*BOXES, *BOXES.values()}


class Reply(NamedTuple):
    text: str
    start: int
    """Where `text` begins in the sample."""
    open_block: str | None
    """The marker of a think block that the sample opened and never closed."""
    closed: bool
    """Whether the sample closed a think block."""
    closed_unopened: bool
    """Whether it closed a block that it had not opened, which its prompt must have opened."""

    @property
    def ends_thinking(self) -> bool:
        """Whether the sample ends inside a think block that it opened."""
        return self.open_block is not None

    @property
    def span(self) -> tuple[int, int]:
        """Where `text` stands in the sample, without its leading line breaks and trailing space."""
        first = len(self.text) - len(self.text.lstrip("\r\n"))
        return self.start + first, self.start + max(len(self.text.rstrip()), first)


def reply_of(text: str) -> Reply:
    hidden: list[tuple[int, int]] = []
    opened: int | None = None
    unopened, open_block = False, None
    for marker in _THINKING.matches(text):
        if _OPENS.match(text, marker.start()):
            if opened is None:
                opened, open_block = marker.start(), marker[0]
        elif opened is None:
            hidden, unopened = [(0, marker.end())], unopened or not hidden
        else:
            hidden.append((opened, marker.end()))
            opened = open_block = None
    closed = bool(hidden)
    first = hidden.pop(0)[1] if hidden and not text[: hidden[0][0]].strip() else 0
    pieces, done = [], first
    for start, end in hidden:
        pieces += [text[done:start], "\n" * (end - start)]
        done = end
    text = "".join(pieces) + text[done:opened]
    if "<" in text:
        if (turn := _NEW_TURN.search(text)) and text[: turn.start()].strip():
            text = text[: turn.start()]
        text = _SPECIAL_TOKEN.sub(lambda t: t[0] if t[0] in _KEPT else "\n" * len(t[0]), text)
    return Reply(text, first, open_block, closed, unopened)


def think_markers(text: str) -> list[re.Match[str]]:
    return _THINKING.matches(text)


def without_thoughts(text: str) -> str:
    """Blank the closed think blocks. Only a first marker may close one that the prompt opened."""
    opened: int | None = None
    for number, marker in enumerate(think_markers(text)):
        if _OPENS.match(text, marker.start()):
            opened = marker.start() if opened is None else opened
        elif opened is not None or number == 0:
            start, opened = opened or 0, None
            text = text[:start].ljust(marker.end()) + text[marker.end() :]
    return text


def marker_starts(text: str) -> set[int]:
    """Return where anything begins that could be read as a think marker, a turn or a call."""
    found = [*think_markers(text), *_TOOL_CALL.matches(text)]
    found += [*_SPECIAL_TOKEN.finditer(text), *_NEW_TURN.finditer(text)]
    return {match.start() for match in found}


def reply_span(text: str) -> tuple[int, int]:
    """Return where the reply stands in the sample.

    Code and prose are cut from the sample by this span, so that they keep any text that only looks
    like a special token.
    """
    return reply_of(text).span


def final_tool_call(text: str, start: int) -> int | None:
    """Return where the tool calls that end a sample begin, if that is past `start`."""
    calls = _TOOL_CALL.matches(text[start:])
    if not calls:
        return None
    went_on = max((found.start() for found in _AFTER_A_CALL.finditer(text[start:])), default=0)
    return next((start + call.start() for call in calls if call.start() >= went_on), None)


def opens_thinking(prompt: str, prefill: str = "") -> bool:
    """Whether a sample of this prompt starts inside a think block."""
    return open_marker(prompt, prefill, "") is not None


def open_marker(prompt: str, prefill: str, sample: str) -> str | None:
    """Return the marker that opened the sample's unclosed think block, or None.

    An instruction may speak of the markers, so of the prompt only its end and the prefill count.
    """
    template = prompt.removesuffix(prefill)[-100:].rstrip()
    last = (m[0] for m in _OPENS.finditer(template) if m.end() == len(template))
    return reply_of(next(last, "") + prefill + sample).open_block


def closing_marker(prompt: str, prefill: str, sample: str) -> str | None:
    """Return the marker that would close the sample's unclosed think block, or None."""
    if not (opening := open_marker(prompt, prefill, sample)):
        return None
    known = (m.closing for m in MARKERS.values() if m.opens and re.fullmatch(m.opens, opening))
    return next(known, None) or f"{opening[0]}/{opening[1:]}"


def closes_unopened(text: str) -> bool:
    """Whether a sample shows that its prompt opened a think block."""
    return reply_of(text).closed_unopened
