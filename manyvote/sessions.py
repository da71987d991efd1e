"""Ray and the engine, kept up between calls.

A process has at most one open session. It holds nothing before its first call that samples, or
after an interrupt, and starts afresh at the next. If the process dies, Ray ends with it.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import ClassVar, Self

from .cluster.pipeline.compute import Compute, command
from .cluster.ray.connection import ray_is_up
from .jobs.errors import InputError

log = logging.getLogger(__name__)


class Session:
    """Made by `manyvote.session()`. `close()` and `with` are public."""

    _open: ClassVar["Session | None"] = None

    def __init__(self, address: str | None = None) -> None:
        self._address = _address_for(address)
        self._owner = Session._open = Session._open or self
        self._in_block = False
        self._compute: Compute | None = None
        self._had_ray = False
        self._held = ExitStack()
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"Session({'open' if Session._open is self._owner else 'closed'})"

    def __enter__(self) -> Self:
        if Session._open is not self._owner:  # it was closed, and is used again
            self._owner = Session._open = Session._open or self
        self._in_block = True
        return self

    def __exit__(self, *_: object) -> None:
        self._in_block = False
        if self._owner is self:
            self.close()

    def close(self) -> None:
        """Free the engine, and the Ray that the session started.

        Any handle closes the open session, because a notebook cell that ran twice has lost its
        first handle. Inside the first handle's `with` block, the others leave that to the block.
        """
        owner = self._owner
        if Session._open is owner and (owner is self or not owner._in_block):
            Session._open = None
            owner._release()

    def _release(self) -> None:
        with self._lock:
            self._compute = None
            self._held.close()

    @contextmanager
    def _command(self) -> Iterator[None]:
        """Lend the session's Ray and engine to one call at a time."""
        with self._lock:
            if self._had_ray and not ray_is_up():  # the user has called ray.shutdown()
                self._release()
            if self._compute is None:
                self._compute = self._held.enter_context(closing(Compute(self._address)))
                self._held.enter_context(self._compute.dispatcher.holding())
            had_ray = ray_is_up()
            try:
                with command(kept=self._compute):
                    yield
            except (KeyboardInterrupt, SystemExit):
                self._release()
                raise
            finally:
                self._had_ray = ray_is_up()
            if self._had_ray and not had_ray:
                log.info("Ray and the engine stay up until the session closes.")


def session(address: str | None = None) -> Session:
    """Keep Ray and the engine up between calls, until `close()` or the end of a `with` block.

    `address` is a Ray cluster to join. Inside an open session, this is that session.
    """
    return Session(address)


@contextmanager
def computing(address: str | None = None) -> Iterator[None]:
    """Run what is inside on the open session's Ray and engine, or else on its own."""
    address, current = _address_for(address), Session._open
    with current._command() if current else command(address):
        yield


def _address_for(given: str | None) -> str | None:
    """Return the Ray that a call uses. Refuse one that is not the open session's."""
    if not (current := Session._open):
        return given
    if given and given != current._address:
        raise InputError(
            f"The open session does not use the Ray at {given}. Close it, and give that address "
            "to manyvote.session()."
        )
    return current._address
