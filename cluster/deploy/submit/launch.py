"""A submitted job's entry point, run as a script by whichever `python3` the cluster's PATH has.

The dependencies belong to the Python that runs Ray, which may be another. So this script uses only
the standard library, and hands over to Ray's Python.
"""

import os
import shlex
import sys
from pathlib import Path

_OPTION = "--python_worker_command="


def rays_python() -> str:
    """Find the Python that Ray's workers use, on the command line of the raylet above this job."""
    process = os.getppid()
    try:
        while process > 0:
            for argument in os.fsdecode(Path(f"/proc/{process}/cmdline").read_bytes()).split("\0"):
                if argument.startswith(_OPTION):
                    python = shlex.split(argument[len(_OPTION) :])[0]
                    return python if os.path.isfile(python) else sys.executable
            process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
    except (OSError, ValueError):
        pass
    return sys.executable


if __name__ == "__main__":
    python = rays_python()
    os.execv(python, [python, "-m", "manyvote", *sys.argv[1:]])
