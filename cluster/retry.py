"""Run as a module, this calls `manyvote` with its own arguments, and again after exit status 1.

KubeRay and Slurm can only retry after every failure, which would rent GPUs again for a bad job.
Users' RayJobs and Slurm scripts name this module, so its path is public.
"""

import subprocess
import sys
import time

from ..jobs.errors import ManyvoteError

RETRIES = 3


def run_with_retries(command: list[str], pause: float = 10) -> int:
    """Run the command, and retry it after exit status 1. Return its status as a shell would."""
    for attempt in range(RETRIES + 1):
        if attempt:
            print(f"Resuming: retry {attempt} of {RETRIES}.", file=sys.stderr, flush=True)
            time.sleep(pause * attempt)
        status = subprocess.run(command, check=False).returncode
        if status != ManyvoteError.exit_status:
            break
    return status if status >= 0 else 128 - status


def main() -> None:
    sys.exit(run_with_retries([sys.executable, "-m", "manyvote", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
