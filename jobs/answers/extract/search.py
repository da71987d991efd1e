"""Finding any of many patterns in a long trace."""

import re
from collections import defaultdict
from collections.abc import Iterable


class Search:
    """Groups patterns into one expression for each first character, which `re` can skip to.

    On a long text that is about ten times as fast as one expression of them all.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        """Each pattern must begin with a plain character or `\\A`, with no `|` outside brackets."""
        groups = defaultdict(list)
        for pattern in patterns:
            first = "" if pattern.startswith(r"\A") else pattern.removeprefix("\\")[0]
            groups[first].append(pattern)
        self._each = [(first, re.compile("|".join(group))) for first, group in groups.items()]

    def matches(self, text: str) -> list[re.Match[str]]:
        """Return the matches in order. Those with different first characters may overlap."""
        found: list[re.Match[str]] = []
        for first, expression in self._each:
            if first in text and (match := expression.search(text)):
                found += expression.finditer(text, match.start())
        return sorted(found, key=re.Match.start) if len(found) > 1 else found
