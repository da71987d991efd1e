"""Self-consistency at scale. Only the names in `__all__` are public.

They are imported on first use, so that `grade` and `vote` do not wait for Arrow or Ray. No module
here may share a name with one of them: importing it would take that name's place.
"""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from .jobs.terminal import StderrHandler

if TYPE_CHECKING:
    from .analysis.compare.api import compare
    from .analysis.simulate.api import simulate
    from .analysis.table.api import table
    from .api import Vote, grade, vote
    from .jobs.errors import InputError, ManyvoteError
    from .jobs.runs.inspection.logits import Logits
    from .jobs.spec import Job
    from .running import run, sweep
    from .runs import Run, open_run
    from .sessions import Session, session
    from .sweeps import Sweep

__version__ = "0.1.0"
__all__ = [
    "InputError", "Job", "Logits", "ManyvoteError", "Run", "Session", "Sweep", "Vote", "compare",
    "grade", "open_run", "run", "session", "simulate", "sweep", "table", "vote",
]  # fmt: skip

_NAMES = {
    "api": ("Vote", "grade", "vote"),
    "analysis.compare.api": ("compare",),
    "jobs.errors": ("InputError", "ManyvoteError"),
    "jobs.runs.inspection.logits": ("Logits",),
    "jobs.spec": ("Job",),
    "running": ("run", "sweep"),
    "runs": ("Run", "open_run"),
    "sessions": ("Session", "session"),
    "analysis.simulate.api": ("simulate",),
    "sweeps": ("Sweep",),
    "analysis.table.api": ("table",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

_log = logging.getLogger(__name__)
_log.addHandler(StderrHandler())
_log.setLevel(logging.INFO)
_log.propagate = False


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'manyvote' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"manyvote.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
