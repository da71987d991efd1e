"""What a data set's golds, taken together, say about how its answers are to be read.

Up to 5% of odd golds, or 10% of numbers among words, change no kind. Such golds are graded as what
they are, and a stated answer of another kind then votes. Over 1% of formulas among numbers make the
kind `math`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from ..answer_format import STRUCTURED, WHOLE, AnswerFormat, Kind
from .gold import is_correct, normalise_gold, stated_in
from .kinds.boolean import whole_boolean
from .kinds.choice import Choices, is_several
from .kinds.literal import code_value
from .kinds.number import read_number
from .kinds.stated_unit import unit_in
from .kinds.text import DATE, SNAKE_CASE
from .kinds.units import split_unit, unit_at, with_unit
from .limits import LONGEST
from .markup import bare
from .math.formula import read_formula
from .math.numerals import IN_WORDS, numeral_at
from .prose import OR

if TYPE_CHECKING:
    from ..spec.sections.answers import AnswersSpec

_JUDGED_IN_FULL = 20_000
_FEW = 0.05
"""The share of golds that may be odd without changing a data set's kind."""
_LETTERS = re.compile(
    r"\(?[A-J]\)?|\([A-Za-j]\)|[a-d]|\(?[A-J]\)?(?:(?:, ?| |,? and )\(?[A-J]\)?)+"
)
_PLAIN_NUMBER = re.compile(r"\s*-?(?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?\s*")
_UNIT = re.compile(
    r"[).]?(?:°[CF]?| ?(?:[cmk]m|kg|m[lL])(?:\^\{?\d\}?|/\w+)?"
    r"|(?: (?!pi\b|or\b|and\b)[a-z]{3,}){1,2}| ?[가-힣ぁ-ん一-龥]{1,3})?\.?"
)


def decide_format(
    spec: "AnswersSpec",
    questions: Iterable[tuple[str | None, Sequence[str] | None]],
    other_golds: Iterable[Sequence[str | None]] = (),
) -> AnswerFormat:
    """Decide the format from the golds and options. Questions with options do not set the kind."""
    if spec.kind in (*WHOLE, *STRUCTURED):
        return AnswerFormat(spec.kind, kind_was_set=True, units_in_golds=False)
    seen: Counter[str] = Counter()
    has_options = has_open = has_gold = several = False
    slow, wording = 0, _Wording()
    for given, choices in questions:
        gold = (given or "").strip()
        options = tuple(map(str, choices)) if choices is not None else ()
        has_options, has_open = has_options or bool(options), has_open or not options
        has_gold = has_gold or bool(gold)
        if options or not gold:
            several = several or _names_several(gold, options)
        elif _PLAIN_NUMBER.fullmatch(gold.rpartition("####")[2]):
            seen["number"] += 1
        else:  # slow to judge, so past a point they are sampled
            slow += 1
            wording.see(gold)
            stride = 1 if slow <= _JUDGED_IN_FULL else 101
            if slow % stride == 0:
                looks = _looks_like(gold)
                seen[looks] += stride
                several = several or ("choice" in (looks, spec.kind) and _names_several(gold, ()))
    for golds in other_golds:
        for other in filter(None, golds):
            wording.see(other)
    several = several or bool(seen["letters"])
    kind, odd = _commonest(seen) if has_open or not has_options else ("choice", False)
    # A job's `choice` cannot hold for the rows that lack the options that others have.
    was_set = spec.kind != "auto" and not (spec.kind == "choice" and has_options and has_open)
    if was_set and (spec.kind, kind) != ("text", "literal"):
        kind, odd = spec.kind, False
    return AnswerFormat(
        kind,
        was_set,
        odd,
        several_options=several or not has_gold,
        or_in_golds=wording.has_or and kind in ("text", "auto"),
        units_in_golds=wording.has_unit,
    )


@dataclass
class _Wording:
    """Records whether any gold has an "or", and whether any has a unit."""

    has_or: bool = False
    has_unit: bool = False

    def see(self, gold: str) -> None:
        stated = stated_in(gold) if len(gold) > 40 else gold
        self.has_or = self.has_or or bool(OR.search(stated.replace("_", " ")))
        if not self.has_unit and (re.search(r"\d|\\pi", stated) or IN_WORDS.match(stated.lower())):
            values = (normalise_gold(stated, kind) or "" for kind in ("number", "math"))
            self.has_unit = any(split_unit(value)[1] for value in values)


def _names_several(gold: str, choices: Choices) -> bool:
    if len(gold) < 2 or gold in choices:
        return False
    return is_several(normalise_gold(gold, "choice", choices) or "", choices)


def _commonest(seen: Counter[str]) -> tuple[Kind, bool]:
    """Return the kind that fits the golds, and whether it leaves a few out.

    It stays `auto`, and each answer is read as what it looks like, where there is no gold or the
    golds are of several kinds.
    """
    total = seen.total()
    if total == 0:
        return "auto", False
    # Among options, these are options. Elsewhere they are Euler's number, a variable or a side.
    letters = seen["letter"] + seen["letters"]
    seen["choice" if seen["choice"] or letters == total else "math"] += letters + seen["e"]
    if seen["literal"] >= 2 * _FEW * total and seen["text"] + seen["choice"] <= _FEW * total:
        return "literal", False
    uniform: tuple[Kind, ...] = ("number", "boolean", "choice")
    for kind in uniform:
        # Kind `math` reads numbers too, so it takes fewer formulas to call for it.
        outgrown = kind == "number" and seen["math"] > _FEW / 5 * total
        if total - seen[kind] <= _FEW * total and not outgrown:
            return kind, seen[kind] < total
    mathematical = seen["math"] + seen["number"] + min(seen["choice"], seen["math"])
    if seen["math"] and 2 * mathematical >= total:
        return "math", False
    no_words = seen["number"] + seen["choice"]
    return ("auto", False) if 10 * no_words >= total else ("text", no_words > 0)


@lru_cache(maxsize=4096)
def _looks_like(gold: str) -> str:
    """Return a kind, or a name for letters that may or may not be options."""
    if code_value(gold):
        return "literal"
    content = stated_in(gold)
    text = bare(content[:LONGEST])
    if whole_boolean(text):
        return "boolean"
    if _LETTERS.fullmatch(text):
        return "choice"
    if re.fullmatch("e|[K-Z]|(?=..)A?B?C?D?E?F?G?H?", text):
        if text == "e":
            return "e"
        return "letters" if len(text) > 1 else "letter"
    if DATE.fullmatch(text):
        return "text"
    if _is_number(text):
        return "number"
    if SNAKE_CASE.fullmatch(text):
        return "text"
    notation = re.search(r"[\\^=+*/|√π∞<>]|\d[a-z]|^[-(\[{\d].*\d|^[a-z]\b(?! [a-z]{2})", text)
    if "\\" in text or (notation and not re.search("[A-Z][a-z]{2}", text) and read_formula(text)):
        return "math"
    return "text"


def _is_number(text: str) -> bool:
    """Whether `text` is a number, in digits or in words, with at most a unit."""
    start = int(text.startswith("(") and "," not in text)
    number = numeral_at(text, start, k_is_thousand=True)
    if number and _UNIT.fullmatch(text, number.end):
        return True
    if number is None:
        number = numeral_at(text, words=True)
        # Words that are no one number, such as "fifty-fifty", are a name.
        if number is None or len(IN_WORDS.findall(text.lower())) > 1:
            return False
    rest = text[number.end :].rstrip(".")
    unit = unit_at(rest, 0)
    is_product = re.fullmatch(r"[a-zA-Z](?:\^.*)?", rest)  # 4m
    return not rest or (unit is not None and unit[1] == 0 and not is_product)


def matches_odd_gold(value: str, gold: str, kind: Kind) -> bool:
    """Whether an answer matches a gold of another kind than `kind`, read as that other kind."""
    own = _looks_like(gold)
    if kind == "text" and own == "choice":
        return value.strip("()") == gold.strip("()").lower()
    if kind == "text":
        number = read_number(value) if own == "number" and not re.match(r"0\d", gold) else None
        quantity = with_unit(number, unit_in(value, number)) if isinstance(number, str) else None
        return is_correct(quantity, gold, "number")
    return own != kind and is_correct(value, gold, "auto")
