"""A confidence that a reply gives for its answer is a remark, and no part of the answer."""

import re
from collections.abc import Callable

from .json_replies import documents
from .languages import PHRASES
from .run_on import Progress

_NOUNS = (
    "confidence|certainty|probability|likelihood|confiance|confianza|confiança|confidenza|certeza"
    "|konfidenz|уверенность|신뢰도|확신도|置信度|可信度|信心|確信度|信頼度|自信度?"
)
# A part of each word that a remark may hold. Only there is the slow expression tried.
_HINTS = ("onfi", "cert", "sure", "probabi", "likelih", "уверен", "신", "信")
_SURE = "(?:confident|certain|sure)"
_ABOUT = r"(?:(?:about|around|roughly|approximately|at least|over|only|very|fairly) |[~≈>] ?)*"
_PERCENT = r"\d[\d.]*(?: ?[-–] ?\d+)? ?(?:\\?[%％]|percent\b)"
_LEVEL = (
    rf"{_ABOUT}[*_$]*(?:\\boxed\{{)?(?:{_PERCENT}|\d+(?:[.,]\d+)?(?: ?(?:/|out of) ?\d+)?"
    r"|(?:high|medium|moderate|low)\b|[高中低]|높음|보통|낮음)\}?[*_$]*"
)
_ANSWER = "|".join(("answer", "response", "guess", *(words.answer for words in PHRASES.values())))
_OF_ANSWER = (
    rf"(?: I have)? (?:in|of|for|on|about|en|dans|na|nella|в)(?: \w+){{0,3}}? (?:{_ANSWER})\w?"
    r"(?: being (?:correct|right))?|(?: that)?(?: \w+){1,4} (?:is|am) (?:correct|right)"
)
_REMARK = re.compile(
    r"(?:[,;|]| [-–—])? ?[(\[<]?[*_]*(?:"
    rf"(?P<own>(?:I am|I['’]m|I feel|(?:the|this|my) answer is) {_ABOUT}{_PERCENT} {_SURE}"
    rf"|I(?: am|['’]m) (?:\w+ )?{_SURE} \({_LEVEL}\)"
    rf"|how {_SURE}[^\n:?]{{0,40}}[:?] ?{_LEVEL})"
    rf"|\b(?:with )?{_ABOUT}{_PERCENT} (?:confiden(?:t|ce)|certain(?:ty)?|sure)\b(?! interval)"
    r"|(?:\bwith (?:a )?)?(?P<my>\bmy )?(?:\b(?:overall|final|estimated|answer) )?"
    rf"(?P<noun>{_NOUNS})(?P<level> level)?(?:[ _](?:score|rating))?(?P<answer>{_OF_ANSWER})?"
    r"(?: \([^()\n]{1,30}\))?[*_]*(?P<colon> ?[:：=>][*_]*)?\s{0,3}"
    rf"(?:(?:is|of|at|as|would be|es|est|ist|beträgt):? |[은는は为是] ?)?{_LEVEL}(?: ?</\w+>)?"
    r")[*_]*[)\]]?",
    re.I,
)
_TAIL, _MOST = 2000, 4


def without_confidence(reply: str, progress: Callable[[str], Progress]) -> str:
    """Return `reply` with such remarks blanked. A confidence that was asked for is kept."""
    first = max(0, len(reply) - _TAIL)
    tail = reply[first:].lower()
    places = [tail.find(hint) for hint in _HINTS if hint in tail]
    if not places:
        return reply
    for remark in list(_REMARK.finditer(reply, max(0, first + min(places) - 50)))[-_MOST:]:
        start, end = remark.span()
        is_quoted = any(each.start <= start < each.end for each in documents(reply))
        if not is_quoted and _is_remark(remark, reply[:start], progress):
            reply = reply[:start] + "\n" * (end - start) + reply[end:]
    return reply


def _is_remark(remark: re.Match[str], above: str, progress: Callable[[str], Progress]) -> bool:
    is_chance = (remark["noun"] or "").lower() in ("probability", "likelihood")
    if remark["own"] or ((remark["my"] or remark["answer"]) and not is_chance):
        return True
    is_field = bool(remark["colon"]) or remark[0].endswith((")", "]"))
    if is_chance and not (is_field or remark["answer"]):
        return False
    if re.search(r"(?i)(?:\b(?:is|the|an?)|[:=])\W*\Z", above[-20:]):  # the answer is yet to come
        return False
    reached = progress(above)
    if reached == "concluded":  # it may have been a step on the way to a confidence
        return len(above.split()) <= 3 or (is_field and not is_chance and not remark["level"])
    return reached == "stated"
