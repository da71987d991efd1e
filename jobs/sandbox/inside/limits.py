"""The limits on a program, and how the sandbox's first process watches them."""

import contextlib
import ctypes
import os
import resource
import signal
import time

MOST_PROCESSES = 32
MOST_BYTES = 16 << 20
"""The limit on a program's output, and on any one file."""
POLL_SECONDS = 0.02
SCRATCH = ("/tmp", "/dev/shm")
SCRATCH_BYTES = 64 << 20
PR_SET_DUMPABLE = 4
_STACK_BYTES = 64 << 20


def is_sandboxed() -> bool:
    """Whether this is the first process of a sandbox."""
    return os.getpid() == 1


def shield() -> None:
    """Keep programs from tracing or interrupting this process."""
    if is_sandboxed():
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def set_limits(memory: int, cpu_seconds: int) -> None:
    """Have the kernel limit this process, and each that it starts."""
    limits = {
        resource.RLIMIT_AS: memory,
        resource.RLIMIT_STACK: _STACK_BYTES,
        resource.RLIMIT_CPU: cpu_seconds,
        resource.RLIMIT_FSIZE: MOST_BYTES,
        resource.RLIMIT_NOFILE: 64,
        resource.RLIMIT_CORE: 0,
    }
    for name, limit in limits.items():
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(name, (limit, limit))


def read_text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _stat(path: str) -> list[str]:
    return read_text(f"{path}/stat").rpartition(") ")[2].split()


def last_pid() -> int:
    return int(read_text("/proc/loadavg").split()[-1]) if is_sandboxed() else 0


def shared_bytes() -> int:
    """Return the size of the scratch files and of shared memory, which belong to no process."""
    files = sum((s.f_blocks - s.f_bfree) * s.f_frsize for s in map(os.statvfs, SCRATCH))
    segments = read_text("/proc/sysvipc/shm").splitlines()[1:]
    return files + sum(int(line.split()[3]) for line in segments)


def usage() -> tuple[float, int, set[str]]:
    """Return the program's CPU seconds, its bytes of memory and files, and its threads' states."""
    if not is_sandboxed():
        return 0.0, 0, {"D"}
    ticks = pages = 0
    states: set[str] = set()
    for pid in (name for name in os.listdir("/proc") if name.isdigit() and name != "1"):
        with contextlib.suppress(OSError, IndexError):
            stat = _stat(f"/proc/{pid}")
            ticks, pages = ticks + sum(map(int, stat[11:15])), pages + int(stat[21])
            states |= {_stat(f"/proc/{pid}/task/{t}")[0] for t in os.listdir(f"/proc/{pid}/task")}
    return ticks / os.sysconf("SC_CLK_TCK"), pages * resource.getpagesize() + shared_bytes(), states


class Watch:
    """Checks a program against its limits.

    Time counts while the program computes or sleeps, and not while it waits for a busy CPU.
    """

    def __init__(self, pid: int, seconds: float, memory: int) -> None:
        self._pid, self._memory, self._looked = pid, memory, time.monotonic()
        self.slept, self.allowed, self.used_bytes = 0.0, seconds, 0

    @property
    def started(self) -> int:
        """How many processes and threads were started. Counting ids includes those that ended."""
        return last_pid() - self._pid if is_sandboxed() else 0

    def exceeded(self) -> str | None:
        if (elapsed := time.monotonic() - self._looked) < POLL_SECONDS:
            return None
        self._looked += elapsed
        if self.started > MOST_PROCESSES:
            return "processes"
        cpu, self.used_bytes, states = usage()
        if "R" not in states:  # waiting for a disk may be the machine's fault
            self.slept += min(elapsed, 0.25) * (0.2 if "D" in states else 1)
        if self.used_bytes > self._memory:
            return "memory"
        return "time" if cpu + self.slept > self.allowed else None
