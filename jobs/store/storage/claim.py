"""One driver at a time. A dead driver's claim lapses by itself.

On a disk the claim is a file lock. Object stores and some network disks have no locks, so there
each driver writes a file of its own under `claims/` and then looks for others. If two drivers start
together, at least one sees the other. The holder rewrites its file as a heartbeat. If it cannot, it
stops publishing after half the timeout.
"""

import errno
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import psutil

from ...errors import InputError, ManyvoteError
from .folder import PATIENCE_SECONDS, Folder, StorageError

TIMEOUT_SECONDS = 30.0
RENEW_SECONDS = 2.0
LOCK_FILE = "driver.lock"
# Lustre mounted without `flock`, NFS without its lock service, and FUSE.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class BusyError(InputError):
    """Another driver holds the claim."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(
            f"Another driver is working on {folder}. Wait for it to end (`manyvote status` shows "
            "its progress), or use another --out."
        )


def this_process() -> dict[str, Any]:
    # Containers can share a host name without sharing process ids.
    namespace = Path("/proc/self/ns/pid")
    return {
        "host": socket.gethostname(),
        "namespace": os.readlink(namespace) if namespace.exists() else None,
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
    }


def is_running(process: dict[str, Any]) -> bool | None:
    """Whether what `this_process` described still runs; None if it is on another machine."""
    here = this_process()
    if any(process.get(key) != here[key] for key in ("host", "namespace")):
        return None
    try:
        found = psutil.Process(process["pid"])
        same = abs(found.create_time() - process["started"]) < 2
        return bool(same and found.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


@contextmanager
def claim(folder: Folder) -> Iterator[Callable[[], None]]:
    """Hold the folder, or raise `BusyError`. Call what this yields before each publication."""
    if folder.is_local and (lock := _lock(folder)):
        try:
            yield lambda: None
        finally:
            lock.release()
    else:
        heartbeat = _Heartbeat(folder)
        try:
            heartbeat.acquire()
            yield heartbeat.confirm
        finally:
            heartbeat.release()


def _lock(folder: Folder) -> filelock.BaseFileLock | None:
    """Take the folder's lock. Return None on a disk that has no locks."""
    # filelock's soft lock never lapses for a driver that comes back on another host.
    lock = filelock.FileLock(folder.path(LOCK_FILE), thread_local=False, fallback_to_soft=False)

    def attempt() -> filelock.BaseFileLock | None:
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            raise BusyError(folder) from None
        except OSError as error:
            if error.errno in _NO_LOCKS:
                return None
            raise
        return lock

    try:
        folder.retrying(lambda: os.makedirs(folder.root, exist_ok=True))
        return folder.retrying(attempt)
    except NotADirectoryError:
        raise InputError(f"{folder} lies inside a file. Use another --out.") from None


class _Heartbeat:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._name = f"claims/{uuid.uuid4().hex}.json"
        self._renewed = -TIMEOUT_SECONDS
        self._lost = False
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def _write(self) -> float:
        started = time.time()
        self._folder.write_json(self._name, {**this_process(), "held": self._thread.is_alive()})
        return started

    def acquire(self) -> None:
        first_seen: dict[str, Any] = {}
        while True:
            started = self._write()
            others = self._folder.modified("claims")
            now = others.pop(self._name, None)
            if now and not others:
                self._renewed = started
                self._thread.start()
                return
            for name, modified in others.items():
                with suppress(FileNotFoundError):
                    owner = self._folder.read_json(name)
                    stale = now and (now - modified).total_seconds() > TIMEOUT_SECONDS
                    if stale or is_running(owner) is False:
                        self._folder.delete(name)
                    # A live holder wins; of two that are both waiting, the lower name does.
                    elif first_seen.setdefault(name, modified) != modified and (
                        owner["held"] or name < self._name
                    ):
                        raise BusyError(self._folder)
            time.sleep(RENEW_SECONDS / 4)

    def _keep(self) -> None:
        while not self._lost and not self._released.wait(RENEW_SECONDS):
            with suppress(StorageError):
                # Whoever takes over deletes our file first, so its absence means we were replaced.
                if not self._folder.exists(self._name):
                    self._lost = True
                    return
                started = self._write()
                lapsed = time.time() - self._renewed > TIMEOUT_SECONDS - RENEW_SECONDS
                self._lost = lapsed and self._folder.files("claims") != [self._name]
                self._renewed = started

    def confirm(self) -> None:
        while not self._lost and (age := time.time() - self._renewed) > TIMEOUT_SECONDS / 2:
            if age > PATIENCE_SECONDS or self._released.is_set():
                raise StorageError(
                    f"Storage at {self._folder} has not answered for {age:.0f} s. "
                    "When it is back, run the same command again: stored samples are kept."
                )
            time.sleep(0.2)
        if self._lost:
            raise ManyvoteError(f"Another driver has taken over {self._folder}; this one stops.")

    def release(self) -> None:
        self._released.set()

        def withdraw() -> None:
            if self._thread.is_alive():
                self._thread.join()
            with suppress(StorageError):
                self._folder.delete(self._name)

        # If storage is down, the claim lapses by itself: do not hold up the exit for it.
        cleaner = threading.Thread(target=withdraw, daemon=True)
        cleaner.start()
        cleaner.join(2)
