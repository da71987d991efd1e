"""Inside the sandbox: runs each program that it is sent in a fork of itself, within limits.

A request and its reply are each a line of JSON. As process 1 it cannot be signalled or traced by a
program. It exits after any program that leaves a trace, so each starts in a sandbox as good as new.
"""

import atexit
import contextlib
import gc
import hashlib
import importlib
import itertools
import json
import os
import random
import re
import secrets
import select
import signal
import site
import sys
import tempfile
import time
import types
from collections.abc import Callable, Iterator
from stat import S_ISDIR
from typing import IO, Any, NoReturn

from . import calls, failures, harness
from .limits import (
    MOST_BYTES,
    MOST_PROCESSES,
    POLL_SECONDS,
    SCRATCH,
    Watch,
    is_sandboxed,
    read_text,
    set_limits,
    shield,
)

_MOST_TIMEOUTS = 2
_IMPORT_SECONDS = 120

Request = dict[str, Any]
Report = Callable[[object], None]


class _OutOfTime(BaseException):
    pass


def _canonical(value: Any) -> str:
    """Return a text that is the same for equal values, and for those that differ by rounding."""
    if isinstance(value, bool | float):
        return str(int(value)) if value % 1 == 0 else f"{value:.9g}"
    if isinstance(value, dict):
        return f"{{{', '.join(sorted(map(_canonical, value.items())))}:}}"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_canonical, value)))}}}"
    if isinstance(value, list | tuple):
        inside = ", ".join(map(_canonical, value))
        return f"[{inside}]" if isinstance(value, list) else f"({inside})"
    if isinstance(value, Iterator):
        return f"iter({_canonical(list(itertools.islice(value, 10_000)))})"
    return repr(value) if isinstance(value, str) else re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _short(text: str) -> str:
    if len(text) <= 80:
        return text
    return f"{text[:60]}… {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def _call_each(request: Request, scope: dict[str, Any], report: Report) -> None:
    def expire(*_: object) -> NoReturn:
        raise _OutOfTime

    timeouts = 0
    for call in request["calls"]:
        output = None
        try:
            signal.signal(signal.SIGPROF, expire)
            signal.setitimer(signal.ITIMER_PROF, request["call_seconds"])
            try:
                if (value := eval(call, scope)) is not None:
                    output = _short(_canonical(value))
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except BaseException as error:
            timeouts += isinstance(error, _OutOfTime)
        report(output)
        if timeouts == _MOST_TIMEOUTS:
            return


def _execute(request: Request, report: Report) -> int:
    """Run a request, and return the exit status. A program passes only if its tests return."""
    is_script = "stdin" in request
    module = types.ModuleType("__main__" if is_script else "solution")
    sys.modules[module.__name__], scope = module, vars(module)
    random.seed(0)
    run, parts = exec, ("prelude", "code")
    tests = harness.compile_tests(request["tests"]) if "tests" in request else None
    if request.get("leetcode"):
        harness.supply_leetcode_names()
    try:
        for compiled in [compile(request.get(part, ""), f"<{part}>", "exec") for part in parts]:
            run(compiled, scope)
        if tests:
            tests.run(scope)
        if "case" in request:
            calls.check_case(eval(request["function"], scope), *request["case"])
        if "reference" in request:
            function = eval(request["function"], scope)
            calls.compare_with_reference(function, request["reference"], request["call_seconds"])
    except calls.BrokenTestError as error:
        report({"broken": str(error)[:300]})
        return 1
    except BaseException as error:
        is_exit = is_script and isinstance(error, SystemExit)
        if not (is_exit and (request.get("any_status") or not getattr(error, "code", None))):
            report({"error": failures.describe(error, request.get("code", ""), tests)})
            return 1
    if is_script:
        if threads := sys.modules.get("threading"):
            threads._shutdown()
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.__stdout__):
            with contextlib.suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        scope.clear()  # closes, and so flushes, any file that it opened on its output
    elif "calls" in request:
        _call_each(request, scope, report)
    else:
        report("passed")
    return 0


def _input_file() -> IO[bytes]:
    """Return a file for standard input, which may be larger than the scratch folder."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("stdin"), "w+b")
    return tempfile.TemporaryFile(dir=".")


def _become_program(request: Request, pipes: list[int], token: str) -> NoReturn:
    # Bound now, since the program may replace anything in a module.
    write, getpid, dumps, leave = os.write, os.getpid, json.JSONEncoder().encode, os._exit
    status = 1
    try:
        os.setsid()
        own = getpid()
        with _input_file() as given:
            given.write(request.get("stdin", "").encode(errors="replace"))
            given.seek(0)
            for number, source in enumerate([given.fileno(), *pipes]):
                os.dup2(source, number)
        os.closerange(5, 256)
        for name in request.get("imports", ()):
            with contextlib.suppress(Exception):  # the program will meet the error itself
                importlib.import_module(name)
        set_limits(request["memory"], int(request["seconds"] + time.process_time()) + 2)
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def report(value: object) -> None:
            if getpid() == own:
                write(3, f"\n{token}{dumps(value)}\n".encode())

        write(4, str(time.process_time()).encode())
        os.close(4)
        status = _execute(request, report)
    finally:
        leave(status)


def _await_start(pid: int, outlet: int) -> float:
    """Return the CPU seconds that the fork took to start. A fault by then is not the program's."""
    written = os.read(outlet, 99) if select.select([outlet], [], [], _IMPORT_SECONDS)[0] else b""
    os.close(outlet)
    if not written:
        os.kill(pid, signal.SIGKILL)
        sys.exit("it could not start the program")
    return float(written)


def _kills_for_memory() -> list[str]:
    """Return the kernel's count of processes killed for lack of memory, on the whole machine."""
    return re.findall(r"oom_kill (\d+)", read_text("/proc/vmstat"))


def _supervise(request: Request) -> tuple[dict[str, Any], bool]:
    """Run one program. Return the reply, and whether the program started any process."""
    if "tests" in request:  # here, it is done once for many programs and costs them no time
        harness.compile_tests(request["tests"])
    if request.get("leetcode"):
        harness.leetcode_names()
    token = secrets.token_hex(16)
    pipes = [os.pipe() for _ in ("stdout", "stderr", "reports", "start")]
    if not (pid := os.fork()):
        _become_program(request, [inlet for _, inlet in pipes], token)
    for _, inlet in pipes:
        os.close(inlet)
    watch = Watch(pid, request["seconds"] + _await_start(pid, pipes.pop()[0]), request["memory"])
    heard = {outlet: bytearray() for outlet, _ in pipes}
    most_bytes = MOST_BYTES + request.get("expected_bytes", 0)
    still_open, limit, pause = list(heard), None, 0.0001
    while not limit:
        ended, status, usage = os.wait4(pid, os.WNOHANG)
        pause = POLL_SECONDS if still_open[2:] else min(2 * pause, POLL_SECONDS)
        ready = select.select(still_open, [], [], 0 if ended else pause)[0]
        for outlet in ready:
            heard[outlet] += (chunk := os.read(outlet, 1 << 20))
            if not chunk:
                still_open.remove(outlet)
                pause = 0.0001
        limit = "output" if sum(map(len, heard.values())) > most_bytes else watch.exceeded()
        if ended:
            break
    if started := watch.started:
        limit = "processes" if started > MOST_PROCESSES else limit
    with contextlib.suppress(OSError):
        os.kill(-1 if is_sandboxed() else -pid, signal.SIGKILL)
    if not ended:
        os.wait4(pid, 0)
    elif usage.ru_utime + usage.ru_stime + watch.slept > watch.allowed:
        limit = limit or "time"
    if os.waitstatus_to_exitcode(status) == -signal.SIGPROF:  # one call had a limit of its own
        limit = "time"
    for outlet in heard:
        os.close(outlet)
    stdout, _, reports = (content.decode(errors="replace") for content in heard.values())
    return {
        "limit": limit,
        "status": os.waitstatus_to_exitcode(status),
        "stdout": stdout if "stdin" in request else "",
        "reports": [line[len(token) :] for line in reports.split("\n") if line.startswith(token)],
    }, bool(started)


def _tree(path: str, device: int) -> object:
    """Return a folder's names and modes, down to its mounts.

    The top level is not enough, since a Python installed under /tmp brings folders there.
    """
    found = os.lstat(path)
    names = os.listdir(path) if found.st_dev == device and S_ISDIR(found.st_mode) else []
    return found.st_mode, {name: _tree(f"{path}/{name}", device) for name in names}


def _state() -> object:
    """Return everything that one program could leave for the next."""
    places = SCRATCH if is_sandboxed() else (".",)
    shared = ("sysvipc/shm", "sysvipc/msg", "sysvipc/sem", "keys", "self/limits")
    folders = [_tree(place, os.stat(place).st_dev) for place in places]
    return (
        folders,
        [read_text(f"/proc/{name}") for name in shared],
        os.getpriority(os.PRIO_PROCESS, 0),
    )


def main() -> None:
    shield()
    site.setquit()
    # Every fork would otherwise set these up for itself, at several times the cost of the fork.
    exec(compile("import bisect, copy, heapq, math, string", "<warm>", "exec"), {})
    tempfile.TemporaryFile(dir=".").close()
    gc.freeze()
    # Requests and replies get their own descriptors, so that a program's streams start unused.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "w") as replies:
        fresh, kills = _state(), _kills_for_memory()
        print("{}", file=replies, flush=True)
        for line in requests:
            reply, is_used = _supervise(json.loads(line))
            is_killed = reply["status"] == -signal.SIGKILL and not reply["limit"]
            if is_killed and _kills_for_memory() != kills:
                sys.exit("the machine ran out of memory")
            try:
                is_used = is_used or _state() != fresh
            except (OSError, RecursionError):
                is_used = True
            print(json.dumps(reply | {"last": is_used}), file=replies, flush=True)
            if is_used:
                return
