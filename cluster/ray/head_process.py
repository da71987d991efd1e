"""The parent of a private Ray, run as a script. When its input closes, it ends all it started.

The driver holds the other end of that pipe, so this happens however the driver dies. Ray's own
processes would linger for a minute, and an orphaned engine would keep its GPU.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import sys
import threading
from typing import NoReturn

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def end_all(scratch: str) -> NoReturn:
    while children := psutil.Process().children(recursive=True):
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        psutil.wait_procs(children, timeout=0.1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def main(scratch: str) -> None:
    if sys.platform == "linux":  # orphans become our children, not init's
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def watch() -> None:
        os.read(0, 1)
        end_all(scratch)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()

    import ray
    from ray._private.node import Node

    # With no dashboard, that server only reports usage; and Ray would wait over a second for it.
    Node.start_api_server = lambda *_, **__: None
    context = ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        # Only receipts pass through it; by default it would set aside a third of the memory.
        object_store_memory=256 << 20,
        _temp_dir=scratch,
    )
    signal.signal(signal.SIGTERM, lambda *_: end_all(scratch))
    print(context.address_info["gcs_address"], file=reply, flush=True)
    watcher.join()


if __name__ == "__main__":
    main(sys.argv[1])
