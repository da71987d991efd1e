"""Speculation that does not work costs a job nothing but the drafts."""

import asyncio

import numpy as np
import pytest

import manyvote
from manyvote.jobs.spec.loading import load_job
from manyvote.workers.engines import select_engine
from manyvote.workers.engines.vllm.speculation.trial import check_drafts
from tests.cluster.test_real_engines import assert_logits_are_the_models, job_for
from tests.devices import cpu_build_only
from tests.workers.engines.truth import (
    SMALL_CACHE,
    assert_captured,
    make_job,
    requests,
    speculating,
)

FAULTY = "tests.workers.engines.speculation.faulty"


@pytest.mark.vllm
@pytest.mark.model
@cpu_build_only
def test_an_engine_that_fails_its_trial_starts_again_without_drafts(start, draw):
    args = SMALL_CACHE | {"worker_extension_cls": f"{FAULTY}.VerifiesWrongly"}
    engine = start(make_job("vllm", args=args, sampling={"max_tokens": 4}))
    assert not engine.facts.drafts
    assert "did not start with speculation" in engine.facts.warnings[0]
    assert_captured(asked := requests()[0], draw(engine, [asked])[0])


@pytest.mark.vllm
@pytest.mark.model
@cpu_build_only
def test_an_engine_that_crashes_comes_back_without_drafts(on_ray, tmp_path):
    job = job_for(tmp_path, "vllm", 2, n=4, max_tokens=30)
    job["data"]["limit"] = 1
    job["engine"]["args"] = SMALL_CACHE | {"worker_extension_cls": f"{FAULTY}.CrashesLater"}
    run = manyvote.run(job, tmp_path / "run")
    assert run.results()["num_samples"].to_pylist() == [4]
    status = run.folder.read_json("status.json")
    assert (status["workers_lost"], status["tokens"]) == (1, 4 * 30)
    log = next((tmp_path / "run/logs").glob("*driver.log")).read_text()
    assert "illegal memory access" in log and "new workers run without it" in log
    assert_logits_are_the_models(run)


@pytest.mark.parametrize(
    ("seeds_that_differ", "shift", "fault"),
    [((), 0.01, None), ((0, 1), 0, None), (range(9), 0, "tokens"), ((0,), 3, "logits")],
)
def test_the_trial_tells_rounding_from_a_fault(seeds_that_differ, shift, fault):
    async def draw(trial):
        token = 97 + (trial.drafts and trial.seed in seeds_that_differ)
        top = np.linspace(12, 8, 10) + shift * trial.drafts
        return {"token_ids": np.array([token]), "top_logits": top[None]}

    found = asyncio.run(check_drafts(draw, 10))
    assert found is None if fault is None else fault in found


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"name": "transformers", "speculation": "siblings"}, "drafts nothing"),
        ({"speculation": "model", "args": {"scheduler_cls": "my.Own"}}, "cannot be combined"),
        ({"speculation": "siblings", "args": {"spec_method": "ngram"}}, "speculation=model"),
        ({"args": {"speculative_config": "ngram"}}, "must be a mapping"),
    ],
)
def test_a_contradiction_is_refused_before_a_model_loads(engine, message):
    job = load_job({"model": "a/b", "data": {"source": "x"}, "engine": {"name": "vllm"} | engine})
    with pytest.raises(manyvote.InputError, match=message):
        select_engine(job)


@pytest.mark.vllm
@pytest.mark.model
def test_a_model_without_a_drafter_of_its_own_is_refused(start):
    with pytest.raises(manyvote.InputError, match="needs a model with an MTP head"):
        start(speculating(make_job("vllm"), "model"))


def test_off_is_no_boolean():
    job = load_job({"model": "a/b", "data": {"source": "x"}}, ["engine.speculation=off"])
    assert job.engine.speculation == "off"
