"""The SHA-256 of a model's file. A large file is read once on a machine, until it changes.

The hashes are kept in `manyvote/hashes` under `XDG_CACHE_HOME`, which is `~/.cache` by default.
"""

import hashlib
import json
import logging
import os
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

LARGE_BYTES = 64 << 20
_WORTH_A_NOTE_BYTES = 2 << 30
_BLOCK = 4096


def whole_hash(path: Path) -> bytes:
    """Hash every byte. A large file's hash is kept in the user's cache, by its size and times."""
    if (size := path.stat().st_size) <= LARGE_BYTES:
        return _read_and_hash(path)
    entry = _cache_entry(path)
    with suppress(OSError):
        if len(cached := entry.read_bytes()) == hashlib.sha256().digest_size:
            return cached
    if size >= _WORTH_A_NOTE_BYTES:
        log.info("Hashing %s, once.", path)
    digest = _read_and_hash(path)
    if _cache_entry(path) == entry:  # else it was written to meanwhile
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.write_bytes(digest)
    return digest


def _read_and_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _cache_entry(path: Path) -> Path:
    # An edit may put the modification time back, as `cp -p` does. It cannot put the ctime back.
    stat = path.stat()
    key = repr((os.path.realpath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "manyvote", "hashes", hashlib.sha256(key.encode()).hexdigest())


def partial_hash(path: Path) -> bytes:
    """Hash blocks from all over a large file and from every tensor, as old run folders did."""
    if (size := path.stat().st_size) <= LARGE_BYTES:
        return _read_and_hash(path)
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for offset in sorted([*range(0, size, size // 256), *_tensor_middles(path)]):
            file.seek(offset)
            digest.update(file.read(_BLOCK))
    return digest.digest()


def _tensor_middles(path: Path) -> list[int]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(length, LARGE_BYTES)))
        except ValueError:  # not safetensors
            return []
    spans = [entry["data_offsets"] for entry in header.values() if "data_offsets" in entry]
    return [8 + length + (start + end) // 2 for start, end in spans]
