import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from manyvote import open_run
from manyvote.cluster.schedule.due import exit_status
from manyvote.jobs.store.storage.folder import Folder
from tests.clusters import wait_until
from tests.deployed import command, end_tree, start_manyvote, write_job, write_recorded


class Nightly:
    def __init__(self, folder):
        self.folder, self.root, self.file = folder, folder / "root", folder / "nightly.yaml"
        self.data = write_recorded(folder / "data.jsonl")
        write_job(folder / "job.yaml", "data.jsonl")
        self.set()

    def set(self, **keys):
        schedule = {"job": "job.yaml", "cron": "0 2 * * *", "root": "root"}
        self.file.write_text(json.dumps(schedule | keys))

    def arguments(self, day):
        return "schedule", self.file, "--once", "--now", f"2027-01-{day:02}T12:00Z"

    def once(self, day, status=0):
        done = command(*self.arguments(day), "--json")
        assert done.returncode == status, done.stderr
        self.said = done.stderr
        ticks = json.loads(done.stdout)["ticks"] if done.stdout else []
        return [row for tick in ticks for row in tick["cells"]]

    def tick(self, day):
        return self.root / f"2027-01-{day:02}T020000Z"

    def days(self):
        return sorted(int(path.name[8:10]) for path in self.root.glob("2027-*"))


@pytest.fixture
def nightly(tmp_path):
    return Nightly(tmp_path)


@pytest.fixture
def webhook():
    """Fails its first call, as a busy service might."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(503 if len(calls) == 1 else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook-secret", calls
        server.shutdown()


def test_a_killed_tick_is_resumed_missed_ones_collapse_and_none_runs_twice(on_ray, nightly):
    nightly.set(overrides=["engine.args.hang_on=['19']"])
    first = start_manyvote(*nightly.arguments(1))
    try:
        wait_until((nightly.tick(1) / "run.json").exists)
        assert nightly.once(2) == []
        assert "Another scheduler" in nightly.said
    finally:
        end_tree(first)

    nightly.set()
    assert [row["location"] for row in nightly.once(5)] == [str(nightly.tick(d)) for d in (1, 5)]
    assert open_run(nightly.tick(1)).samples().num_rows == 60
    assert nightly.once(5) == nightly.once(3) == []
    assert nightly.days() == [1, 5]


def test_a_drop_trips_the_gate_once_and_never_becomes_the_baseline(
    on_ray, nightly, webhook, monkeypatch
):
    url, calls = webhook
    monkeypatch.setenv("HOOK", url)
    nightly.set(gate={"webhook": "$HOOK"}, skip_unchanged=True)
    assert nightly.once(1)[0]["gate"] is None

    write_recorded(nightly.data, wrong=range(8))
    assert nightly.once(2, status=4)[0]["gate"] == "tripped"
    assert "hook-secret" not in nightly.said
    assert len(calls) == 2
    assert (calls[1]["lost"], calls[1]["baseline"]) == (8, str(nightly.tick(1)))
    assert "-40.0 points" in calls[1]["text"]
    assert nightly.once(2) == []
    assert nightly.once(3)[0]["state"] == "unchanged"

    # New gold for half of the questions is not a worse model.
    write_recorded(nightly.data, wrong={0}, gold=lambda i: str(2 * i + 7 * (i >= 10)))
    assert nightly.once(4)[0]["gate"] == "passed"
    verdict = json.loads((nightly.tick(4) / "gate.json").read_text())
    assert (verdict["baseline"], verdict["questions"]) == (str(nightly.tick(1)), 10)
    assert len(calls) == 2
    history = json.loads(command("history", nightly.root, "--json").stdout)
    assert [row["gate"] for row in history] == [None, "tripped", "passed"]
    assert not any(
        b"hook-secret" in p.read_bytes() for p in nightly.root.rglob("*.*") if p.is_file()
    )


def test_slow_drift_trips_against_the_anchor_until_the_user_accepts_it(on_ray, nightly):
    nightly.set(gate={})
    for day, wrong in ((1, 0), (2, 4)):
        write_recorded(nightly.data, wrong=range(wrong))
        command("vote", nightly.data, "--out", nightly.tick(day))  # quicker than a tick
        cell = {"cell": "", "series": "job", "state": "complete"}
        (nightly.tick(day) / "tick.json").write_text(json.dumps({"cells": [cell]}))
    (nightly.tick(2) / "gate.json").write_text('{"tripped": false}')
    write_recorded(nightly.data, wrong=range(8))
    assert nightly.once(3, status=4)[0]["gate"] == "tripped"
    verdict = json.loads((nightly.tick(3) / "gate.json").read_text())
    assert (verdict["baseline"], verdict["lost"]) == (str(nightly.tick(2)), 4)
    assert verdict["anchor"]["run"] == str(nightly.tick(1))
    assert "fell from 100.0% to 60.0%" in nightly.said

    (nightly.tick(3) / "gate.json").unlink()
    assert nightly.once(4)[0]["gate"] == "passed"


def test_on_google_storage_the_gate_sees_last_night(on_ray, nightly, gcs):
    first = Folder(gcs.uri(f"nightly/{nightly.tick(1).name}"))
    command("vote", nightly.data, "--out", first.location)  # quicker than a tick
    cell = {"cell": "", "series": "job", "state": "complete"}
    first.write_json("tick.json", {"cells": [cell]})
    nightly.set(root=gcs.uri("nightly"), gate={})
    write_recorded(nightly.data, wrong=range(8))
    assert nightly.once(2, status=4)[0]["gate"] == "tripped"
    assert nightly.once(2) == []
    history = json.loads(command("history", gcs.uri("nightly"), "--json").stdout)
    assert [(row["accuracy"], row["gate"]) for row in history] == [(1, None), (0.6, "tripped")]
    assert "already holds" in command("vote", nightly.data, "--out", gcs.uri("nightly")).stderr


def test_a_glob_evaluates_only_new_checkpoints_each_against_the_one_before(on_ray, nightly):
    write_job(nightly.folder / "job.yaml", "data.jsonl", sweep={"model": "train/step-*"})
    nightly.set(skip_unchanged=True, gate=None)
    (nightly.folder / "train/step-900").mkdir(parents=True)
    assert [row["state"] for row in nightly.once(1)] == ["complete"]
    (nightly.folder / "train/step-1000").mkdir()
    assert [row["state"] for row in nightly.once(2)] == ["unchanged", "complete"]
    assert [path.parent.name for path in nightly.tick(2).glob("*/run.json")] == ["train_step-1000"]
    verdict = json.loads((nightly.tick(2) / "train_step-1000/gate.json").read_text())
    assert verdict["baseline"] == str(nightly.tick(1) / "train_step-900")
    assert [row["state"] for row in nightly.once(3)] == ["unchanged"] * 2
    cells = json.loads(command("compare", nightly.tick(1), nightly.file, "--json").stdout)["cells"]
    assert [(cell["b"], cell["state"]) for cell in cells] == [
        (str(nightly.tick(1) / "train_step-900"), "compared"),
        (str(nightly.tick(2) / "train_step-1000"), "only in B"),
    ]


def test_a_gate_on_a_rate_needs_no_gold_and_the_tick_tells_of_the_other_rate(on_ray, nightly):
    write_recorded(nightly.data, gold=lambda i: None)
    command("vote", nightly.data, "--out", nightly.folder / "baseline")
    write_recorded(nightly.data, gold=lambda i: None, samples=lambda i: ["#### 1", "#### 1", ""])
    nightly.set(gate={"baseline": "baseline", "metrics": "truncated_rate"})
    done = command(*nightly.arguments(1))
    assert done.returncode == 0, done.stderr
    verdict = json.loads((nightly.tick(1) / "gate.json").read_text())
    assert (verdict["tripped"], verdict["worse"]) == (False, ["unparsed_rate"])
    for told in (done.stdout, done.stderr, verdict["notes"][0]):
        assert "Unparsed share rose from 0.0% to 33.3%" in told


def test_it_keeps_running_and_gates_on_a_fixed_baseline(on_ray, nightly):
    command("vote", nightly.data, "--out", nightly.folder / "baseline")
    write_recorded(nightly.data, wrong=range(9))
    nightly.set(cron="* * * * * *", skip_unchanged=True, gate={"baseline": "baseline"})
    scheduler = start_manyvote("schedule", nightly.file)
    try:
        wait_until(lambda: len(list(nightly.root.glob("*/tick.json"))) >= 3)
    finally:
        end_tree(scheduler)
    ticks = [json.loads(path.read_text()) for path in sorted(nightly.root.glob("*/tick.json"))]
    assert [tick["exit_status"] for tick in ticks[:3]] == [4, 0, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cron": "0 25 * * *"}, "bad hour"),
        ({"cron": "0 0 30 2 *"}, "not usable"),
        ({"timezone": "Europe/Berlinn"}, "Did you mean Europe/Berlin?"),
        ({"time_zone": "UTC"}, "Did you mean timezone?"),
        ({"job": "jobb.yaml"}, "neither a job file nor a preset"),
        ({"overrides": ["data.source=gone.jsonl"]}, "does not exist"),
        ({"gate": {"baseline": "gone"}}, "holds no run"),
        ({"gate": {"metrics": ["length"]}}, "'truncated_rate' or 'unparsed_rate'"),
        ({"gate": {"metrics": []}}, "gate.metrics is empty"),
        ({"gate": {"webhook": "$NOT_SET_ANYWHERE"}}, "is not set"),
        ({"address": "http://127.0.0.1:8265"}, "absolute path"),
    ],
)
def test_a_bad_schedule_exits_2_before_any_tick_starts(nightly, keys, message):
    nightly.set(**keys)
    nightly.once(1, status=2)
    assert message in nightly.said
    assert nightly.days() == []


def test_a_gate_without_gold_is_refused_before_any_sample(nightly):
    write_recorded(nightly.data, gold=lambda i: None)
    nightly.set(gate={})
    nightly.once(1, status=2)
    assert "needs gold" in nightly.said


@pytest.mark.parametrize(
    ("statuses", "expected"), [([], 0), ([1, 4], 4), ([4, 3], 4), ([4, 1], 1), ([1, 0], 1)]
)
def test_an_abandoned_tick_hides_no_tripped_gate(statuses, expected):
    assert exit_status([{"exit_status": status} for status in statuses]) == expected
