"""Inside the sandbox: one sample's interpreter, and the process that watches it.

A call and its result are each a line of JSON. The watcher is process 1, so the code cannot signal
or trace it, and everything that the code started ends with it. Between calls, those are paused.
"""

import contextlib
import json
import os
import re
import select
import signal
import socket
from collections.abc import Iterator

from .cells import run_cells
from .limits import (
    MOST_BYTES,
    POLL_SECONDS,
    Watch,
    is_sandboxed,
    last_pid,
    read_text,
    shared_bytes,
    usage,
)

MOST_CHARACTERS = 4000
"""The most that is kept of a call's output. The middle of a longer output is left out."""
_REPORTED_GROWTH = 8 << 20
_IDLE_SECONDS = 1


class _Output:
    """The start and the end of what a call prints."""

    _KEPT_BYTES = 4 * MOST_CHARACTERS

    def __init__(self) -> None:
        self.size, self._kept = 0, bytearray()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._kept += chunk
        del self._kept[self._KEPT_BYTES : -self._KEPT_BYTES]

    def text(self) -> str:
        text, half = self._kept.decode(errors="replace"), MOST_CHARACTERS // 2
        if len(text) <= MOST_CHARACTERS:
            return text
        return f"{text[:half]}\n[The output is cut here. It has {self.size} bytes.]\n{text[-half:]}"


class Session:
    def __init__(self, channel: socket.socket, seed: int, memory: int) -> None:
        """Start the interpreter. It may use `memory` bytes beyond the libraries that it shares."""
        self._channel = channel
        (cells, self._cells), (self._printed, printed), (self._done, done) = (
            os.pipe() for _ in range(3)
        )
        self._pid = os.fork()
        if not self._pid:
            run_cells(cells, printed, done, seed, memory)
        for descriptor in (cells, printed, done):
            os.close(descriptor)
        resident = re.search(r"VmRSS:\s*(\d+)", read_text("/proc/self/status"))
        self._memory = memory + (int(resident[1]) << 10 if resident else 0)

    def serve(self) -> None:
        try:
            for line in self._calls():
                call = json.loads(line)
                output, limit = self._run(call["code"], call["seconds"])
                self._signal(signal.SIGSTOP)
                self._send(output=output.text(), limit=limit, memory=_footprint())
                if limit:
                    return
        finally:
            self._signal(signal.SIGKILL)

    def _calls(self) -> Iterator[bytes]:
        with self._channel.makefile("rb") as lines:
            while True:
                if not select.select([self._channel], [], [], _IDLE_SECONDS)[0]:
                    self._signal(signal.SIGSTOP)  # a timer can wake a stopped process
                elif line := lines.readline():
                    yield line
                else:
                    return

    def _run(self, code: str, seconds: float) -> tuple[_Output, str | None]:
        """Return a call's output, and the limit that ended it: one of the watch's, or `crash`."""
        output, (cpu, reported, _) = _Output(), usage()
        watch = Watch(last_pid(), cpu + seconds, self._memory)
        self._signal(signal.SIGCONT)
        unsent = json.dumps(code).encode() + b"\n"
        outlets = [self._printed, self._done, self._channel.fileno()]
        while not (limit := "output" if output.size > MOST_BYTES else watch.exceeded()):
            inlets = [self._cells] if unsent else []
            ready, has_room, _ = select.select(outlets, inlets, [], POLL_SECONDS)
            if has_room:
                with contextlib.suppress(BrokenPipeError):
                    os.write(self._cells, unsent[: select.PIPE_BUF])
                unsent = unsent[select.PIPE_BUF :]
            if self._channel.fileno() in ready:  # nobody waits for the result any more
                return output, "time"
            if self._printed in ready:
                output.add(chunk := os.read(self._printed, 1 << 20))
                if not chunk:
                    outlets.remove(self._printed)
            elif self._done in ready:
                return output, None if os.read(self._done, 1 << 20) else "crash"
            if watch.used_bytes > reported + _REPORTED_GROWTH:
                reported = watch.used_bytes
                self._send(memory=_footprint())
        return output, limit

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(-1 if is_sandboxed() else -self._pid, number)

    def _send(self, **message: object) -> None:
        self._channel.sendall(json.dumps(message).encode() + b"\n")


def _footprint() -> int:
    """Return the bytes that ending this session would free, the watcher's included."""
    if not is_sandboxed():
        return 0
    kilobytes = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        # A process can hide the first file, and is then taken to share nothing.
        text = read_text(f"/proc/{pid}/smaps_rollup") or read_text(f"/proc/{pid}/status")
        kilobytes += sum(map(int, re.findall(r"^(?:Pss|VmRSS):\s*(\d+)", text, re.M)))
    return (kilobytes << 10) + shared_bytes()
