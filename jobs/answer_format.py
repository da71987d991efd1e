"""What is decided once for a run about how its samples are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "auto",
    "number",
    "math",
    "choice",
    "boolean",
    "text",
    "trivia",
    "literal",
    "json",
    "label",
    "code",
    "free",
]
WHOLE: tuple[Kind, ...] = ("code", "free")
"""Such an answer is kept as it was written."""
STRUCTURED: tuple[Kind, ...] = ("json", "label")
"""Such an answer has a form that the job gives, and that no gold changes."""
VERBATIM: tuple[Kind, ...] = ("code", *STRUCTURED)
"""A page shows such a run's texts as they are, with no Markdown or formulas."""
QUANTITIES: tuple[Kind, ...] = ("number", "math", "auto")
"""Such an answer may be a number, with a unit."""


@dataclass(frozen=True)
class AnswerFormat:
    """How a run reads its samples. All the golds together decide it, never a question's own."""

    kind: Kind = "auto"
    kind_was_set: bool = False
    """Whether the job set the kind. The kind then holds for questions with options too."""
    odd_golds: bool = False
    """A few golds are of another kind, so a stated answer of another kind is kept."""
    several_options: bool = False
    """Whether "A and C" is an answer. Where every gold names one option, it is a hedge."""
    starts_in_thinking: bool = False
    """The prompt opens a think block, which a sample has to close."""
    may_start_in_thinking: bool = False
    """The prompt may open a think block, and nothing shows whether it does. Either a server applies
    the template, or no sample is finished."""
    or_in_golds: bool = False
    """Whether "Trick or Treat" is an answer. Where no gold has an "or", it is a hedge."""
    units_in_golds: bool | None = None
    """Whether answers keep their units for grading. None where that was never decided."""

    def kind_for(self, choices: Sequence[str] | None) -> Kind:
        has_options = choices is not None and len(choices) > 0
        return "choice" if has_options and not self.kind_was_set else self.kind
