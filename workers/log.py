"""A worker's output and its engine's, copied to the log of each run that it works for.

A child process cannot be pointed at another file later, so all of them write to a nameless one.
"""

import faulthandler
import itertools
import logging
import os
import re
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..jobs.errors import ManyvoteError
from ..jobs.model.files import fetch_weights
from ..jobs.store.storage.folder import Folder

_DISK_SECONDS, _UPLOAD_SECONDS = 0.5, 60
_STAGES = {
    "loading the model": rb"Starting the \w+ engine|Downloaded the weights",
    "downloading the model": rb"Downloading the weights",
    "compiling": rb"Dynamo bytecode|Compiling a graph|Capturing CUDA graph|Warming up model",
}
"""What a worker or vLLM prints as each stage begins."""


@dataclass
class _Copy:
    folder: Folder
    name: str
    file: IO[bytes] | None
    """The open file, if the folder is on a disk. An object in a bucket cannot be appended to."""
    start: int
    saved: int


class WorkerLog:
    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        self._copies: dict[str, _Copy] = {}
        self._saved = 0
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(self._spool.fileno(), stream.fileno())
        logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
        logging.getLogger(fetch_weights.__module__).setLevel(logging.INFO)
        threading.Thread(target=self._keep_saving, daemon=True).start()

    def open(self, folder: Folder, name: str) -> bool:
        """Copy the unsaved log, and all that follows, to a run folder.

        Return False if it goes there already.
        """
        self.save()
        with self._lock:
            if folder.location in self._copies:
                return False
            file = None
            if folder.is_local:
                Path(folder.path(name)).parent.mkdir(exist_ok=True)
                file = open(folder.path(name), "ab", buffering=0)  # noqa: SIM115
            self._copies[folder.location] = _Copy(folder, name, file, self._saved, self._saved)
            self._watch_for_crashes()
            return True

    def save(self, uploads: bool = True) -> None:
        """Write the copies, which may block on storage.

        A log that cannot be written stops nothing.
        """
        with self._lock:
            spool = self._spool.fileno()
            end = os.fstat(spool).st_size
            for copy in self._copies.values():
                with suppress(ManyvoteError, OSError):
                    if copy.saved < end and copy.file:
                        copy.saved += copy.file.write(os.pread(spool, end - copy.saved, copy.saved))
                    elif copy.saved < end and uploads:
                        whole = os.pread(spool, end - copy.start, copy.start)
                        copy.folder.write_bytes(copy.name, whole)
                        copy.saved = end
                self._saved = max(self._saved, copy.saved)

    def close(self, location: str | None = None) -> None:
        """Close the copy in one run folder, or all."""
        self.save()
        with self._lock:
            closed = [self._copies.pop(k) for k in list(self._copies) if location in (k, None)]
            self._watch_for_crashes()
            for file in filter(None, (copy.file for copy in closed)):
                file.close()

    def last_stage(self) -> str | None:
        spool, most = self._spool.fileno(), 1 << 16
        tail = os.pread(spool, most, max(os.fstat(spool).st_size - most, 0))
        seen = (
            (m.start(), stage) for stage, signs in _STAGES.items() for m in re.finditer(signs, tail)
        )
        return max(seen, default=(0, None))[1]

    def _watch_for_crashes(self) -> None:
        """Send a crash's traceback straight to a file, since a crash leaves no time to copy."""
        files = (copy.file for copy in self._copies.values() if copy.file)
        faulthandler.enable(next(files, self._spool))

    def _keep_saving(self) -> None:
        for tick in itertools.count(1):
            time.sleep(_DISK_SECONDS)
            self.save(uploads=not tick % (_UPLOAD_SECONDS // _DISK_SECONDS))
