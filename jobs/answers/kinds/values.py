"""From the words of a statement to a normalised answer, for each kind."""

import re
from functools import lru_cache

from ..markup import bare, plain
from ..math.formula import read_formula
from ..math.numerals import numeral_at
from ..prose import OR, Parsed, Void, without_explanation, without_filler
from .boolean import read_boolean, whole_boolean
from .choice import Choices, read_choice
from .literal import read_literal
from .number import agree, read_number
from .text import COPULA, DATE, SNAKE_CASE, fold, read_text, read_time, spell_date

_OPTION = re.compile(
    r"(?:[Oo]ption )?(?:\(([A-Za-j])\)|([A-J](?=[).:])|[K-Z](?=\))|[a-d]$)[).:]?)"
    r"(?: [\w ]*|(?<=\)) [^=^+\\]*)?\.?"
)
_SEVERAL_OPTIONS = re.compile(r"\(?[A-H]\)?(?:(?:,? and |, ?| )?\(?[A-H]\)?)+\.?")
_MORE_THAN_A_UNIT = re.compile(r"(?:[^\W\d]{2,}\W+){3}[^\W\d]{2}|: [^\W\d]")


@lru_cache(maxsize=8192)
def read_value(content: str, kind: str, choices: Choices, exact: bool) -> Parsed:
    """Return the value that `content` is or leads with. Unless it is `exact`, prose may follow."""
    if kind == "number":
        return read_number(content)
    if kind == "choice":
        return read_choice(content, choices)
    if kind == "boolean":
        return read_boolean(content, exact)
    if kind == "text":
        return read_text(content, exact)
    if kind == "literal":
        return read_literal(content, exact)
    text = without_filler(bare(content))
    if date := DATE.match(text):
        return spell_date(date)
    if SNAKE_CASE.fullmatch(text):  # a class label, and no subscript
        return read_text(text, exact)
    if kind == "auto":
        if value := whole_boolean(re.split("[,;]", text)[0]):
            return value
        if letter := _OPTION.fullmatch(text):
            return (letter[1] or letter[2]).upper()
        if _SEVERAL_OPTIONS.fullmatch(text) and (letters := read_choice(text, ())):
            return letters
        if re.fullmatch(r"\(?[A-Z]\)? or \(?[A-Z]\)?\.?", text):
            return Void.HEDGED
        clause = re.sub(r" \(.*", "", without_explanation(text))
        if exact and _MORE_THAN_A_UNIT.search(clause) and not re.search(r"[=\\]| or ", clause):
            return None  # a sentence that happens to hold a number
        listed = re.match(r"[^ ]*\d,\s?-?\d|.* and -?\d", text) and not _one_number(text)
        if not listed and (number := read_number(content, words=False)):
            return number
    return _read_math(content, text, exact)


def _one_number(text: str) -> bool:
    number = numeral_at(text)
    return number is not None and not re.match(r",\s?-?\d| and -?\d", text[number.end :])


def _read_math(content: str, text: str, exact: bool) -> Parsed:
    if (time := read_time(text)) and int(time.partition(":")[0]) <= 24 and len(text) < 16:
        return time
    number = numeral_at(text, words=text.isascii())
    if number and (
        text[number.end :].strip() in ("", ".")
        or re.fullmatch(r" ?[가-힣ぁ-んァ-ン一-龥][^\d]*", text[number.end :])
    ):
        return str(number)
    clause = without_filler(COPULA.sub("", plain(content)))
    clause = clause if exact else without_explanation(clause)
    offers = [read_formula(offer.strip(" ,")) for offer in OR.split(_unbracketed(clause))[:8]]
    if len(offers) > 1 and all(offers):
        first, *others = filter(None, offers)
        if all(agree(first, other) for other in others):
            return first
        solutions = re.search(r"[=<>≤≥]|\\[lg]e|\\text|\d\) or", clause)
        if not solutions:
            return Void.HEDGED
    return (
        read_formula(clause) or read_formula(without_explanation(clause)) or _number_first(content)
    )


def _unbracketed(clause: str) -> str:
    return re.sub(r" \((or [^()]*)\)\W*$", r" \1", clause)


def _number_first(content: str) -> Parsed:
    """Read a plain number before prose that the grammar cannot follow: "12 (3 rows of 4)"."""
    if re.match(r"-?[\d.,/]+ (?!.*\b(?:mod|than|and)\b)(?:\(|[a-z]{3,} )", bare(content)):
        return read_number(content, words=False)
    return None


def as_words(content: str, exact: bool) -> Parsed:
    """Read a mathematical answer that is no formula, such as a name or unknown notation."""
    if re.search(r"[\\^_=]", bare(content)):
        return re.sub(r"(?<=[\^_])\{(\w)\}", r"\1", bare(content).rstrip(". ")) or None
    return read_text(content, exact) if fold(content) else None
