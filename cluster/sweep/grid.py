"""From a job or sweep file to its cells.

A cell's name comes from its own values, never its position, so a sweep that grows or gains a
checkpoint keeps the folders that it has. No name holds a credential, or changes with one.
"""

import glob
import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...jobs.errors import InputError
from ...jobs.masking import MASK, without_credentials, without_logins
from ...jobs.naming import natural
from ...jobs.presets import presets
from ...jobs.spec import Job
from ...jobs.spec.loading import PATH_KEYS, anchor_path, load_job
from ...jobs.spec.settings.parsing import parse_override, read_settings

MAX_CELLS = 10_000
SHIPPED_AXES, SHIPPED_OLD_NAME = "_axes", "_old_name"
"""A sweep travels to a cluster as a list of cases. These keys of each hold its `Labels`."""
_OWN_KEYS = ("job", "benchmark")
_PATHS = {"job", *(".".join(key) for key in PATH_KEYS)}
_NESTED = {".".join(key[:end]) for key in PATH_KEYS for end in range(1, len(key))}


class _TextAxes(BaseModel):
    revision: list[str | None]


class _SweepFile(Job):
    """Only tells the parser which values are text, so that `revision: 12e4567` is no number."""

    sweep: _TextAxes


class _AxisValue(NamedTuple):
    label: str
    old_label: str
    """With nothing masked."""
    settings: list[tuple[str, Any]]
    shown: dict[str, Any]
    """Its settings, or the name of a case that has one."""


@dataclass(frozen=True)
class Labels:
    """What a sweep file says of a cell that its job does not."""

    benchmark: str | None = None
    """None where the data source names it."""
    axes: dict[str, Any] = field(default_factory=dict)
    """Masked."""
    old_series: str | None = field(default=None, repr=False)
    """The job's name under a release that masked nothing in it, if that was another."""


@dataclass(frozen=True)
class Cell:
    name: str
    """Its folder inside the output folder; empty for a lone job. `job.name` names its series."""
    job: Job
    labels: Labels = field(default_factory=Labels)
    old_name: str | None = field(default=None, repr=False)
    """Its folder under `labels.old_series`. It may hold a credential: never show or store it."""


@dataclass(frozen=True)
class Grid:
    name: str
    jobs: list[Job]
    """With checkpoint globs still open: only the machine that runs them sees the matches."""
    is_sweep: bool
    labels: list[Labels]
    """One for each job."""

    def cells(self) -> list[Cell]:
        if not self.is_sweep:
            return [Cell("", self.jobs[0])]
        taken: set[str] = set()
        return [
            Cell(
                _unique([_slug("_".join([job.name, *names]))], taken),
                job.model_copy(update=paths),
                Labels(labels.benchmark, labels.axes | paths),
                labels.old_series and _slug("_".join([labels.old_series, *names])),
            )
            for job, labels in zip(self.jobs, self.labels, strict=True)
            for names, paths in _checkpoints(job)
        ]


def is_glob(path: str | None) -> bool:
    return bool(path and glob.has_magic(path) and "://" not in path and not os.path.exists(path))


def is_sweep(source: str, overrides: Sequence[str] | None = None) -> bool:
    is_pipe = os.path.exists(source) and not os.path.isfile(source)  # it can be read only once
    return not is_pipe and load_grid(source, overrides or []).is_sweep


def load_grid(source: str, overrides: Sequence[str] = ()) -> Grid:
    path = Path(os.path.expanduser(source))
    values = read_settings(path, _SweepFile) if os.path.isfile(path) else {}
    if "sweep" not in values:
        job = load_job(source, overrides)
        has_glob = is_glob(job.model) or is_glob(job.lora)
        return Grid(
            job.name, [job], has_glob, [Labels(_benchmark(job, source) if has_glob else None)]
        )
    return grid_of(values, overrides, path.parent, path.stem, str(path))


def grid_of(
    values: dict[str, Any],
    overrides: Sequence[str] = (),
    folder: Path = Path(),
    name: str = "sweep",
    path: str = "the sweep",
) -> Grid:
    """From the keys of a sweep file in `folder`. Messages call it `path`."""
    values = dict(values)
    given = {".".join(key): value for key, value in (parse_override(o, Job) for o in overrides)}
    name = str(given.get("name") or values.get("name") or name)
    axes = values.pop("sweep", None)
    if not isinstance(axes, dict) or not axes:
        raise InputError(f"sweep in {path} lists nothing. Write it as in `sampling.n: [8, 64]`.")
    # A value on the command line replaces the whole axis.
    crossed = [_axis_values(str(key), items) for key, items in axes.items() if key not in given]
    if math.prod(map(len, crossed)) > MAX_CELLS:
        raise InputError(f"{path} has over {MAX_CELLS:,} cells. Split it into smaller sweeps.")

    cells, taken, old_taken = [], set[str](), set[str]()
    for combination in itertools.product(*crossed):
        series = _unique([_slug("_".join(value.label for value in combination) or name)], taken)
        old = _unique([_slug("_".join(v.old_label for v in combination) or name)], old_taken)
        settings = [*_flatten(values), *(item for value in combination for item in value.settings)]
        try:
            job, benchmark = _load(settings, folder, [*overrides, _override("name", series)])
        except InputError as error:
            raise InputError(f"{path}, cell {series}: {error}") from None
        shown = {key: item for value in combination for key, item in value.shown.items()}
        cells.append(
            (job, Labels(benchmark, without_logins(shown), old if old != series else None))
        )
    return Grid(name, [job for job, _ in cells], True, [labels for _, labels in cells])


def _axis_values(key: str, items: Any) -> list[_AxisValue]:
    items = items if isinstance(items, list) else [items]
    if not items:
        raise InputError(f"sweep.{key} is an empty list. Give it values, or leave it out.")
    axis, taken, old_taken = [], set[str](), set[str]()
    for number, item in enumerate(items):
        masked = without_logins({key: item})[key]
        if json.dumps(item) in map(json.dumps, items[:number]):
            raise InputError(f"sweep.{key} lists {masked!r} twice. Remove one.")
        if key == "cases" and not isinstance(item, dict):
            raise InputError(f"sweep.cases holds {masked!r}. Each case is a mapping of job keys.")
        keys = dict(item) if key == "cases" else {key: item}
        shipped, shipped_name = keys.pop(SHIPPED_AXES, None), keys.pop(SHIPPED_OLD_NAME, None)
        settings = list(_flatten(keys))
        shown = dict(settings)
        if named := shown.get("name"):
            shown = {key: named}
        label = _unique(_wishes(settings, _masked_label), taken)
        old_label = _unique(_wishes(settings, _label), old_taken)
        shown = shipped if isinstance(shipped, dict) else shown
        axis.append(_AxisValue(label, str(shipped_name or old_label), settings, shown))
    return axis


def _wishes(settings: list[tuple[str, Any]], label: Callable[[str, Any, int], str]) -> list[str]:
    """Names for an axis value, shortest first."""
    if named := dict(settings).get("name"):
        return [_slug(str(named))]
    return [_slug("_".join(label(*setting, depth) for setting in settings)) for depth in (1, 2)]


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and value and ("." not in key or _general(key) in _NESTED):
            yield from _flatten(value, f"{key}.")
        else:
            yield key, value


def _general(key: str) -> str:
    return re.sub(r"^scores\.[^.]+", "scores.*", key)


def _is_path(key: str, value: Any) -> bool:
    return _general(key) in _PATHS and isinstance(value, str)


def _load(
    settings: list[tuple[str, Any]], folder: Path, overrides: list[str]
) -> tuple[Job, str | None]:
    """The job and its benchmark."""
    anchored = [
        (key, anchor_path(value, folder) if _is_path(key, value) else value)
        for key, value in settings
    ]
    base, benchmark = (dict(anchored).get(key) for key in _OWN_KEYS)
    given = [_override(key, value) for key, value in anchored if key not in _OWN_KEYS]
    job = load_job({} if base is None else str(base), [*given, *overrides])
    if benchmark is not None:
        return job, str(benchmark)
    return job, None if base is None else _benchmark(job, str(base))


def _benchmark(job: Job, base: str) -> str | None:
    """The name of the job file or preset, if the questions are still its own."""
    path = Path(os.path.expanduser(base))
    path = path if path.is_file() else presets().get(base, path)
    values = dict(_flatten(read_settings(path, Job))) if path.is_file() else {}
    source = anchor_path(str(values.get("data.source", "")), path.parent)
    return str(values.get("name") or path.stem) if source == job.data.source else None


def _override(key: str, value: Any) -> str:
    return f"{key}={json.dumps(value)}"


def _masked_label(key: str, value: Any, depth: int) -> str:
    """A masked header or query value that may choose the model is in the label as a short hash."""
    masked = without_logins({key: value})[key]
    if masked == value:
        return _label(key, value, depth)
    label = _label(key, masked, depth).replace(f"-{MASK}", "").replace(f"={MASK}", "")
    choice = without_credentials(value, key)
    if choice in (masked, without_credentials(masked, key)):
        return label
    return f"{label}-{hashlib.sha256(json.dumps(choice).encode()).hexdigest()[:6]}"


def _label(key: str, value: Any, depth: int) -> str:
    if _is_path(key, value):
        fixed = itertools.takewhile(
            lambda part: not glob.has_magic(part), PurePosixPath(value).parts
        )
        label = "-".join(list(fixed)[-depth:]) or key
        return (
            label
            if key.endswith(("model", "lora", "judge"))
            else re.sub(r"(\.[a-z]\w*)+$", "", label)
        )
    return f"{key.rpartition('.')[2]}-{value if isinstance(value, str) else json.dumps(value)}"


def _slug(text: str) -> str:
    """Safe as a folder's name. No `=`, which DuckDB and Polars would read as a partition."""
    slug = re.sub(r"[^\w.-]+", "-", text).strip("-.")
    if slug and len(slug.encode()) <= 100:
        return slug
    head = slug.encode()[:90].decode(errors="ignore") or "cell"
    return f"{head}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _unique(wishes: list[str], taken: set[str]) -> str:
    numbered = (f"{wishes[-1]}-{number}" for number in itertools.count(2))
    name = next(n for n in itertools.chain(wishes, numbered) if n.casefold() not in taken)
    taken.add(name.casefold())
    return name


def _checkpoints(job: Job) -> Iterator[tuple[list[str], dict[str, str]]]:
    """A glob without a match stays as it is, and fails as a cell of its own."""
    found = {
        key: matches
        for key in ("model", "lora")
        if is_glob(pattern := getattr(job, key)) and (matches := _matches(pattern))
    }
    for combination in itertools.product(*found.values()):
        paths = {key: path for key, (_, path) in zip(found, combination, strict=True)}
        yield [label for label, _ in combination], paths


def _matches(pattern: str) -> list[tuple[str, str]]:
    parts = PurePosixPath(pattern).parts
    first = next(i for i, part in enumerate(parts) if glob.has_magic(part))
    folders = sorted(filter(os.path.isdir, glob.glob(pattern, recursive=True)), key=natural)
    return [("_".join(PurePosixPath(path).parts[first:]), path) for path in folders]
