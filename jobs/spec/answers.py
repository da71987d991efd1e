"""How an answer is read from a sample."""

import sys
from collections.abc import Callable
from typing import Any

from pydantic import field_validator

from ..answer_format import Kind
from .section import Section


class AnswersSpec(Section):
    """Extraction and normalisation. Changing these redraws nothing."""

    kind: Kind = "auto"
    """`auto` is `choice` for a question with options, and for the rest what their golds are."""
    pattern: str | None = None
    """A regular expression that replaces the built-in extraction."""
    function: str | None = None
    """`module:name` of a function from a sample's text to its answer, or `None`."""
    strict: bool = False
    """Count only marked answers, never a sample's concluding value."""

    @field_validator("function", mode="before")
    @classmethod
    def _a_function_is_its_name(cls, value: Any) -> Any:
        return function_name(value) if callable(value) else value


def function_name(function: Callable[..., Any]) -> str:
    """Workers and later votes import it, so it needs a name that leads to it."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not function:
        raise ValueError(
            "answers.function must be one that workers can import. Define it at the top "
            "level of a .py file in the working directory, and import it from there."
        )
    return f"{module}:{name}"
