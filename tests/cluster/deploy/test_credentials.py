"""What `submit` and a schedule's tick hand to a cluster, of all that this machine has."""

import io
import zipfile
from datetime import UTC, datetime
from importlib.metadata import version

import pytest

from manyvote.cluster.deploy.submit import submission
from manyvote.cluster.deploy.submit.submission import submit_grid, submit_tick
from manyvote.cluster.schedule.spec import Schedule
from manyvote.cluster.sweep.grid import grid_of

HUB, OPENAI, GOOGLE = {"HF_TOKEN"}, {"OPENAI_API_KEY"}, {"GOOGLE_APPLICATION_CREDENTIALS"}
AWS, WANDB = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}, {"WANDB_API_KEY"}
EVERY = HUB | OPENAI | GOOGLE | AWS | WANDB
SERVER = {"name": "openai", "args": {"base_url": "http://127.0.0.1:1/v1"}}
JUDGED = {"answers.grader": "judge", "answers.judge.model": "j"}


class Recorder:
    address, ray_version = "http://127.0.0.1:1", version("ray")

    def patiently(self, request):
        return request()

    def submissions(self):
        return []

    def upload(self, archive):
        self.files = zipfile.ZipFile(io.BytesIO(archive)).namelist()

    def start(self, request):
        self.sent = request["runtime_env"]["env_vars"].keys() & EVERY
        return True


@pytest.fixture(autouse=True)
def every_credential(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    (tmp_path / "dummy").write_text("{}")
    (tmp_path / "models/mine").mkdir(parents=True)
    for name in EVERY:
        monkeypatch.setenv(name, "dummy")


def grid(*cases):
    job = {"data": {"source": "q.jsonl"}, "engine": {"name": "replay"}}
    return grid_of(job | {"sweep": {"cases": list(cases)}})


@pytest.mark.parametrize(
    ("cases", "out", "needed"),
    [
        ([{"model": "org/unused"}], "/runs/a", set()),
        ([{}], "s3://b/a", AWS),
        ([{"data.join": "gs://b/q.csv"}], "/runs/a", GOOGLE),
        ([{"data.source": "org/sums"}, {"data.source": "s3://b/q.csv"}], "/runs/a", HUB | AWS),
        ([{"engine.name": "vllm", "model": "models/mine"}], "/runs/a", set()),
        ([{"engine.name": "vllm", "model": "models/mine", "lora": "org/l"}], "/runs/a", HUB),
        ([{"engine.name": "auto", "model": "gpt2"}], "/runs/a", HUB),
        ([{"engine": SERVER, "model": "gpt"}], "/runs/a", OPENAI),
        ([{"engine": SERVER, "model": "gpt", "engine.args.api_key": "own"}], "/runs/a", set()),
        ([JUDGED], "/runs/a", HUB),
        ([JUDGED | {"answers.judge.engine": SERVER}], "/runs/a", OPENAI),
        ([{"scores.r.reward_model": "org/r"}], "/runs/a", HUB),
        ([{"log_to": ["wandb"]}], "/runs/a", WANDB),
    ],
)
def test_only_the_credentials_that_a_job_uses_are_sent_and_they_are_named(
    capsys, cases, out, needed
):
    server = Recorder()
    submit_grid(server, grid(*cases), out, [])
    said = capsys.readouterr().err.splitlines()
    assert server.sent == needed
    assert ("google-key.json" in server.files) == (needed == GOOGLE)
    assert {name for name in EVERY if name in said[-1]} == needed
    assert "dummy" not in "".join(said)


def test_a_tick_counts_its_root_and_its_baseline(monkeypatch):
    monkeypatch.setattr(submission, "has_nothing_new", lambda *_: False)  # it would read the root
    server, gate = Recorder(), {"baseline": "gs://b/first"}
    schedule = Schedule(job="j", cron="@daily", root="s3://b/nightly", gate=gate)
    submit_tick(server, schedule, grid({}), datetime(2031, 1, 1, tzinfo=UTC))
    assert server.sent == AWS | GOOGLE
