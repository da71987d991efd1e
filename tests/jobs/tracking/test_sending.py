import csv
import io
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from manyvote import open_run
from manyvote.cluster.sweep.cells import check_for_cluster
from manyvote.cluster.sweep.grid import grid_of_job
from manyvote.jobs.spec.changes import changes
from manyvote.jobs.spec.keys.effects import Effect
from manyvote.jobs.spec.labels import labels_of
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.storage.folder import Folder
from manyvote.jobs.tracking import content, process, sending
from manyvote.jobs.tracking.variables import for_cluster
from tests.clusters import is_alive, wait_until
from tests.deployed import command, end_tree, start_manyvote, write_job, write_recorded
from tests.replays import recordings, replay_job
from tests.trackers import (
    WANDB_KEY,
    is_a_trackers,
    mlflow_server,
    offline_runs,
    private_variables,
    stand_in,
    wandb_answer,
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in filter(is_a_trackers, list(os.environ)):
        monkeypatch.delenv(name)
    for name, value in private_variables(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    replay_job(tmp_path, recordings(20, 16))
    return tmp_path


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as started:
        yield started


@pytest.fixture
def runs(server, monkeypatch):
    """Lists the runs of this test's own experiment."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name := secrets.token_hex(4))
    return lambda: server.runs(name)


def done(*arguments):
    """What the command said. Its result is still the only thing on stdout."""
    result = command(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["questions"] == 20
    return result.stderr


def vote(out, *overrides):
    return done("vote", "recorded.jsonl", "--out", out, *overrides)


def test_a_run_is_sent_once_and_new_results_update_it(server, runs, home):
    vote("runs/a", "sampling.n=8")
    samples = set(Path("runs/a/samples").iterdir())
    keys = {"sampling": {"n": 8}, "log_to": ["mlflow", "wandb"]}
    job = write_job(home / "job.json", "recorded.jsonl", **keys)
    said = done("run", job, "--out", "runs/a")
    assert set(Path("runs/a/samples").iterdir()) == samples
    first = open_run("runs/a").summary
    (run,), (offline,) = runs(), offline_runs(home)
    assert run["run_id"] in said and str(offline.folder) in said
    assert (run["status"], run["run_name"]) == ("FINISHED", "recorded / a")
    assert (run["params"]["engine.name"], run["tags"]["sampling.n"]) == ("replay", "8")
    assert (offline.run.project, offline.config["sampling"]["n"]) == ("manyvote", 8)
    for scores in (run["metrics"], offline.summary):
        assert scores["accuracy"] == first["accuracy"]
        assert [scores["accuracy_low"], scores["accuracy_high"]] == first["accuracy_interval"]
        assert scores["pass_at_k/3"] == first["pass_at_k"][2]["accuracy"]
    report = Path("runs/a/report.html").read_bytes()
    assert server.file(run, "report.html") == offline.file("report").read_bytes() == report
    assert {"summary.json", "job.json", "curves.csv"} < offline.uploaded
    assert not offline.kinds & {"environment", "stats", "output_raw"}
    assert not offline.run.host and not offline.run.git.commit

    assert "Sent" not in done("run", job, "--out", "runs/a", "workers.count=2")
    assert (runs(), offline_runs(home)) == ([run], [offline])

    done("vote", "runs/a", "sampling.n=3", "answers.pattern=is (\\d+)")
    last = open_run("runs/a").summary
    (after,), (again,) = runs(), offline_runs(home)
    assert (after["run_id"], again.run.run_id) == (run["run_id"], offline.run.run_id)
    assert (after["tags"]["sampling.n"], again.config["sampling"]["n"]) == ("3", 3)
    assert first["accuracy"] != last["accuracy"] == again.summary["accuracy"]
    assert server.history(run, "accuracy") == [(0, first["accuracy"]), (1, last["accuracy"])]
    assert server.history(run, "questions") == [(0, 20)]
    assert after["metrics"]["maj_at_k/8"] == "NaN" and "maj_at_k/8" in again.removed
    points = [
        [name.replace("_at_", "@"), point["k"], point["accuracy"]]
        for name in ("maj_at_k", "pass_at_k")
        for point in last[name]
    ]
    table = list(csv.reader(io.StringIO(server.file(run, "curves.csv").decode())))
    assert [[curve, int(k), float(score)] for curve, k, score, *_ in table[1:]] == points
    chart = json.loads(again.file("curves_table").read_text())["data"]
    assert [[curve, k, score] for k, curve, score in chart] == points

    done("run", job, "--out", "runs/a", "sampling.n=3", "log_to=mlflow")
    assert "answers.pattern" in after["tags"].keys() - runs()[0]["tags"].keys()


def test_a_copy_is_a_run_of_its_own_and_a_moved_folder_is_not(home):
    def names():
        return {run.run.run_id: run.run.display_name for run in offline_runs(home)}

    vote("a", "log_to=wandb")
    (original,) = names()
    done("vote", "a", "vote.method=length", "--out", "by-length")
    shutil.copytree("a", "copied")
    done("vote", "copied", "sampling.n=2", "log_to=wandb")
    Path("a").rename("moved")
    done("vote", "moved", "sampling.n=2", "log_to=wandb")
    assert names()[original] == "recorded / moved"
    assert sorted(names().values()) == [f"recorded / {n}" for n in ("by-length", "copied", "moved")]


def test_a_stored_log_to_sends_only_where_the_folder_was_sent_before(home, monkeypatch):
    vote("theirs", "log_to=wandb")
    shutil.copytree("theirs", "downloaded")
    before, hint = offline_runs(home), "add 'log_to=[wandb]'"
    assert hint in done("vote", "downloaded", "sampling.n=2")
    monkeypatch.setenv("WANDB_PROJECT", "another")
    assert hint in done("vote", "theirs", "sampling.n=2")
    assert offline_runs(home) == before


def test_a_run_on_s3_is_sent_without_its_secrets(server, runs, s3, home):
    key = s3.environment["AWS_SECRET_ACCESS_KEY"]
    out = f"s3://{s3.environment['AWS_ACCESS_KEY_ID']}:{key}@runs/{secrets.token_hex(6)}"
    vote("a")
    folder, stored = Folder(out), Folder("a").read_json("run.json")
    stored["job"]["engine"]["args"] = {"api_key": "never-sent", "url": "http://u:never-sent@h/v1"}
    Folder("a").write_json("run.json", stored)
    done("vote", "a", "--out", out, "log_to=[mlflow, wandb]")
    assert "Sent" not in done("vote", out, "log_to=[mlflow, wandb]")
    (run,), (offline,) = runs(), offline_runs(home)
    assert run["tags"]["location"] == str(folder)
    assert run["tags"]["engine.args.api_key"] == "***"
    sent = [json.dumps(run).encode(), folder.read_bytes("tracking.json")]
    sent += [server.file(run, name) for name in ("report.html", "job.json", "summary.json")]
    sent += [path.read_bytes() for path in offline.folder.rglob("*") if path.is_file()]
    for secret in ("never-sent", f"{key}@", WANDB_KEY):
        assert not any(secret.encode() in each for each in sent)


def test_a_driver_killed_while_sending_leaves_one_run_and_no_process(server, runs, home):
    vote("a")
    for tracker, has_begun in {"mlflow": runs, "wandb": lambda: [*home.glob("wandb/off*")]}.items():
        driver = start_manyvote("vote", "a", f"log_to={tracker}")
        try:
            wait_until(has_begun)
            senders = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(signal.SIGKILL)
            wait_until(lambda senders=senders: not any(map(is_alive, senders)))
        finally:
            end_tree(driver)
    done("vote", "a", "log_to=mlflow,wandb")
    (run,), (offline,) = runs(), offline_runs(home)
    assert run["status"] == "FINISHED" and "exit" in offline.kinds
    assert server.history(run, "accuracy") == [(0, open_run("a").summary["accuracy"])]


def test_an_outage_costs_one_try_and_one_warning_and_running_again_sends(home, monkeypatch):
    """With no MLFLOW_TRACKING_URI, the store is ./mlflow.db, which here is broken at first."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    Path("mlflow.db").write_text("This is no database, though it is long enough to be one." * 9)
    first, second = (vote(f"sweep/{cell}", "log_to=mlflow") for cell in "ab")
    assert first.count("Warning: sweep/a was not sent") == 1 and "MLFLOW_TRACKING_URI" in first
    assert second.count("Warning: sweep/b was not sent") == 1
    Path("mlflow.db").unlink()
    assert "Sent to MLflow" in done("vote", "sweep/b")
    (report,) = home.glob("mlruns/**/report.html")
    assert report.read_bytes() == Path("sweep/b/report.html").read_bytes()


def test_a_tracker_that_hangs_is_given_up(monkeypatch, capsys):
    monkeypatch.setattr(process, "LIMIT_SECONDS", 1)
    vote("a")
    before = set(psutil.Process().children())
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor() as thread:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        thread.submit(sending.log_run, open_run("a"), ["mlflow"]).result()
    assert capsys.readouterr().err.count("had not finished after 1 s") == 1
    assert set(psutil.Process().children()) <= before


def test_a_refused_or_missing_login_is_a_warning_that_quotes_no_key(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "never-shown")
    with stand_in(lambda *_: (401, f"never-shown and {WANDB_KEY} are unknown")) as (url, seen):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url.replace("//", "//me:never-shown@"))
        monkeypatch.setenv("WANDB_BASE_URL", url)
        said = vote("a", "log_to=mlflow,wandb")
    assert {path.split("/")[1] for path, _ in seen} == {"api", "graphql"}
    assert said.count("Warning: a was not sent") == 2
    assert "MLFLOW_TRACKING_TOKEN" in said and "WANDB_API_KEY" in said
    assert "never-shown" not in said and WANDB_KEY not in said
    monkeypatch.delenv("WANDB_API_KEY")
    assert "No API key" in vote("b", "log_to=wandb")


def test_online_a_refused_upload_is_noticed_and_an_update_drops_old_scores(monkeypatch):
    status, stored = 403, None

    def answer(path, body):
        return wandb_answer(json.loads(body), url, stored) if path == "/graphql" else (status, {})

    with stand_in(answer) as (url, seen):
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_BASE_URL", url)
        said = vote("a", "log_to=wandb")
        assert "403" in said and "Sent" not in said
        status, stored = 200, {"maj_at_k/16": 1, "accuracy": 0, "a colleague's score": 3}
        assert f"Sent to W&B: {url}/team/manyvote/runs/" in done("vote", "a", "sampling.n=4")
    assert len({path for path, _ in seen if path.endswith("/file_stream")}) == 1
    summary = json.loads(dict(seen)["/upload/wandb-summary.json"])
    assert summary["accuracy"] == open_run("a").summary["accuracy"]
    assert "maj_at_k/16" not in summary and "a colleague's score" in summary


TRAINING = """
import os, sys, mlflow, wandb
from manyvote.cluster.pipeline.revote import revote

own = wandb.init(project="training", settings=wandb.Settings(x_disable_stats=True))
with mlflow.start_run(run_name="training") as active:
    os.environ.update(MLFLOW_RUN_ID=active.info.run_id, WANDB_RUN_ID=own.id)
    revote("recorded.jsonl", ["log_to=mlflow,wandb"], "a")
    assert mlflow.active_run() is active and wandb.run is own
    assert own.id in os.readlink("wandb/latest-run")
    mlflow.log_metric("loss", 1)
own.log({"loss": 1})
own.finish()
"""


def test_the_callers_own_runs_are_left_alone(runs, home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    monkeypatch.setenv("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    result = subprocess.run([sys.executable, "-c", TRAINING], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    theirs, ours = runs()
    assert (theirs["metrics"], ours["run_name"]) == ({"loss": 1}, "recorded / a")
    by_project = {run.run.project: run.summary for run in offline_runs(home)}
    assert "loss" in by_project["training"].keys() - by_project["manyvote"].keys()
    assert "accuracy" in by_project["manyvote"].keys() - by_project["training"].keys()


def test_a_missing_package_is_refused_first_but_not_for_a_cluster(home, monkeypatch):
    vote("a")
    (home / "wandb").mkdir()  # what W&B leaves behind is no package
    for name in ("mlflow", "wandb"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    job = write_job(home / "job.json", "recorded.jsonl", log_to="wandb")
    assert command("check", job).returncode == 0  # and all that it imports is now loaded
    monkeypatch.setattr(sys, "path", [str(home), *(p for p in sys.path if "-packages" not in p)])
    for arguments in (["check", job], ["run", job], ["vote", "a", "log_to=wandb"]):
        result = command(*arguments)
        assert result.returncode == 2 and "pip install 'manyvote[wandb]'" in result.stderr
    assert not Path("runs").exists() and open_run("a").summary
    check_for_cluster(grid_of_job(load_job(job)).cells()[0])


def test_databricks_is_refused_first_unless_the_experiment_has_a_path(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    job = write_job(home / "job.json", write_recorded(home / "d.jsonl"), log_to="mlflow")
    assert "Set MLFLOW_EXPERIMENT_NAME" in command("check", job).stderr
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/evals")
    assert command("check", job).returncode == 0


def test_a_store_in_rays_working_folder_is_not_written(home, monkeypatch):
    vote("a")
    (working := home / "runtime_resources/files").mkdir(parents=True)
    monkeypatch.chdir(working)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.delenv("WANDB_DIR")
    said = done("vote", home / "a", "log_to=mlflow,wandb")
    assert "Set MLFLOW_TRACKING_URI." in said and "Set WANDB_DIR." in said
    assert not any(working.iterdir())


def test_a_cluster_gets_the_named_trackers_variables_and_the_saved_login(home, monkeypatch):
    assert for_cluster([]) == {}
    assert for_cluster(["mlflow"]).keys() == {"MLFLOW_TRACKING_URI"}
    assert for_cluster(["wandb"]).keys() == {"WANDB_BASE_URL", "WANDB_API_KEY", "WANDB_MODE"}
    monkeypatch.delenv("WANDB_API_KEY")
    (home / ".netrc").write_text("default login me password another-service\n")
    assert "WANDB_API_KEY" not in for_cluster(["wandb"])
    host = os.environ["WANDB_BASE_URL"].removeprefix("http://")
    (home / ".netrc").write_text(f"machine {host}\n  login user\n  password saved\n")
    assert for_cluster(["wandb"])["WANDB_API_KEY"] == "saved"


@pytest.mark.parametrize("typed", ["wandb,mlflow", "[wandb, mlflow, wandb]", "WandB, MLflow"])
def test_log_to_is_read_as_typed_and_affects_no_result(home, typed):
    job = write_job(home / "job.json", "recorded.jsonl")
    tracked = load_job(job, [f"log_to={typed}"])
    assert tracked.log_to == ["wandb", "mlflow"]
    assert {change.effect for change in changes(load_job(job), tracked)} == {Effect.NOTHING}


@pytest.mark.parametrize(
    ("keys", "folder", "name"),
    [
        (
            {"model": "Qwen/Qwen3-8B", "source": "openai/gsm8k", "config": "main"},
            "a",
            "Qwen/Qwen3-8B / gsm8k / a",
        ),
        (
            {"model": "/ckpt/rl/step-9", "source": "/d/aime/test.jsonl.gz"},
            "n-8",
            "rl/step-9 / aime / n-8",
        ),
        (
            {"model": "m", "lora": "me/sft", "source": "juletxara/mgsm", "config": "ja"},
            "x",
            "m + me/sft / mgsm/ja / x",
        ),
        ({"model": "m", "source": "s3://b/gsm8k.csv?sig=1"}, "m_gsm8k_n-8", "m_gsm8k_n-8"),
    ],
)
def test_a_name_tells_model_benchmark_and_cell(keys, folder, name):
    vote(folder)
    run, keys = open_run(folder), dict(keys)
    job = load_job({"model": keys.pop("model"), "lora": keys.pop("lora", None), "data": keys})
    run.manifest.job, run.manifest.labels = job, labels_of(job)
    assert content.payload(run, "id", []).name == name
