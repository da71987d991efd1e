"""Each cell's column. One model's runs on different data never share a benchmark's name."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath
from typing import TypeVar

from ...jobs.masking import without_secrets
from ...jobs.presets import presets
from ...jobs.runs.recorded import file_stem
from ...jobs.spec import Job
from ...jobs.spec.loading import anchor_path
from ...jobs.spec.settings.parsing import read_settings
from .cell import FoundCell

K = TypeVar("K", bound=Hashable)

AVERAGE = "average"
SUBSETS = {"config": None, "split": "test", "sheet": None}
"""The keys of `data` that choose a part of a source, and what each means when it is left out."""
_WHOLE = ("all", "main", "default", "full", "raw", "rc.nocontext")
"""Configurations that are a benchmark itself, and not one of its languages or subjects."""


def varying(pairs: Iterable[tuple[K, Hashable]]) -> set[K]:
    """The keys that come with more than one value."""
    seen = defaultdict(set)
    for key, value in pairs:
        seen[key].add(value)
    return {key for key, values in seen.items() if len(values) > 1}


def with_benchmarks(cells: list[FoundCell]) -> list[FoundCell]:
    """A name that a sweep gave stands. Else it is the job's, else the data source's."""
    jobs = [(cell, cell.job) for cell in cells if cell.job]
    given = {job.data.source: cell.benchmark for cell, job in jobs if cell.benchmark}
    of_sources = source_names([job for _, job in jobs])
    names = of_sources | _job_names(jobs) | given
    known = {*names.values()}

    def benchmark(cell: FoundCell) -> str:
        name = cell.benchmark or (names[cell.job.data.source] if cell.job else _guess(cell, known))
        return f"{name} (benchmark)" if name.casefold() == AVERAGE else name

    named = [replace(cell, benchmark=benchmark(cell)) for cell in cells]
    return _with_subsets(named, {*of_sources.values()})


def _job_names(jobs: list[tuple[FoundCell, Job]]) -> dict[str, str]:
    """By source. A job may as well be named after its model or its settings, which shows when
    one source has several names, or one model's job has several sources."""
    reused = varying(((cell.model, job.name), job.data.source) for cell, job in jobs)
    unnamed = varying((job.data.source, job.name) for _, job in jobs) | {
        job.data.source
        for cell, job in jobs
        if cell.axes is not None
        or (cell.model, job.name) in reused
        or job.name in (Job.model_fields["name"].default, PurePosixPath(job.model or "").name)
        or _preset_sources().get(job.name, job.data.source) != job.data.source
    }
    return {job.data.source: job.name for _, job in jobs if job.data.source not in unnamed}


def source_names(jobs: Iterable[Job]) -> dict[str, str]:
    """A preset's name, or as much of each path's end as tells apart the sources of one model."""
    used = {((job.model, job.lora), job.data.source) for job in jobs}
    depths = {source: 1 for _, source in used}
    preset = {source: name for name, source in _preset_sources().items()}

    def name(source: str) -> str:
        if depths[source] == 1 and source in preset:
            return preset[source]
        shown = without_secrets(source)
        path = PurePosixPath(shown.partition("?")[0] if "://" in shown else shown)
        parts = [part for part in map(file_stem, path.parts) if part.strip("/")]
        return "/".join(parts[-depths[source] :]) if depths[source] <= len(parts) else shown

    # Two sources that differ only in a secret are one benchmark.
    while shared := {
        key[1] for key in varying(((m, name(s)), without_secrets(s)) for m, s in used)
    }:
        depths |= {source: depth + 1 for source, depth in depths.items() if name(source) in shared}
    return {source: name(source) for source in depths}


@cache
def _preset_sources() -> dict[str, str]:
    return {
        name: anchor_path(read_settings(path, Job)["data"]["source"], path.parent)
        for name, path in presets().items()
    }


def _guess(cell: FoundCell, known: set[str]) -> str:
    """For a cell with no job to read: a sweep names its cells after their values."""
    name = f"_{PurePosixPath(cell.name or str(cell.folder)).name}_"
    inside = sorted(benchmark for benchmark in known if f"_{benchmark}_" in name)
    rest = name.replace(f"_{PurePosixPath(cell.model or '').name}_", "_")
    return max(inside, key=len, default=rest.strip("_") or name.strip("_"))


def _with_subsets(cells: list[FoundCell], of_sources: set[str]) -> list[FoundCell]:
    """Name the part of a source, as in `mgsm/ja`, where several parts are used.

    A name that stands for a whole source gets its configuration even where only one is used.
    """
    for key, default in SUBSETS.items():
        parts = [(cell, cell.job and (getattr(cell.job.data, key) or default)) for cell in cells]
        split = varying((cell.benchmark, part) for cell, part in parts if cell.job)
        if key == "config":
            narrowed = {c.benchmark for c, part in parts if part not in (*_WHOLE, c.benchmark)}
            split |= narrowed & of_sources
        cells = [
            replace(cell, benchmark=f"{cell.benchmark}/{part}")
            if part and cell.benchmark in split
            else cell
            for cell, part in parts
        ]
    return cells
