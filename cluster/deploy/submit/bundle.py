"""A job, sweep or schedule with its small local files, laid out to run from any folder.

Model folders never travel. They, and data past the size limit, keep their absolute paths.
"""

import glob
import importlib.machinery
import itertools
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ....jobs.answers import module_of
from ....jobs.data.dataset import Dataset
from ....jobs.data.rows import Reading
from ....jobs.errors import InputError
from ....jobs.spec import Job
from ....jobs.spec.loading import given_paths
from ....jobs.spec.sections.inputs import DataSpec
from ...schedule.spec import Schedule
from ...sweep.grid import SHIPPED, Grid, is_glob

JOB_FILE = "job.json"
SCHEDULE_FILE = "schedule.json"


class Bundle:
    def __init__(self, limit: int, is_shared: Callable[[str], bool] = lambda _: False) -> None:
        self.files: dict[str, bytes] = {}
        self.left_behind: list[str] = []
        """Local paths that the cluster must see for itself."""
        self._bytes_left = limit
        self._is_shared = is_shared
        self._packed: dict[str, str] = {}

    def add_grid(self, grid: Grid) -> None:
        jobs = [self._relocated(job) for job in grid.jobs]
        cases = [
            job
            | {"benchmark": series.labels.benchmark}
            | {SHIPPED: {"name": series.name, "labels": series.labels.model_dump()}}
            for job, series in zip(jobs, grid.series, strict=True)
        ]
        content = {"name": grid.name, "sweep": {"cases": cases}} if grid.is_sweep else jobs[0]
        self.files[JOB_FILE] = _encode(content)

    def add_schedule(self, schedule: Schedule, grid: Grid) -> None:
        self.add_grid(grid)
        unused = {"overrides", *(["credentials"] if schedule.credentials else [])}
        content = schedule.model_dump(exclude=unused, exclude_none=True)
        self.files[SCHEDULE_FILE] = _encode({**content, "job": JOB_FILE})

    def without_priority(self) -> dict[str, bytes]:
        """Return the files without `workers.priority`, which may change while the job runs."""
        content = json.loads(self.files[JOB_FILE])
        for job in content["sweep"]["cases"] if "sweep" in content else [content]:
            job.get("workers", {}).pop("priority", None)
            if job.get("workers") == {}:
                del job["workers"]
        return self.files | {JOB_FILE: _encode(content)}

    def _relocated(self, job: Job) -> dict[str, Any]:
        values = job.model_dump(mode="json", exclude_unset=True)
        for holder, key in given_paths(values):
            path = holder[key]
            if key.endswith(("model", "lora")):
                is_used = holder is not values or not job.is_recorded
                if is_used and (os.path.isdir(path) or is_glob(path)):
                    holder[key] = self._leave(path)
            elif path:
                if path not in self._packed:
                    self._packed[path] = self._pack(path, partial(_image_files, job, path))
                holder[key] = self._packed[path]
        for key, reference in job.functions.items():
            self._pack_module(module_of(reference, key).partition(".")[0])
        return values

    def _leave(self, path: str) -> str:
        """Note a path that stays out of the bundle, and return it as an absolute path."""
        path = os.path.abspath(path)
        if path not in self.left_behind and not self._is_shared(path):
            self.left_behind.append(path)
        return path

    def _pack(self, source: str, find_images: Callable[[], dict[str, str | None]]) -> str:
        """Add a source and its images if they fit, and return what the job then calls it."""
        path = os.path.expanduser(source.removeprefix("file://"))
        matches = glob.glob(path, recursive=True) if is_glob(path) else [path]
        if "://" in path or not any(map(os.path.exists, matches)):
            return source
        parts = Path(os.path.abspath(path)).parts
        fixed = itertools.takewhile(lambda part: not glob.has_magic(part), parts)
        kept = len(list(fixed)) if is_glob(path) else len(parts) - 1
        base = Path(*parts[:kept])
        target = PurePosixPath("data", str(len(self._packed)))
        files = [file for match in matches for file in files_under(Path(os.path.abspath(match)))]
        inside = all(file.is_relative_to(base) for file in files)
        if self._is_shared(str(base)) or not inside or _size(files) > self._bytes_left:
            return self._leave(path)
        images = find_images() if files else {}
        if absolute := [file for file, place in images.items() if not place]:
            self._leave(os.path.commonpath(absolute))
        places = {file: file for file in files}
        places |= {Path(place): Path(file) for file, place in images.items() if place}
        if not (all(p.is_relative_to(base) for p in places) and self._add(places, base, target)):
            return self._leave(path)
        return str(target.joinpath(*parts[kept:]))

    def _pack_module(self, name: str) -> None:
        """Add a module that lies beside the job. The cluster must install any installed package."""
        folders = [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        spec = importlib.machinery.PathFinder.find_spec(name, folders)
        if spec is None or "site-packages" in (spec.origin or "") or name == "manyvote":
            return
        path = Path(next(iter(spec.submodule_search_locations or []), spec.origin or name))
        files = [file for file in files_under(path) if file.suffix == ".py"]
        if not self._add({file: file for file in files}, path.parent, PurePosixPath()):
            self._leave(str(path))

    def _add(self, files: dict[Path, Path], base: Path, target: PurePosixPath) -> bool:
        """Add the files if they fit, and return whether they did.

        `files` maps a place under `base` to the file that goes there.
        """
        named = {str(target / place.relative_to(base)): file for place, file in files.items()}
        new = {name: file for name, file in named.items() if name not in self.files}
        if (size := _size(new.values())) > self._bytes_left:
            return False
        self._bytes_left -= size
        try:
            self.files.update({name: file.read_bytes() for name, file in new.items()})
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        return True


def _image_files(job: Job, source: str) -> dict[str, str | None]:
    """List the images that one of the job's sources names. A sweep's cells may use any row."""
    is_own = source == job.data.source
    spec = job.data if is_own else DataSpec(source=source)
    whole: dict[str, Any] = {"limit": None, "filter": {}, "join": None, "fetch_images": False}
    reading = Reading(spec.model_copy(update=whole), needs_question=False)
    reading.recorded, reading.code = is_own and job.is_recorded, job.answers.kind == "code"
    with suppress(InputError):  # the check, or the cluster, says what is wrong
        return Dataset(reading).images.files
    return {}


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def files_under(path: Path) -> list[Path]:
    """List the files under a path, through links, which the hub's cache is made of."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    names = glob.glob("**", root_dir=path, recursive=True)
    return sorted(path / n for n in names if "__pycache__" not in n and (path / n).is_file())


def _encode(content: Any) -> bytes:
    return f"{json.dumps(content, indent=2)}\n".encode()
