"""The unit that stands beside an answer's value, in the words that the value was read from."""

import re

from ..markup import bare
from ..math.formula import read_formula
from ..math.numerals import numeral_at
from .units import unit_at

_CURRENCIES = {"€": "EUR", "£": "GBP", "₩": "KRW", "₹": "INR", "¢": "cents"}
_SIGN = re.compile(r"(-?)([€£₩₹¢¥￥＄]|\\(?:pounds|euro|textdollar)\b|\\\$)")
_SIGN_NAMES = _CURRENCIES | {
    "¥": "yen_or_yuan",
    "￥": "yen_or_yuan",
    r"\pounds": "GBP",
    r"\euro": "EUR",
}
# Dollar signs that enclose a formula, as Pandoc tells them, or else one that stands for dollars.
_DOLLARS = re.compile(r"\$\$|\$(?=\S)(?:[^$\\]|\\.)+?(?<=\S)\$(?!\d)|(\$(?=-?[\d.])|(?<=\d) ?\$)")
_PRICED = re.compile(r"(?:¤|\b(?=USD|EUR|GBP|Rs))([^\W\d]+)\.? ?$")
_NUMERAL = re.compile(r"(?<![\d.,^{])-?(?:\.?\d|\\frac)|(?<![\w-])(?!USD)[a-zA-Z]{3}")
_LAST_WORDS = re.compile(r"(?<=[\d}π)])(?= ?[^\W\d]|°)|(?<=\\pi)(?= )")
_BOX_CLOSES = re.compile(r"\s*(?:\}|</\w+>)[^\n.,;]{0,40}")
_BOX_OPENS = re.compile(r"(?:\\\$|[€£₩₹¥])\s?\\boxed\{\Z")
_MAY_HOLD_ONE = re.compile(r"(?<![\\a-z])[^\W\d]|[$°]|[^\0-\x7f]|\\(?:circ|deg|Omega|pounds|euro)")
_LONGEST = 600


def unit_in_reply(reply: str, span: tuple[int, int], value: str, marked: bool) -> str | None:
    """Return the unit in the answer's own words, or just outside its box."""
    start, end = span
    words = reply[start:end]
    if closes := _BOX_CLOSES.match(reply, end):
        words += re.sub(r"^\s*(?:\}|</\w+>)(?:\$+|\\[)\]])?", " ", closes[0])
        if opens := _BOX_OPENS.search(reply, max(0, start - 12), start):
            words = opens[0].removesuffix(r"\boxed{") + words
    return unit_in(words, value, marked)


def unit_in(words: str, value: str, marked: bool = True) -> str | None:
    """Return the unit that stands beside `value` in `words`.

    If the value stands there twice, a `marked` answer takes the first unit. For any other answer,
    the stated units must agree.
    """
    if len(words) > _LONGEST or not (_MAY_HOLD_ONE.search(words) and re.search(r"\d|\\pi", value)):
        return None
    text = bare(_with_currencies_named(words.strip()))
    result = text.rpartition("=")[2]
    units = _units_of(result, value) or _units_of(text, value)
    if units:
        if marked:
            return units[0]
        stated = set(units) - {None}
        return stated.pop() if len(stated) == 1 else None
    for place in list(_LAST_WORDS.finditer(result))[-4:]:
        unit = unit_at(result, place.end())
        if unit and unit[1] <= 1 and _ends_in(result[: place.end()], value):
            return unit[0]
    return None


def _ends_in(text: str, value: str) -> bool:
    return read_formula(re.sub(r"^.*\b(?:is|are|be) ", "", text)) == value


def _with_currencies_named(words: str) -> str:
    """Spell out each currency sign after a ¤, since `bare` drops the signs themselves."""
    words = _DOLLARS.sub(lambda found: r"\$" if found[1] else found[0], words)
    return _SIGN.sub(lambda sign: f" ¤{_SIGN_NAMES.get(sign[2], 'USD')} {sign[1]}$", words)


def _units_of(text: str, value: str) -> list[str | None]:
    """Return the unit, or None, at each place where `value` is written as a number."""
    units, done = [], 0
    for found in _NUMERAL.finditer(text):
        if found.start() < done:
            continue
        number = numeral_at(text, found.start(), words=True, k_is_thousand=True)
        done = number.end if number else done
        if number and str(number) == value:
            priced = _PRICED.search(text[: found.start()][-20:])
            following = (f" {priced[1]}" if priced else "") + text[number.end :]
            unit = unit_at(following.replace(" ¤", " ", 1).replace("yen_or_yuan", "¥"), 0)
            units.append(unit[0] if unit else None)
    return units
