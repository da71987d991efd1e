"""One field of a reply in JSON, which may be cut short, wrapped in prose or full of LaTeX."""

import json
import re
from itertools import islice

from ..limits import LONGEST

_JSON_PIECE = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{},]', re.S)
# A backslash that begins no escape, or that begins a LaTeX command.
_NO_ESCAPE = re.compile(
    r'\\(?:["\\/]|u[\da-fA-F]{4}|(?!frac|fbox|boxed|begin|binom|beta|text|times|theta|right)[bfnrt])|(\\)'
)


def json_ends(reply: str, start: int) -> tuple[int | None, int | None]:
    """Return where the value at `start` ends, and where the object that holds it ends."""
    depth, value_end = 0, None
    for piece in islice(_JSON_PIECE.finditer(reply, start, start + 25 * LONGEST), LONGEST // 2):
        depth += (piece[0] in "[{") - (piece[0] in "]}")
        if value_end is None and (depth < 0 or (depth == 0 and piece[0] == ",")):
            value_end = piece.start()
        if depth < 0:
            return value_end, piece.end()
    return value_end, None


def json_string(reply: str, start: int) -> tuple[str, int] | None:
    """Return the text of the string at `start`, and where the string ends."""
    string = _JSON_PIECE.match(reply, start) if reply.startswith('"', start) else None
    if string is None:
        return None
    source = _NO_ESCAPE.sub(lambda found: "\\\\" if found[1] else found[0], string[0])
    return json.loads(source, strict=False), string.end()
