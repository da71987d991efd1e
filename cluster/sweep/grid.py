"""From a job or sweep file to its cells."""

import glob
import itertools
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...jobs.errors import InputError
from ...jobs.masking import without_secrets
from ...jobs.naming import natural
from ...jobs.spec import Job
from ...jobs.spec.changes import flatten, masked
from ...jobs.spec.labels import Labels, benchmark_of, labels_of
from ...jobs.spec.loading import anchor_path, assign, given_paths, load_job
from ...jobs.spec.settings.parsing import parse_override, read_settings
from .naming import CHECKPOINT, Values, axis_labels, distinct, match_label, path_end, slug

MAX_CELLS = 10_000
SHIPPED = "_series"
"""A sweep travels to a cluster as a list of cases. This key of each holds its name and labels."""
_NAMES_A_ROW_OR_COLUMN = (
    *("name", "model", "lora", "job", "benchmark"),
    *("data.source", "data.join", "data.config", "data.split", "data.sheet", "data.filter"),
)


class _TextAxes(BaseModel):
    revision: list[str | None]


class _SweepFile(Job):
    """Only tells the parser which values are text, so that `revision: 12e4567` is no number."""

    sweep: _TextAxes


@dataclass(frozen=True)
class Cell:
    name: str
    """Its folder inside the output folder. Empty for a lone job."""
    job: Job
    """Its `name` is that of the cell's series, which all the matches of a glob share."""
    labels: Labels


@dataclass(frozen=True)
class Grid:
    name: str
    series: list[Cell]
    """The cells, with checkpoint globs unexpanded: only the machine that runs them sees matches."""
    is_sweep: bool

    @property
    def jobs(self) -> list[Job]:
        return [each.job for each in self.series]

    def cells(self) -> list[Cell]:
        if not self.is_sweep:
            return [replace(self.series[0], name="")]
        cells = [cell for series in self.series for cell in _checkpoints(series)]
        names = distinct([cell.name for cell in cells], [cell.labels.axes for cell in cells])
        return [replace(cell, name=name) for cell, name in zip(cells, names, strict=True)]


class _AxisValue(NamedTuple):
    label: str
    given: dict[str, Any]
    """Its keys as the file has them."""
    shown: Values
    """Its masked values, or the name of a case that has one."""
    row_keys: list[str]


def is_glob(path: str | None) -> bool:
    return bool(path and glob.has_magic(path) and "://" not in path and not os.path.exists(path))


def load_grid(source: str, overrides: Sequence[str] = ()) -> Grid:
    path = Path(os.path.expanduser(source))
    values = read_settings(path, _SweepFile) if os.path.isfile(path) else {}
    if "sweep" in values:
        return grid_of(values, overrides, path.parent, path.stem, str(path))
    return grid_of_job(load_job(source, overrides))


def grid_of_job(job: Job) -> Grid:
    """Make a grid of one job, which is a sweep only if it has a glob of checkpoints."""
    series = Cell(job.name, job, labels_of(job))
    return Grid(job.name, [series], is_glob(job.model) or is_glob(job.lora))


def grid_of(
    values: dict[str, Any],
    overrides: Sequence[str] = (),
    folder: Path = Path(),
    name: str = "sweep",
    path: str = "the sweep",
) -> Grid:
    """Make a grid of the keys of a sweep file in `folder`. Messages call that file `path`."""
    values = dict(values)
    typed = flatten(
        {".".join(key): value for key, value in (parse_override(o, Job) for o in overrides)}
    )
    name = str(typed.get("name") or values.get("name") or name)
    axes = values.pop("sweep", None)
    if not isinstance(axes, dict) or not axes:
        raise InputError(f"sweep in {path} lists nothing. Write it as in `sampling.n: [8, 64]`.")
    crossed = [
        _axis(str(key), items, [k for k in typed if k != "name"]) for key, items in axes.items()
    ]
    if math.prod(map(len, crossed)) > MAX_CELLS:
        raise InputError(f"{path} has over {MAX_CELLS:,} cells. Split it into smaller sweeps.")

    series = []
    for combination in itertools.product(*crossed):
        cell_name = "_".join(value.label for value in combination if value.label) or slug(name)
        try:
            series.append(_series(cell_name, values, combination, folder, overrides))
        except InputError as error:
            raise InputError(f"{path}, cell {cell_name.replace(CHECKPOINT, '')}: {error}") from None
    return Grid(name, _with_distinct_benchmarks(series), True)


def _axis(key: str, items: Any, overridden: list[str]) -> list[_AxisValue]:
    """Return an axis's values, without overridden keys. Values that are then equal are merged."""
    items = items if isinstance(items, list) else [items]
    if not items:
        raise InputError(f"sweep.{key} is an empty list. Give it values, or leave it out.")
    replaced, seen = tuple(f"{name}." for name in overridden), set()
    kept: dict[str, tuple[dict[str, Any], Values]] = {}
    for item in items:
        given = item if key == "cases" else {key: item}
        if not isinstance(given, dict):
            shown = without_secrets(item)
            raise InputError(f"sweep.cases holds {shown!r}. Each case is a mapping of job keys.")
        if json.dumps(item) in seen:
            shown = masked(given) if key == "cases" else masked(given)[key]
            raise InputError(f"sweep.{key} lists {shown!r} twice. Remove one.")
        seen.add(json.dumps(item))
        own = flatten({name: value for name, value in given.items() if name != SHIPPED})
        own = {name: value for name, value in own.items() if not f"{name}.".startswith(replaced)}
        kept.setdefault(json.dumps(own), (given, own))
    labels = axis_labels([own for _, own in kept.values()])
    axis = []
    for label, (given, own) in zip(labels, kept.values(), strict=True):
        shown = {key: own["name"]} if own.get("name") else masked(own)
        # The other keys of a case that chooses a model or a benchmark only suit that choice.
        is_choice = key == "cases" and any(k != "name" and _names_a_row_or_column(k) for k in own)
        row_keys = [] if is_choice else [k for k in shown if not _names_a_row_or_column(k)]
        axis.append(_AxisValue(label, given, shown, row_keys))
    return axis


def _names_a_row_or_column(key: str) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in _NAMES_A_ROW_OR_COLUMN)


def _series(
    name: str,
    common: dict[str, Any],
    combination: Sequence[_AxisValue],
    folder: Path,
    overrides: Sequence[str],
) -> Cell:
    values: dict[str, Any] = {}
    for given in (common, *(value.given for value in combination)):
        for key, item in given.items():
            assign(values, str(key).split("."), item)
    base, shipped = values.pop("job", None), values.pop(SHIPPED, None)
    base = base and anchor_path(str(base), folder)
    for holder, key in given_paths(values):
        holder[key] = anchor_path(holder[key], folder)
    own = [f"{key}={json.dumps(value)}" for key, value in values.items()]
    if shipped:
        return Cell(shipped["name"], load_job({}, [*own, *overrides]), Labels(**shipped["labels"]))
    job_name = json.dumps(slug(name.replace(CHECKPOINT, "")))
    job = load_job(base or {}, [*own, *overrides, f"name={job_name}"])
    axes = {key: item for value in combination for key, item in value.shown.items()}
    benchmark = benchmark_of(job, _name_of_base(job, base), axes)
    row_keys = [key for value in combination for key in value.row_keys]
    labels = Labels(benchmark=benchmark, axes=axes, row_keys=row_keys)
    return Cell(name, job, labels)


def _name_of_base(job: Job, base: str | None) -> str | None:
    """Return the name of the job file that a cell starts from, unless its data is replaced."""
    if not base or not (path := Path(os.path.expanduser(base))).is_file():
        return None
    values = flatten(read_settings(path, Job))
    source = anchor_path(str(values.get("data.source", "")), path.parent)
    return str(values.get("name") or path.stem) if source == job.data.source else None


def _with_distinct_benchmarks(series: list[Cell]) -> list[Cell]:
    """Add folder names to the benchmarks of files that share a name, such as `2024/aime.csv`."""
    sources = defaultdict(set)
    for each in series:
        sources[each.job.model, each.labels.benchmark].add(without_secrets(each.job.data.source))
    named = []
    for each in series:
        if each.job.benchmark:
            named.append(each)
            continue
        rivals = sorted(sources[each.job.model, each.labels.benchmark])
        folders = path_end(without_secrets(each.job.data.source), rivals)[:-1]
        benchmark = "/".join([*folders, each.labels.benchmark])
        named.append(replace(each, labels=each.labels.model_copy(update={"benchmark": benchmark})))
    return named


def _checkpoints(series: Cell) -> Iterator[Cell]:
    """Yield a cell for each match of the series' globs. An unmatched glob is a failing cell."""
    matches = {}
    for key in ("model", "lora"):
        if is_glob(pattern := getattr(series.job, key)):
            folders = filter(os.path.isdir, glob.glob(pattern, recursive=True))
            matches[key] = sorted(folders, key=natural) or [pattern]
    before, _, after = series.name.partition(CHECKPOINT)
    for combination in itertools.product(*matches.values()):
        paths = dict(zip(matches, combination, strict=True))
        paths = {key: path for key, path in paths.items() if path != getattr(series.job, key)}
        found = [match_label(getattr(series.job, key), path) for key, path in paths.items()]
        name = slug("_".join([before, *found]) + after.replace(CHECKPOINT, ""))
        labels = series.labels.model_copy(update={"axes": series.labels.axes | paths})
        yield Cell(name, series.job.model_copy(update=paths), labels)
