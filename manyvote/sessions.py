"""Ray and the engine, kept up between calls.

A process has at most one open session. It holds nothing before its first call that samples, or
after an interrupt, and starts afresh at the next. If the process dies, Ray ends with it.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, ClassVar, Self

from .cluster.ray.connection import ray_is_up
from .jobs.errors import InputError
from .jobs.terminal import say

if TYPE_CHECKING:
    from .cluster.ray.pool import Pool


class Session:
    """Made by `manyvote.session()`. `close()` and `with` are public."""

    _open: ClassVar["Session | None"] = None

    def __init__(self, address: str | None = None) -> None:
        self._address = address_for(address)
        self._owner = Session._open = Session._open or self
        self._in_block = False
        self._pool: Pool | None = None
        self._held = ExitStack()
        self._turn = threading.RLock()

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

        A notebook cell that ran twice has lost its first session, so any of them closes it. Inside
        another's `with` block, that is left to the block.
        """
        owner = self._owner
        if Session._open is owner and (owner is self or not owner._in_block):
            Session._open = None
            owner._release()

    def _release(self) -> None:
        with self._turn:
            self._pool = None
            self._held.close()

    @contextmanager
    def _lend(self) -> Iterator["Pool"]:
        from .cluster.ray.pool import warm_pool

        with self._turn:
            try:
                if self._pool and not ray_is_up():  # the user has called ray.shutdown()
                    self._release()
                if self._pool is None:
                    if not ray_is_up():
                        say("Starting Ray, which stays up until the session closes.")
                    self._pool = self._held.enter_context(warm_pool(self._address))
                    atexit.register(self._release)  # after Ray's own hook, so as to run before it
                    self._held.callback(atexit.unregister, self._release)
                yield self._pool
            except (KeyboardInterrupt, SystemExit):
                self._release()
                raise


def session(address: str | None = None) -> Session:
    """Keep Ray and the engine up between calls, until `close()` or the end of a `with` block.

    `address` is a Ray cluster to join. Inside an open session, this is that session.
    """
    return Session(address)


def address_for(given: str | None) -> str | None:
    """The Ray that a call uses."""
    if not (current := Session._open):
        return given
    if given and given != current._address:
        raise InputError(
            f"The open session does not use the Ray at {given}. Close it, and give that address "
            "to manyvote.session()."
        )
    return current._address


@contextmanager
def session_pool(starts: bool = True) -> Iterator["Pool | None"]:
    """The open session's workers, for one call at a time. Unless it `starts` them, only if up."""
    with ExitStack() as stack:
        current = Session._open
        yield (
            stack.enter_context(current._lend()) if current and (starts or current._pool) else None
        )
