"""A worker's Python interpreters: one for each sample that calls the tool, within one budget.

An interpreter's state is the calls that it has run, so it can be ended at any time and rebuilt by
running them again. That one rule serves a resumed sample, a call that broke a limit, and a pool
that is short of memory. So no result depends on what other samples do.
"""

import asyncio
import json
import socket
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple

from ..errors import InputError
from ..spec import Job
from ..spec.sections.answers import AnswersSpec
from .launch import launch, refusal

BUDGET_BYTES = 4 << 30
"""For all the interpreters of a worker. One call alone may take `answers.memory_limit`."""
MOST_INTERPRETERS = 512
_STARTING_BYTES = 8 << 20
_ROOMY = 0.75
"""The share of the budget that new calls may fill. Running calls may grow into the rest."""
_WARM = (
    *("numpy.random", "scipy.integrate", "scipy.optimize", "scipy.special", "sympy"),
    # SymPy imports these only as it first adds, solves, simplifies and integrates.
    *("sympy.tensor.tensor", "sympy.physics.units", "sympy.sets.setexpr", "sympy.integrals.risch"),
)
_REBUILD_SLACK = 3  # a call that once kept its time limit must not fail it on a slower machine
_LONGEST_LINE = 1 << 20


class Result(NamedTuple):
    output: str
    limit: str | None = None
    """What ended the call: `time`, `memory`, `processes`, `output` or `crash`. It is undone."""


class _EvictedError(Exception):
    pass


class _LostError(Exception):
    """Its watcher has ended without a reply."""


class Interpreter:
    """One sample's interpreter. It has a process from its first call, while the pool has room."""

    def __init__(
        self, pool: "InterpreterPool", spec: AnswersSpec, seed: int, history: Iterable[str] = ()
    ) -> None:
        """`history` is the code of the calls that it has completed elsewhere."""
        self.footprint = 0
        self._pool, self._spec, self._seed, self._history = pool, spec, seed, list(history)
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def run(self, code: str) -> Result:
        was_lost = False
        while True:
            await self._pool.admit(self)
            try:
                await self._rebuild()
                result = await self._ask(code, self._spec.time_limit)
            except _EvictedError:
                continue
            except _LostError:  # the first time, it may have been the machine's fault
                self.close()
                if was_lost:
                    return Result("", "crash")
                was_lost = True
                continue
            finally:
                self._pool.rest(self)
            if not result.limit:
                self._history.append(code)
            return result

    def close(self) -> None:
        """End its processes. A later call starts them again."""
        if self._streams:
            self._streams[1].close()
        self._streams, self.footprint = None, 0
        self._pool.forget(self)

    async def _rebuild(self) -> None:
        while not self._streams:
            settings = {"seed": self._seed, "memory": self._spec.memory_limit << 20}
            channel = await self._pool.fork(settings)
            self._streams = await asyncio.open_unix_connection(sock=channel, limit=_LONGEST_LINE)
            for place, code in enumerate(self._history):
                if (await self._ask(code, _REBUILD_SLACK * self._spec.time_limit)).limit:
                    del self._history[place]
                    break

    async def _ask(self, code: str, seconds: float) -> Result:
        if not (streams := self._streams) or not self._pool.holds(self):
            self.close()
            raise _EvictedError
        reader, writer = streams
        writer.write(json.dumps({"code": code, "seconds": seconds}).encode() + b"\n")
        while True:
            try:
                line = await reader.readline()
            except ConnectionError:
                line = b""
            if self._streams is not streams:
                raise _EvictedError
            if not line.endswith(b"\n"):
                raise _LostError
            reply = json.loads(line)
            if "fault" in reply:
                raise refusal(f"bwrap: {reply['fault']}")
            if reply.get("limit"):
                self._streams = None
                writer.close()
            self.footprint = reply.get("memory", 0)
            if "output" in reply:
                return Result(reply["output"], reply["limit"])
            self._pool.trim()


class InterpreterPool:
    """Keeps a worker's interpreters within a memory budget. Use it from one event loop."""

    def __init__(
        self, spec: AnswersSpec, budget: int = BUDGET_BYTES, imports: Sequence[str] = _WARM
    ) -> None:
        """`spec` sets the sandbox and its packages. Each interpreter has limits of its own."""
        self._spec, self._budget, self._imports = spec, budget, imports
        self._held = ExitStack()
        self._thread = ThreadPoolExecutor(1, "sandbox")  # bubblewrap ends with the thread it is on
        self._requests: socket.socket | None = None
        self._idle: dict[Interpreter, None] = {}
        self._busy: dict[Interpreter, None] = {}
        """Both are ordered by when each interpreter became idle or busy."""
        self._has_changed = asyncio.Event()

    @property
    def footprint(self) -> int:
        return sum(each.footprint for each in (*self._idle, *self._busy))

    async def warm_up(self) -> None:
        """Start the sandbox and import the libraries. What cannot work is an `InputError`."""
        interpreter = Interpreter(self, self._spec, 0)
        try:
            if limit := (await interpreter.run("pass")).limit:
                raise InputError(
                    f"Even an empty call fails in the sandbox ({limit}). "
                    "Raise answers.memory_limit."
                )
        finally:
            interpreter.close()

    async def admit(self, interpreter: Interpreter) -> None:
        """Wait until there is room for a call."""
        while not self._has_room(interpreter):
            self._has_changed.clear()
            await self._has_changed.wait()
        self._idle.pop(interpreter, None)
        self._busy[interpreter] = None
        interpreter.footprint = max(interpreter.footprint, _STARTING_BYTES)
        self.trim()

    def _has_room(self, interpreter: Interpreter) -> bool:
        wanted = interpreter.footprint + sum(each.footprint for each in self._busy)
        fits = wanted <= _ROOMY * self._budget and len(self._busy) < MOST_INTERPRETERS
        return fits or not self._busy

    def holds(self, interpreter: Interpreter) -> bool:
        return interpreter in self._busy

    def rest(self, interpreter: Interpreter) -> None:
        if self.holds(interpreter):
            self.forget(interpreter)
            self._idle[interpreter] = None
            self.trim()

    def forget(self, interpreter: Interpreter) -> None:
        self._idle.pop(interpreter, None)
        self._busy.pop(interpreter, None)
        self._has_changed.set()

    def trim(self) -> None:
        """End interpreters until the rest fit: those idle for longest, then the newest calls."""
        while self._idle and self._is_over():
            next(iter(self._idle)).close()
        while len(self._busy) > 1 and self._is_over():
            evicted = next(reversed(self._busy))
            footprint = evicted.footprint
            evicted.close()
            evicted.footprint = footprint  # so that it waits until there is room for as much

    def _is_over(self) -> bool:
        count = len(self._idle) + len(self._busy)
        return count > MOST_INTERPRETERS or self.footprint > self._budget

    async def fork(self, settings: dict[str, Any]) -> socket.socket:
        """Return the socket of a new interpreter."""
        return await asyncio.wrap_future(self._thread.submit(self._fork, settings))

    def _fork(self, settings: dict[str, Any]) -> socket.socket:
        message = json.dumps(settings | {"imports": self._imports}).encode()
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._requests or self._start(), [message], [theirs.fileno()])
            except ConnectionError:  # it was killed
                socket.send_fds(self._start(), [message], [theirs.fileno()])
        return ours

    def _start(self) -> socket.socket:
        self._held.close()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._held.enter_context(ours)
            launch("nursery", self._spec, self._held, theirs)
        self._requests = ours
        return ours

    def close(self) -> None:
        for interpreter in (*self._idle, *self._busy):
            interpreter.close()
        self._thread.submit(self._held.close).result()
        self._thread.shutdown()


def check_tools(job: Job) -> None:
    """Refuse a job whose tool could not run on this machine."""
    if not job.sampling.tools:
        return

    async def check() -> None:
        pool = InterpreterPool(job.answers, imports=())
        try:
            await pool.warm_up()
        finally:
            pool.close()

    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a loop already
        thread.submit(asyncio.run, check()).result()
