import json
import os
import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from manyvote import open_run
from manyvote.cluster.deploy.submit.server import JobsServer, NotReadyError
from manyvote.cluster.deploy.submit.submission import submit_grid
from manyvote.cluster.sweep.grid import load_grid
from manyvote.jobs.store.contents.status import read_status
from manyvote.jobs.store.storage.folder import Folder
from tests.clusters import free_port, wait_until
from tests.deployed import command, end_tree, jobs_server, start_manyvote, write_job, write_recorded
from tests.trackers import offline_runs, private_variables

SECRETS = {"HF_TOKEN": "hf_never-stored", "AWS_SECRET_ACCESS_KEY": "aws-never-stored"}
READER = """
import json, manyvote, os, psutil

def read(text):
    with open(os.path.join(os.environ["SEEN"], str(os.getpid())), "w") as file:
        seen = [len(os.environ.get(name, "")) for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY")]
        json.dump([manyvote.__file__, psutil.Process().parent().cmdline()[0], seen], file)
    return text.split()[-1].strip(".")
"""


@pytest.fixture(scope="module")
def cluster():
    with jobs_server() as started:
        yield started


@pytest.fixture
def job(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    monkeypatch.delenv("RAY_AUTH_MODE")
    monkeypatch.chdir(tmp_path)
    write_recorded(tmp_path / "my data.jsonl", wrong={3})
    return write_job(tmp_path / "job.yaml", "my data.jsonl")


def sent(submission):
    return {name for name in submission["runtime_env"]["env_vars"] if not name.startswith("RAY_")}


class Tunnel:
    """A port-forward that can drop."""

    def __init__(self, address):
        self.is_up, self.dropped = True, 0
        self._target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            while (source := select.select([client, server], [], [])[0][0]) and self.is_up:
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)
            self.dropped += 1


def test_code_data_and_credentials_travel_and_waiting_rides_out_a_drop(cluster, job, tmp_path):
    (tmp_path / "reader.py").write_text(READER)
    (tmp_path / "seen").mkdir()
    out, tunnel = tmp_path / "it's $HOME; out", Tunnel(cluster.address)
    arguments = [job, "answers.function=reader:read", "engine.args.refuse=['0']", "--out", out]
    trackers = private_variables(tmp_path) | {"WANDB_API_KEY": "wandb-never-stored"}
    arguments += ["log_to=wandb", "--env", "WANDB_DIR"]
    arguments += [word for name in SECRETS for word in ("--env", name)]
    arguments += ["--env", "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL"]
    with tunnel.listener:
        client = start_manyvote(
            *("submit", *arguments, "--address", tunnel.address, "--env", "SEEN", "--wait"),
            env=os.environ | SECRETS | trackers | {"SEEN": str(tmp_path / "seen")},
        )
        try:
            next(line for line in client.stderr if "Running entrypoint" in line)
            (tmp_path / "my data.jsonl").unlink()
            tunnel.is_up = False
            wait_until(lambda: tunnel.dropped > 1)
            tunnel.is_up = True
            said = client.stderr.read()
            assert client.wait() == 3, said
        finally:
            end_tree(client)
    assert "Reconnected" in said
    assert "Running entrypoint" not in said
    assert said.count("Vote accuracy") == 1
    assert open_run(out).summary["accuracy_bounds"] == [0.9, 0.95]
    assert [run.summary["accuracy_bounds_low"] for run in offline_runs(tmp_path)] == [0.9]
    (variables,) = (
        sent(each) for each in cluster.jobs().values() if "it-s" in each["submission_id"]
    )
    assert "WANDB_API_KEY" in variables and "MLFLOW_TRACKING_URI" not in variables

    seen = [json.loads(path.read_text()) for path in (tmp_path / "seen").iterdir()]
    assert any("ray::Worker" in program for _, program, _ in seen)
    assert all("working_dir_files" in code for code, _, _ in seen)
    assert all(lengths == list(map(len, SECRETS.values())) for _, _, lengths in seen)
    log = command("logs", client.stdout.read().strip(), "--address", cluster.address).stdout
    assert "Vote accuracy" in log
    files = [*out.rglob("*"), *(cluster.home / "ray/session_latest/logs").rglob("*")]
    leaks = [path for path in files if path.is_file() and b"never-stored" in path.read_bytes()]
    assert leaks == []
    assert "never-stored" not in log + said


def test_repeats_share_one_driver_and_a_cancelled_job_resumes(
    capsys, cluster, job, tmp_path, monkeypatch
):
    out, hang = tmp_path / "out", "engine.args.hang_on=['19']"
    where = ["--address", cluster.address, "--out", out, "--json"]

    def race(_):
        return submit_grid(
            JobsServer(cluster.address), load_grid(str(job), [hang]), str(out), [], print
        )

    with ThreadPoolExecutor() as pool:
        racers = list(pool.map(race, range(3)))
    (first,) = {racer.id for racer in racers}
    assert sum(racer.is_new for racer in racers) == 1
    again = json.loads(command("submit", job, hang, *where).stdout)
    assert (again["id"], again["new"]) == (first, False)
    server = JobsServer(cluster.address)
    server.ray_version = "2.40.0"
    monkeypatch.setenv("AWS_SESSION_TOKEN", "dummy")
    capsys.readouterr()
    submit_grid(server, load_grid(str(job), [hang]), str(out), ["AWS_SESSION_TOKEN"])
    said = capsys.readouterr().err.splitlines()
    assert "temporary" in said[0] and "has Ray 2.40.0" in said[1]
    other = command("submit", job, "sampling.n=2", *where)
    assert other.returncode == 2
    assert f"manyvote cancel {first}" in other.stderr

    def has_drawn():
        return (status := read_status(Folder(out))) and status.tokens

    wait_until(has_drawn)
    assert command("cancel", first, "--address", cluster.address).returncode == 0
    assert cluster.jobs()[first]["status"] == "STOPPED"
    assert command("logs", first, "--address", cluster.address, "--follow").returncode == 1
    kept = set((out / "samples").iterdir())
    assert kept

    monkeypatch.setenv("HF_TOKEN", "dummy")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(job))
    resumed = command("submit", job, *where, "--wait", "--no-credentials", "--env", "HF_TOKEN")
    assert resumed.returncode == 0, resumed.stderr
    assert "temporary" not in resumed.stderr and "has Ray" not in resumed.stderr
    assert sent(cluster.jobs()[json.loads(resumed.stdout)["id"]]) == {"HF_TOKEN"}
    assert json.loads(resumed.stdout)["id"] != first
    assert kept < set((out / "samples").iterdir())
    assert open_run(out).samples().num_rows == 60


def test_a_laptop_lists_jobs_changes_a_priority_and_cancels_by_folder(cluster, job, tmp_path):
    def submit(name, *settings):
        where = ["--address", cluster.address, "--out", tmp_path / name]
        return command("submit", job, "engine.args.hang_on=['19']", *settings, *where)

    def listed():
        jobs = json.loads(command("jobs", "--address", cluster.address, "--json").stdout)["jobs"]
        return {Path(j["out"]).name: j for j in jobs if j["out"].startswith(str(tmp_path))}

    def until_held(first, second):
        def holds():
            jobs = listed()
            return [(jobs[name]["state"], jobs[name]["gpus"]) for name in ("first", "second")]

        wait_until(lambda: holds() == [first, second], what=f"{first} and {second}")

    with mock.patch.dict(os.environ, MANYVOTE_OWNER="bob"):
        first = submit("first").stdout.strip()
    wait_until(lambda: listed()["first"]["gpus"])
    second = submit("second", "workers.priority=-1").stdout.strip()
    wait_until(lambda: first in (listed()["second"]["waits_for"] or ""))
    shown = command("jobs", "--address", cluster.address)
    assert f"{second} waits for 1 GPU: {first} (bob, priority 0) holds 1." in shown.stderr
    assert first in shown.stdout and "Priority" in shown.stdout

    assert f"The priority of {second} is now 2" in submit("second", "workers.priority=2").stderr
    until_held(("waiting", 0), ("running", 1))
    assert listed()["second"]["priority"] == 2
    assert command("cancel", tmp_path / "second", "--address", cluster.address).returncode == 0
    until_held(("running", 1), ("cancelled", 0))
    assert command("cancel", first, "--address", cluster.address).returncode == 0

    wide = command("check", job, "workers.tensor_parallel_size=2", "--address", cluster.address)
    assert wide.returncode == 2 and "the cluster has 1 node with 1 GPU and" in wide.stderr


def test_a_cancelled_tick_stays_cancelled_and_one_with_nothing_new_starts_no_job(
    cluster, job, tmp_path
):
    root = tmp_path / "nightly"
    schedule = {"job": str(job), "cron": "@daily", "root": str(root), "address": cluster.address}
    hanging = schedule | {"overrides": ["engine.args.hang_on=['19']"]}
    (file := tmp_path / "nightly.json").write_text(json.dumps(hanging))

    def tick(day):
        done = command("schedule", file, "--once", "--now", f"2031-05-0{day}T07:00Z")
        assert done.returncode == 0, done.stderr
        return sum(name.startswith("manyvote-nightly-") for name in cluster.jobs())

    client = start_manyvote("schedule", file, "--once", "--now", "2031-05-06T07:00Z")
    try:
        wait_until(lambda: list(root.glob("**/samples/*")))
        assert command("cancel", root, "--address", cluster.address).returncode == 0
        assert "will not run again" in client.communicate(timeout=60)[1]
    finally:
        end_tree(client)
    file.write_text(json.dumps(schedule | {"skip_unchanged": True}))
    assert [tick(6), tick(7), tick(7), tick(8)] == [1, 2, 2, 2]
    assert [path.parent.name[:10] for path in root.glob("*/summary.json")] == ["2031-05-07"]
    assert command("history", root).returncode == 0


def test_submit_rides_out_a_server_that_is_still_starting(cluster, job):
    tunnel = Tunnel(cluster.address)
    tunnel.is_up = False
    with tunnel.listener, ThreadPoolExecutor() as pool:
        server = pool.submit(JobsServer, tunnel.address, may_be_starting=True)
        wait_until(lambda: tunnel.dropped > 1)
        tunnel.is_up = True
        answers = [NotReadyError("500: No available agent"), "started"]
        assert server.result().patiently(mock.Mock(side_effect=answers)) == "started"


def test_a_schedule_runs_its_sweep_and_gate_on_the_cluster(cluster, job, tmp_path):
    command("vote", write_recorded(tmp_path / "good.jsonl"), "--out", tmp_path / "baseline")
    write_recorded(tmp_path / "bad.jsonl", wrong=range(10))
    (tmp_path / "sizes.py").write_text("def words(text):\n    return len(text.split())")
    scores = {"words": {"function": "sizes:words"}}
    schedule = {
        "job": str(write_job(job, "bad.jsonl", sweep={"sampling.n": [2]}, scores=scores)),
        "cron": "@daily",
        "root": str(tmp_path / "root"),
        "address": cluster.address,
        "credentials": False,
        "gate": {"baseline": str(tmp_path / "baseline")},
    }
    (tmp_path / "nightly.json").write_text(json.dumps(schedule))
    done = command("schedule", "nightly.json", "--once", "--now", "2031-05-06T07:00Z")
    assert done.returncode == 4, done.stderr
    summary = open_run(tmp_path / "root/2031-05-06T000000Z/n-2").summary
    assert (summary["accuracy"], summary["scores"]["words"]["mean"]) == (0.5, 4)
    (tick,) = (each for name, each in cluster.jobs().items() if name.startswith("manyvote-root-"))
    assert sent(tick) == set()


def test_plain_ray_job_submit_works_but_not_into_the_working_folder(cluster, job, tmp_path):
    ray, run = Path(sys.executable).with_name("ray"), "manyvote run job.yaml"
    installed = {"PATH": f"{ray.parent}:${{PATH}}", "PYTHONPATH": str(Path(__file__).parents[3])}
    options = ["--working-dir", ".", "--runtime-env-json", json.dumps({"env_vars": installed})]
    script = f"{run}; echo status $?; {run} --out {tmp_path}/out"
    done = subprocess.run(
        [ray, "job", "submit", "--address", cluster.address, *options, "--", "sh", "-c", script],
        env=cluster.environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "would vanish" in done.stdout
    assert "status 2" in done.stdout
    assert open_run(tmp_path / "out").summary["accuracy"] == 0.95


@pytest.mark.parametrize(
    ("arguments", "token", "status", "message"),
    [
        (["--out", "runs/a"], None, 2, "vanish"),
        (["--out", "s3://me:secret@bucket/a"], None, 2, "holds a login"),
        (["data.source=gone.jsonl"], None, 2, "does not exist"),
        (["--env", "NOT_SET=secret"], None, 2, "--env NOT_SET is not set"),
        (["--address", "ray://127.0.0.1:10001"], None, 2, "not a Jobs server's address"),
        (["--address", "http://127.0.0.1:{closed}"], None, 1, "Cannot reach"),
        ([], "wrong-secret", 2, "refused the token"),
        ([], "", 2, "needs a token"),
    ],
)
def test_a_refusal_is_one_line_and_submits_nothing(
    cluster, job, tmp_path, monkeypatch, arguments, token, status, message
):
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "no-token"))
    monkeypatch.setattr("manyvote.cluster.deploy.submit.server.START_SECONDS", 1)
    if token is not None:
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    before = cluster.jobs().keys()
    arguments = [argument.format(closed=free_port()) for argument in arguments]
    done = command("submit", job, "--address", cluster.address, "--out", tmp_path / "o", *arguments)
    assert done.returncode == status
    (line,) = done.stderr.splitlines()
    assert message in line
    assert "secret" not in line.replace("AWS_SECRET", "")
    assert cluster.jobs().keys() == before


def test_an_unknown_id_is_named(cluster, job):
    for verb in ("logs", "cancel"):
        done = command(verb, "nobody", "--address", cluster.address)
        assert done.returncode == 2
        assert "has no job 'nobody'" in done.stderr
