from dataclasses import replace

import pytest

from manyvote.jobs.errors import InputError
from manyvote.jobs.runs.preparing.resume_check import (
    check_continues,
    check_same_context,
    check_same_engine,
    differences,
)
from manyvote.jobs.spec import Job
from manyvote.jobs.spec.changes import flatten
from manyvote.jobs.store.manifest import EngineFacts, read_manifest
from tests.jobs.results.runs import build_run, says


def job(**args):
    return Job(model="m", data={"source": "s"}, engine={"name": "vllm", "args": args})


@pytest.mark.parametrize(
    "args",
    [
        {"quantization_config": {"load_in_4bit": True}},
        {"rope_scaling": {"factor": 4}},
        {"disable_sliding_window": True},
        {"masked_token_ids": [7]},
        {"logits_processors": ["mine:Processor"]},
        {"an_argument_of_next_year": 1},
    ],
)
def test_an_argument_that_is_not_known_to_be_harmless_is_a_difference(args):
    ((name, value),) = flatten(args).items()
    assert differences(job(), job(**args)) == {f"engine.args.{name}": (None, value)}
    assert differences(job(**args), job()) == {f"engine.args.{name}": (value, None)}


def test_arguments_of_speed_and_access_are_free_to_change():
    faster = job(max_num_seqs=8, gpu_memory_utilization=0.5, enforce_eager=True, dtype="auto")
    assert differences(job(hf_token="one", enable_prefix_caching=False), faster) == {}


def test_another_context_is_refused_only_where_a_stored_sample_would_end_elsewhere(tmp_path):
    whole = says(1, prompt_tokens=30, generated_tokens=50)
    roomy = build_run(tmp_path / "roomy", [[whole]])
    check_same_context(roomy, 80), check_same_context(roomy, 4096)
    with pytest.raises(InputError, match=r"a sample of 80 tokens.*max_model_len"):
        check_same_context(roomy, 79)

    cut = build_run(tmp_path / "cut", [[whole, replace(whole, ended_by="context")]])
    with pytest.raises(InputError, match=r"context of 80 tokens cut short.*--from"):
        check_same_context(cut, 4096)
    check_same_context(cut, 4096, continuing=True)
    stored = read_manifest(cut).job
    check_continues(cut, stored, stored)
    with pytest.raises(InputError, match="max_tokens above"):
        check_continues(roomy, stored, stored)


def test_workers_side_by_side_must_agree_on_a_context_that_samples_can_reach():
    large, small = EngineFacts(context=40_000), EngineFacts(context=20_000)
    check_same_engine("run", large, small, longest=20_000)
    with pytest.raises(InputError, match="context was 40000 and is 20000"):
        check_same_engine("run", large, small, longest=20_001)
