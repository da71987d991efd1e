"""One written number, read exactly: digits, fractions, English words and CJK numerals."""

import re
from dataclasses import dataclass
from fractions import Fraction

_INTEGER = (
    r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)|[1-9]\d?(?:,\d\d)+,\d{3}(?!\d)"
    r"|[1-9]\d{0,2}(?:[ '_]\d{3})+(?![\d/])|\d+)"
)
_DECIMAL = rf"(?:{_INTEGER}(?:\.\d+)?|\.\d+)"
_DIGITS = re.compile(
    r"(?P<dotted>[1-9]\d{0,2}(?:(?:\.\d{3}){2,}(?:,\d+)?|\.\d{3},\d+)(?!\d))"
    r"|(?:(?P<whole>\d+)(?: and |[ -]|(?=\\)))?(?:\\frac ?\{(?P<top>-?\d+)\} ?\{(?P<bottom>\d+)\}"
    r"|(?P<over>\d+) ?/ ?(?P<under>\d+)(?![\d/^]|[.,]\d))"
    rf"|(?P<decimal>{_DECIMAL})(?:[eE](?P<e>[-+]?\d{{1,3}})(?!\d)"
    r"| ?(?:[x×*·⋅]|\\times|\\cdot) ?10 ?\^ ?[{(]?(?P<power>[-+]?\d{1,3})(?!\d)[})]?"
    rf"| ?/ ?(?P<divisor>{_DECIMAL})(?![\d^]))?"
)
_SIGN = re.compile(
    r"(?:(- ?|negative |minus |마이너스 ?|マイナス|负|負)|\+ ?)?(?:(?:USD|Rs\.?) ?)?", re.I
)
_PERCENT = re.compile(r" ?(?:%|per ?cent\b|퍼센트|프로|パーセント)", re.I)

SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALES |= {"dozen": 12}
_K = re.compile(r" ?k\b(?![-+*^_(])|(?<!\d{3})K\b|K(?= [a-z])")  # 300K is a temperature
_SCALE = re.compile(rf"[ -]?({'|'.join(SCALES)})s?\b", re.I)
_HALF_A = re.compile(rf"half a ({'|'.join(SCALES)})\b", re.I)
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_TEENS = "fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(f"{_UNITS} {_TEENS}".split())} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), 2)
}
_PARTS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "tenth": 10}
_WORD = "|".join(sorted(_WORDS | SCALES, key=len, reverse=True))
_ENGLISH = re.compile(
    rf"(?!one (?:of|that|which)\b)(?:a (?=dozen|hundred|thousand|[mb]illion))?"
    rf"(?P<count>(?:{_WORD})\b(?:(?:[ -]|(?<=dred) and |(?<=sand) and )(?:{_WORD})\b){{0,20}})"
    rf"(?:[ -](?P<part>{'|'.join(_PARTS)})s?\b)?",
    re.I,
)

_BELOW_100 = (
    rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{'|'.join(_UNITS.split()[1:10])})\b)?"
    rf"|{'|'.join(f'{_UNITS} {_TEENS}'.split())})\b"
)
_BELOW_1000 = rf"(?:{_BELOW_100}(?: hundred\b(?:(?: and)? {_BELOW_100})?)?)"
IN_WORDS = re.compile(
    rf"\b(?:{_BELOW_1000} (?:thousand|[mb]illion)\b(?:(?: and|,)? (?={_BELOW_100}))?)+"
    rf"{_BELOW_1000}?|\b{_BELOW_1000}"
)
"""A whole number as English spells it. "Nineteen eighty-four" is two of them."""

_CJK_DIGITS = {
    c: v for row in ("零一二三四五六七八九", "영일이삼사오육칠팔구") for v, c in enumerate(row)
}
_CJK_DIGITS |= {"〇": 0, "两": 2, "兩": 2}
_CJK_SCALES = {
    c: 10**power
    for row, power in [
        ("十십", 1),
        ("百백", 2),
        ("千천", 3),
        ("万萬만", 4),
        ("億亿억", 8),
        ("兆조", 12),
    ]
    for c in row
}
# 千米 is a kilometre, 만큼 is "as much as" and 3조 is usually "group 3".
_CJK_SCALE = r"(?:[十百万萬億亿兆십백천억]|千(?![米克瓦卡焦])|만(?!큼)|조(?= ?[\d원]))"
_CJK_MIXED = re.compile(rf"(?:{_DECIMAL} ?{_CJK_SCALE}+ ?){{1,8}}(?:(?<! ){_DECIMAL}|\d+(?= ?원))?")
_HAN = re.compile(
    rf"(?:[零〇一二三四五六七八九两兩]|{_CJK_SCALE}){{1,30}}(?:[点點][零〇一二三四五六七八九]+)?"
)
_COUNTER = r"(?=$|[ .]|개|명|원|살|마리|권|장|번|입니다)"
_HANGUL = re.compile(rf"[영일이삼사오육칠팔구십백천만억]{{1,20}}?{_COUNTER}")
_NATIVE_TENS = ["열", "스물|스무", "서른", "마흔", "쉰", "예순", "일흔", "여든", "아흔"]
_NATIVE_UNITS = ["하나|한", "둘|두", "셋|세", "넷|네", "다섯", "여섯", "일곱", "여덟", "아홉"]
_NATIVE = re.compile(
    "".join(f"(?:{'|'.join(f'({w})' for w in row)})?" for row in (_NATIVE_TENS, _NATIVE_UNITS))
    + _COUNTER
)
_MANY_DIGITS = re.compile(r"(?<![\d.])(?=\d*\.\d)[0.]*+(?:\d\.?){9}")
_PARTS_OF = re.compile(r" ?(?:分の|分之|분의) ?")


@dataclass(frozen=True)
class Numeral:
    value: Fraction
    percent: bool
    end: int
    rounded: bool = False

    def __str__(self) -> str:
        return spell(self.value, self.rounded) + ("%" if self.percent else "")


def is_rounded(text: str) -> bool:
    """Whether `text` holds a decimal with so many digits that it may stand for a nearby value."""
    return "." in text and bool(_MANY_DIGITS.search(text))


def spell(value: Fraction, rounded: bool = False) -> str:
    """Spell a value as an integer, a short exact decimal, or else a fraction.

    Only a `rounded` value is spelled as a long decimal.
    """
    places = min(value.denominator.bit_length(), 1000) if rounded else 20
    if value.denominator == 1 or 10**places % value.denominator:
        return str(value)
    whole, rest = divmod(abs(value.numerator) * 10**places // value.denominator, 10**places)
    decimal = f"{'-' if value < 0 else ''}{whole}.{rest:0{places}}".rstrip("0")
    return decimal if rounded or not is_rounded(decimal) else str(value)


def numeral_at(
    text: str, start: int = 0, words: bool = False, k_is_thousand: bool = False
) -> Numeral | None:
    """Return the number that begins at `start`. Spelled-out numbers count only with `words`."""
    sign = _SIGN.match(text, start)
    assert sign is not None
    found = _unsigned(text, sign.end(), words)
    if found is None:
        return None
    value, end = found
    if k_is_thousand and (thousand := _K.match(text, end)):
        value, end = value * 1000, thousand.end()
    percent = _PERCENT.match(text, end)
    parts = _PARTS_OF.match(text, end)
    if value and parts and (top := _unsigned(text, parts.end(), words)):
        if text[end - 1] == "百" and value == 100:
            return Numeral(-top[0] if sign[1] else top[0], True, top[1])
        value, end = top[0] / value, top[1]
    if max(value.numerator, value.denominator).bit_length() > 14_000:
        return None
    end = percent.end() if percent else end
    return Numeral(-value if sign[1] else value, bool(percent), end, is_rounded(text[start:end]))


def _unsigned(text: str, start: int, words: bool) -> tuple[Fraction, int] | None:
    if not text.isascii() and (found := _CJK_MIXED.match(text, start)):
        return _cjk(found[0]), start + len(found[0].rstrip())
    if found := _DIGITS.match(text, start):
        try:
            value, end = _digits(found), found.end()
        except ZeroDivisionError:
            return None
        while (scale := _SCALE.match(text, end)) and end < found.end() + 30:
            value, end = value * SCALES[scale[1].lower()], scale.end()
        return value, end
    if not words:
        return None
    if half := _HALF_A.match(text, start):
        return Fraction(SCALES[half[1].lower()], 2), half.end()
    if found := _ENGLISH.match(text, start):
        return _english(found), found.end()
    if found := _HAN.match(text, start) or _HANGUL.match(text, start):
        return _cjk(found[0]), found.end()
    if (found := _NATIVE.match(text, start)) and found[0]:
        used = [place for place, word in enumerate(found.groups()) if word]
        return Fraction(sum(10 * (p + 1) if p < 9 else p - 8 for p in used)), found.end()
    return None


def _decimal(digits: str) -> Fraction:
    return Fraction(int(digits) if digits.isdigit() else re.sub("[, '_]", "", digits))


def _digits(found: re.Match[str]) -> Fraction:
    if found["decimal"]:
        value = _decimal(found["decimal"])
        if power := found["e"] or found["power"]:
            return value * Fraction(10) ** int(power)
        return value / _decimal(found["divisor"]) if found["divisor"] else value
    if found["dotted"]:
        return Fraction(found["dotted"].replace(".", "").replace(",", "."))
    part = Fraction(int(found["top"] or found["over"]), int(found["bottom"] or found["under"]))
    if not found["whole"]:
        return part
    return int(found["whole"]) + part


def _english(found: re.Match[str]) -> Fraction:
    total = group = 0
    for word in re.split("[ -]", found["count"].casefold()):
        if word in ("dozen", "hundred"):
            group = (group or 1) * SCALES[word]
        elif word in SCALES:
            total, group = total + (group or 1) * SCALES[word], 0
        else:
            group += _WORDS.get(word, 0)
    return Fraction(total + group, _PARTS.get((found["part"] or "").casefold(), 1))


def _cjk(numeral: str) -> Fraction:
    written = "".join(str(_CJK_DIGITS.get(c, c)) for c in re.sub("[点點]", ".", numeral))
    total = group = pending = Fraction(0)
    for piece in re.findall(r"[\d.,]*\d|\S", written):
        scale = _CJK_SCALES.get(piece)
        if scale is None:
            pending = _decimal(piece) if piece[-1].isdigit() else pending
        elif scale < 10**4:
            group, pending = group + (pending or 1) * scale, Fraction(0)
        else:
            count = group + pending
            total = total + count * scale if count else (total or Fraction(1)) * scale
            group = pending = Fraction(0)
    return total + group + pending
