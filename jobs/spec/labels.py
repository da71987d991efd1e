"""What a run is called in a table. The run stores its labels, so other runs cannot change them."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, Field

from ..masking import without_secrets
from ..presets import presets
from .job import Job
from .keys.callables import IN_MEMORY
from .keys.conditions import describe
from .loading import load_job

_SUFFIXES = re.compile(r"(\.(jsonl?|ndjson|csv|tsv|txt|xlsx|parquet|arrow|gz|bz2|xz|zst))+$", re.I)
_SPLIT = re.compile(r"(test|train|dev|val(id|idation)?)([-_]\d.*)?|")
_WHOLE = (None, "all", "main", "default", "full", "raw", "rc.nocontext", "test")
"""Configurations and splits that are a benchmark itself, and not a language, subject or part."""


class Labels(BaseModel, frozen=True):
    benchmark: str
    axes: dict[str, Any] = Field(default_factory=dict)
    """The run's values on the axes of its sweep, with secrets masked."""
    row_keys: list[str] = Field(default_factory=list)
    """The keys of `axes` that are shown beside the run's model."""


def labels_of(job: Job) -> Labels:
    """Return the labels of a run that belongs to no sweep."""
    return Labels(benchmark=benchmark_of(job))


def benchmark_of(job: Job, name: str | None = None, varied: Collection[str] = ()) -> str:
    """Name the job's questions after their source and their part of it, as in `mgsm/ja`.

    The job's own `benchmark`, or else `name`, replaces the source's name. Such a name is followed
    only by the parts whose keys a sweep has `varied`.
    """
    data, (preset_name, preset) = job.data, _presets().get(job.data.source, (None, None))
    parts = {"data.config": data.config, "data.split": data.split, "data.sheet": data.sheet}
    parts["data.filter"] = _filter_name(data.filter, preset.data.filter if preset else {})
    varied = {".".join(key.split(".")[:2]) for key in varied}
    if name := job.benchmark or name:
        return "/".join([name, *(part for key, part in parts.items() if part and key in varied)])
    if data.source.startswith(IN_MEMORY) and "name" in job.model_fields_set and not varied:
        return job.name
    name = preset_name or _source_name(data.source)
    usual = (*_WHOLE, name, preset and preset.data.split)
    shown = (part for key, part in parts.items() if part and (part not in usual or key in varied))
    return "/".join([name, *shown])


def _filter_name(conditions: dict[str, Any], usual: dict[str, Any]) -> str:
    """Name the conditions that differ from a preset's own."""
    dropped = {column: "any" for column in usual if column not in conditions}
    own = {column: c for column, c in conditions.items() if (column, c) not in usual.items()}
    return describe(own | dropped)


def file_stem(name: str) -> str:
    """Return a data file's name without its suffixes and wildcards."""
    return re.sub(r"[*\[\]]", "", _SUFFIXES.sub("", name)).strip("-_.")


def _source_name(source: str) -> str:
    """Return a source's name. A file that is named by a split or a wildcard takes its folder's."""
    shown = without_secrets(source)
    path = PurePosixPath(shown.partition("?")[0] if "://" in shown else shown)
    name = file_stem(path.name)
    if _SPLIT.fullmatch(name) and (folder := file_stem(path.parent.name)).strip("0123456789"):
        return folder if name in ("", "test") else f"{folder}/{name}"
    return name or shown


@cache
def _presets() -> dict[str, tuple[str | None, Job | None]]:
    """Return each preset's name and job, by the source of its data."""
    jobs = {name: load_job(path, ["model=any"]) for name, path in presets().items()}
    return {job.data.source: (name, job) for name, job in jobs.items()}
