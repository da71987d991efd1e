"""The form that a run's answers are held to, as the grammars that vLLM and servers take."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from ...jobs.answers.extract.structured import CLOSING, OPENING
from ...jobs.spec import Job

Format = dict[str, Any]
"""A part of one of XGrammar's structural tags."""

_SPACE = {"type": "regex", "pattern": r"[ \n]{0,4}"}
_MOST_SPACES = 20  # in JSON: enough to indent. Without a limit, a sample may write nothing else.


@dataclass(frozen=True, eq=False)
class Form:
    schema: dict[str, Any] | None = None
    labels: Sequence[str] = ()
    is_tagged: bool = False
    """The reply reasons, and then gives its answer in tags. Otherwise it is the answer alone."""

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """Return the job's form, if any. A job with tools has none, since calls fit no form."""
        if not job.answers.has_form or job.sampling.tools:
            return None
        return cls(job.answers.schema, job.answers.labels, job.prompt.style == "cot")

    @property
    def key(self) -> str:
        return "answers.schema" if self.schema else "answers.labels"

    @property
    def as_schema(self) -> dict[str, Any]:
        """The form as the schema of an object, for a server that takes nothing else."""
        return self.schema or {
            "type": "object",
            "properties": {"answer": {"type": "string", "enum": list(self.labels)}},
            "required": ["answer"],
            "additionalProperties": False,
        }

    def answer(self) -> Format:
        if self.schema:
            form = {"json_schema": self.schema, "max_whitespace_cnt": _MOST_SPACES}
            return _sequence(_SPACE, {"type": "json_schema", **form})
        return _sequence(_SPACE, _either(*map(_text, self.labels)))

    def in_tags(self, opening: str) -> Format:
        return _sequence(
            *map(_text, filter(None, [opening])), self.answer(), _SPACE, _text(CLOSING)
        )


@lru_cache(256)
def answer_grammar(
    form: Form, opening: str = "", thoughts: tuple[tuple[int, ...], ...] = ()
) -> str:
    """Return the grammar from where the answer begins.

    `opening` is what the sample has yet to write of its first tag. In place of the answer, it may
    write one of `thoughts`: the tokens that open a think block.
    """
    answer = form.in_tags(opening) if form.is_tagged else form.answer()
    openers = (_sequence(*({"type": "token", "token": t} for t in own)) for own in thoughts)
    return _grammar(_either(answer, *openers))


@lru_cache(256)
def reply_grammar(form: Form, thought: tuple[str, str] | None) -> str:
    """Return a whole reply's grammar, for a server. `thought` opens and closes a think block."""
    parts: list[Format] = []
    if thought:
        block = {"type": "tag", "begin": thought[0], "content": {"type": "any_text"}}
        parts.append({"type": "optional", "content": block | {"end": thought[1]}})
    if form.is_tagged:
        content = _sequence(form.answer(), _SPACE)
        tag = {"type": "tag", "begin": OPENING, "content": content, "end": CLOSING}
        parts.append(
            {
                "type": "triggered_tags",
                "triggers": [OPENING],
                "tags": [tag],
                "stop_after_first": True,
            }
        )
    else:
        parts.append(form.answer())
    return _grammar(_sequence(*parts))


def _grammar(whole: Format) -> str:
    return json.dumps({"type": "structural_tag", "format": whole}, ensure_ascii=False)


def _text(text: str) -> Format:
    return {"type": "const_string", "value": text}


def _sequence(*elements: Format) -> Format:
    return {"type": "sequence", "elements": elements}


def _either(*elements: Format) -> Format:
    return {"type": "or", "elements": elements}
