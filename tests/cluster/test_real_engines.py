"""The main job on real engines in Ray actors, checked against a Transformers forward pass."""

import contextlib
import json
import re
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import manyvote
from manyvote.cluster.pipeline.driver import run_job
from manyvote.jobs.spec.loading import load_job
from manyvote.jobs.store.contents.status import read_status
from tests.clusters import is_alive, wait_until, warm_workers
from tests.deployed import command
from tests.devices import VLLM_ARGS
from tests.models import tiny_llama
from tests.replays import Driver

pytestmark = [pytest.mark.model, pytest.mark.gpu]


def job_for(folder, engine, questions, **sampling):
    rows = [
        {"question": f"What is {i} + {i}?" + " Really?" * i, "answer": 2 * i}
        for i in range(questions)
    ]
    rows[1]["question"] = "Far too long. " * 400
    (folder / "questions.json").write_text(json.dumps(rows))
    return {
        "model": str(tiny_llama()),
        "data": {"source": str(folder / "questions.json")},
        "sampling": sampling,
        "engine": {"name": engine, "args": VLLM_ARGS if engine == "vllm" else {}},
    }


def assert_logits_are_the_models(run):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(run.job.model, dtype=torch.float32)
    if run.job.lora:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, run.job.lora)
    prompts = run.questions(["prompt_token_ids"])[0].to_pylist()
    for sample in run.samples().to_pylist():
        prompt, tokens = prompts[sample["row"]], sample["token_ids"]
        with torch.no_grad():
            logits = model(torch.tensor([prompt + tokens]), logits_to_keep=len(tokens) + 1).logits[
                0, :-1
            ]
        assert len(tokens) == sample["generated_tokens"]
        np.testing.assert_allclose(
            sample["top_logits"], logits.topk(run.job.logits.top_k).values, atol=1e-3
        )
        np.testing.assert_allclose(sample["logsumexp"], logits.logsumexp(1), atol=1e-3)
        chosen = logits[range(len(tokens)), tokens]
        np.testing.assert_allclose(sample["token_logits"], chosen, atol=1e-3)
    temperature = run.job.sampling.temperature
    steps = manyvote.open_run(run.location).logits(
        sample["question_id"], sample["sample_index"], temperature
    )
    drawn_with = (logits / temperature).log_softmax(1)[range(len(tokens)), tokens]
    assert steps.exact
    np.testing.assert_allclose(steps.token_logprobs, drawn_with, atol=3e-3)


def engine_processes(cluster):
    found = []
    for worker in cluster.workers():
        with contextlib.suppress(psutil.Error):
            for child in worker.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if "EngineCore" in "".join(child.cmdline()):
                        found.append(child)
    return found


def engine_suspended_when(condition, driver, cluster):
    """Short turns keep the tiny model from ending its run before a slow disk shows its start."""
    driver.until(lambda: "Started the vllm engine" in _logs(driver), 240)
    (engine,) = engine_processes(cluster)

    def holds_after_a_turn():
        engine.resume()
        time.sleep(0.005)
        engine.suspend()
        return condition()

    driver.until(holds_after_a_turn, 240)
    return engine


@pytest.mark.vllm
def test_a_killed_vllm_engine_is_replaced_and_leaves_no_process(on_ray, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    job, out = job_for(tmp_path, "vllm", 12, n=4, max_tokens=48), tmp_path / "run"
    with Driver(tmp_path, job, out, "engine.args.max_num_seqs=2") as driver:
        first = engine_suspended_when(lambda: driver.folder.files("samples"), driver, on_ray)
        first.kill()
        (second,) = driver.until(lambda: [p for p in engine_processes(on_ray) if p != first], 240)
        output = driver.finish(3, 300)
    assert "Worker 0 is lost" in output and "INFO" not in output
    wait_until(lambda: not is_alive(second) and not on_ray.workers(), 15)
    run = manyvote.open_run(out)
    assert run.manifest.engine.capture == "raw_logits"
    places = run.samples(["row", "sample_index"]).to_pylist()
    assert [tuple(p.values()) for p in places] == [
        (r, i) for r in range(12) if r != 1 for i in range(4)
    ]
    logs = _logs(driver)
    assert re.search(
        r"\d tokens/s, [\d.]+ tokens per step; at most 2 running, .* KV cache used; 0 preemptions",
        logs,
    )
    assert "no room in the model's context" in run.results()["error"][1].as_py()
    assert_logits_are_the_models(run)


def test_a_continued_run_goes_on_from_the_stored_tokens(on_ray, tmp_path):
    short = manyvote.run(
        job_for(tmp_path, "transformers", 3, n=3, max_tokens=5), tmp_path / "short"
    )
    longer = job_for(tmp_path, "transformers", 3, n=3, max_tokens=12)
    with pytest.raises(manyvote.InputError, match=r"temperature was 0.7 and is 1.0"):
        manyvote.run(
            job_for(tmp_path, "transformers", 3, n=3, max_tokens=5, temperature=1), short.location
        )
    run = manyvote.run(longer, tmp_path / "long", continue_from=short.location)
    assert [ids[:5] for ids in run.samples()["token_ids"].to_pylist()] == short.samples()[
        "token_ids"
    ].to_pylist()
    assert run.folder.read_json("status.json")["tokens"] == 6 * (12 - 5)
    assert_logits_are_the_models(run)
    shown = command("show", run.location, "2", "--temperature", "0.7").stdout
    assert "at temperature 0.7 are exact over the whole vocabulary" in shown
    winner = run.results().to_pylist()[2]
    assert run.logits("2", winner["sample_index"]).token_logits.tolist() == winner["token_logits"]


@pytest.mark.vllm
def test_a_run_stopped_mid_thought_ends_as_an_undisturbed_one_does(on_ray, tmp_path):
    lengths = {"thinking_budget": 480, "min_tokens": 520, "max_tokens": 520}
    job = job_for(tmp_path, "vllm", 2, n=5, presence_penalty=1.5, **lengths)
    job |= {"data": job["data"] | {"limit": 1}, "prompt": {"prefill": "<think>\n"}}
    with Driver(tmp_path, job, tmp_path / "run", "engine.args.max_num_seqs=1") as driver:
        engine = engine_suspended_when(lambda: _tokens(driver), driver, on_ray)
        driver.process.terminate()
        engine.resume()
        assert "are checkpointed" in driver.finish(1)
    paid = _tokens(driver)
    with warm_workers():
        run, whole = (run_job(load_job(job), tmp_path / name) for name in ("run", "whole"))
    assert paid + _tokens(driver) == 5 * 520
    columns = ["token_ids", "text", "forced"]
    assert run.samples(columns) == whole.samples(columns)
    assert run.summary["forced_rate"] == 1 and "</think>" in run.samples()["text"][0].as_py()
    assert "forced to answer" in command("show", run.location, "0").stdout
    assert_logits_are_the_models(run)


@pytest.mark.parametrize("engine", ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)])
def test_a_sweeps_checkpoints_share_a_worker_and_each_has_its_own_logits(on_ray, tmp_path, engine):
    """The last one has another architecture. Their samples repeat, so that drafts are kept."""
    models = [str(model) for model in (tiny_llama(), tiny_llama(seed=1), tiny_llama(2))]
    job = job_for(tmp_path, engine, 2, n=4, max_tokens=60, logit_bias={300: 40, 301: 30})
    job["data"]["limit"] = 1
    if engine == "vllm":
        job["engine"]["speculation"] = "siblings"
    out = tmp_path / "sweep"
    manyvote.sweep(job | {"sweep": {"model": models}}, out)
    cells = (manyvote.open_run(path.parent) for path in out.glob("*/run.json"))
    runs = {run.job.model: run for run in cells}
    for model, expected in zip(models, ("Started", "in place.", "Started"), strict=True):
        assert_logits_are_the_models(run := runs[model])
        (log,) = Path(run.location).glob("logs/*-worker-*.log")
        assert log.name.endswith("-0.log")
        per_step = run.summary["time"]["tokens_per_step"]
        if engine == "vllm":
            assert expected in log.read_text() and 1.5 < per_step <= 4
        else:
            assert per_step == 1


def _logs(driver):
    return "".join(driver.folder.read_bytes(name).decode() for name in driver.folder.files("logs"))


def _tokens(driver):
    status = read_status(driver.folder)
    return status.tokens if status else 0
