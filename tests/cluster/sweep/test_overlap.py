"""A sweep's cells on shared workers, on real Ray."""

import json
import signal
import threading
import time

import pytest

import manyvote
from manyvote.cluster.pipeline import driver as pipeline
from manyvote.jobs.store.contents.status import read_status
from manyvote.jobs.store.storage.folder import Folder
from tests.cluster.ray.test_pool import engine_starts
from tests.cluster.sampling.test_run_sampler import TIMES, finished
from tests.cluster.test_real_engines import assert_logits_are_the_models
from tests.clusters import wait_until
from tests.deployed import command
from tests.devices import VLLM_ARGS
from tests.models import tiny_adapter, tiny_llama
from tests.replays import Driver, assert_whole, recordings, replay_job, saved_tokens
from tests.simulated_clock import run_simulated


def sweep_of(folder, sets, axes=None, **options):
    """A sweep with a data set for each of `sets`, whose questions get ids of their own."""
    for name, rows in sets.items():
        for row in rows:
            row["id"] = f"{name}-{row['id']}"
        job = replay_job(folder, rows, **options)
        (folder / "recorded.jsonl").rename(folder / f"{name}.jsonl")
    sources = [str(folder / f"{name}.jsonl") for name in sets]
    return job | {"data": {}, "sweep": {"data.source": sources, **(axes or {})}}


def run(folder, sweep, out, status=0):
    (folder / "sweep.json").write_text(json.dumps(sweep))
    done = command("run", folder / "sweep.json", "--out", out, "--json")
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return {row["cell"]: row for row in json.loads(done.stdout)["cells"]}


def tokens_drawn(cells):
    return sum(read_status(Folder(row["location"])).tokens for row in cells.values())


def test_cells_draw_each_sample_once_and_equal_lone_runs(on_ray, tmp_path, anywhere):
    sets = {"a": recordings(12, 12), "b": recordings(7, 12, seed=1)}
    for row in sets["a"]:
        row["samples"][0] = f"So we get {row['gold']}."
    cases = [
        {"name": "two", "sampling.n": 2},
        {"name": "auto", "stopping.rule": "auto"},
        {"name": "five", "sampling.n": 5, "vote.method": "length"},
        {"name": "strict", "stopping.rule": "auto", "answers.strict": True},
    ]
    sweep = sweep_of(tmp_path, sets, {"cases": cases}, workers={"count": 2}, synthetic_logits=True)
    cells, held = run(tmp_path, sweep, anywhere), {}
    for name, row in cells.items():
        ours = manyvote.open_run(row["location"])
        lone = finished(run_simulated(ours.job, tmp_path / "lone" / name))
        assert ours.results() == lone.results()
        assert ours.samples().drop_columns(TIMES) == lone.samples().drop_columns(TIMES)
        assert ours.summary | {"time": 0} == lone.summary | {"time": 0}
        table = ours.samples(["question_id", "sample_index", "generated_tokens"]).to_pydict()
        held |= {(q, i): tokens for q, i, tokens in zip(*table.values(), strict=True)}
    assert tokens_drawn(cells) == sum(held.values())
    wait_until(lambda: not on_ray.workers(), 10)

    sweep["sweep"]["cases"] = [{"name": "four", "sampling.n": 4, "data.limit": 6}]
    for row in run(tmp_path, sweep, anywhere).values():
        new = manyvote.open_run(row["location"])
        assert new.summary["samples_stored"] == 24
        assert not any("worker" in name for name in new.folder.files("logs"))


def test_the_next_cell_fills_the_batch_and_no_worker_waits_for_aggregation(
    on_ray, tmp_path, monkeypatch
):
    sets = {"slow": recordings(1, 2), "next": recordings(40, 2), "last": recordings(40, 2)}
    sets["slow"][0]["tokens"] = [10, 5000]
    (tmp_path / "held_up.py").write_text(
        "import os, time\n"
        "def read(text):\n"
        "    while 'MANYVOTE_WORKER' not in os.environ and not os.path.exists('go on'):\n"
        "        time.sleep(0.05)\n"
        "    return text.split()[-1][:-1]\n"
    )
    monkeypatch.chdir(tmp_path)
    sweep = sweep_of(tmp_path, sets, step_seconds=0.001, batch=8)
    sweep["answers"] = {"function": "held_up:read"}
    with Driver(tmp_path, sweep, tmp_path / "out") as driver:

        def is_aggregating(cell):
            status = read_status(driver.folder.child(cell))
            return status and status.state == "aggregating"

        driver.until(on_ray.workers)
        driver.until(lambda: is_aggregating("next") and not on_ray.workers())
        assert not list(tmp_path.glob("out/*/summary.json"))
        (tmp_path / "go on").touch()
        driver.finish()
    stored = {name: driver.folder.child(name).modified("samples").values() for name in sets}
    assert max(stored["last"]) < max(stored["slow"]) and engine_starts(tmp_path / "out") == 1
    for name, rows in sets.items():
        assert_whole(tmp_path / "out" / name, rows)


def test_a_cell_that_crashes_the_engine_or_fails_spoils_no_other(on_ray, tmp_path):
    sets = {"before": recordings(6, 4, 1500), "crash": recordings(2, 4)}
    sets |= {"refused": recordings(40, 4), "after": recordings(6, 4)}
    faults = {"crash_on": ["crash-q0"], "refuse": [f"refused-q{row}" for row in range(40)]}
    sweep = sweep_of(tmp_path, sets, step_seconds=0.001, **faults)
    cells = run(tmp_path, sweep, tmp_path / "out", status=1)
    assert [row["exit_status"] for row in cells.values()] == [0, 3, 1, 0]
    assert "whatever the question" in cells["refused"]["error"]
    for name, rows in sets.items():
        if name != "refused":
            assert_whole(tmp_path / "out" / name, rows, but=["crash-q0"] * (name == "crash"))


def test_a_stopped_sweep_of_long_traces_loses_no_token_in_any_cell(on_ray, tmp_path):
    sets = {name: recordings(30, 2, 20_000, seed) for seed, name in enumerate("abc")}
    sweep = sweep_of(tmp_path, sets, {"sampling.n": [1, 2]}, step_seconds=0.005)
    folders = [Folder(tmp_path / "out" / f"{name}_n-2") for name in sets]
    with Driver(tmp_path, sweep, tmp_path / "out") as driver:
        driver.until(lambda: all(getattr(read_status(f), "tokens", 0) for f in folders))
        driver.process.send_signal(signal.SIGTERM)
        assert driver.finish(1).count("are checkpointed") == 3
    statuses = list(map(read_status, folders))
    assert {status.state for status in statuses} == {"interrupted"}
    assert [status.tokens for status in statuses] == list(map(saved_tokens, folders))
    wait_until(lambda: not on_ray.workers(), 10)

    sweep["engine"]["args"]["step_seconds"] = 1e-5
    cells = run(tmp_path, sweep, tmp_path / "out")
    tokens = sum(sum(row["tokens"]) for rows in sets.values() for row in rows)
    assert tokens_drawn(cells) + sum(status.tokens for status in statuses) == tokens
    for name, rows in sets.items():
        assert_whole(tmp_path / "out" / f"{name}_n-1", rows, 1)
        assert_whole(tmp_path / "out" / f"{name}_n-2", rows)


@pytest.mark.vllm
def test_a_model_and_its_adapters_share_one_vllm_whatever_their_settings(
    on_ray, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    rows = [{"question": f"Name {i} primes.", "answer": i} for i in range(3)]
    (tmp_path / "primes.json").write_text(json.dumps(rows))
    wrong = tiny_adapter(tmp_path / "wrong", use_dora=True)
    last_letter = {"answers.pattern": "[a-z]", "answers.kind": "text"}
    cases = [
        {"name": "base", "logits.top_k": 25, "sampling.bad_words": ["the"]},
        {"name": "small", "lora": str(tiny_adapter(tmp_path / "small"))},
        {"name": "wrong", "lora": str(wrong)},
        {"name": "large", "lora": str(tiny_adapter(tmp_path / "large", seed=1, r=16))},
        {"name": "letter", "lora": str(tmp_path / "small"), **last_letter},
    ]
    sweep = {
        "model": str(tiny_llama()),
        "data": {"source": str(tmp_path / "primes.json")},
        "sampling": {"n": 3, "max_tokens": 12},
        "engine": {"name": "vllm", "args": VLLM_ARGS | {"kv_cache_memory_bytes": 64 << 20}},
        "sweep": {"cases": cases},
    }
    cells = run(tmp_path, sweep, tmp_path / "out", status=2)
    assert "lora=" in cells.pop("wrong")["error"] and engine_starts(tmp_path / "out") == 1
    runs = {name: manyvote.open_run(row["location"]) for name, row in cells.items()}
    for each in runs.values():
        assert_logits_are_the_models(each)
    drawn, reread = runs["small"].samples(), runs["letter"].samples()
    assert drawn["token_ids"] == reread["token_ids"] and tokens_drawn({0: cells["letter"]}) == 0
    assert drawn["answer_start"] != reread["answer_start"]
    assert "margin" in runs["letter"].summary["methods"]


def test_an_interrupt_never_lands_in_a_cells_clean_up(on_ray, tmp_path, monkeypatch):
    sweep, cleaned = sweep_of(tmp_path, {"a": recordings(4, 2), "b": recordings(4, 2)}), []

    def fail_and_clean_up(run):
        try:
            raise manyvote.ManyvoteError("No space.")
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            for _ in range(50):
                time.sleep(0.01)
            cleaned.append(run.folder.root)

    monkeypatch.setattr(pipeline, "aggregate", fail_and_clean_up)
    with pytest.raises(SystemExit):
        manyvote.sweep(sweep, out=tmp_path / "out")
    assert len(cleaned) == 1
    states = {read_status(Folder(cell)).state for cell in tmp_path.glob("out/[ab]")}
    assert "failed" in states and states <= {"failed", "interrupted"}
    wait_until(lambda: not on_ray.workers(), 10)
