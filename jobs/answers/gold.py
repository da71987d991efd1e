"""Reading golds as data sets ship them, and grading an answer against a gold."""

import re
from collections.abc import Sequence
from functools import lru_cache

from ..answer_format import QUANTITIES, WHOLE, Kind
from .extract.marked import read_content, read_statement
from .extract.markers import Form, statements
from .extract.structured import parse_object
from .kinds.choice import Choices, letter_of, option_texts
from .kinds.equivalence import same
from .kinds.fields import field_grades, fields_of, spell_object, value_key
from .kinds.literal import code_value, read_literal, spell_literal, string_in
from .kinds.stated_unit import unit_in
from .kinds.text import fold
from .kinds.units import with_unit
from .limits import LONGEST
from .math.formula import read_formula


def stated_in(gold: str) -> str:
    """Return the value after `####`, the boxed value or the stated answer, or else all the gold."""
    if "####" in gold:
        return gold.rpartition("####")[2].strip().partition("\n")[0]
    found = list(statements(gold))
    enclosed = [statement for statement in found if statement.form is Form.ENCLOSED]
    if len(enclosed) > 1:  # perhaps a list, one box an item
        together = read_statement(gold, enclosed[0], "math", ()).value
        if isinstance(together, str) and ", " in together:
            return together
    found = enclosed or found
    return (gold[found[0].start : found[0].end] if found else gold).strip()


def normalise_gold(
    gold: str | None, kind: Kind, choices: Sequence[str] | None = None
) -> str | None:
    """Return `gold` as a normalised answer, or None if it holds no answer of that kind."""
    if gold is None:
        return None
    options = tuple(map(str, choices)) if choices is not None else ()
    read_as = "choice" if options and kind == "auto" else "text" if kind == "trivia" else kind
    return _normalised(gold.strip(), read_as, options)


@lru_cache(maxsize=4096)
def _normalised(gold: str, kind: str, choices: Choices) -> str | None:
    if kind in WHOLE or kind == "label":
        return gold or None
    if kind == "json":
        whole = spell_object(parse_object(gold))
        return whole if whole and fields_of(whole) else None
    if kind == "literal":
        return read_literal(gold, exact=True)
    if kind == "choice" and re.fullmatch(r"\[\d\d?(?:, ?\d\d?)*\]", gold) and gold not in choices:
        gold = ", ".join(letter_of(int(index)) for index in re.findall(r"\d+", gold))
    index = re.fullmatch(r"([0-9]{1,3})(?:\.0)?", gold) if kind == "choice" else None
    if index and int(index[1]) < (len(choices) or 26):
        return letter_of(int(index[1]))
    content = gold if gold in choices or code_value(gold) else stated_in(gold)
    value = read_content(content, Form.ENCLOSED, kind, choices)
    if isinstance(value, str):
        return with_unit(value, unit_in(content, value)) if kind in QUANTITIES else value
    if kind in ("math", "text", "auto") and len(content) <= LONGEST:  # a gold never hedges
        return (read_formula(content) if kind != "text" else None) or fold(content) or None
    return None


def is_correct(
    value: str | None, gold: str | None, kind: Kind, choices: Sequence[str] | None = None
) -> bool:
    """Whether a normalised answer matches `gold`, which is given as the data set has it."""
    truth = normalise_gold(gold, kind, choices)
    if value is None or gold is None or truth is None:
        return False
    if kind in WHOLE:
        return value.casefold().rstrip(".").split() == truth.casefold().rstrip(".").split()
    if kind == "json":
        return all(field_grades(value, truth).values())
    if kind == "label":
        return value_key(value) == value_key(truth)
    if choices is not None and len(choices) and kind in ("choice", "auto"):
        texts = {
            letter_of(i): text for i, text in enumerate(option_texts(tuple(map(str, choices))))
        }
        return value == truth or (bool(texts.get(truth)) and texts.get(value) == texts[truth])
    if same(value, truth, kind):
        return True
    if kind == "literal":  # "6" in JSON is the number, or the string
        text = string_in(truth)
        return bool(text) and string_in(value) is None and spell_literal(text or "") == value
    # 120,240 is one number or two, and only the answer can tell which the question wanted.
    if kind == "math" and "," in value and re.fullmatch(r"\$?\d{3}(?:,[1-9]\d\d)+\$?", gold):
        return same(value, gold.strip("$").replace(",", ", "), kind)
    return False
