"""A reply that opens with its answer, a yes or no or a class label, and then gives the reason."""

import re

from ..kinds.boolean import concluding_boolean, read_boolean
from ..kinds.text import read_text
from ..prose import EXPLANATION, REFUSAL, SENTENCE_END, Parsed

Opening = tuple[Parsed, tuple[int, int]]

_FIELD = (
    r"(?:(?:final |predicted )?(?:label|class|category|classification|sentiment|intent|verdict))"
)
_LEAD = re.compile(rf"\s*(?:[*_#]* ?{_FIELD}[*_]* ?[:：][*_]*\s+)?", re.I)
_PAUSE = re.compile(r"(?<=\S)(?: [-–—] |—|[:：]| \(|(?<=\]) |[,;] |[，、])")
_COMMON_LABEL = re.compile(
    r"\W*(?:(?:very|not|non)[ _-])?(?:positive|negative|neutral|mixed|entailment|contradiction|spam"
    r"|ham|toxic|(?:un)?safe|yes|no|maybe|true|false|(?:in)?(?:valid|correct)|(?:ir)?relevant)\W*",
    re.I,
)
# What shows a few words to be a sentence, a greeting or a heading.
_NO_LABEL = re.compile(
    r"\b(?:I|we|you|it|this|that|there|here|let|is|are|was|were|ok(?:ay)?|sure(?:ly)?|certainly"
    r"|absolutely|course|alright|h+m+|well|hello|hi|thanks?|sorry|wait|so|now|question|answer"
    r"|solution|analysis|reasoning|explanation|step|approach|overview|summary|background|context"
    r"|note|hint|thinking|thoughts?|response|given|understood|interesting|easy|tricky|first)\b"
    r"|^\W*(?:great|good|right|simple|[a-z]{5,}ly|however|\d+)\W*$|^#|[:：=\\<{]|```"
    r"|^\W*(?:好的|はい|네|分析|解析|解説|풀이|설명|klar|gerne|claro|bien sûr)\W*$"
    r"|[はが是]|[은는] ",
    re.I,
)
_CLAUSE = re.compile(r" (?:[a-z]+(?:s|ed)|had|can|will|do|did) \w|^[\u3000-\u9fff\W]{13,}$")
_CHANGE_OF_MIND = re.compile(
    rf"\W*(?:actually|wait|on (?:second|reflection))\b|.*\b{_FIELD}(?: is| should be|:)", re.I
)


def opening_verdict(reply: str, kind: str) -> Opening | None:
    """Return the yes or no that a reply opens with, unless the reply concludes otherwise."""
    start = len(reply) - len(reply.lstrip())
    first = reply[start : start + 80].partition("\n")[0]
    value = read_boolean(first)
    arithmetic = kind == "auto" and re.search(r"\d", reply[-200:]) and "," not in first[:6]
    if value is None or arithmetic:
        return None
    last = _last_sentence(reply)
    if re.match(r"(?i)\W*(?:so|thus|therefore|hence|actually|wait)\b", last):
        value = concluding_boolean(last, claims=False) or value
    word = re.match(r"\W*\w*", first)
    return value, (start, start + (word.end() if word else 0))


def opening_label(reply: str) -> Opening | None:
    """Return the few words that stand before a reason, unless the reply takes them back."""
    lead = _LEAD.match(reply)
    start = lead.end() if lead else 0
    end = _label_end(reply, start)
    label, reason = reply[start:end].strip(), reply[end:].lstrip('.。!*_"” \t\r\n')
    words, is_common = len(label.split()), _COMMON_LABEL.fullmatch(label)
    has_reason = len(reason.partition("\n\n")[0].split()) > 2 or not reason[:20].isascii()
    is_field = bool(reply[:start].strip())
    most = 7 if label.islower() and reply.startswith("\n", end) else 4  # top up by card charge
    if not (0 < words <= most and len(label) <= 40 and re.search(r"\w", label)):
        return None
    if not is_field and not (has_reason or (is_common and reason)):
        return None
    if not (is_field or is_common):
        is_title = (words > 1 and "**" in _last_sentence(reason)) or reply.startswith(
            ("?", "？"), end
        )
        is_clause = _CLAUSE.search(label)
        if is_title or is_clause or _NO_LABEL.search(label) or REFUSAL.search(label):
            return None
    if reason and _CHANGE_OF_MIND.match(_last_sentence(reason)):
        return None
    return read_text(label.lstrip("# "), exact=True), (start, start + len(label))


def _label_end(reply: str, start: int) -> int:
    stop = SENTENCE_END.search(reply, start, start + 200)
    end = stop.start() if stop else min(len(reply), start + 200)
    if re.search(r"\b[A-Z]\Z", reply[start:end]) and end - start > 1:  # an initial
        return min(len(reply), start + 200)
    pause = _PAUSE.search(reply, start, end)
    because = EXPLANATION.search(reply, start, end)
    if because and (not pause or because.start() <= pause.start()) and "which" not in because[0]:
        return because.start()
    if pause is None:
        return end
    is_common = _COMMON_LABEL.fullmatch(reply, start, pause.start())
    is_reason = pause[0][0] not in ",;，、" and len(reply[pause.end() : end].split()) > 3
    return pause.start() if is_common or is_reason else end


def _last_sentence(reply: str) -> str:
    return re.split(r"[.!?]\s+|\n", reply.rstrip()[-200:])[-1]
