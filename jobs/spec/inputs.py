"""Where questions come from, and how they become prompts."""

from typing import Any, Literal

from pydantic import Field

from manyvote.jobs.spec.section import Section


class DataSpec(Section):
    """The questions."""

    source: str
    """A hub name, file, glob, `s3://` or `gs://` URI, or `save_to_disk` folder."""
    config: str | None = None
    """The configuration of a hub data set."""
    split: str | None = None
    """Default: the only split, else `test`."""
    question: str | list[str] | None = None
    """The question's column, or several to join. Guessed from usual names when left out."""
    gold: str | None = None
    """The right answer's column. Without one, a run reports agreement, not accuracy."""
    id: str | None = None
    """The column of unique ids. Default: the row's 0-based position."""
    choices: str | list[str] | None = None
    """The column that lists the options, or one column for each option."""
    keep: list[str] = Field(default_factory=list)
    """Columns copied into the results, and broken down in the report."""
    limit: int | None = Field(default=None, ge=1)
    """Use only the first rows."""


class PromptSpec(Section):
    """The prompt."""

    style: Literal["cot", "direct"] = "cot"
    """Ask for reasoning first, or for the answer alone. Both ask for `<finalanswer>` tags."""
    system: str | None = None
    """The system message's template."""
    user: str | None = None
    """The user message's template: `{question}`, `{choices}` or any column."""
    examples: list[dict[str, Any]] | dict[str, Any] = Field(default_factory=list)
    """Few-shot examples: a list, or `{source, split, count}`."""
    chat: Literal["auto"] | bool = "auto"
    """`false` sends plain text, as base models need."""
    prefill: str | None = None
    """How the reply starts."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for the chat template, such as `{enable_thinking: false}`."""
