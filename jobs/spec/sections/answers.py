"""How an answer is read from a sample."""

import warnings
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ...answer_format import WHOLE, Kind
from ..keys.callables import Function, importable_name, with_reference
from ..keys.effects import NoEffect, Reading, Scores
from ..keys.forms import checked_labels, checked_schema
from ..keys.section import Section
from .scores import JudgeSpec

# pydantic's models have an old method of that name, which nothing here calls.
warnings.filterwarnings("ignore", 'Field name "schema" in "AnswersSpec"')


class AnswersSpec(Section):
    """How [answers](answers.md) are read and graded."""

    kind: Reading[Kind] = "auto"
    """What [kind of answer](answers.md#kinds) to read. `auto` decides from the options and golds.
    `json`, `code` and `free` also change the prompt's `{instruction}`."""
    schema: Reading[dict[str, Any] | None] = None  # type: ignore[assignment]
    """A [JSON Schema](structured.md#schemas) that answers must fit. It sets the kind to `json`."""
    labels: Reading[list[str]] = Field(default_factory=list)
    """The [only answers](structured.md#labels) that are allowed. They set the kind to `label`."""
    pattern: Reading[str | None] = None
    """A regular expression that replaces the built-in extraction."""
    function: Reading[str | None] = None
    """A function, as `module:name`, that returns a sample's answer or `None`."""
    strict: Reading[bool] = False
    """Counts only marked answers, never a sample's concluding value."""
    grader: Scores[str | None] = None
    """A [function](scores.md#your-own-grader-and-scores) or `judge`, to replace the comparison with
    the gold. A grader never affects the vote."""
    judge: Scores[JudgeSpec] = Field(default_factory=JudgeSpec)
    execute: Scores[bool] = False
    """Must be `true` before any sample is run as code, or calls a tool."""
    sandbox: NoEffect[bool] = True
    """`false` runs code with your own rights. This setting is never taken from a stored run."""
    time_limit: Scores[float] = Field(default=3.0, gt=0, le=3600)
    """Seconds that a program gets for its tests, or for one standard input. It also limits a [tool
    call](tools.md), where the default is 10."""
    memory_limit: Scores[int] = Field(default=1024, ge=64)
    """MiB for a program, with its processes and its files."""
    packages: Scores[Literal["numpy", "all"]] = "numpy"
    """What a program may import besides the standard library. `numpy` allows NumPy, SciPy and
    SymPy, and `all` allows whatever is installed."""

    @model_validator(mode="wrap")
    @classmethod
    def _a_grader_is_its_name(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        return with_reference("grader", values, validate)

    @model_validator(mode="before")
    @classmethod
    def _a_form_sets_the_kind(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        kind, has_schema = values.get("kind", "auto"), values.get("schema") is not None
        has_labels = values.get("labels") not in (None, [])
        if has_schema and has_labels:
            raise ValueError(
                "answers.schema and answers.labels are both set. Keep one: a schema can list a "
                "field's labels in `enum`."
            )
        if has_schema and kind not in ("auto", "json"):
            raise ValueError(f"answers.schema is for JSON. Drop it, or answers.kind={kind}.")
        if has_labels and kind in ("json", *WHOLE):
            raise ValueError(f"answers.labels is not for answers.kind={kind}. Drop one of them.")
        if kind == "label" and not has_labels:
            raise ValueError("answers.kind=label needs answers.labels. Add them, or set the kind.")
        if has_schema or has_labels:
            return values | {"kind": "json" if has_schema else "label"}
        return values

    @field_validator("schema", mode="before")
    @classmethod
    def _a_schema_is_inline(cls, value: Any) -> Any:
        return None if value is None else checked_schema(value)

    @field_validator("labels", mode="before")
    @classmethod
    def _labels_are_distinct_texts(cls, value: Any) -> Any:
        return checked_labels(value)

    @property
    def has_form(self) -> bool:
        """Whether decoding is held to a schema or a list of labels."""
        return bool(self.schema or self.labels)

    @field_validator("function", mode="before")
    @classmethod
    def _a_function_is_its_name(cls, value: Any) -> Any:
        return function_name(value) if callable(value) else value


def function_name(function: Function) -> str:
    """Return the name by which workers and later votes can import the function."""
    if not (name := importable_name(function)):
        raise ValueError(
            "answers.function must be one that workers can import. Define it at the top "
            "level of a .py file in the working directory, and import it from there."
        )
    return name
