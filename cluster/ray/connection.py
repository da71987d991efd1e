"""Getting a Ray: the one already joined, the one at an address, or a private one.

A private Ray listens on loopback only, needs a token, contacts nobody, and ends with its driver.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ...jobs.errors import InputError, ManyvoteError
from ...jobs.spec import Job
from ...workers.environment import NO_TELEMETRY, REAL_HOME
from ..progress.display import phase

Head = Callable[[], str]
"""Waits until a private Ray has started, and returns its address."""

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the engine
}
_LONGEST_SCRATCH_PATH = 35  # Ray's socket paths add about 70 characters, and 107 is the limit
_head_inputs: weakref.WeakSet[Any] = weakref.WeakSet()


def _close_head_inputs() -> None:
    """Keep a forked child, such as a data loader, from holding Ray up after the driver ends."""
    for pipe in _head_inputs:
        pipe.close()


os.register_at_fork(after_in_child=_close_head_inputs)


def private_environment(home: Path) -> dict[str, str]:
    """Return the variables under which a Ray head stays on loopback and calls nobody."""
    # A head probes cloud metadata addresses unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return {
        **NO_TELEMETRY,
        **_PRIVATE,
        "HF_HOME": os.environ.get("HF_HOME", f"{cache}/huggingface"),
        "HOME": str(home),
        REAL_HOME: str(Path.home()),
    }


def ray_is_up() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def ray_connection(address: str | None = None, head: Head | None = None) -> Iterator[None]:
    """Join a Ray, or start a private one, unless this process has joined one already.

    `head` is a private Ray that `start_head_early` has begun to start.
    """
    if ray_is_up():
        yield
        return
    with ExitStack() as stack:
        with phase("joining Ray" if _to_join(address) else "starting Ray"):
            import ray

            if address := _to_join(address):
                _check_reachable(address)
            else:
                address = (head or stack.enter_context(_private_ray()))()
            stack.enter_context(_chatter_to_log())
            stack.callback(ray.shutdown)
            _join(address)
        yield


def start_head_early(address: str | None) -> AbstractContextManager[Head | None]:
    """Start the private Ray that `ray_connection` would need, without waiting for it."""
    return _private_ray() if is_private(address) else nullcontext()


def is_private(address: str | None) -> bool:
    """Whether `ray_connection` would start a Ray, which no other job can then be on."""
    return not (ray_is_up() or _to_join(address))


def has_gpus(job: Job, address: str | None) -> bool | None:
    """Whether the job's workers will have GPUs. None means that this machine's own decide."""
    if job.workers.gpus is not None:
        return job.workers.gpus > 0
    if ray_is_up():
        import ray

        return bool(ray.cluster_resources().get("GPU") or job.workers.max_count)
    # A cluster's head often has no GPU itself, and nobody installs vLLM on a cluster of CPUs.
    return True if address or os.environ.get("RAY_ADDRESS") else None


def _to_join(address: str | None) -> str | None:
    address = address or os.environ.get("RAY_ADDRESS")
    return address if address != "local" else None


@contextmanager
def _chatter_to_log() -> Iterator[None]:
    """Log Ray's notices. It would print them on stdout, where `--json` goes."""
    from ray._private import worker

    def to_log(data: dict[str, Any], ignore_prefix: bool) -> None:
        logging.getLogger(__name__).debug("Ray: %s", " ".join(data["lines"]))

    before, worker.print_to_stdstream = worker.print_to_stdstream, to_log
    try:
        yield
    finally:
        worker.print_to_stdstream = before


@contextmanager
def _native_output_to_log() -> Iterator[None]:
    """Log what Ray's core writes straight to the descriptors, as it does on making a token."""
    with tempfile.TemporaryFile() as output:
        with ExitStack() as stack:
            for descriptor in (1, 2):
                stack.callback(os.close, before := os.dup(descriptor))
                stack.callback(os.dup2, before, descriptor)
                os.dup2(output.fileno(), descriptor)
            yield
        if text := os.pread(output.fileno(), 4096, 0).decode(errors="replace").strip():
            logging.getLogger(__name__).debug("Ray: %s", text)


def _join(address: str) -> None:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ManyvoteError(f"Cannot join Ray at {address}: {cause}") from None
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray installs a handler of its own


def _check_reachable(address: str) -> None:
    """Refuse a wrong address at once. Ray would try it for minutes."""
    if "://" in address:
        raise InputError(
            f"{address} is not the address of a Ray head (HOST:PORT, or `auto` on one of its "
            "nodes). To run on a cluster from outside it, use `manyvote submit`."
        )
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit():
        raise InputError(f"{address} is not a Ray address. Give HOST:PORT, or `auto`.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise ManyvoteError(
            f"No Ray answers at {address} ({error}). Check the address, or leave it out to run "
            "on this machine."
        ) from None


@contextmanager
def _private_ray() -> Iterator[Head]:
    from ray._private import ray_constants
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    base = tempfile.gettempdir()
    base = base if len(f"{base}/manyvote-12345678") <= _LONGEST_SCRATCH_PATH else "/tmp"
    scratch = Path(tempfile.mkdtemp(prefix="manyvote-", dir=base))
    environment = {**os.environ, **private_environment(scratch)}
    environment.pop("RAY_ADDRESS", None)
    with _native_output_to_log():
        ensure_token_if_auth_enabled()
    if "RAY_AUTH_TOKEN" not in environment:
        environment.setdefault("RAY_AUTH_TOKEN_PATH", str(Path.home() / ".ray" / "auth_token"))
    with (scratch / "head.log").open("wb") as log:
        head = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("head_process.py")), str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the driver, which first saves finished work
        )
    _head_inputs.add(head.stdin)
    # Ray read these when it was imported; this process, too, must listen on loopback alone.
    before = ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False

    def wait() -> str:
        assert head.stdout
        if not (address := head.stdout.readline().decode().strip()):
            cause = (scratch / "head.log").read_text().strip().rpartition("\n")[2]
            raise ManyvoteError(f"Ray did not start: {cause} Its logs are in {scratch}.")
        return address

    try:
        with head:
            yield wait
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before
