"""What `data.source` names: a file, a glob, a folder, an object store, or a hub data set."""

import functools
import glob
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fsspec.utils import glob_translate

from ..errors import InputError
from ..naming import natural, nearest
from ..spec.keys.callables import IN_MEMORY
from ..spec.sections.inputs import DataSpec
from ..store.find import MANIFEST_FILE
from ..store.storage.folder import Folder
from .formats.files import DATA_SUFFIXES, file_rows, local_rows, suffix_of
from .formats.hub import hub_rows, hub_version, saved_rows
from .formats.memory import is_held, memory_rows
from .rows import Reading, Row

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|val|valid|validation)(?![a-z])")
# lm-evaluation-harness writes its scores beside its samples.
_HARNESS_SAMPLES = re.compile(r"(^|/)samples_[^/]+\.jsonl$")
_HARNESS_SCORES = re.compile(r"(^|/)results_\d{4}-\d\d-\d\dT[\d.-]+json$")
_NOT_ROWS = ("dataset_info.json", "dataset_infos.json", "state.json", "dataset_dict.json")


def source_rows(reading: Reading) -> Iterator[Row]:
    source = reading.spec.source.removeprefix("file://")
    if source.startswith(("http://", "https://", "hf://")):
        raise InputError(
            f"{reading.key}.source is a web address. Download the file and give its path, or "
            "give a hub data set's name, such as openai/gsm8k."
        )
    if source.startswith(IN_MEMORY):
        return memory_rows(source, reading)
    if "://" in source:
        return _store_rows(source, reading)
    path = os.path.expanduser(source)
    if os.path.isdir(path):
        if any(Path(path, marker).is_file() for marker in ("state.json", "dataset_dict.json")):
            return saved_rows(path, reading)
        if _declares_configs(Path(path, "README.md")):
            return hub_rows(os.path.abspath(path), reading)
        inside = glob.glob("**", root_dir=path, recursive=True)
        files = [os.path.join(path, name) for name in _choose(inside, source, reading)]
    elif os.path.exists(path):
        files = [path]
    else:
        files = sorted(filter(os.path.isfile, glob.glob(path, recursive=True)), key=natural)
    if files:
        reading.files, split = len(files), reading.spec.split
        can_hold_splits = suffix_of(files[0]) in (".json", ".xlsx")
        if (
            split
            and split not in (*reading.default_splits[:1], *_SPLIT.findall(files[0]))
            and not can_hold_splits
        ):
            reading.note(f"{source} has no splits, so {reading.key}.split={split} does nothing.")
        return local_rows({name: name for name in files}, reading)
    if is_hub_name(source):
        return hub_rows(source, reading)
    beside = glob.glob(os.path.join(glob.escape(os.path.dirname(path)), "*"))[:1000]
    where = "" if os.path.isabs(path) else f" (looked from {os.getcwd()})"
    problem = "matches no file" if glob.has_magic(source) else "does not exist"
    hint = nearest(os.path.basename(path), [os.path.basename(other) for other in beside])
    raise InputError(f"{source} {problem}{where}.{hint} Correct {reading.key}.source.")


def is_hub_name(source: str) -> bool:
    looks_local = suffix_of(source) in DATA_SUFFIXES or os.path.isdir(os.path.dirname(source))
    return bool(_HUB_NAME.fullmatch(source)) and not looks_local and not os.path.exists(source)


def source_version(spec: DataSpec) -> object:
    """Return a value that changes whenever the source does, without reading its rows.

    None means that nothing shows whether it has changed, as with a pipe.
    """
    source = spec.source.removeprefix("file://")
    if source.startswith(IN_MEMORY):
        return source if is_held(source) else None  # it is named by its content
    if source.startswith(("s3://", "gs://")):
        files = _store_folder(source)[0].versions("")
        # A store's clock counts whole seconds, so a file this new may change without a sign.
        is_settled = all(time.time_ns() - written > 2e9 for _, _, written in files)
        return files if files and is_settled else None
    if is_hub_name(source):
        return hub_version(source, Reading(spec))
    path = os.path.expanduser(source)
    if os.path.isfile(path):
        paths = [path]
    else:
        pattern = os.path.join(glob.escape(path), "**") if os.path.isdir(path) else path
        paths = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    stats = zip(paths, map(os.stat, paths), strict=True)
    return [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats] or None


def _declares_configs(readme: Path) -> bool:
    return readme.is_file() and bool(re.search(rb"(?m)^configs:", readme.read_bytes()))


def _choose(names: list[str], source: str, reading: Reading) -> list[str]:
    """Choose the files of the wanted configuration and split, from the paths inside a folder."""
    if MANIFEST_FILE in names:
        raise InputError(
            f"{source} is a run folder. Set {reading.key}.source to its "
            f"{'samples' if reading.recorded else 'questions'} folder."
        )
    files = [
        name
        for name in sorted(names, key=natural)
        if suffix_of(name) in DATA_SUFFIXES
        and (base := PurePosixPath(name).name) not in _NOT_ROWS
        and not base.lower().startswith((".", "_", "~$", "readme", "license"))
    ]
    if not files:
        raise InputError(f"{source} holds no data files. Correct {reading.key}.source.")
    if reading.recorded and any(map(_HARNESS_SAMPLES.search, files)):
        files = [name for name in files if not _HARNESS_SCORES.search(name)]
    folders = {name: _SPLIT.sub("", "/".join(name.split("/")[:-1])).strip("/") for name in files}
    wanted = [name for name in files if reading.spec.config in folders[name].split("/")]
    if not wanted and len(set(folders.values())) > 1 and any(map(_SPLIT.search, files)):
        configs = ", ".join(sorted({f.split("/")[-1] for f in folders.values() if f})[:60])
        raise InputError(
            f"{source} has several parts. Set {reading.key}.config to one of: {configs}."
        )
    splits: dict[str, list[str]] = {}
    for name in wanted or files:
        if found := _SPLIT.search(name.lower()):
            splits.setdefault(found[0], []).append(name)
    chosen = splits[reading.choose_split(list(splits), source)] if splits else wanted or files
    if len({suffix_of(name) for name in chosen}) > 1:
        raise InputError(
            f"{source} holds files of several kinds ({', '.join(chosen[:6])}). "
            f"Set {reading.key}.source to one file, or to a glob."
        )
    if len(chosen) < len(files):
        reading.note(f"Reading {len(chosen)} of {len(files)} files in {source}, from {chosen[0]}.")
    return chosen


def _store_folder(uri: str) -> tuple[Folder, str]:
    """Split a URI into its fixed part and the glob after that, if any."""
    # `?` starts a URI's options, so only `*` and brackets make a glob here.
    address, mark, options = uri.partition("?")
    fixed = re.split(r"[*\[]", address)[0]
    base = fixed.rpartition("/")[0] if fixed != address else address.rstrip("/")
    return Folder(base + mark + options), address[len(base) + 1 :]


def _store_rows(uri: str, reading: Reading) -> Iterator[Row]:
    folder, pattern = _store_folder(uri)
    paths = {str(folder): ""}
    if pattern or not folder.retrying(lambda: folder.fs.get_file_info(folder.root)).is_file:
        inside = [path[len(folder.root) + 1 :] for path, _, _ in folder.versions("")]
        if pattern:
            inside = sorted(filter(re.compile(glob_translate(pattern)).match, inside), key=natural)
        if not inside:
            shown = f"{folder}/{pattern} matches no file" if pattern else f"{folder} does not exist"
            raise InputError(f"{shown}. Correct {reading.key}.source.")
        inside = inside if pattern else _choose(inside, str(folder), reading)
        paths = {f"{folder}/{name}": name for name in inside}
    reading.files = len(paths)
    for name, path in paths.items():
        opener = functools.partial(folder.open_file, path)
        yield from file_rows(functools.partial(folder.retrying, opener), name, reading)
