"""Names as people type and order them."""

import difflib
import re
from collections import Counter
from collections.abc import Collection
from pathlib import PurePosixPath

from rapidfuzz.distance import OSA


def nearest(name: str, names: list[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean NAME?" for the nearest of `names`, or "" if none is near."""
    by_case = {other.casefold(): other for other in names}
    close = difflib.get_close_matches(name.casefold(), by_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_case[close[0]]}?" if close else ""


def misspelt(key: str, keys: list[str]) -> str:
    """Suggest one of `keys` as `nearest` does, but only for a typo or a word that is cut short.

    A key with another word in it is another setting: min_tokens is no misspelling of max_tokens.
    """

    def is_slip(typed: str, meant: str) -> bool:
        shorter = min(len(typed), len(meant))
        if shorter < 2:
            return typed == meant
        if shorter >= 3 and (meant.startswith(typed) or typed.startswith(meant)):
            return True
        return OSA.distance(typed, meant) <= (1 if len(meant) < 8 else 2)

    def is_meant(other: str) -> bool:
        typed, meant = (re.split(r"[-_. ]+", name.casefold()) for name in (key, other))
        if len(typed) != len(meant):
            return "".join(typed) == "".join(meant)
        return all(map(is_slip, typed, meant))

    return nearest(key, list(filter(is_meant, keys)), cutoff=0)


def natural(name: str) -> str:
    """Return a sort key that puts part-2 before part-10, so a new file's rows come last."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


def path_ends(paths: Collection[str]) -> dict[str, str]:
    """Shorten each path to as many of its last parts as tell it from the others."""
    parts = {path: PurePosixPath(path).parts for path in paths}
    ends: dict[str, str] = {}
    for depth in range(1, max(map(len, parts.values()), default=0) + 1):
        uses = Counter(own[-depth:] for own in parts.values())
        for path, own in parts.items():
            if own and uses[own[-depth:]] == 1:
                ends.setdefault(path, str(PurePosixPath(*own[-depth:])))
    return {path: ends.get(path, path) for path in paths}
