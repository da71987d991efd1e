"""Runs one program after another in a sandbox, through `inside/supervisor.py`."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self

from ..errors import InputError, ManyvoteError
from ..spec.sections.answers import AnswersSpec
from .launch import LIBRARIES, last_line, launch

_LIBRARY = rf"(?:{'|'.join(LIBRARIES)})\b(?:\.(?!_)\w+)*"


class Ran(NamedTuple):
    limit: str | None
    """The limit that ended the program: `time`, `memory`, `processes` or `output`."""
    status: int
    stdout: str
    reports: list[Any]


class Sandbox:
    """A sandbox that starts when it is needed, and again after any program that left a trace.

    Use it from one thread, because bubblewrap dies with the thread that started it.
    """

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
        texts = [request.get(part) for part in ("prelude", "code", "tests")]
        texts.append(request.get("reference", {}).get("solution"))
        request["imports"] = _imports("\n".join(filter(None, texts)))
        cause = ""
        for _ in range(2):
            process = self._process = self._process or launch("supervisor", self._spec, self._held)
            assert process.stdin and process.stdout and process.stderr
            with suppress(BrokenPipeError):
                print(json.dumps(limits | request), file=process.stdin, flush=True)
            line = process.stdout.readline()
            reply = json.loads(line) if line.endswith("\n") else {}
            if not reply:
                process.kill()
                cause = last_line(process.stderr.read()) or "it was killed"
            if reply.pop("last", True):
                self.__exit__()
            if reply:
                return Ran(**reply | {"reports": list(_decoded(reply["reports"]))})
        raise SandboxLostError(f"The sandbox ended twice under this program ({cause}).")


class SandboxLostError(ManyvoteError):
    pass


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


def _decoded(lines: list[str]) -> Iterator[Any]:
    for line in lines:
        with suppress(ValueError):  # the program was ended in the middle of it
            yield json.loads(line)


def check_sandbox(spec: AnswersSpec) -> None:
    with Sandbox(spec) as sandbox:
        if (ran := sandbox.run(tests="pass", seconds=10)).reports != ["passed"]:
            raise InputError(
                f"Even an empty program fails in the sandbox ({ran.limit or ran.reports}). "
                "Raise answers.memory_limit."
            )
