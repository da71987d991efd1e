"""Writes job-file.md from the job's models. Run it after changing a key: python docs/job_file.py"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from manyvote.jobs.spec import Job
from manyvote.jobs.spec.sections.engine import EngineSpec
from manyvote.jobs.spec.sections.scores import JudgeSpec
from manyvote.jobs.spec.settings.fields import entry_of, members_of, section_of

PAGE = Path(__file__).with_name("job-file.md")
OPENING = r"""# The job file

<!-- Written by docs/job_file.py from jobs/spec/. Edit those, not this page. -->

```yaml
model: HuggingFaceTB/SmolLM2-360M-Instruct
data:
  source: questions.jsonl
sampling:
  n: 32
```

A job is a YAML or JSON file. Only `model` and `data.source` are required. This page lists every
key, and [First steps](start.md) shows the few that most jobs need.

A relative path is looked for beside the job file, and then in the working directory. A job file may
have up to 4 MiB, 100,000 values and 50 levels.

## Overrides

```sh
manyvote check demo sampling.n=64 'prompt.user=Q: {question}\nA:' 'sampling.stop=["Q:"]'
```

`key=value` after the job sets any key by its dotted path. Add `--json` to see every resolved key.

- A text key takes its value as typed, so `revision=0123` keeps its zero.
- In `prompt` and `sampling` keys, `\n` is a line break, except in LaTeX such as `\neq`.
- `[a, b]` is a list. `{a: 1}` sets the key `a`, and leaves its neighbours alone.
- `null` clears a key. A key that cannot be null returns to its default.
- A relative path starts from the working directory.

## What is checked before a model loads

`check` and `run` refuse a misspelt key, also in `engine.args`, and a model folder with missing or
cut-off weights. A key in `prompt.chat_template_kwargs` that the template never reads fails `check`.
Unless that key looks like a typo, `run` only warns, so that a sweep may mix models.

The values in `engine.args` are checked only when the engine starts. The keys wait until then too if
the model brings its own Transformers code, or if you `submit` from a machine without vLLM.
"""
_SAME_AS = {
    JudgeSpec: "Takes the keys of [`scores.NAME.judge`](#scoresnamejudge).",
    EngineSpec: "Takes the keys of [`engine`](#engine). The job's own model or server keeps the "
    "job's engine by default.",
}
"""Sections that occur again inside others, and are listed only once."""
_WORDS = {"str": "text", "int": "integer", "float": "number", "bool": "boolean"}


def page() -> str:
    return "\n".join([OPENING, *_sections(Job, "")])


def _sections(model: type[BaseModel], prefix: str) -> Iterator[str]:
    yield f"## {f'`{prefix[:-1]}`' if prefix else 'Top level'}\n\n{_line(model.__doc__)}\n"
    inner: list[str] = []
    for name, field in model.model_fields.items():
        key, section = prefix + name, section_of(field.annotation)
        if prefix and field.annotation in _SAME_AS:
            yield f"- **`{key}`**: {_SAME_AS[field.annotation]}"
            continue
        if field.annotation is not section:
            yield f"- **`{key}`** ({_values(field)}): {_line(field.description)}"
        if section:
            inner += _sections(section, f"{key}.")
        elif entry := entry_of(field.annotation):
            inner += _sections(entry, f"{key}.NAME.")
    yield ""
    yield from inner


def _values(field: FieldInfo) -> str:
    """Say what a key takes, and its default. A type that the default shows is left out."""
    takes = [word for member in members_of(field.annotation) for word in _takes(member)]
    listed = ", ".join(takes)
    if field.is_required():
        return f"{listed}; required"
    value = field.get_default(call_default_factory=True)
    if value in (None, [], {}):
        return listed
    default = "default `{}`".format(json.dumps(value, default=str).strip('"'))
    return default if len(takes) == 1 else f"{listed}; {default}"


def _takes(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return [f"`{str(value).lower()}`" for value in get_args(kind)]
    if section_of(kind) or get_origin(kind) is dict:
        return ["keys"]
    name = (get_origin(kind) or kind).__name__
    return [] if kind is type(None) else [_WORDS.get(name, name)]


def _line(text: str | None) -> str:
    return " ".join((text or "").split())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
