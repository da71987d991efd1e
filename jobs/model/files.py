"""A model's or an adapter's files, from a folder or the hub, and the revision that names them."""

import hashlib
import json
import logging
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..errors import InputError, ManyvoteError
from .file_hash import partial_hash, whole_hash

log = logging.getLogger(__name__)

MISTRAL_CONFIG = "params.json"
_HASH = "sha256:"
_DESCRIPTION = [
    "*config.json", "*.index.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json",
    "vocab.*", "merges.txt", "tekken.json", "*.model", "*.tiktoken", "*.jinja",
    "chat_template.json", "*.py",
]  # fmt: skip
# Repositories often hold the same weights in several formats: the first that matches is used.
_WEIGHTS = ["model*.safetensors", "*.safetensors", "*_model*.bin"]
_HASHING_THREADS = 8


class NoRouteError(ManyvoteError):
    """The hub gave no reply at all, as on a machine without the internet."""


def locate(name: str, revision: str | None, key: str) -> Path:
    """Return the folder with the config and the tokenizer.

    `key` is the job key that gave `name`.
    """
    folder = Path(name).expanduser()
    if os.path.isdir(folder):
        if revision and not is_hash(revision):
            raise InputError(
                f"{key}={name} is a folder, which has no revision {revision}. Drop the revision."
            )
        return folder
    if os.path.exists(folder):
        raise InputError(f"{key}={name} is a file. Give the folder that holds the config.")
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or is_hash(revision):
        raise InputError(
            f"{key}={name} does not exist on this machine. Give a hub name, or a folder that "
            "every node has."
        )
    return _download(name, revision, [*_DESCRIPTION, MISTRAL_CONFIG], key)


def fetch_weights(name: str, revision: str | None, key: str) -> Path:
    """Return the model's folder, with its weights. File locks ensure one download per node."""
    folder = locate(name, revision, key)
    if revision and is_folder(name) and revision != revision_of(name, folder, revision):
        raise InputError(
            f"{key}={name} on {socket.gethostname()} does not hold the files that the run began "
            "with. Put the same model at that path on every node, and leave it unchanged."
        )
    is_new = not is_folder(name) and not any(any(folder.glob(pattern)) for pattern in _WEIGHTS)
    if is_new:
        log.info("Downloading the weights of %s.", name)
    if not is_folder(name):
        for pattern in _WEIGHTS:
            _download(name, folder.name, [pattern], key)
            if any(folder.glob(pattern)):
                break
    weight_files(name, folder, key)
    if is_new:
        log.info("Downloaded the weights.")
    return folder


def fetch_files(name: str, folder: Path, patterns: list[str], key: str) -> None:
    """Download into a hub model's folder those of its other files that match."""
    if not is_folder(name):
        _download(name, folder.name, patterns, key)


def weight_files(name: str, folder: Path, key: str) -> list[Path]:
    """List the files that an engine may load. Refuse a folder that has none."""
    for pattern in _WEIGHTS:
        if files := {*folder.glob(pattern)}:
            return sorted({*files, *folder.glob("consolidated*.safetensors")})  # vLLM prefers these
    raise InputError(
        f"{key}={name} has no weights (*.safetensors or pytorch_model.bin). "
        "Give a checkpoint that save_pretrained wrote."
    )


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, which is empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it.") from None


def is_folder(name: str) -> bool:
    return os.path.isdir(os.path.expanduser(name))


def is_hash(revision: str | None) -> bool:
    """Whether a revision names a folder's content, and no commit on the hub."""
    return (revision or "").startswith(_HASH)


def revision_of(name: str, folder: Path, stored: str | None = None) -> str:
    """Return the hub's commit, or for a folder a hash of its content that survives copying.

    An older release hashed only parts of large files. A `stored` revision of that kind is returned
    as long as it fits the folder, so that its samples and scores still count.
    """
    if not is_folder(name):
        return folder.name
    patterns = [*(pattern for pattern in _DESCRIPTION if pattern != "*.py"), *_WEIGHTS]
    # Hashing params.json beside a config.json would change the revisions of stored runs.
    if not (folder / "config.json").is_file():
        patterns.append(MISTRAL_CONFIG)
    files = sorted(
        {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    )

    def revision(hash_file: Callable[[Path], bytes]) -> str:
        with ThreadPoolExecutor(_HASHING_THREADS) as threads:
            hashes = zip(files, threads.map(hash_file, files), strict=True)
            named = b"".join(path.name.encode() + digest for path, digest in hashes)
        return _HASH + hashlib.sha256(named).hexdigest()[:32]

    return stored if stored and stored == revision(partial_hash) else revision(whole_hash)


def _download(name: str, revision: str | None, patterns: list[str], key: str) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    nested = None if any("/" in pattern for pattern in patterns) else ["*/*"]
    try:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=nested
            )
        )
    except errors.GatedRepoError:
        raise InputError(
            f"{key}={name} is gated. Accept its terms on the hub, and set HF_TOKEN on every node."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(
            f"{key}={name} has no revision {revision}. Give a branch, tag or commit that it has."
        ) from None
    except Exception as error:
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            at = f" at revision {revision}" if revision else ""
            raise InputError(
                f"{key}={name} was not found{at}: it is not a folder here, and the hub has no such "
                "model that you may read. Check the name, or set HF_TOKEN if it is private."
            ) from None
        offline = isinstance(cause, errors.OfflineModeIsEnabled) or cause is error
        kind = ManyvoteError if status else NoRouteError
        if offline and isinstance(error, FileNotFoundError):
            kind = InputError
        first_line = str(cause).strip().partition("\n")[0]
        raise kind(
            f"{key}={name} is not a folder here and could not be downloaded "
            f"({first_line}). Check the name, the network and HF_HUB_OFFLINE, or give a folder."
        ) from None
