"""What stands next to a statement and changes it: a second offer, or the rest of a list."""

import re
from collections.abc import Callable, Iterator

from ..kinds.number import agree
from ..markup import bare, closing_brace
from ..math.formula import read_formula
from ..prose import OR, SENTENCE_END, Parsed, Void

Reader = Callable[[str], Parsed]

_ENCLOSURE = re.compile(r"\\boxed\{|<(?:final_?)?answer>", re.I)
_NAME = r" ?(?P<name>[a-zA-Z](?:_\{?\w\}?)? ?=)? ?"
_AND = re.compile(rf"(?:,|,? ?and){_NAME}")
_OR = re.compile(rf"(?:[^.!?=]{{0,50}}?|\. )(?i:{OR.pattern}){_NAME}")
_OFFER_BEFORE = re.compile(r"(?<![\w/^])(\d[\d.,/]*|\b[A-Z])\$?,? or [$\\( ]{0,3}\Z")
_CLOSERS = re.compile(
    r"(?:[\s$*.,;(]|\\[)\]]|\\text\{){0,12}(?:(?P<unit>[a-z]{2,12})(?<!\bor),? (?=or\b))?"
)


def with_earlier(reply: str, opens: int, value: str, kind: str, read: Reader) -> Parsed:
    """Combine `value`, from the box or tag at `opens`, with the boxes or tags just before it.

    Boxes joined by "and" are a list. Joined by "or" they hedge, unless each solves for a name.
    """
    values, hedged = [value], False
    for content, joint in _enclosures_before(reply, opens):
        if not isinstance(other := read(content), str):
            break
        values.insert(0, other)
        hedged = hedged or (joint.re is _OR and not joint["name"])
    offer = _OFFER_BEFORE.search(reply[max(0, opens - 40) : opens])
    if offer and isinstance(other := read(offer[1]), str):
        values, hedged = [other, *values], True
    if all(agree(value, other) for other in values):
        return value
    if hedged or kind in ("number", "boolean"):
        return Void.HEDGED
    if kind == "choice":
        return "".join(sorted(set("".join(values))))
    if kind == "literal":
        return value
    return ", ".join(values) if kind == "text" else read_formula(", ".join(values)) or value


def _enclosures_before(reply: str, opens: int) -> Iterator[tuple[str, re.Match[str]]]:
    found = list(_ENCLOSURE.finditer(reply, max(0, opens - 600), opens))
    for earlier in reversed(found[-20:]):
        start = earlier.end()
        end = closing_brace(reply, start) if earlier[0][0] == "\\" else reply.find("</", start)
        if end is None or not start <= end < opens:
            return
        between = bare(re.sub(r"^\}|^</\w+>", "", reply[end:opens]))
        joint = _AND.fullmatch(between) or _OR.fullmatch(between + " ")
        if joint is None:
            return
        yield reply[start:end].strip(), joint
        opens = earlier.start()


def hedged_after(reply: str, closes: int, value: str, kind: str, read: Reader) -> bool:
    """Whether another answer is offered after `closes`, as in "It is 14. Or maybe 15"."""
    following = reply[closes : closes + 120]
    closers = _CLOSERS.match(following) if len(following) > 3 else None
    joint = OR.match(following, closers.end()) if closers else None
    if closers is None or joint is None:
        return False
    stop = SENTENCE_END.search(following, joint.end())
    offer = following[joint.end() : stop.start() if stop else None].strip("} )")
    if len(offer.split()) > (3 if kind == "text" else 8) or "=" in offer:
        return False
    if closers["unit"] and re.search(r"\d [a-z]", offer) and closers["unit"][:3] not in offer:
        return False  # the same quantity in another unit
    other = read(offer)
    return isinstance(other, str) and not agree(value, other)
