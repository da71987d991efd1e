"""What a judge takes from the job, and which server gets which key."""

import pytest

from manyvote.jobs.scoring.judges.jobs import judge_job, with_judge_defaults
from manyvote.jobs.spec.loading import load_job
from manyvote.workers.engines.openai.arguments import read_args

A, B, C = (f"http://127.0.0.1:{port}/v1" for port in (1, 2, 3))
LOGIN = {"base_url": A, "api_key": "of-a", "headers": {"X-Team": "of-a"}}
OF_THE_MODEL = {"tokenizer": "m", "extra_body": {"top_k": 1}, "max_model_len": 99}


def job_with(args, engine="openai", **judges):
    return load_job(
        {
            "model": "m",
            "data": {"source": "q"},
            "engine": {"name": engine, "args": args},
            "scores": {name: {"judge": judge} for name, judge in judges.items()},
        }
    )


def at(url, **args):
    return {"model": "j", "engine": {"args": {"base_url": url, **args}}}


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


@pytest.mark.parametrize(
    ("judge", "args"),
    [
        ({}, LOGIN | OF_THE_MODEL),
        ({"model": "j"}, LOGIN),
        (at(f"{A}/"), LOGIN | {"base_url": f"{A}/"}),
        (at(B), {"base_url": B}),
        (at(B) | {"model": "m"}, {"base_url": B}),
        (at(f"{A}/other"), {"base_url": f"{A}/other"}),
        ({"model": "j", "engine": {"name": "transformers"}}, {}),
    ],
)
def test_a_judge_inherits_only_from_its_own_server_and_model(judge, args):
    job = job_with(LOGIN | OF_THE_MODEL, j=judge)
    assert judge_job(job, job.scores["j"].judge).engine.args == args


def test_a_server_of_the_jobs_own_model_gets_no_arguments_of_its_engine():
    job = job_with({"hf_token": "secret"}, "vllm", j=at(B) | {"model": None})
    engine = judge_job(job, job.scores["j"].judge).engine
    assert (engine.name, engine.args) == ("openai", {"base_url": B})


@pytest.mark.parametrize(
    ("sampling", "judges", "env_url", "expected"),
    [
        ({"base_url": A}, [{"model": "j"}], None, {A}),
        ({"base_url": A}, [at(B)], None, {A}),
        ({}, [at(B)], A, {A}),
        ({"base_url": A}, [at(B)], B, {B}),
        ({"base_url": A}, [at(B)], C, set()),
        (LOGIN, [at(B)], None, {B}),
        (LOGIN | {"api_key": "env"}, [at(B)], None, {A}),
        (None, [at(B)], None, {B}),
        (None, [at(B), at(C)], None, set()),
        (None, [at(B), at(C, api_key="of-c")], None, {B}),
    ],
)
def test_the_key_in_the_environment_goes_to_one_server(
    monkeypatch, sampling, judges, env_url, expected
):
    monkeypatch.setenv("OPENAI_API_KEY", "env")
    monkeypatch.setenv("OPENAI_BASE_URL", env_url or "")
    named = {f"j{number}": judge for number, judge in enumerate(judges)}
    job = job_with(sampling or {}, "vllm" if sampling is None else "openai", **named)
    job = with_judge_defaults(job, None)
    jobs = [job, *(judge_job(job, spec) for spec in job.judges.values())]
    servers = [read_args(each.engine.args) for each in jobs if each.engine.name == "openai"]
    assert {server.base_url for server in servers if server.api_key == "env"} == expected


@pytest.mark.parametrize(
    ("judge", "limit"), [({}, 300), ({"max_tokens": 50}, 50), ({"model": "other"}, None)]
)
def test_a_judge_keeps_the_limit_that_its_run_began_with(judge, limit):
    stored = job_with(LOGIN, j={"max_tokens": 300})
    job = with_judge_defaults(job_with(LOGIN, j=judge), stored)
    assert job.scores["j"].judge.max_tokens == limit
