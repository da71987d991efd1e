"""The value that a reply arrives at when it marks no answer."""

import re

from ..kinds.boolean import concluding_boolean
from ..kinds.choice import Choices, concluding_choice, read_choice
from ..kinds.literal import literal_in
from ..kinds.number import read_number
from ..kinds.text import COPULA, DATE, concluding_date, read_text
from ..kinds.values import read_value
from ..limits import LONGEST
from ..markup import bare, plain
from ..math.formula import read_formula
from ..math.numerals import numeral_at
from ..prose import (
    CALCULATION,
    CODE,
    OR,
    REFUSAL,
    REMARK,
    SENTENCE_END,
    Parsed,
    Void,
    sentence_end,
    without_explanation,
)

_SENTENCES = 8  # how far from the end a conclusion may stand
_ASIDE = re.compile(
    r"[\W_]*(?:(?:let(?:'s| us| me)|to|we can|I can|I have|I|as a|quick|sanity) )*"
    r"(?:(?:double.)?check|verif|confirm|note\b|hope|know if|feel free"
    r"|this (?:checks|matches|confirms)|[pP]robe:|überprüf|comprob|vérif|провер"
    r"|검산|확인|確認|検算|验算|检验|验证)",
    re.I,
)
_LAST_WORD = re.compile(
    r"^.*(?<![\\\w])(?!(?:and|or|sqrt|pi|sin|cos|tan|log|ln)\b)[A-Za-z]{2,}[:,]? "
)
_NUMBERING = re.compile(r"^[\s*#]*(?:\d{1,2}[.)]\s)|(?i:\bstep) \d+|#\d+|<<[^<>]*>>")
_CITATION = re.compile(r"(\d[^\d:=]*?)(?<!\bis )\[\d+\]$")
_ARRIVES = re.compile(
    r"=|(?<![\d:]):|\b(?:is|are|was|were|be|equals?|gets?|gives?|obtain|comes to|simplifies to)\b:?"
    r"|[은는] |[はが是为]"
)
_OPTION_LINE = re.compile(r"^[ *-]{0,6}(?:Option )?\(?([A-Z])[).:]", re.M)
_MATH = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(?=\S)([^$]+?)(?<=[^\s\\])\$(?!\d)", re.S
)
_SUBJECT = re.compile(
    r"(?:(?:So|Thus|Hence|Therefore),? )?(?!(?:The|It|This|That|There|Here|He|She|So)\b)"
    r"((?:[A-Z]\w+ ){1,3})(?:is|was) (?:the|its) [a-z]"
)
_BOLD = re.compile(r"\*\*([^*\n]+)(?<!:)\*\*(?!:)")
_START = re.compile(
    r"(?<![A-Za-z\d.^_{/)}\\])(?<!\d[,:])(?:(?<![\d%] )-)?(?:\.?\d|\\frac|\\sqrt|√)"
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:in|for|after|over|per|on|across|during|within|from|among|at|of|by|every|with|than"
    r"|to (?!be|get|give|leave|equal|about)[a-z]+(?= (?:the |all )?$))"
    r" (?:(?:the|all|an?|those|these|his|her|their|its|first|last|next|other) ){0,3}$"
)
_YEAR = re.compile(r"(?i)\b(?:in|since|by|until|of|from|during) (?:[a-z]+ )?(?:1[5-9]|20)\d\d\b")
_RESULT = re.compile(
    r"(?i)(?:\b(?:so|thus|therefore|hence|must|means|total|altogether|in all|left)\b|\*\*).*\d"
    r"|\d.* (?:left|remain|in all|in total)\b"
    r"|^(?:after \w+ \w+,? )?(?:s?he|they|it|we|that) .*\d"  # it goes on from a question
    r"|(?:\b(?:is|are|be|equals?|gets?|gives?|makes?|leaves?|has|have|had|comes to)|:)"
    r"(?: about| exactly| only)? (?:\W{0,3}\d|\$|\\)"
)


def conclusion(
    reply: str, kind: str, choices: Choices, firm: bool = False
) -> tuple[Parsed, tuple[int, int] | None]:
    """Return the value that the reply concludes with, and the span of its sentence.

    With `firm`, the value must follow "is", "=" or the like.
    """
    listed = kind == "choice" and lists_options(reply)
    for count, (start, end) in enumerate(_sentences(reply)):
        if listed and _OPTION_LINE.match(reply, reply.rfind("\n", 0, start) + 1):
            break
        sentence = _CITATION.sub(r"\1", _NUMBERING.sub(" ", reply[start:end]).strip()).strip()
        if _ASIDE.match(sentence) or reply[end : end + 1] in ("?", "？"):
            continue
        refusal = REFUSAL.search(sentence)
        if refusal and not re.search(r"\b(?:but|so|however)\b.*\d", sentence[refusal.end() :]):
            return Void.REFUSED, None
        alone = count == 0 and not reply[:start].strip()
        value = _value_in(sentence, kind, choices, firm, alone)
        if kind == "auto" and isinstance(value, str) and _is_passing(value, sentence, reply):
            break
        if value:
            return value, (start, end)
        if kind in ("text", "choice", "boolean", "literal") and len(sentence.split()) > 5 and count:
            break
    return None, None


def _is_passing(value: str, sentence: str, reply: str) -> bool:
    """Whether the number is only mentioned, as in a summary or a query, and is no result.

    This matters only under kind `auto`, where no gold says that answers are numbers.
    """
    if not re.search(r"\d", value) or DATE.fullmatch(value):
        return False
    if CODE.search(reply[-LONGEST:].rpartition("\n\n")[2]):
        return True
    if CALCULATION.search(reply[-LONGEST:]) or len(sentence.split()) <= 3:
        return False
    words = _YEAR.sub("", sentence)
    return bool(re.search(r"[A-Za-z]{2} [A-Za-z]{2}", words)) and not _RESULT.search(words)


def lists_options(reply: str) -> bool:
    return len(set(_OPTION_LINE.findall(reply[-LONGEST:]))) > 1


def _sentences(reply: str) -> list[tuple[int, int]]:
    """Return the spans of the last few sentences, the last first."""
    end = len(reply.rstrip())
    first = max(0, end - LONGEST)
    displays = [m.span() for m in _MATH.finditer(reply, first, end) if m[1] or m[2]]
    spans, start = [], first
    for stop in SENTENCE_END.finditer(reply, first, end):
        counts = stop[0] == "." and re.fullmatch(r"[\s*#]*\d{1,2}", reply[start : stop.start()])
        numbering = counts and stop.end() < end and reply[start - 1 : start] in ("", "\n")
        if not numbering and not any(a < stop.start() < b for a, b in displays):
            spans.append((start, sentence_end(stop)))
            start = stop.end()
    spans.append((start, end))
    spans = [(a, b) for a, b in spans if re.search(r"""\w|''|""|\[\]|\{\}""", reply[a:b])]
    spans = spans[-_SENTENCES:][::-1]
    for count, (a, b) in enumerate(spans):  # the bare equations under "Check:" belong to it
        if _ASIDE.match(reply, a, b):
            return spans[count:]
        if "=" not in reply[a:b] or re.search(r"(?<!\\)\b[A-Za-z]{2}", reply[a:b]):
            break
    return spans


def _value_in(sentence: str, kind: str, choices: Choices, firm: bool, alone: bool) -> Parsed:
    if kind == "boolean":
        return concluding_boolean(sentence)
    if kind == "literal":
        returned = re.search(
            r"(?:\b(?:is|be|returns?|outputs?)\b:?|[=:]) (?!.*\b(?:is|returns?) )(.+)", sentence
        )
        return literal_in(sentence) or (literal_in(returned[1].lstrip("= ")) if returned else None)
    if kind == "choice":
        sentence = re.sub(r"\*\*([A-Z])(?:\.?\*\*|\.(?= ))", r"(\1)", sentence)
        arrived = _after_arrival(sentence)
        by_value = (
            read_choice(arrived, choices) if arrived and re.match(r"\W*\d", arrived) else None
        )
        return by_value or concluding_choice(sentence, choices)
    if kind in ("text", "auto") and (date := concluding_date(bare(sentence))):
        return date
    if kind == "text":
        return _words_in(sentence, alone)
    value = _mathematics_in(sentence, kind, firm) or _number_in(sentence, firm)
    if value is None and kind == "number" and alone and len(sentence.split()) < 5:
        number = numeral_at(bare(sentence), words=True)
        return str(number) if number and number.end == len(bare(sentence)) else None
    if value is None and kind == "auto":
        letter = concluding_choice(sentence, tuple(" " * 10))
        short = alone and not firm and len(sentence.split()) <= 3
        short = short and not re.search(r"\b(?:I|me|[Ww]e|[Ll]et|is|no|No)\b", sentence)
        return concluding_boolean(sentence) or letter or _words_in(sentence, short, names=True)
    return value


def _after_arrival(sentence: str) -> str | None:
    clause = without_explanation(sentence)
    for text in (sentence[len(clause) :], clause) if ", so" in sentence else (clause, sentence):
        if arrivals := list(_ARRIVES.finditer(text)):
            return text[arrivals[-1].end() :].strip()
    return None


def _words_in(sentence: str, alone: bool, names: bool = False) -> Parsed:
    if bold := _BOLD.findall(sentence):
        return read_text(bold[-1], exact=True)
    if subject := _SUBJECT.match(sentence):
        return read_text(subject[1], exact=True)
    arrived = _after_arrival(sentence)
    if arrived and len(arrived.split()) <= 5 and not REMARK.match(arrived):
        named = re.match(r"(?:the )?[*\"“]*[A-Z]", arrived) or COPULA.search(arrived)
        return read_text(arrived, exact=False) if named or not names else None
    return read_text(sentence, exact=True) if alone and len(sentence.split()) <= 8 else None


def _mathematics_in(sentence: str, kind: str, firm: bool) -> Parsed:
    bold = [found for found in _BOLD.findall(sentence) if re.search(r"\d", found)]
    if bold and (value := read_value(bold[-1], kind, (), False)):
        return value
    if kind == "number" and "\\" not in sentence:
        return None
    closing = _LAST_WORD.sub("", plain(sentence)[-300:])
    solved = re.fullmatch(r"(?:[a-z] ?=[^=]+(?:,|and|or) )+[a-z] ?=[^=]+", closing)
    if solved and kind != "number" and (value := read_value(closing, kind, (), True)):
        return value
    groups = list(_MATH.finditer(sentence))
    if groups and not re.search(r"\d", sentence[groups[-1].end() :]):
        arrived = [
            g for g in groups if re.search(r"\b(?:is|are|be|equals):? $", sentence[: g.start()])
        ]
        group = arrived[-1] if arrived and "=" not in groups[-1][0] else groups[-1]
        listed = read_formula(sentence[group.start() :]) if group is not groups[-1] else None
        inside = group[group.lastindex or 0]
        if arrived or (not firm and re.search(r"[\d=\\]", inside)):
            if kind != "number" and (word := re.fullmatch(r"\\text\{([\w ]+)\}", inside)):
                return read_text(word[1], exact=True)
            result = inside.rpartition("=")[2] if inside.count("=") > 1 else inside
            if value := listed or read_value(result, kind, (), True):
                return value
    if kind == "number":
        return None
    verbs = list(re.finditer(r"\b(?:is|are|equals|get|obtain)\b:?", sentence))
    stated = sentence[verbs[-1].end() :] if verbs else ""
    algebra = (
        closing
        if not firm and re.search(r"\d[a-z]|[a-z] ?[-+^]|[,(\[]\s?-?\d+[)\]]", closing)
        else ""
    )
    for candidate in sentence, stated, _after_arrival(sentence), algebra:
        if candidate and re.search(r"[\d\\π+^]", candidate) and read_formula(candidate):
            return read_value(candidate.strip(), kind, (), False)
    return None


def _number_in(sentence: str, firm: bool) -> Parsed:
    text = bare(sentence)
    starts: list[tuple[int, int]] = []
    for found in _START.finditer(text):
        if not starts or found.start() >= starts[-1][1]:
            number = numeral_at(text, found.start())
            starts.append((found.start(), number.end if number else found.end()))
    starts = starts[-20:]
    if not starts:
        return None
    priced = set(re.findall(r"[$€£](\d[\d,]*)", sentence))
    ranks = [_rank(text, start, end, priced) for start, end in starts]
    best = max(range(len(starts)), key=lambda index: (ranks[index], index))
    start, end = starts[best]
    arrived = re.search(r"(?:=|\b(?:is|are|equals|makes?|gives?|to)) ?$", text[:start])
    arrived = arrived if len(text[end:].split()) <= 2 else None
    if ranks[best] < 0 or (firm and not arrived):
        return None
    if (
        best
        and OR.search(text[starts[best - 1][1] : start][-30:])
        and start - starts[best - 1][1] < 30
    ):
        start = starts[best - 1][0]
    return read_number(plain(text[start:]), words=False) or read_number(
        text[start:end], words=False
    )


def _rank(text: str, start: int, end: int, priced: set[str]) -> int:
    """Rank a number as a result. One that only sets the scene, like "in 7 days", ranks lower."""
    before, after = text[:start], text[end:]
    if re.search(r"(?:\bnot|n't|rather than|instead of) $", before):
        return -1
    opened, reason = before.rfind("("), max(before.rfind(" because "), before.rfind(" since "))
    if opened > before.rfind(")") and re.search(r"\d", before[:opened]):
        return 0
    explaining = reason > 0 and not re.search(r", |\bso\b", before[reason:])
    if explaining and re.search(r"\d", before[:reason]):
        return 0
    if after.startswith(("st ", "nd ", "rd ", "th ", "-")) and not re.match(r"-\d", after):
        return 1
    scene = _CIRCUMSTANCE.search(before[-60:]) and re.match(r" [a-z]", after)
    total = re.search(
        r"\b(?:total|average|sum|profit|cost|speed|rate|left|up) (?:of|with) $", before
    )
    if scene and not total and text[start:end] not in priced:
        return 1
    # What a calculation comes to outranks the rest of its clause.
    if before.rstrip().endswith("=") and not re.search(r"[=,;]\s|\b(?:so|and|or|is)\b", after):
        return 3
    return 2
