"""Users' and models' text cannot drive the terminal."""

import re
from collections.abc import Callable

Say = Callable[[str], None]
"""Tells the user a line, apart from a command's result."""


def harmless(text: str) -> str:
    """Control characters spelled out. Tabs and line ends stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)
