"""Describes a folder's weights and checks that they are whole. Only their headers are read."""

import logging
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from .files import read_json, weight_files

log = logging.getLogger(__name__)

_SHARD = re.compile(r"(.+)-\d+-of-(\d+)(\.\w+)")
_PICKLE = b"\x80"  # torch's format before zip, which does not record its length
_FIX = "Let its saving or copying finish, or fetch it again."


def check_weights(name: str, folder: Path, key: str) -> None:
    try:
        files = weight_files(name, folder, key)
    except InputError as error:  # a job can be checked without weights, but not run
        return log.warning("%s", error)
    if missing := _missing_shard(folder, {path.name for path in files}):
        raise InputError(f"{key}={name} lacks {missing}. {_FIX}")
    for path in files:
        if cause := _damage(path):
            raise InputError(f"{path.name} of {key}={name} is cut off or damaged ({cause}). {_FIX}")
    return None


def tensor_headers(folder: Path) -> dict[str, tuple[str, list[int]]]:
    """Return the type and the shape of each tensor in a folder's safetensors, by name."""
    from safetensors import SafetensorError, safe_open

    headers = {}
    for path in folder.glob("*.safetensors"):
        with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
            for name in file.keys():  # noqa: SIM118  # it is no mapping
                headers[name] = (tensor := file.get_slice(name)).get_dtype(), tensor.get_shape()
    return headers


def matrix_shapes(folder: Path) -> dict[str, list[int]]:
    """Return a model's matrix shapes by name. Quantised ones may be packed, and are left out."""
    return {
        name: shape
        for name, (dtype, shape) in tensor_headers(folder).items()
        if dtype in ("F32", "F16", "BF16") and len(shape) == 2
    }


def _missing_shard(folder: Path, present: set[str]) -> str | None:
    for index in sorted(folder.glob("*.index.json")):
        listed = set(read_json(index).get("weight_map", {}).values())
        # An index that lists none of these files belongs to another format.
        if listed & present and (gone := [n for n in listed if not (folder / n).is_file()]):
            return f"{min(gone)}, which {index.name} lists"
    # The index is saved last, so a checkpoint that is still being written has none.
    sets = [found.groups() for name in sorted(present) if (found := _SHARD.fullmatch(name))]
    for stem, total, suffix in sets:
        if (lacking := int(total) - sets.count((stem, total, suffix))) > 0:
            return f"{lacking} of its {int(total)} shards {stem}-*{suffix}"
    return None


def _damage(path: Path) -> str | None:
    from safetensors import SafetensorError, safe_open

    try:
        with path.open("rb") as file:
            start = file.read(64)
        if b"git-lfs" in start:
            return "it is only a Git LFS pointer"
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy"):  # opening checks the header against the file's size
                return None
        return None if start.startswith(_PICKLE) or zipfile.is_zipfile(path) else "no zip directory"
    except (SafetensorError, OSError) as error:
        return str(error)
