"""Keeps a tool's output from passing for the model's words."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from ...sample import ToolCall
from .reply import marker_starts, think_markers

_FRAMES = re.compile(r"(?=```|</?(?:tool|function|finalanswer|answer)\w*>)", re.I)


def defused(output: str, tokens: Iterable[str] = ()) -> str:
    """Put a backslash into each marker, fence and one of `tokens`, so that it is plain text."""
    starts = marker_starts(output) | {match.start() for match in _FRAMES.finditer(output)}
    for token in (token for token in tokens if token in output):
        starts |= {match.start() for match in re.finditer(f"(?={re.escape(token)})", output)}
    return "".join(f"{char}\\" if at in starts else char for at, char in enumerate(output))


class OwnText:
    """A sample's text without its tool calls and their results. The answer is read from this.

    A think marker that the chat template wrote after a result stays.
    """

    def __init__(self, text: str, calls: Sequence[ToolCall]) -> None:
        self.text, done = "", 0
        self._starts, self._shifts = [0], [0]
        for start, inserted, end in dict.fromkeys(call.places for call in calls):
            markers = "".join(marker[0] for marker in think_markers(text[inserted:end]))
            self.text += f"{text[done:start]}\n\n{markers}"
            self._starts.append(len(self.text))
            self._shifts.append(end - len(self.text))
            done = end
        self.text += text[done:]

    def in_sample(self, span: tuple[int, int]) -> tuple[int, int]:
        """Convert a span of this text to the same span in the whole sample."""
        start, end = span
        first, last = (bisect_right(self._starts, at) - 1 for at in (start, max(start, end - 1)))
        return start + self._shifts[first], end + self._shifts[last]
