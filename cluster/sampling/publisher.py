"""The driver's writes while it samples: off its loop, and only while the claim is held."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from ...jobs.store.storage.folder import Folder, StorageError


class Publisher:
    def __init__(self, folder: Folder, confirm_claim: Callable[[], None]) -> None:
        self._folder, self._confirm_claim = folder, confirm_claim
        self._writes: list[Future[None]] = []
        self.failed = False
        self._slots = threading.Semaphore(16)

    def publish(self, staged: str, target: str) -> None:
        def move() -> None:
            try:
                self._folder.move(staged, target, self._confirm_claim)
            except FileNotFoundError:
                raise StorageError(
                    f"{self._folder}/{staged} vanished before it was published. Leave the run "
                    "folder alone while the run is going, and run the same command again."
                ) from None

        self._start(move, [])

    def after_all(self, action: Callable[[], None]) -> None:
        """Run `action` once every write that was asked for so far is done."""
        self._start(action, list(self._writes))

    def delete(self, names: Sequence[str]) -> None:
        def delete() -> None:
            for name in names:
                self._folder.delete(name)

        self.after_all(delete)

    def _start(self, action: Callable[[], None], earlier: Sequence[Future[None]]) -> None:
        write: Future[None] = Future()

        def run() -> None:
            try:
                for other in earlier:
                    other.result()
                with self._slots:
                    self._confirm_claim()
                    action()
            except BaseException as error:
                self.failed = True
                write.set_exception(error)
            else:
                write.set_result(None)

        self._writes.append(write)
        # Not an executor: its threads would hold up the exit for as long as storage is down.
        threading.Thread(target=run, daemon=True).start()

    def busy(self) -> bool:
        """Whether a write is under way. If one has failed for good, raise its error."""
        ended = {write for write in self._writes if write.done()}
        self._writes = [write for write in self._writes if write not in ended]
        for write in ended:
            write.result()
        return bool(self._writes)
