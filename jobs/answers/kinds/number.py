"""An answer that leads with a number, whatever unit or remark follows it."""

import re
from fractions import Fraction

from ..markup import bare
from ..math.formula import read_formula
from ..math.numerals import Numeral, numeral_at, spell
from ..prose import OR, Parsed, Void, without_explanation, without_filler
from .equivalence import same
from .text import read_time
from .units import unit_at, units_agree

_NAME = re.compile(r"(?:[^\W\d][\w' ]{0,30}|\\[a-z]+)(?:_\{\w+\}|\(\w+\))? ?(?:=|≈|\\approx) ?")
_OPERATOR = r"(?:[-+*/×÷·⋅^]|\\times|\\cdot|\\div|x(?= ?\d)|plus|minus|times|divided by)"
_CALCULATION = re.compile(rf"[(\d.,%/ -]+(?:[^\W\d]+ ?){{0,3}}\)? ?(?:{_OPERATOR}|of \d|=)")
# What makes a number the start of a formula. A lone letter is a variable unless it is a unit.
_FORMULA = re.compile(
    r" ?(?:[-+*×÷·⋅^±/] ?(?:[\d(\\{√π.-]|[a-z]\b)|[+*^]\w|x ?\d|[√π_]|\\(?!mu\b|Omega|circ)[a-zA-Z]"
    r"|(?:pi|sqrt|squared|cubed|factorial)\b|(?:plus|minus|times|divided by|over) \d+\W*$"
    r"|[einxyz](?![\w'/-]))|[a-z](?<![mgslhtk])\b|\(\d|\(?[a-z][-+]|\.{3}$|\.\\"
)
_SECOND = re.compile(
    r"(?: ?[,;、~]| ?(?:, )?(?:and|to|&)| ?(?:[이]?나|か|와|과|和|と)) ?(?=-?\.?\d)"
)
_RANGE = re.compile(
    r"between \S*\d\S* (?:\w+ )?and \S*\d|(\d{1,9})-(\d{1,9})(?![\d/.]|\s?[-+*=])", re.I
)
_UNIT = re.compile(r" ?((?!(?:or|if|and|when|but)\b)[^\W\d]+|°\w?)?")
_CENTS = re.compile(r" dollars?,? (?:and )?(\d\d?) cents?\b")
_COMPOUND = re.compile(
    r" ?(?:hours?|hrs?|h|feet|ft|minutes?|시간|時間)(?:,| and)? ?\d+ ?(?:min|sec|in(?:ch|\b)|분|分)"
)


def read_number(content: str, words: bool = True) -> Parsed:
    """Return the number that `content` leads with.

    With `words`, "twelve" and "3,5" are numbers too.
    """
    if content.isascii() and content.isdigit():
        return content.lstrip("0") or "0"
    text = _result(without_filler(bare(content)))
    if time := read_time(text):
        return time
    if (span := _RANGE.match(text)) and (not span[1] or int(span[1]) < int(span[2])):
        return Void.HEDGED
    if words:
        text = re.sub(r"^(-?\d+),(\d\d?)(?![\d,.]\d|\d)", r"\1.\2", text)
    wrapped = re.match(r"[(\[{\"'“「]+ ?(?=[^,]*(?:,\d{3}[^,]*)*$)", text)
    number = numeral_at(text, wrapped.end() if wrapped else 0, words, k_is_thousand=True)
    rest = text[number.end :] if number else ""
    if wrapped:
        rest = rest.lstrip(")]}\"'”」")
    if re.match(r"\.\d", rest):  # 1.2.3
        return None
    if number is None or _FORMULA.match(rest):
        formula = read_formula(content.rstrip("! ")) if re.search(r"\d|π|\\pi", text) else None
        return formula if formula and (number or not re.match(r"[^\W\dπ]{2}", text)) else None
    if cents := _CENTS.match(rest):
        return spell(number.value + Fraction(int(cents[1]), 100))
    if compound := _COMPOUND.match(rest):
        return f"{number} {compound[0].strip()}"
    return Void.HEDGED if _offers_another(number, rest) else str(number)


def _result(text: str) -> str:
    """Return what a calculation such as "x = 45 / 9 = 5" comes to."""
    if name := _NAME.match(text):
        text = without_filler(text[name.end() :])
    if "=" in text and _CALCULATION.match(text):
        clause = re.split(r", |; | or | \((?=[a-zA-Z]{2})", without_explanation(text))[0]
        if "=" in clause:
            return without_filler(text[clause.rindex("=") + 1 :])
    return text


def _offers_another(number: Numeral, rest: str) -> bool:
    if not rest:
        return False
    unit = _unit(rest, 0)
    joint = _SECOND.match(rest) or OR.search(rest[:60])
    if joint is None:
        return False
    before_joint = rest[: joint.start()]
    if len(without_explanation(rest).split()) > 4 and len(before_joint.split()) > 4:
        return False
    if re.search(r"\d|because|since", before_joint):
        return False
    other = numeral_at(rest, joint.end(), words=joint.re is OR, k_is_thousand=True)
    if other is None:
        return False
    after_other = rest[other.end :]
    if joint.re is _SECOND and "," in joint[0] and re.match(r" ?[^\s.,;\d]", after_other):
        return bool(re.match(r" (?:and|or) ", after_other))  # else a new clause begins
    if joint.re is _SECOND and re.match(r" (?:\w+ )?(?:is|are|were|remain|left)", after_other):
        return False
    first, second = unit_at(rest, 0), unit_at(rest, other.end)
    if first and second and number.value == other.value:  # no conversion leaves the number as it is
        return not units_agree(first[0], second[0])
    other_unit = _unit(rest, other.end)
    converted = other_unit not in ("", unit) and (unit or other_unit == "cent") and joint.re is OR
    return not (converted or agree(str(number), str(other)))


def _unit(text: str, start: int) -> str:
    found = _UNIT.match(text, start)
    word = (found and found[1]) or ""
    return word.casefold().removesuffix("s") if word.isascii() else word[:1]


def agree(first: str, second: str) -> bool:
    """Whether two numbers offered together are one value, perhaps once exact and once rounded."""
    if same(first, second, "math"):
        return True
    for exact, rounded in (first, second), (second, first):
        short = re.fullmatch(r"-?\d{1,20}\.(\d{2,20})(%?)", rounded)
        if short and re.search(r"[/\\]", exact):
            scale = 10 ** (len(short[1]) + (2 if short[2] else 0))
            digits = str(int(rounded.rstrip("%").replace(".", "")))
            if same(rf"\lfloor({exact})*{scale}+0.5\rfloor", digits, "math"):
                return True
    return False
