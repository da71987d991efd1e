"""Which row and column each cell has. Two runs never share a place."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from ...formatting import setting
from ...spec import Job
from ...spec.loading import presets
from ...spec.settings.parsing import read_settings
from .cell import FoundCell

Settings = dict[str, Any]

_SUBSET = ("config", "split", "sheet")
_PLACE = {"name", "job", "benchmark", "model", "lora", "data.source", "data.join"}
_PLACE |= {f"data.{key}" for key in _SUBSET}
_SCORE_SECTIONS = ("prompt.", "sampling.", "answers.", "vote.", "stopping.")
_SAYS_NOTHING = re.compile(r"(test|train|dev|val(id|idation)?)([-_]\d+.*)?|")
_SUFFIXES = re.compile(r"(\.(jsonl?|ndjson|[ct]sv|txt|xlsx|parquet|arrow|gz|bz2|xz|zst))+$", re.I)


def labelled(cells: Sequence[FoundCell]) -> list[FoundCell]:
    """The cells with their model, benchmark and settings."""
    named = [replace(cell, model=_model(cell)) for cell in cells]
    return _with_settings(_with_subsets(_with_benchmarks(named)))


def _model(cell: FoundCell) -> str | None:
    if not cell.job:
        return cell.model
    return " + ".join(filter(None, (cell.job.model, cell.job.lora))) or None


def _varies(pairs: Iterable[tuple[Hashable, Hashable]]) -> set[Hashable]:
    """The keys that come with more than one value."""
    seen = defaultdict(set)
    for key, value in pairs:
        seen[key].add(value)
    return {key for key, values in seen.items() if len(values) > 1}


def _with_benchmarks(cells: list[FoundCell]) -> list[FoundCell]:
    """A job's name is its benchmark's only where it goes with its data, and not with a model."""
    jobs = [(cell, cell.job) for cell in cells if cell.job]
    given = {job.data.source: cell.benchmark for cell, job in jobs if cell.benchmark}
    lone = [(cell, job) for cell, job in jobs if cell.axes is None and not cell.benchmark]
    reused = _varies(((cell.model, job.name), job.data.source) for cell, job in lone)
    by_source = _varies((job.data.source, job.name) for _, job in lone)
    by_source |= {job.data.source for cell, job in jobs if cell.axes is not None}
    by_source |= {
        job.data.source
        for cell, job in lone
        if (cell.model, job.name) in reused
        or job.name in ("job", PurePosixPath(job.model or "").name)
        or _preset_sources().get(job.name, job.data.source) != job.data.source
    }
    names = _source_names([(cell.model, job.data.source) for cell, job in jobs])

    def benchmark(job: Job) -> str:
        source = job.data.source
        return given.get(source) or (names[source] if source in by_source else job.name)

    known = {cell.benchmark or benchmark(job) for cell, job in jobs}
    return [
        replace(c, benchmark=c.benchmark or (benchmark(c.job) if c.job else _guess(c, known)))
        for c in cells
    ]


def _guess(cell: FoundCell, known: set[str]) -> str:
    """For a cell that has no job: a sweep names its cells after their values."""
    name = PurePosixPath(cell.name or str(cell.folder)).name
    inside = [benchmark for benchmark in known if f"_{benchmark}_" in f"_{name}_"]
    rest = f"_{name}_".replace(f"_{PurePosixPath(cell.model or '').name}_", "_").strip("_")
    return max(inside, key=len, default=rest or name)


@cache
def _preset_sources() -> dict[str, str]:
    from ...spec.loading import anchor_path

    return {
        name: anchor_path(read_settings(path, Job)["data"]["source"], path.parent)
        for name, path in presets().items()
    }


def _source_names(used: list[tuple[str | None, str]]) -> dict[str, str]:
    """As much of each source's end as tells apart those of one model."""
    depths = {source: 1 for _, source in used}
    preset = {source: name for name, source in _preset_sources().items()}

    def name(source: str) -> str:
        if depths[source] == 1 and source in preset:
            return preset[source]
        path = source.partition("?")[0] if "://" in source else source
        parts = [part for part in path.split("/") if part]
        if depths[source] > len(parts):
            return source
        parts[-1] = re.sub(r"[*\[\]]", "", _SUFFIXES.sub("", parts[-1])).strip("-_.")
        depth = depths[source] + bool(_SAYS_NOTHING.fullmatch(parts[-1]) and not parts[-1])
        return "/".join(parts[-depth:]).strip("/") or source

    while shared := _varies(((model, name(source)), source) for model, source in used):
        names = {key[1] for key in shared if isinstance(key, tuple)}
        depths |= {source: depth + 1 for source, depth in depths.items() if name(source) in names}
    return {source: name(source) for source in depths}


def _with_subsets(cells: list[FoundCell]) -> list[FoundCell]:
    """`mgsm/ja` and `mgsm/de`, where one source is used in several parts."""
    for key in _SUBSET:
        parts = [cell.job and getattr(cell.job.data, key) for cell in cells]
        pairs = list(zip(cells, parts, strict=True))
        split = _varies((cell.benchmark, part) for cell, part in pairs if cell.job)
        cells = [
            replace(cell, benchmark=f"{cell.benchmark}/{part}")
            if part and cell.benchmark in split
            else cell
            for cell, part in pairs
        ]
    return cells


def flat_settings(job: Job) -> Settings:
    def flatten(values: Settings, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            if isinstance(value, dict):
                yield from flatten(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(flatten(job.model_dump(mode="json"), ""))


def _with_settings(cells: list[FoundCell]) -> list[FoundCell]:
    """By the axes or by the jobs, whichever fills fewer rows: a case may mean other values on
    each benchmark, and may also be named after its benchmark."""
    jobs = [flat_settings(cell.job) if cell.job else {} for cell in cells]
    axes = [
        {key: job.get(key, value) for key, value in (cell.axes or {}).items()}
        for cell, job in zip(cells, jobs, strict=True)
    ]
    scoring = [{k: v for k, v in job.items() if k.startswith(_SCORE_SECTIONS)} for job in jobs]
    last = [jobs, [{"run": cell.name or str(cell.folder)} for cell in cells]]
    by_axes, by_jobs = (
        _told_apart(cells, [*first, *last]) for first in ([axes, scoring], [scoring])
    )
    return _with_row_settings(min(by_axes, by_jobs, key=lambda c: len({*map(row_of, c)})), scoring)


def row_of(cell: FoundCell) -> tuple[str | None, str]:
    return cell.model, setting(sorted(cell.settings.items()))


def _told_apart(cells: list[FoundCell], sources: list[list[Settings]]) -> list[FoundCell]:
    """Each source in turn gives the keys that differ between cells which still share a place."""
    for values in sources:
        places = [(row_of(cell), cell.benchmark) for cell in cells]
        keys = _differing(places, values, lambda key: key not in _PLACE)
        cells = [
            replace(cell, settings=cell.settings | {key: own[key] for key in keys if key in own})
            for cell, own in zip(cells, values, strict=True)
        ]
    return cells


def _differing(
    groups: Sequence[Hashable], values: list[Settings], wanted: Callable[[str], bool]
) -> list[str]:
    keys = filter(wanted, dict.fromkeys(key for own in values for key in own))
    pairs = [(group, own) for group, own in zip(groups, values, strict=True) if own]
    return [key for key in keys if _varies((g, repr(own.get(key))) for g, own in pairs)]


def _with_row_settings(cells: list[FoundCell], scoring: list[Settings]) -> list[FoundCell]:
    return cells
