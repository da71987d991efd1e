"""Starts a module of `inside/` under bubblewrap.

A program there has no network, no environment and none of the user's files. It can read the
system's libraries and Python's, and write to a scratch folder in memory.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from ..errors import InputError
from ..spec.sections.answers import AnswersSpec
from .inside.limits import SCRATCH_BYTES

_INSIDE = Path(__file__).with_name("inside")
LIBRARIES = ("numpy", "scipy", "sympy", "mpmath")
"""What a program may import by default, beside the standard library."""
_SYSTEM = ("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/bin", "/lib", "/lib64")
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


def launch(
    module: str, spec: AnswersSpec, held: ExitStack, requests: socket.socket | None = None
) -> "subprocess.Popen[str]":
    """Run the module's `main`, and return once it has printed its first line.

    Closing `held` ends it. So does the end of the calling thread, since bubblewrap dies with that.
    With `requests` for its standard input, it may make sandboxes of its own.
    """
    python, packages = os.path.realpath(sys.executable), _packages()
    home = "/sandbox" if spec.sandbox else str(_INSIDE.parent)
    script = (
        f"import sys; sys.path.append({home!r}); from inside.{module} import main; "
        f"sys.path[-1:] = {packages!r}; main()"
    )
    command = [python, "-SPB", "-Wignore", "-c", script]
    if spec.sandbox:
        if spec.packages == "numpy":
            names = [*LIBRARIES, *(f"{name}.libs" for name in LIBRARIES)]
            packages = [f"{path}/{name}" for path in packages for name in names]
        command = [*_bubblewrap(python, packages, nests=requests is not None), *command]
    folders = _library_folders()
    scratch = None if spec.sandbox else tempfile.TemporaryDirectory(prefix="manyvote-")
    process = subprocess.Popen(
        command,
        stdin=requests.fileno() if requests else subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=_ENVIRONMENT | ({"LD_LIBRARY_PATH": ":".join(folders)} if folders else {}),
        cwd=held.enter_context(scratch) if scratch else "/",
        start_new_session=True,  # Ctrl-C must not look like a program's crash
    )
    held.enter_context(process)
    held.callback(process.kill)
    assert process.stdout and process.stderr
    if not process.stdout.readline():
        cause = last_line(process.stderr.read())
        held.close()
        raise refusal(cause)
    return process


def refusal(cause: str) -> InputError:
    return InputError(f"The sandbox for code cannot start ({cause}). {_remedy(cause)}")


def last_line(text: str) -> str:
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
            "run `manyvote vote` on them where there is no GPU. For sampling.tools, sample a "
            f"server from such a machine. See docs/code.md. {_WITHOUT}"
        )
    if re.search("namespace|[ug]id map|setgroups|loopback|permi", cause, re.I):
        return (
            "bubblewrap needs user namespaces, which many containers and Ubuntu 24.04 forbid: see "
            f"docs/code.md. {_WITHOUT}"
        )
    return f"docs/code.md says what bubblewrap needs. {_WITHOUT}"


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


def _packages() -> list[str]:
    return [
        p for p in sys.path if p.endswith(("site-packages", "dist-packages")) and os.path.isdir(p)
    ]


def _bubblewrap(python: str, packages: list[str], nests: bool) -> list[str]:
    if not (program := shutil.which("bwrap")):
        raise InputError(
            "Code runs only in a sandbox, and bubblewrap is not installed. On Linux, run `apt "
            f"install bubblewrap` or `conda install -c conda-forge bubblewrap`. {_WITHOUT}"
        )
    libraries = (os.path.join(sys.base_prefix, name) for name in ("lib", sys.platlibdir))
    system = [*_SYSTEM, "/etc/ld.so.cache", *_shared_libraries()]
    readable = dict.fromkeys([*system, *libraries, python, *packages])
    # Before 0.8, bubblewrap lacks --disable-userns and --size. Files still count as memory.
    is_recent = _knows(program, "--disable-userns")
    size = ["--size", str(SCRATCH_BYTES)] if is_recent else []
    # The kernel mounts a new /proc only beside one that is whole, and bubblewrap's own is not.
    nesting = ("--cap-add", "CAP_SYS_ADMIN", "--ro-bind", "/proc", "/proc")
    return [
        *(program, "--unshare-all", "--unshare-user", *(["--disable-userns"] if is_recent else [])),
        *("--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"),
        *("--uid", "65534", "--gid", "65534", "--hostname", "sandbox"),
        *(nesting if nests else ("--proc", "/proc")),
        *("--dev", "/dev", *size, "--tmpfs", "/dev/shm", *size, "--tmpfs", "/tmp"),
        *(word for path in readable for word in ("--ro-bind-try", path, path)),
        *("--ro-bind", str(_INSIDE), "/sandbox/inside", "--chdir", "/tmp"),
        *(word for path in ("/proc", "/dev", "/") for word in ("--remount-ro", path)),
        "--",
    ]


@cache
def _knows(program: str, flag: str) -> bool:
    return flag in subprocess.run([program, "--help"], capture_output=True, text=True).stdout
