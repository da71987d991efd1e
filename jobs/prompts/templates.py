"""Prompt templates. `{name}` is a field; every other brace stays as typed."""

import re
from collections.abc import Mapping

_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_NAME = r"[^\W\d][\w-]*(?:[. ][\w-]+)*"
# LaTeX's arguments are matched only to be passed over: \boxed{answer} must not show the gold.
_PIECE = re.compile(
    rf"(?:\\(?![nt]\{{)[A-Za-z]+\*?(?:\[[^\]]*\])?(?:{_GROUP})+|[\^_]{_GROUP}|\{{{_GROUP}\}})"
    rf"|\{{(?P<field>{_NAME})\}}"
)


def fields_of(template: str | None) -> list[str]:
    return [found["field"] for found in _PIECE.finditer(template or "") if found["field"]]


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill in the fields in one pass, so that braces in a question are never taken for fields."""
    return _PIECE.sub(lambda found: values.get(found["field"], found[0]), template)
