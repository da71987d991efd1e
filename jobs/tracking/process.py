"""The process that talks to a tracker, and how it is run.

A tracker's library is imported only there, so it cannot touch the caller's own run, print, ask for
a login or hang the driver. The process ends with the driver, even after `kill -9`.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

from .payload import FILES, OUTCOME_FILE, PAYLOAD_FILE, Payload

LIMIT_SECONDS = 60


class NotSentError(Exception):
    """The payload was not sent. The message is the cause."""


def send(tracker: str, folder: Path, environment: dict[str, str]) -> str | None:
    """Send the payload in `folder`, and return where it went, or None if the tracker is off."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, tracker, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # with no terminal to prompt on
    ) as process:
        try:
            status = process.wait(LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise NotSentError(f"it had not finished after {LIMIT_SECONDS} s") from None
        finally:
            process.kill()
    if not (folder / OUTCOME_FILE).exists():
        raise NotSentError(f"the process that sends it ended with status {status}")
    outcome: dict[str, str | None] = json.loads((folder / OUTCOME_FILE).read_text())
    if "error" in outcome:
        raise NotSentError(outcome["error"])
    return outcome["where"]


def _end_with_driver(folder: Path) -> None:
    os.read(0, 1)  # the driver writes nothing, so this returns when the driver ends
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _main(tracker: str, folder: Path) -> None:
    threading.Thread(target=_end_with_driver, args=[folder], daemon=True).start()
    payload = Payload(**json.loads((folder / PAYLOAD_FILE).read_text()))
    try:
        outcome = {
            "where": import_module(f".to_{tracker}", __package__).send(payload, folder / FILES)
        }
    except Exception as error:
        outcome = {"error": str(error) or repr(error)}
    (folder / OUTCOME_FILE).write_text(json.dumps(outcome))
    os._exit(0)  # the libraries' exit handlers would wait for a server that is down


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
