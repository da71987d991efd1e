"""The places where a reply says what its answer is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from itertools import islice

from ..limits import LONGEST
from ..markup import closing_brace
from ..prose import CODE, SENTENCE_END, sentence_end
from .json_fields import json_ends, json_string
from .languages import PHRASES
from .models import BOXES
from .search import Search


class Form(Enum):
    """How much besides the answer a statement may hold."""

    ENCLOSED = "a tag or a box: usually nothing else"
    LABELLED = "after Answer: the answer, or a sentence that arrives at it"
    PHRASED = "after the answer is: the answer first, or else it is only talk"


@dataclass(frozen=True)
class Statement:
    found_by: str
    form: Form
    opens: int
    start: int
    end: int
    closes: int
    """The marker runs from `opens` to `closes`, and its content from `start` to `end`."""
    decoded: str | None = None
    """The decoded content, if the statement is a field of a JSON object."""
    groups_with_points: bool = False


_TAG = r"\s{0,3}(?:final[ _-]{0,2})?answer(?: \w{1,20}=\"[^\"<>]{0,40}\")?\s{0,3}>"
_ANY_TAG = re.compile(rf"<\s{{0,3}}(/?){_TAG}", re.I)
_ASIDE = r"(?: \([^()\n]{1,30}\))?"
_ABOUT = rf"(?: (?:to|for|of) (?:[^\s.:]{{1,20}} ){{0,8}}?[^\s.:]{{1,20}}?)?{_ASIDE}"
_VERB = (
    r"(?:,? (?:then|here|therefore|thus|now),?)?"
    r"(?: is| are|['’]s| was| (?:would|should|must|will|has to|seems to|appears to) be| remains"
    r"| equals| becomes| comes (?:out )?to)(?![a-z])"
)
_BEST = r"(?:correct|right|best|final) "
_ENGLISH = (
    rf"\b(?:answers?|ans(?=[:.])\.?|{_BEST}(?:option|choice|letter)|final (?:result|value))"
    rf"[*_]{{0,2}}(?:(?P<phrase>{_ABOUT}{_VERB})"
    rf"|(?P<label>{_ASIDE}[\"'}}]? ?[:：=]| [-–—] (?=\S)|(?=[ \t]{{0,3}}\r?\n))"
    r"|(?P<denial> isn['’]t (?=[^,;.]{1,40}[,;])| (?=cannot be d)))"
)
_CJK = (
    r"(?:정답|(?<![가-힣])답변?|答え|答案|答复|答曰|正解|正答|[解回]答(?=[:：は])|答(?=[:：]))"
    r"\*{0,2} ?(?:[:：】\]]|[은는は]、?|(?<= )(?=\d)|(?:应该|应当|应|就)?[是为為选])"
    r"|(?:故|应|所以|因此)选择?"
)
_FOREIGN = "|".join(
    rf"(?:{words.answer})(?:,? ?(?:{words.qualifiers}),?){{0,3}}[*_]{{0,2}}"
    r"(?: (?:auf|a|à|alla|para|на|kwa|untuk)(?: [^\s.:,]{1,20}){1,5}?)?"  # to the question
    rf"(?:\s?[:：ঃ]| [-–—] (?=\S)|,? ?(?:{words.verbs})(?![a-zа-я])"
    r"|(?= [*($]*(?:\d(?:[.,]?\d){0,20}|(?-i:[A-Z]))[*)$]*(?: है| होगा| হবে)? ?(?:[.।](?!\d)|$)))"
    for words in PHRASES.values()
)
_GROUPING_WITH_POINTS = tuple(w.answer for w in PHRASES.values() if w.groups_with_points)
# How any marker starts, in lower case. Only there is the slow expression tried.
_OPENINGS = (
    *(r"<\s{0,3}[fa]", r"\\boxed", r"\\fbox", r"\\framebox", "boxed", "####", "a:", "is the "),
    "ans",
    *("correct ", "right ", "best ", "final ", '"(?=ans|final|correct)', *"정답答正故应解回所因"),
    *(noun for words in PHRASES.values() for noun in words.answer.split("|")),
    *(re.escape(opens.lower()) for opens in BOXES),
)
_OPENING = Search(_OPENINGS)
_MARKER = re.compile(
    rf"(?P<tag><{_TAG})|(?P<token>(?-i:{'|'.join(map(re.escape, BOXES))}))"
    r"|(?P<key>\"(?:(?:final|correct)[ _]?)?answer(?:[ _]?(?:letter|choice|option))?\"\s{0,9}:\s*)"
    r"|(?P<box>\\(?:boxed|fbox|framebox)(?![a-z])\s{0,3}|\bboxed(?=\{))"
    r"|(?P<hashes>(?<!#)####(?!#))"
    r"|(?P<line>(?-i:^A:))"
    rf"|(?P<after>is the (?:{_BEST}(?:answer|option|choice)|answer(?= ?[.!\n]|$)))"
    rf"|{_ENGLISH}|(?P<cjk>{_CJK})|(?P<foreign>{_FOREIGN})",
    re.I | re.M,
)
_GAP = re.compile(
    r"(?:[ \t\r:：]|(?:simply|just|thus|therefore|then|as follows|given by):"
    r"|[*_]{1,2}(?=[\s:：]|$)|\\[ ,;]|\\quad\b|\n(?:[ \t]*(?:[-*•>] |```\w*))?){0,200}"
)
_DISPLAY = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|\$?\\begin\{(\w+)\}.+?\\end\{\1\}\$?", re.S)
_HEADING = re.compile(r"(?:^|\n)[#*_ \t]*(?:(?:the|my) )?(?:final |correct )?\Z", re.I)
_SUPPOSING = re.compile(
    r"\b(?:if|whether|unless|suppose|assume|assuming|wrong|incorrect|tempting|naive|common"
    r"|first|earlier|previous|initial|original"
    r"|(?:might|may|could|would|some|many|not|n't) (?:think|say|guess|assume|believe|claim))"
    r" (?:that )?(?:(?:the|my|our|your) )?(?:final |correct )?\Z",
    re.I,
)
_BARE_VALUE = re.compile(
    r"\s*(?:\W{0,3}\d[\d,./]*(?<!\.)\S*(?: [a-z]+){0,2}|\(?[A-Z]\)?|(?i:yes|no|true|false))\.?\s*"
)
_INITIAL = re.compile(r"(?<=\b[A-Z])\. (?=[a-z]|[A-Z]\.|[A-Z][a-z]+(?:[.,*]|$|\n))")
_MOST = 400  # markers read, from the end: enough to get past a model that loops on a placeholder


def statements(reply: str) -> Iterator[Statement]:
    """Yield every statement in `reply`, the last first."""
    found: Statement | None
    for marker in islice(_markers(reply), _MOST):
        found_by = marker.lastgroup
        if found_by == "key":
            found = _json_value(reply, marker)
        elif found_by == "token":
            found = _between_tokens(reply, marker)
        elif found_by == "tag":
            found = _tag(reply, marker)
        elif found_by == "box":
            found = _box(reply, marker)
        elif found_by in ("hashes", "line"):
            found = _line(reply, marker)
        elif found_by == "after":
            found = _before(reply, marker)
        else:
            found = _phrase(reply, marker)
        if found:
            yield found
    tag = _ANY_TAG.search(reply)
    if tag and tag[1]:  # the prompt opened it
        start = reply.rfind("\n", 0, len(reply[: tag.start()].rstrip())) + 1
        yield Statement("tag", Form.ENCLOSED, start, start, tag.start(), tag.end())


def _markers(reply: str) -> Iterator[re.Match[str]]:
    """Yield markers, the last first, so that most replies are read only near their end."""
    end, size = len(reply), 1000
    while end:
        start = max(reply.rfind("\n\n", 0, max(end - size, 0)), 0)
        yield from reversed(_markers_between(reply, start, end))
        end, size = start, 8 * size


def _markers_between(reply: str, start: int, end: int) -> list[re.Match[str]]:
    lowered = reply[start:end].replace("İ", "I").lower()  # the one letter that would grow
    markers, done, keys = [], 0, 0
    for opening in _OPENING.matches(lowered):
        if (at := start + opening.start()) >= done and (marker := _MARKER.match(reply, at)):
            markers.append(marker)
            done = marker.end()
            if marker["key"] and (keys := keys + 1) < 40:  # no other field's words count
                done = json_ends(reply, done)[1] or done
    return markers


def _json_value(reply: str, marker: re.Match[str]) -> Statement:
    start = marker.end()
    end, closes = json_ends(reply, start)
    if string := json_string(reply, start):
        value, after = string
        span, closes = (start + 1, after - 1), closes or after
    else:
        span = start, _line_end(reply, start) if end is None else end
        value, closes = reply[slice(*span)].strip(), closes or span[1]
    return Statement("phrase", Form.ENCLOSED, marker.start(), *span, closes, value)


def _between_tokens(reply: str, marker: re.Match[str]) -> Statement:
    start, closer = marker.end(), BOXES[marker[0]]
    end = reply.find(closer, start)
    if end < 0:
        end, closer = _line_end(reply, _skip_gap(reply, start)), ""
    return Statement("box", Form.ENCLOSED, marker.start(), start, end, end + len(closer))


def _line_end(reply: str, start: int) -> int:
    end = reply.find("\n", start)
    return len(reply) if end < 0 else end


def _skip_gap(reply: str, start: int) -> int:
    gap = _GAP.match(reply, start)
    return gap.end() if gap else start


def _tag(reply: str, marker: re.Match[str]) -> Statement | None:
    start = marker.end()
    following = _ANY_TAG.search(reply, start)
    if re.match(r"`? (?:tags?|and `?<)", reply[start : start + 12]):  # talk of the format
        return None
    if following and following[1]:
        return Statement(
            "tag", Form.ENCLOSED, marker.start(), start, following.start(), following.end()
        )
    start = _skip_gap(reply, start)
    display = _DISPLAY.match(reply, start, start + LONGEST)
    end = display.end() if display else _line_end(reply, start)
    if broken := re.search(r"</|<final|<answer", reply[start:end], re.I):
        end = start + broken.start()
    return Statement("tag", Form.ENCLOSED, marker.start(), start, end, end)


def _box(reply: str, marker: re.Match[str]) -> Statement | None:
    start = marker.end()
    if not reply.startswith("{", start):  # \boxed 5
        token = re.match(r"-?\d+(?:\.\d+)?|[A-Z]\b", reply[start : start + 100])
        end = start + token.end() if token else start
        return Statement("box", Form.ENCLOSED, marker.start(), start, end, end)
    closing = closing_brace(reply, start + 1)
    end = _line_end(reply, start) if closing is None else closing
    return Statement(
        "box", Form.ENCLOSED, marker.start(), start + 1, end, end + (closing is not None)
    )


def _line(reply: str, marker: re.Match[str]) -> Statement | None:
    """Read a line such as `#### 18` or `A: 18`, unless it begins a heading or a whole solution."""
    start = marker.end() if marker["line"] else _skip_gap(reply, marker.end())
    end = _line_end(reply, start)
    last = not reply[end : end + 200].strip()
    if not (last or (marker["hashes"] and _BARE_VALUE.fullmatch(reply, start, end))):
        return None
    stop = SENTENCE_END.search(reply, start, end)
    if stop and reply[stop.end() : end].strip():
        if marker["line"] or re.fullmatch(r"\s*\d", reply[start : stop.start()]):
            return None
        end = stop.start()
    form = Form.LABELLED if marker["hashes"] else Form.PHRASED
    return Statement(marker.lastgroup or "", form, marker.start(), start, end, end)


def _before(reply: str, marker: re.Match[str]) -> Statement | None:
    """Return the value in "so 42 is the answer"."""
    end = marker.start()
    value = re.search(
        r"(?:^|(?<=[\s,]))(?:\S*\d\S*|[^\w\s]*[A-Z]\w*[^\w\n]*) \Z", reply[max(0, end - 40) : end]
    )
    if value is None or re.search(r"\b(?:This|That|It|Which|What|Here|Such|So|Above)\b", value[0]):
        return None
    start = end - len(value[0])
    if _SUPPOSING.search(reply[max(0, start - 40) : start]) or reply.startswith(":", marker.end()):
        return None
    return Statement("phrase", Form.PHRASED, start, start, end, marker.end())


def _phrase(reply: str, marker: re.Match[str]) -> Statement | None:
    before = reply[max(0, marker.start() - 50) : marker.start()]
    if _SUPPOSING.search(before) or (marker["label"] == "" and not _HEADING.search(before)):
        return None
    if marker["phrase"] and re.search(r"(?i)\b(?:this|that|each|an|any|no|other) \Z", before):
        return None
    if marker["label"] and re.search(r"(?i)\b(?:check|verify|confirm|test)\w* (?:\w+ )?\Z", before):
        return None
    if marker[0].endswith("=") and CODE.search(before.rpartition(">")[2]):
        return None
    start = _skip_gap(reply, marker.end())
    if reply.startswith("}", start) and re.search(r"\\\w+\{[^{}]*\Z", before):  # \text{Answer:}
        start = _skip_gap(reply, start + 1)
    if marker["denial"] is not None:
        start = marker.start("denial") + 1
    display = _DISPLAY.match(reply, start, start + LONGEST)
    stop = SENTENCE_END.search(reply, display.end() if display else start)
    while stop and start < stop.start() < start + 40 and _INITIAL.match(reply, stop.start()):
        stop = SENTENCE_END.search(reply, stop.start() + 1)
    if stop and stop[0].startswith(("?", "？", "؟")) and reply.count(" ", start, stop.start()) > 2:
        return None
    end = sentence_end(stop) if stop else len(reply)
    labelled = marker["label"] is not None or re.search("[:：ঃ\n]", reply[marker.end() - 1 : start])
    form = Form.LABELLED if labelled or marker["cjk"] else Form.PHRASED
    points = marker[0].lower().startswith(_GROUPING_WITH_POINTS)
    return Statement("phrase", form, marker.start(), start, end, end, groups_with_points=points)
