"""Numbers whose meaning depends on the question: 70.000 in German, and a count of dozens.

70.000 is seventy thousand where the question has such a price. Under `number`, it also is where the
question has no decimal point and is in German, Spanish, Portuguese, Italian or Indonesian.
"""

import re
from functools import lru_cache

from ...answer_format import QUANTITIES
from .languages import GROUPS_WITH_POINTS

_DOTTED = r"(?<![\d.,])([1-9]\d{0,2})\.(\d{3})(?![\d.,]?\d)"
_PRICE = re.compile(rf"[$€] ?{_DOTTED} (?![^$]*\S\$)|{_DOTTED} ?(?:€|(?i:euro|dollar))")
_DECIMAL = re.compile(r"\d\.(?!\d{3}(?!\d))\d|\b0\.\d")
_IN_DOZENS = re.compile(r"(?i)\b(?:how many|number of|in) dozens?\b")


def as_asked(reply: str, question: str, kind: str) -> str:
    """Respell the numbers whose meaning depends on the question. The reply keeps its length."""
    if kind not in QUANTITIES or not question:
        return reply
    groups_with_points, counts_dozens = _habits(question[-2000:], kind)
    if groups_with_points:
        reply = without_grouping_points(reply)
    return reply.replace("dozen", "units") if counts_dozens else reply


def without_grouping_points(text: str) -> str:
    return re.sub(_DOTTED, r"\1,\2", text)


@lru_cache(maxsize=64)
def _habits(question: str, kind: str) -> tuple[bool, bool]:
    # Beside formulas, any language may write a decimal point.
    """Return whether the question groups thousands with points, and whether it counts dozens."""
    shown = kind == "number" or bool(re.search(_DOTTED, question))
    is_foreign = len(set(GROUPS_WITH_POINTS.findall(question))) > 1
    groups = (is_foreign and shown and not _DECIMAL.search(question)) or _PRICE.search(question)
    return bool(groups), bool(_IN_DOZENS.search(question))
