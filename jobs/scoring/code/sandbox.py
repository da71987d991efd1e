"""A bubblewrap sandbox around `supervisor.py`.

A program in it has no network, no environment and none of the user's files. It can read the
system's libraries and Python's, and write to a scratch folder in memory.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from ...errors import InputError, ManyvoteError
from ...spec.sections.answers import AnswersSpec

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
LIBRARIES = ("numpy", "scipy", "sympy", "mpmath")
"""What a program may import by default, beside the standard library."""
_LIBRARY = rf"(?:{'|'.join(LIBRARIES)})\b(?:\.(?!_)\w+)*"
_SYSTEM = ("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/bin", "/lib", "/lib64")
_SCRATCH_BYTES = 64 << 20
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONINTMAXSTRDIGITS": "0",
    # Each thread and arena would take address space, which is what the memory limit counts.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
}
_WITHOUT = "To run model-written code with your own rights instead, add answers.sandbox=false."


class Ran(NamedTuple):
    limit: str | None
    """The one that it was ended for: `time`, `memory`, `processes` or `output`."""
    status: int
    stdout: str
    reports: list[Any]


class Sandbox:
    """Starts as it is needed, and again after any program that has left a trace. Use it from one
    thread: bubblewrap dies with the one that started it."""

    def __init__(self, spec: AnswersSpec) -> None:
        self._spec, self._held = spec, ExitStack()
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._held.close()

    def run(self, **request: Any) -> Ran:
        limits = {"seconds": self._spec.time_limit, "memory": self._spec.memory_limit << 20}
        texts = (request.get(part) for part in ("prelude", "code", "tests"))
        request["imports"] = _imports("\n".join(filter(None, texts)))
        cause = ""
        for _ in range(2):
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout and process.stderr
            with suppress(BrokenPipeError):
                print(json.dumps(limits | request), file=process.stdin, flush=True)
            line = process.stdout.readline()
            reply = json.loads(line) if line.endswith("\n") else {}
            if not reply:
                process.kill()
                cause = _last_line(process.stderr.read()) or "it was killed"
            if reply.pop("last", True):
                self.__exit__()
            if reply:
                return Ran(**reply | {"reports": list(_decoded(reply["reports"]))})
        raise SandboxLostError(f"The sandbox ended twice under this program ({cause}).")

    def _start(self) -> "subprocess.Popen[str]":
        python, packages = os.path.realpath(sys.executable), _packages()
        script = "/sandbox/supervisor.py" if self._spec.sandbox else str(_SUPERVISOR)
        command = [python, "-SPB", "-Wignore", script, *packages]
        if self._spec.sandbox:
            if self._spec.packages == "numpy":
                names = [*LIBRARIES, *(f"{name}.libs" for name in LIBRARIES)]
                packages = [f"{path}/{name}" for path in packages for name in names]
            command = [*_bubblewrap(python, packages), *command]
        folders = _library_folders()
        scratch = None if self._spec.sandbox else tempfile.TemporaryDirectory(prefix="manyvote-")
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=_ENVIRONMENT | ({"LD_LIBRARY_PATH": ":".join(folders)} if folders else {}),
            cwd=self._held.enter_context(scratch) if scratch else "/",
            start_new_session=True,  # Ctrl-C must not look like a program's crash
        )
        self._held.enter_context(process)
        self._held.callback(process.kill)
        assert process.stdout and process.stderr
        if not process.stdout.readline():
            cause = _last_line(process.stderr.read())
            self.__exit__()
            raise InputError(f"The sandbox for code cannot start ({cause}). {_remedy(cause)}")
        return process


class SandboxLostError(ManyvoteError):
    pass


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _remedy(cause: str) -> str:
    """Choose advice from bubblewrap's message, since it exits with status 1 for every fault."""
    if not cause.startswith("bwrap:") or "execvp" in cause:
        return (
            f"{sys.executable} does not run with only its own libraries, the system's and those in "
            "LD_LIBRARY_PATH. Add the folder of any that it lacks there, or use another Python."
        )
    if re.search(r"\bproc\b", cause) and "mount" in cause:
        return (
            "bubblewrap cannot mount a /proc while a part of this one is covered, as it is in most "
            "containers, and in any that NVIDIA's runtime gives a GPU. Draw the samples here, and "
            f"run `manyvote vote` on them where there is no GPU: see docs/code.md. {_WITHOUT}"
        )
    if re.search("namespace|[ug]id map|setgroups|loopback|permi", cause, re.I):
        return (
            "bubblewrap needs user namespaces, which many containers and Ubuntu 24.04 forbid: see "
            f"docs/code.md. {_WITHOUT}"
        )
    return f"docs/code.md says what bubblewrap needs. {_WITHOUT}"


def _imports(source: str) -> list[str]:
    """Return the modules of `LIBRARIES` that it seems to use. They load before its time starts."""
    packages = re.findall(rf"\b(?:import|from) (?:[\w., ]*, ?)?({_LIBRARY})", source)
    if not packages:
        return []
    names = re.findall(rf"\b{_LIBRARY}", source)
    for package, listed in re.findall(rf"\bfrom ({_LIBRARY}) import \(?([\w, ]+)", source):
        names += [f"{package}.{name}" for name in re.findall(r"\b[a-z]\w*", listed)]
    for package, alias in re.findall(rf"\b({_LIBRARY}) as (\w+)", source):
        names += [f"{package}.{name}" for name in re.findall(rf"\b{alias}\.([a-z]\w*)\.", source)]
    return list(dict.fromkeys([*packages, *names]))[:100]


def _library_folders() -> list[str]:
    """Return the folders of `LD_LIBRARY_PATH`, which a Python from an environment module needs."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [folder for folder in folders if os.path.isabs(folder) and os.path.isdir(folder)]


def _shared_libraries() -> Iterator[str]:
    """Return what to show of a folder. One that is not named `lib` may hold the user's files."""
    for folder in map(Path, _library_folders()):
        if re.fullmatch(r"lib(32|64)?", folder.name):
            yield str(folder)
        elif not any(map(folder.is_relative_to, _SYSTEM)):
            yield from map(str, sorted(folder.glob("*.so*")))


def _decoded(lines: list[str]) -> Iterator[Any]:
    for line in lines:
        with suppress(ValueError):  # the program was ended in the middle of it
            yield json.loads(line)


def _packages() -> list[str]:
    return [
        p for p in sys.path if p.endswith(("site-packages", "dist-packages")) and os.path.isdir(p)
    ]


def _bubblewrap(python: str, packages: list[str]) -> list[str]:
    if not (program := shutil.which("bwrap")):
        raise InputError(
            "Code runs only in a sandbox, and bubblewrap is not installed. On Linux, run `apt "
            f"install bubblewrap` or `conda install -c conda-forge bubblewrap`. {_WITHOUT}"
        )
    libraries = (os.path.join(sys.base_prefix, name) for name in ("lib", sys.platlibdir))
    system = [*_SYSTEM, "/etc/ld.so.cache", *_shared_libraries()]
    readable = dict.fromkeys([*system, *libraries, python, *packages])
    # Before 0.8 it has neither. The supervisor counts files as memory all the same.
    is_recent = _knows(program, "--disable-userns")
    size = ["--size", str(_SCRATCH_BYTES)] if is_recent else []
    return [
        *(program, "--unshare-all", "--unshare-user", *(["--disable-userns"] if is_recent else [])),
        *("--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"),
        *("--uid", "65534", "--gid", "65534", "--hostname", "sandbox"),
        *(
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            *size,
            "--tmpfs",
            "/dev/shm",
            *size,
            "--tmpfs",
            "/tmp",
        ),
        *(word for path in readable for word in ("--ro-bind-try", path, path)),
        *("--ro-bind", str(_SUPERVISOR.parent), "/sandbox", "--chdir", "/tmp"),
        *(word for path in ("/proc", "/dev", "/") for word in ("--remount-ro", path)),
        "--",
    ]


@cache
def _knows(program: str, flag: str) -> bool:
    return flag in subprocess.run([program, "--help"], capture_output=True, text=True).stdout


def check_sandbox(spec: AnswersSpec) -> None:
    with Sandbox(spec) as sandbox:
        if (ran := sandbox.run(tests="pass", seconds=10)).reports != ["passed"]:
            raise InputError(
                f"Even an empty program fails in the sandbox ({ran.limit or ran.reports}). "
                "Raise answers.memory_limit."
            )
