"""The fields of a JSON answer, and when two values of a field are one value.

A normalised answer is an object's JSON text. A field is a value that is not itself an object, and
its path is its keys joined by dots. A field that is left out is the same as one that is null.
"""

import json
import re
from collections.abc import Hashable, Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

from ..limits import DEEPEST, LONGEST
from ..math.numerals import numeral_at
from .boolean import whole_boolean
from .text import fold, text_key

Object = dict[str, Any]
Fields = Mapping[str, Hashable]
"""Maps each path to a key that equivalent values share. The key of null is None."""

_REASONING = re.compile(
    r"(?i)reasoning|explanation|rationale|justification|thoughts?|thinking"
    r"|chain.?of.?thought"
)
_NUMBER_BEGINS = re.compile(r"[-+]?(?:[1-9]|0(?!\d)|\.\d)")  # 007 is a name
_ADDRESS = re.compile(r"\s*[^\s@:]+(?:@|://)\S+\s*")  # in which every dot counts
_CURRENCY = re.compile("[£¥\u20a0-\u20bf]")  # a dollar sign may as well be LaTeX
_SIGNIFICANT_DIGITS = 12
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def spell_object(value: Any) -> str | None:
    """Return the normalised answer, or None if the value is no object that JSON can hold."""
    if not isinstance(value, dict):
        return None
    try:
        text = _ENCODER.encode(value)
        is_deep = text.count("{") + text.count("[") > DEEPEST and _depth(value) > DEEPEST
    except (ValueError, TypeError, RecursionError):
        return None
    return None if is_deep else text


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0)


def leaves(value: Object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each field's path and value."""
    for name, item in value.items():
        path = prefix + _escaped(name)
        if isinstance(item, dict):
            yield from leaves(item, f"{path}.")
        else:
            yield path, item


def _escaped(name: str) -> str:
    return name.replace("\\", "\\\\").replace(".", "\\.")


@lru_cache(maxsize=256)
def fields_of(answer: str) -> Fields:
    """Return the fields that are voted on. Reasoning is not, as no two samples word it alike."""
    try:
        every = list(leaves(json.loads(answer)))
    except (ValueError, AttributeError):  # it is from a run of another kind, in a comparison
        return {"": answer}
    voted = [(path, value) for path, value in every if not _is_reasoning(path, value)]
    return {path: value_key(value) for path, value in voted or every}


def _is_reasoning(path: str, value: Any) -> bool:
    return isinstance(value, str) and _names_reasoning(path)


@lru_cache(maxsize=1024)
def _names_reasoning(path: str) -> bool:
    return bool(_REASONING.fullmatch(path.rpartition(".")[2]))


def object_key(answer: str) -> Hashable:
    """Return what equivalent objects share."""
    return frozenset(field for field in fields_of(answer).items() if field[1] is not None)


def value_key(value: Any) -> Hashable:
    """Return what equivalent values share. A list is one value, in its order."""
    if isinstance(value, str):
        return _text_key(value) if len(value) <= LONGEST else value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return _number_key(value)
    if isinstance(value, list):
        return tuple(map(value_key, value))
    if isinstance(value, dict):
        return frozenset((path, value_key(v)) for path, v in leaves(value) if v is not None)
    key: int | None = value
    return key


def _number_key(number: float | Fraction) -> float:
    """Return a whole number exactly, since it may be an id, and round any other."""
    if number == int(number) or abs(number) >= 10**_SIGNIFICANT_DIGITS:
        return int(number)
    return float(f"{float(number):.{_SIGNIFICANT_DIGITS}g}")


@lru_cache(maxsize=16384)
def _text_key(text: str) -> Hashable:
    if _ADDRESS.fullmatch(text):
        return text.strip().casefold()
    currencies = "".join(_CURRENCY.findall(text))
    return f"{currencies}{_plain_key(text)}" if currencies else _plain_key(text)


def _plain_key(text: str) -> Hashable:
    folded = fold(text)
    number = numeral_at(folded) if _NUMBER_BEGINS.match(folded) else None
    if number and number.end == len(folded) and not number.percent:
        return _number_key(number.value)
    return (len(folded) < 6 and whole_boolean(folded)) or text_key(folded) or text.strip()


def field_grades(answer: str | None, gold: str) -> dict[str, bool]:
    """Grade the fields that a normalised gold has. The answer's other fields do not count."""
    if answer is None:
        return dict.fromkeys(fields_of(gold), False)
    given = fields_of(answer)
    return {
        path: given.get(path) == key and (key is not None or not _has_inner(given, path))
        for path, key in fields_of(gold).items()
    }


def _has_inner(fields: Fields, path: str) -> bool:
    return any(key is not None and inner.startswith(f"{path}.") for inner, key in fields.items())


def with_fields(answer: str, sources: Mapping[str, str]) -> str:
    """Return `answer` with some fields replaced. `sources` gives the answer to take each from.

    Where one field lies inside another, the one that comes first in `sources` wins.
    """
    whole = json.loads(answer)
    values = {path: dict(leaves(json.loads(source))).get(path) for path, source in sources.items()}
    for path in [path for path, value in values.items() if value is None]:
        holder, name = _place(whole, path)
        if path in fields_of(sources[path]):
            holder[name] = None
        else:
            del holder[name]
    for path in reversed([path for path, value in values.items() if value is not None]):
        holder, name = _place(whole, path)
        holder[name] = values[path]
    return _ENCODER.encode(whole)


def _place(whole: Object, path: str) -> tuple[Object, str]:
    """Return the object that holds a field, creating it if it is missing, and the field's key."""
    *parents, name = _names(path)
    for parent in parents:
        if not isinstance(whole.get(parent), dict):
            whole[parent] = {}
        whole = whole[parent]
    return whole, name


def _names(path: str) -> list[str]:
    escaped = re.findall(r"((?:[^.\\]|\\.)*)\.", f"{path}.", re.S)
    return [re.sub(r"\\(.)", r"\1", name) for name in escaped]
