"""Where questions come from, and how they become prompts."""

import codecs
import datetime
import re
from collections.abc import Mapping, Sized
from typing import Any, Literal

from pydantic import Field, field_validator

from ..keys.conditions import checked_conditions
from ..keys.effects import Extent, Questions, Scores, Secret
from ..keys.section import Section

OWN_FIELDS = ("question", "choices", "instruction")
"""What a prompt's template may name beside the data's columns."""

# In double quotes, YAML and JSON read the start of \boxed, \frac or \text as a control character.
_SWALLOWED = re.compile(r"\x08|\x0c(?=[a-z])|\t(?=ext\w*\{|imes\b)")
_ESCAPES = {"\x08": r"\b", "\x0c": r"\f", "\t": r"\t"}


def _restore_latex(value: Any) -> Any:
    if isinstance(value, list):
        return [_restore_latex(item) for item in value]
    if isinstance(value, dict):
        return {key: _restore_latex(item) for key, item in value.items()}
    return _SWALLOWED.sub(lambda m: _ESCAPES[m[0]], value) if isinstance(value, str) else value


class DataSpec(Section):
    """Where the [questions](questions.md) come from. A column that you leave out is guessed, and
    `false` turns the guess off."""

    source: Questions[Secret[str]] = Field(min_length=1)
    """A hub name, file, glob, folder, `s3://` or `gs://` URI, or `save_to_disk` folder."""
    config: Questions[str | None] = None
    """The configuration of a hub data set. `all` reads every configuration, and adds a `config`
    column."""
    split: Questions[str | None] = None
    """The split to read. The default is the only split, or else `test`."""
    revision: Questions[str | None] = None
    """A branch, tag or commit of a hub data set."""
    question: Questions[str | list[str] | None] = None
    """The question's column, or several columns to join."""
    gold: Questions[str | list[str] | Literal[False] | None] = None
    """The column of right answers. JSON answers may have a column for each field."""
    id: Questions[str | Literal[False] | None] = None
    """The column of unique ids. Without ids, rows are numbered from 0."""
    choices: Questions[str | list[str] | Literal[False] | None] = None
    """The column that lists the options, or a column for each option."""
    wrong_choices: Questions[str | list[str] | Literal[False] | None] = None
    """The columns of wrong options, where the gold is the right option's text."""
    shuffle_choices: Questions[bool] = False
    """Shuffles each question's options."""
    shuffle_seed: Questions[int] = 0
    """Decides the order of shuffled options."""
    images: Questions[str | list[str] | Literal[False] | None] = None
    """The columns of [images](images.md)."""
    fetch_images: Questions[bool] = False
    """Downloads the images that the data gives as addresses."""
    tests: Scores[str | list[str] | Literal[False] | None] = None
    """The columns of the [tests that grade code](code.md#tests)."""
    entry_point: Scores[str | None] = None
    """The column that names the function to test. Without that column, the name is read from the
    question."""
    inputs: Scores[str | Literal[False] | None] = None
    """The column of calls that a vote on code runs. Without that column, the question's own
    examples are run."""
    keep: Questions[list[str]] = Field(default_factory=list)
    """Columns to copy into the results and exports. The report breaks the score down by them. `*`
    keeps every column."""
    filter: Questions[dict[str, Any]] = Field(default_factory=dict)
    """Keeps only [some rows](questions.md#choosing-rows)."""
    limit: Extent[int | None] = Field(default=None, ge=1)
    """Keeps only this many questions, from the start."""
    gold_as: Questions[Literal["auto", "index", "position", "text"]] = "auto"
    """How a number in the gold names an option. `index` counts from 0, `position` counts from 1,
    and `text` matches the option's text."""
    encoding: Questions[str | None] = None
    """Overrules the detected encoding, as in `cp949`."""
    delimiter: Questions[str | None] = None
    """Overrules the detected separator of cells. Give one character, or `tab`."""
    header: Questions[bool | None] = None
    """Whether a table's first line names its columns. This is detected by default."""
    sheet: Questions[str | None] = None
    """The workbook's sheet. The default is the sheet that holds questions."""
    decimal: Questions[Literal["point", "comma"] | None] = None
    """The decimal mark in golds and rewards, for a table with numbers like `12,5`."""
    samples: Questions[str | list[str] | None] = None
    """The columns that hold the texts of [recorded samples](questions.md#recorded-samples)."""
    tokens: Questions[str | Literal[False] | None] = None
    """The column of recorded samples' lengths in tokens."""
    rewards: Questions[str | Literal[False] | None] = None
    """The column of recorded samples' rewards."""
    finish_reason: Questions[str | Literal[False] | None] = None
    """The column that marks a recorded sample as truncated, with `length` or `true`."""
    sample_index: Questions[str | Literal[False] | None] = None
    """The column that orders recorded samples. Without that column, the file's order holds."""
    id_pattern: Questions[str | None] = None
    """A regular expression for a recorded sample's id. Its first group is the question's id."""
    join: Questions[Secret[str | None]] = None
    """A second source, with the questions and golds of recorded samples. Rows are matched by id."""

    @field_validator("source", mode="before")
    @classmethod
    def _source_is_a_name(cls, source: Any) -> Any:
        if isinstance(source, Sized) and not isinstance(source, str):
            raise ValueError(
                "data.source names one file, glob, folder or hub data set. Questions that Python "
                "holds go in manyvote.run(job, data=...)."
            )
        return source

    @field_validator("filter", mode="before")
    @classmethod
    def _filter_holds_conditions(cls, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise ValueError(
                "data.filter gives columns their values, as in data.filter.level=5 or "
                "'data.filter={level: {min: 3}, image: null}'."
            )
        return dict(checked_conditions(given))

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, name: str | None) -> str | None:
        try:
            b"a".decode(name or "utf-8", "ignore")
        except LookupError:
            raise ValueError(
                f"{name} is not an encoding. Try utf-8, utf-16, cp1252, cp949 or cp932."
            ) from None
        # What Windows calls Shift-JIS and EUC-KR are supersets of them.
        codec = name and codecs.lookup(name).name
        return {"shift_jis": "cp932", "euc_kr": "cp949"}.get(codec or "", codec)

    @field_validator("delimiter")
    @classmethod
    def _delimiter_is_one_character(cls, mark: str | None) -> str | None:
        mark = "\t" if mark in ("tab", r"\t") else mark
        if mark is not None and (len(mark) != 1 or mark in '"\r\n '):
            raise ValueError("give one character, such as ; or the word tab.")
        return mark

    @field_validator("id_pattern")
    @classmethod
    def _pattern_has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"put the question's id in brackets, as in (.+)-\d+")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error}). Correct it.") from None
        return pattern


class ExamplesSpec(Section):
    """Few-shot examples taken from the first rows of a data set."""

    source: Secret[str | None] = None
    """The data set. The default is `data.source`."""
    config: str | None = None
    """The default is `data.config`, if the source is the same."""
    split: str | None = None
    """The default is `train`, `dev`, `validation` or the only split, in that order."""
    count: int = Field(default=5, ge=0, le=10_000)
    """The number of examples."""
    question: str | list[str] | None = None
    """The question's column. The default is `data.question`."""
    gold: str | None = None
    """The answer's column. The default is `data.gold`."""
    reasoning: str | None = None
    """The worked solution's column, which is guessed by default."""


class PromptSpec(Section):
    """How a question is [asked](questions.md#prompts)."""

    style: Questions[Literal["cot", "direct"]] = "cot"
    """`cot` asks for reasoning first, and `direct` for the answer alone. With `answers.schema` or
    `answers.labels`, the default is `direct`."""
    system: Questions[str | None] = None
    """The system message's template. It replaces a row's own system message, and an empty text
    sends none."""
    user: Questions[str | None] = None
    """The template of the whole user message."""
    examples: Questions[list[dict[str, Any]] | ExamplesSpec] = Field(default_factory=list)
    """[Few-shot examples](questions.md#examples), written out or taken from a data set."""
    chat: Questions[Literal["auto"] | bool] = "auto"
    """`false` sends plain text. `auto` uses the model's chat template, or warns if it has none."""
    prefill: Questions[str | None] = None
    """The text that starts the model's reply."""
    chat_template_kwargs: Questions[dict[str, Any]] = Field(default_factory=dict)
    """Arguments for the chat template, such as `{enable_thinking: false}`."""
    date: Questions[datetime.date] = datetime.date(2025, 1, 1)
    """The date for chat templates that print today's date. A fixed date lets a run resume
    tomorrow."""

    @field_validator("system", "user", "prefill", "examples", mode="before")
    @classmethod
    def _latex_stays_as_typed(cls, value: Any) -> Any:
        return _restore_latex(value)
