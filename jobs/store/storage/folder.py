"""A folder on a disk or in an object store.

A write is whole or absent, a whole file is read from one write, and faults that pass are retried
with backoff and jitter. Any other storage fault becomes a `StorageError` that names its cause; a
missing file stays `FileNotFoundError`.
"""

import errno
import json
import logging
import os
import re
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import quote

import pyarrow as pa
import pyarrow.fs as pafs
import tenacity

from ...errors import InputError, ManyvoteError
from ...masking import without_secrets

T = TypeVar("T")
log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600
_PASSING_ERRNOS = {
    errno.EAGAIN, errno.EBUSY, errno.ECONNREFUSED, errno.ECONNRESET, errno.EHOSTUNREACH,
    errno.EINTR, errno.EIO, errno.ENETUNREACH, errno.ENOTCONN, errno.ESTALE, errno.ETIMEDOUT,
}  # fmt: skip
# Arrow reports object stores' faults as plain OSErrors, so their text is all there is to go by.
_PASSING_TEXT = re.compile(
    r"NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|REQUEST_TIMEOUT"
    r"|HTTP status (5\d\d|408|429)|InternalError|curlCode|NO_SUCH_UPLOAD"
    r"|UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|Retry policy exhausted"
    # Deleted since it was opened: the next attempt finds it missing, or written anew.
    r"|(NO_SUCH_KEY|RESOURCE_NOT_FOUND) during GetObject"
)
# S3 answers a HEAD request with a status alone, so an expired token is often a bare 400.
_EXPIRED_TEXT = re.compile(r"ExpiredToken|HTTP status 400.*No response body")
# Faults that are no OSError: Google's 400, as from a bucket where the requester pays, and any call
# to S3 from a thread that is still retrying when the process exits.
_NO_OSERROR_TEXT = re.compile(r"google::cloud|S3 subsystem is finalized")
# Google's client would retry for 15 minutes inside one call, in silence and deaf to Ctrl-C.
_GCS_RETRY_SECONDS = 1

VOTE_DRAFT, RUN_DRAFT, COPY_DRAFT = ".draft-vote", ".draft-run", ".draft-copy"
_RESULTS = ("run.json", "results", "report.html", "summary.json")
_INPUTS = ("questions", "errors", "stops.json")
DRAFTED = {
    VOTE_DRAFT: _RESULTS,
    RUN_DRAFT: (*_INPUTS, *_RESULTS),
    COPY_DRAFT: ("samples", *_INPUTS, *_RESULTS),
}
"""The entries of a run folder that each kind of draft has its own version of. See `drafts.py`."""


class StorageError(ManyvoteError):
    """Storage failed for good, or for longer than we wait."""


class NotSharedError(InputError):
    """A node cannot see the run folder."""


def is_passing(error: BaseException) -> bool:
    return isinstance(error, OSError) and (
        error.errno in _PASSING_ERRNOS or bool(_PASSING_TEXT.search(str(error)))
    )


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location).removeprefix("file://")
        self.draft = next((kind for kind in DRAFTED if location.endswith(f"#{kind}")), None)
        """If it is a draft of the folder, the subfolder that holds the draft's own files."""
        location = location.removesuffix(f"#{self.draft}") if self.draft else location
        self.is_local = "://" not in location
        self._place = os.path.abspath(os.path.expanduser(location)) if self.is_local else location
        self._shown = location if self.is_local else without_secrets(location).partition("?")[0]
        # Storage that has never answered is more likely mistyped than down.
        self._answered = False
        if location.startswith(("gs://", "gcs://")) and "retry_limit_seconds=" not in location:
            location += f"{'&' if '?' in location else '?'}retry_limit_seconds={_GCS_RETRY_SECONDS}"
        try:
            self.fs, root = (
                (pafs.LocalFileSystem(), self._place)
                if self.is_local
                # It asks S3 for the bucket's region.
                else self._retrier()(pafs.FileSystem.from_uri, location)
            )
        except (pa.ArrowException, OSError) as error:
            if is_passing(error):
                raise self._explain(error) from error
            cause = without_secrets(str(error).replace(location, str(self)))
            raise InputError(
                f"Cannot open {self}: {cause}. Give a path, or an s3:// or gs:// URI."
            ) from None
        self.root: str = root.rstrip("/")

    def __str__(self) -> str:
        return self._shown

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.location,), {"_answered": self._answered}

    @property
    def location(self) -> str:
        """Opens the same folder from any process. A URI may hold a login: print `str(folder)`."""
        return f"{self._place}#{self.draft}" if self.draft else self._place

    def as_draft(self, kind: str | None) -> "Folder":
        """Return the folder as that kind of draft sees it. With None, return the folder itself."""
        view = object.__new__(Folder)  # opening it again would ask S3 for the region again
        vars(view).update(vars(self), draft=kind)
        return view

    def path(self, name: str) -> str:
        if self.draft and name.partition("/")[0] in DRAFTED[self.draft]:
            name = f"{self.draft}/{name}"
        return f"{self.root}/{name}" if name else self.root

    def child(self, name: str) -> "Folder":
        """Return the folder `name` inside this one; with no name, this one."""
        if not name:
            return self
        base, mark, query = (self._place, "", "") if self.is_local else self._place.partition("?")
        child = Folder(
            f"{base.rstrip('/')}/{name if self.is_local else quote(name, '/=,+@')}{mark}{query}"
        )
        child._answered = self._answered
        child._shown = f"{self._shown.rstrip('/')}/{name}"
        return child

    def parent(self) -> "Folder":
        base, mark, query = (self._place, "", "") if self.is_local else self._place.partition("?")
        return Folder(f"{base.rstrip('/').rpartition('/')[0] or '/'}{mark}{query}")

    def is_same(self, other: "Folder") -> bool:
        if self.is_local and other.is_local:
            return os.path.realpath(self.root) == os.path.realpath(other.root)
        return self.location.rstrip("/") == other.location.rstrip("/")

    def _retrier(self) -> tenacity.Retrying:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_passing),
            wait=tenacity.wait_random_exponential(multiplier=0.25, max=10),
            stop=tenacity.stop_after_delay(PATIENCE_SECONDS if self._answered else 10),
            before_sleep=self._log_retry,
            reraise=True,
        )

    def retrying(self, action: Callable[[], T]) -> T:
        try:
            result = self._retrier()(action)
        except (FileNotFoundError, NotADirectoryError):
            raise
        except (OSError, pa.ArrowException) as error:
            if isinstance(error, OSError) or _NO_OSERROR_TEXT.search(str(error)):
                raise self._explain(error) from error
            raise
        self._answered = True
        return result

    def _log_retry(self, state: tenacity.RetryCallState) -> None:
        if state.attempt_number == 2 and state.outcome:
            log.warning("Storage at %s is failing; retrying: %s", self, state.outcome.exception())

    def _explain(self, error: Exception) -> StorageError:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return StorageError(
                f"The disk that holds {self} is full ({os.strerror(error.errno)}). "
                "Free some space and run the same command again: stored samples are kept."
            )
        fix = "Fix that"
        if _EXPIRED_TEXT.search(str(error)):
            fix = "Temporary AWS keys have probably expired. Renew them, or use the node's role,"
        return StorageError(
            f"Storage at {self} failed: {str(error).rstrip('.')}. "
            f"{fix} and run the same command again: stored samples are kept."
        )

    def exists(self, name: str) -> bool:
        info = self.retrying(lambda: self.fs.get_file_info(self.path(name)))
        return bool(info.type != pafs.FileType.NotFound)

    def check_shared(self, name: str) -> None:
        """Raise if this node cannot see `name`, a file that the driver has written."""
        if not self.exists(name):
            raise NotSharedError(
                f"Node {socket.gethostname()} cannot see {self}. Give an --out that every node "
                "shares: a network disk, or an s3:// or gs:// URI."
            )

    def _entries(self, name: str, recursive: bool = False) -> list[pafs.FileInfo]:
        selector = pafs.FileSelector(self.path(name), allow_not_found=True, recursive=recursive)
        return sorted(self.retrying(lambda: self.fs.get_file_info(selector)), key=lambda i: i.path)

    def _children(self, name: str) -> dict[str, bool]:
        """Return each name directly inside `name`, and whether it is a folder."""
        if self.fs.type_name != "gcs":
            return {info.base_name: not info.is_file for info in self._entries(name)}
        # Arrow lists only the folders that have a marker object, so read them off the files' paths.
        children = {}
        for info in self._entries(name, recursive=True):
            child, slash, _ = info.path.removeprefix(f"{self.path(name)}/").partition("/")
            children[child] = bool(slash) or not info.is_file
        return children

    def names(self, name: str = "") -> list[str]:
        """Return the files and folders directly inside `name`, without their path."""
        return sorted(self._children(name))

    def folders(self) -> list[str]:
        return sorted(name for name, is_folder in self._children("").items() if is_folder)

    def modified(self, name: str) -> dict[str, datetime]:
        """Return when each file directly inside `name` was written, by the storage's own clock."""
        return {f"{name}/{i.base_name}": i.mtime for i in self._entries(name) if i.is_file}

    def versions(self, name: str) -> list[tuple[str, int, int]]:
        """Return the path, size and time of writing of a file, or of every file below a folder."""
        info = self.retrying(lambda: self.fs.get_file_info(self.path(name)))
        found = [info] if info.is_file else self._entries(name, recursive=True)
        return [(each.path, each.size, each.mtime_ns) for each in found if each.is_file]

    def files(self, name: str, suffix: str = "") -> list[str]:
        """Return the files directly inside `name`, sorted, as paths from this folder."""
        return [
            path
            for path in self.modified(name)
            if path.endswith(suffix) and not PurePosixPath(path).name.startswith(".")
        ]

    def open_file(self, name: str) -> pa.NativeFile:
        """Open a file for random access. Call it inside `retrying`."""
        file = self.fs.open_input_file(self.path(name))
        if file.closed:  # Arrow's only sign that Google did not begin to send it
            raise OSError(errno.EIO, f"{name} was not sent")
        return file

    def read_bytes(self, name: str) -> bytes:
        def read() -> bytes:
            with self.fs.open_input_stream(self.path(name), compression=None) as stream:
                return bytes(stream.read())

        def read_one_version() -> bytes:
            # Arrow asks S3 for the size first, so a file rewritten meanwhile would be cut short.
            while True:
                with self.open_file(name) as file:
                    content = bytes(file.read_at(file.size(), 0))
                    with self.open_file(name) as after:
                        if after.metadata() == file.metadata():
                            return content

        return self.retrying(read_one_version if self.fs.type_name == "s3" else read)

    def read_range(self, name: str, offset: int, size: int) -> bytes:
        """Read `size` bytes, or fewer if the file is too short.

        A negative offset counts from the end.
        """

        def read() -> bytes:
            with self.open_file(name) as file:
                start = offset + file.size() if offset < 0 else offset
                count = min(size, file.size() - start)
                return bytes(file.read_at(count, start)) if start >= 0 and count > 0 else b""

        return self.retrying(read)

    def read_json(self, name: str) -> Any:
        return json.loads(self.read_bytes(name))

    def write_bytes(self, name: str, content: bytes | bytearray | pa.Buffer) -> None:
        def put() -> None:
            with self.fs.open_output_stream(self.path(name), compression=None) as stream:
                stream.write(content)

        def replace() -> None:
            temporary = Path(self.path(f"staging/{uuid.uuid4().hex}.tmp"))
            temporary.parent.mkdir(parents=True, exist_ok=True)
            try:
                with temporary.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                _rename(temporary, Path(self.path(name)))
            finally:
                temporary.unlink(missing_ok=True)

        self.retrying(replace if self.is_local else put)

    def write_json(self, name: str, content: Any) -> None:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
        self.write_bytes(name, f"{text}\n".encode(errors="replace"))

    def copy_from(self, source: "Folder", name: str, target: str) -> None:
        """Copy a file that never changes. On one disk, a hard link saves the space."""
        if source.is_local and self.is_local:
            with suppress(OSError):
                os.makedirs(os.path.dirname(self.path(target)), exist_ok=True)
                os.link(source.path(name), self.path(target))
                return
        self.write_bytes(target, source.read_bytes(name))

    def move(self, source: str, target: str, before: Callable[[], None] = lambda: None) -> None:
        """Move a file. If an attempt's outcome is unknown, trying again is safe."""

        def attempt() -> None:
            before()
            try:
                if self.is_local:
                    _rename(Path(self.path(source)), Path(self.path(target)))
                else:
                    self.fs.move(self.path(source), self.path(target))
            except OSError:
                found = self.fs.get_file_info([self.path(source), self.path(target)])
                if found[0].is_file or not found[1].is_file:
                    raise

        self.retrying(attempt)

    def delete(self, name: str) -> None:
        def attempt() -> None:
            try:
                self.fs.delete_file(self.path(name))
            except FileNotFoundError:
                return

        self.retrying(attempt)


def _rename(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
