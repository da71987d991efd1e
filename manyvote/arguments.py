"""Turns Python's values into those that a job file and the command line would give.

Rows in memory become sources, which last as long as the `Arguments` is open.
"""

import datetime
import json
import os
import re
from collections.abc import Iterable, Mapping, Set
from contextlib import ExitStack
from numbers import Number
from typing import Any

from pydantic import BaseModel

from .jobs.data.formats.memory import as_source
from .jobs.errors import InputError
from .jobs.spec import Job
from .jobs.spec.keys.callables import reference_to
from .jobs.spec.sections.answers import function_name
from .jobs.spec.settings.parsing import parse_override

Location = str | os.PathLike[str]
JobSource = Location | Mapping[str, Any] | Job
Overrides = Mapping[str, Any] | Iterable[str] | None

_SOURCES = ("data.source", "data.join", "prompt.examples.source")


class Arguments(ExitStack):
    def job(self, job: JobSource) -> str | dict[str, Any]:
        """Return a file or a preset's name, or else the job's keys."""
        if isinstance(job, str | os.PathLike):
            return os.fspath(job)
        if not isinstance(job, Mapping | Job):
            raise InputError(
                f"The job is of type {type(job).__name__}. Pass a file, a preset's name, a dict "
                "or a Job, and the questions as data=."
            )
        values = dict(job) if isinstance(job, Mapping) else job.model_dump(exclude_unset=True)
        axes = {"sweep": self.axes(values.pop("sweep"))} if "sweep" in values else {}
        return {**self._plain(values, ""), **axes}

    def axes(self, axes: Any) -> dict[str, list[Any]]:
        if not isinstance(axes, Mapping) or not axes:
            raise InputError('A sweep lists values for job keys, as in {"sampling.n": [8, 64]}.')
        return {
            key: [self._plain(value, "" if key == "cases" else key) for value in _values(values)]
            for key, values in axes.items()
        }

    def source(self, data: Any) -> str:
        if isinstance(data, str | os.PathLike):
            return os.fspath(data)
        return self.enter_context(as_source(data))

    def overrides(self, overrides: Overrides, data: Any = None) -> list[str]:
        """Return the overrides as KEY=VALUE."""
        if isinstance(overrides, Mapping):
            given = key_values(self._plain(overrides, ""))
        elif isinstance(overrides, str) or not isinstance(overrides, Iterable):
            given = [] if overrides is None else [overrides]
        else:
            given = list(overrides)
        if not all(isinstance(override, str) for override in given):
            raise InputError(
                'Pass overrides as a dict, {"sampling.n": 8}, or as texts, ["sampling.n=8"].'
            )
        if data is None:
            return given
        if any(parse_override(override, Job)[0] == ["data", "source"] for override in given):
            raise InputError("Both data= and overrides give data.source. Leave one out.")
        return [*given, _override("data.source", self.source(data))]

    def _plain(self, value: Any, key: str) -> Any:
        if key in _SOURCES and value is not None:
            return self.source(value)
        if key == "answers.function" and callable(value):
            try:
                return function_name(value)
            except ValueError as error:
                raise InputError(str(error)) from None
        if callable(value) and re.fullmatch(r"answers\.grader|scores\.[^.]+\.function", key):
            return reference_to(value, self)
        if key == "answers.schema" and hasattr(value, "model_json_schema"):
            return value.model_json_schema()
        if isinstance(value, BaseModel):
            value = value.model_dump(exclude_unset=True)
        if isinstance(value, Mapping):
            return {
                self._plain(name, ""): self._plain(item, f"{key}.{name}".lstrip("."))
                for name, item in value.items()
            }
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if getattr(value, "ndim", None) == 0:  # 0.6 in 32 bits is 0.6, and not 0.60000002
            return float(str(value)) if isinstance(value.item(), float) else value.item()
        if isinstance(value, datetime.date):
            return value.isoformat()
        if (items := _values(value)) and items[0] is value:
            if value is None or isinstance(value, str | int | float):
                return value
            if isinstance(value, Number):
                return float(value)  # type: ignore[arg-type]
            raise InputError(f"{key} cannot be of type {type(value).__name__}. Pass a plain value.")
        return [self._plain(item, f"{key}[]") for item in items]


def _values(value: Any) -> list[Any]:
    """Return the items of a list or an array, or else a list of the one value."""
    if isinstance(value, Set):
        return sorted(value, key=str)
    is_list = isinstance(value, list | tuple | range) or getattr(value, "ndim", None) == 1
    return list(value) if is_list else [value]


def key_values(values: dict[Any, Any], prefix: str = "") -> list[str]:
    """Return plain values, nested or under dotted keys, as KEY=VALUE."""
    overrides = []
    for name, value in values.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, dict) and key in Job.model_fields
        overrides += key_values(value, f"{key}.") if is_section else [_override(key, value)]
    return overrides


def _override(key: str, value: Any) -> str:
    override = f"{key}={json.dumps(value)}"
    if "=" in key:
        raise InputError(f"Unknown key {key}. In a dict, the value goes after the colon.")
    # The command line takes anything as text, where text is wanted.
    if isinstance(value, list | dict | bool) and isinstance(parse_override(override, Job)[1], str):
        raise InputError(f"{key} is of type {type(value).__name__}: it should be a string.")
    return override
