"""A value in Python's or JSON's notation, with its case, spacing and emptiness. It is never run."""

import ast
import re
from typing import Any

from ..limits import LONGEST

_FENCE = re.compile(r"```\w*\n(.*)```|\*{0,2}`+(.*?)`+\*{0,2}\.?|\*\*(.+)\*\*\.?", re.S)
_ASSERTION = re.compile(r"(?:assert )?\w+\(.*\) ?== ?(.+)", re.S)
_ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtvxuUN]|[0-3]?[0-7]{1,2})|(\\)""")
_NAMES = {"true": "True", "false": "False", "null": "None"}
_STRING_OR_NAME = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\b(?:true|false|null)\b""")
_NOT_MATHEMATICS = re.compile(r"""['"]|True|False|None|\[\]|\{\}|\(\)|,\)|\d: """)


def spell_literal(source: str) -> str | None:
    """Return the one spelling of the value, if `source` is nothing but a literal."""
    if len(source) > LONGEST or not re.match(r"""[-+\d.'"(\[{]|b['"]|[TtFf]|None|null""", source):
        return None
    source = _ESCAPE.sub(lambda found: "\\\\" if found[1] else found[0], source)
    source = _STRING_OR_NAME.sub(lambda found: _NAMES.get(found[0], found[0]), source)
    if re.search(r"\d ?[a-z]{2}", _STRING_OR_NAME.sub("", source)):  # Python warns about 1if
        return None
    try:
        return spelled(ast.literal_eval(source))
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        return None


def spelled(value: Any) -> str:
    """Spell a value as Python writes it, with the items of a dict or a set in order."""
    if isinstance(value, dict):
        pairs = (f"{spelled(key)}: {spelled(item)}" for key, item in value.items())
        return f"{{{', '.join(sorted(pairs))}}}"
    if isinstance(value, set):
        return f"{{{', '.join(sorted(map(spelled, value)))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(spelled, value))}{',' if len(value) == 1 else ''})"
    if value is Ellipsis:
        raise ValueError
    return repr(value)


def literal_in(content: str) -> str | None:
    """Return the literal that `content` is, even in backticks or on the right of an assertion."""
    content = _undressed(content)
    return spell_literal(content) or spell_literal(content.removesuffix("."))


def read_literal(content: str, exact: bool) -> str | None:
    """Read a literal. Any other text is taken for a string that has lost its quotes."""
    if found := literal_in(content):
        return found
    content = _undressed(content)
    return repr(content) if content and (exact or len(content.split()) <= 3) else None


def _undressed(content: str) -> str:
    if fenced := _FENCE.fullmatch(content):
        content = fenced[fenced.lastindex or 0].strip()
    asserted = _ASSERTION.fullmatch(content)
    return asserted[1] if asserted else content


def code_value(content: str) -> str | None:
    """Return a literal that only a program would write: `'ab'` or `[]`, not `"ab"` or `[1, 2]`."""
    content = content.strip("`")
    if content[:1] not in ("'", '"', "[", "{", "(") or not (literal := spell_literal(content)):
        return None
    if content[0] == '"':
        return literal if literal in (content, "''") else None
    return literal if _NOT_MATHEMATICS.search(literal) else None


def string_in(literal: str) -> str | None:
    """Return the text of a string literal."""
    is_string = literal[:1] in ("'", '"') and spell_literal(literal) == literal
    return str(ast.literal_eval(literal)) if is_string else None
