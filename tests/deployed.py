"""Recorded samples with a known score, and a real Ray Jobs server on loopback."""

import io
import json
import os
import secrets
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import httpx
import psutil

from manyvote.cli.app import main
from manyvote.cluster.ray.connection import private_environment
from tests.clusters import free_port, kill_all, wait_until


def write_recorded(path, wrong=(), count=20, order=None, **columns):
    """Question i asks for i + i; the vote is right unless i is in `wrong`."""
    rows = [
        {
            "question": f"What is {i} + {i}?",
            "gold": str(2 * i),
            "samples": [f"The answer is {2 * i + (i in wrong)}."] * 2 + ["The answer is 999."],
            **{name: make(i) for name, make in columns.items()},
        }
        for i in order or range(count)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_job(path, source, **keys):
    job = {"data": {"source": str(source)}, "engine": {"name": "replay"}, "sampling": {"n": 3}}
    path.write_text(json.dumps(job | keys))
    return path


def without_ray_settings():
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}


def end_tree(process):
    with suppress(psutil.NoSuchProcess):
        kill_all([*psutil.Process(process.pid).children(recursive=True), process])
    process.wait()


@dataclass
class Cluster:
    address: str
    token: str
    home: Path
    environment: dict

    def jobs(self):
        headers = {"Authorization": f"Bearer {self.token}"}
        found = httpx.get(f"{self.address}/api/jobs/", headers=headers, timeout=60).json()
        return {job["submission_id"]: job for job in found if job["submission_id"]}


@contextmanager
def jobs_server():
    """Its Python has manyvote's dependencies, but cannot import an editable manyvote."""
    with tempfile.TemporaryDirectory(prefix="mv-", dir="/tmp") as name:
        home, token, port = Path(name), secrets.token_hex(16), free_port()
        venv.create(home / "env", symlinks=True)
        packages = next((home / "env").glob("lib/*/site-packages"))
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        environment = without_ray_settings() | private_environment(home)
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        environment.pop("PYTHONPATH", None)
        options = {
            "port": free_port(),
            "dashboard-port": port,
            "dashboard-agent-listen-port": free_port(),
            "ray-client-server-port": free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-cpus": 1,
            "num-gpus": 1,
            "object-store-memory": 100 << 20,
            "temp-dir": home / "ray",
        }
        command = [
            home / "env/bin/python",
            "-m",
            "ray.scripts.scripts",
            "start",
            "--head",
            "--block",
        ]
        with (home / "head.log").open("w") as log:
            head = subprocess.Popen(
                [*command, *(f"--{key}={value}" for key, value in options.items())],
                env=environment,
                cwd=home,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(
                lambda: head.poll() is not None or "--block" in (home / "head.log").read_text()
            )
            assert head.poll() is None, (home / "head.log").read_text()
            yield Cluster(f"http://127.0.0.1:{port}", token, home, environment)
        finally:
            end_tree(head)


def command(*arguments):
    """`manyvote ARGUMENTS` in this process, which saves its imports."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    argv = mock.patch.object(sys, "argv", ["manyvote", *map(str, arguments)])
    with argv, redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def start_manyvote(*arguments, **options):
    command = [sys.executable, "-m", "manyvote", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes | options)
