"""Layouts that a model's heads, its layers or the cluster cannot take."""

import shutil

import pytest
from transformers import AutoConfig

from manyvote import InputError
from manyvote.cluster.ray.nodes import Node
from manyvote.cluster.ray.placement import Resources, resources_of
from manyvote.jobs.model.finding import resolve_model
from manyvote.jobs.model.room import split_advice
from manyvote.jobs.spec.loading import load_job
from tests.deployed import command
from tests.jobs.model.test_room import describe
from tests.models import tiny_llama

pytestmark = pytest.mark.model
TP, PP = "workers.tensor_parallel_size", "workers.pipeline_parallel_size"
QWEN = {"num_attention_heads": 28, "num_key_value_heads": 4, "num_hidden_layers": 28}


@pytest.fixture
def job_of(tmp_path):
    def job_of(*settings, kind="qwen2", **config):
        shutil.copytree(tiny_llama(), tmp_path, dirs_exist_ok=True)
        AutoConfig.for_model(kind, **config).save_pretrained(tmp_path)
        job = {"model": str(tmp_path), "data": {"source": "unused"}, "engine": {"name": "vllm"}}
        return load_job(job, settings)

    return job_of


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([f"{TP}=8"], "28 attention heads and 4 key-value heads. It takes 1, 2, 4. For more"),
        ([f"{TP}=7"], "does not divide"),
        ([f"{PP}=29"], "more than the model's 28 layers"),
        ([f"{TP}=4", "engine.args.decode_context_parallel_size=2"], "It takes 1."),
        ([f"{TP}=4", "workers.nodes=3"], "does not divide evenly over workers.nodes=3"),
    ],
)
def test_a_layout_that_the_model_cannot_take_is_refused(job_of, settings, message):
    with pytest.raises(InputError, match=message):
        resolve_model(job_of(*settings, **QWEN))
    assert resolve_model(job_of(f"{TP}=4", f"{PP}=28", **QWEN)).shape.layers == 28


def test_check_advises_stages_for_a_vast_model_and_a_split_for_a_repeated_cache(job_of, tmp_path):
    job = job_of(f"{TP}=8", kind="deepseek_v3")
    describe(tmp_path, 640)
    assert f"{TP}=8 {PP}=2 they take 50%" in split_advice(job, None)
    job = job_of(f"{TP}=8", num_attention_heads=64, num_key_value_heads=4)
    describe(tmp_path, 220)
    assert "2 GPUs hold each part of the KV cache" in split_advice(job, None)


@pytest.mark.parametrize(
    ("settings", "sizes", "taken"),
    [
        ([f"{TP}=8"], [8, 8], Resources(8, nodes=1)),
        ([f"{TP}=8"], [4, 4, 2], Resources(4, nodes=2)),
        ([f"{TP}=16"], [8, 8], Resources(8, nodes=2)),
        ([f"{TP}=4", f"{PP}=2"], [8], Resources(8, nodes=1)),
        ([f"{TP}=4", f"{PP}=2", "workers.nodes=2"], [8, 8], Resources(4, nodes=2)),
        ([f"{TP}=8", f"{PP}=3", "workers.max_count=1"], [0], Resources(8, nodes=3)),
        ([f"{TP}=16"], [8, 4, 4], None),
    ],
)
def test_a_worker_spans_as_few_equal_nodes_as_hold_it(job_of, settings, sizes, taken):
    job = job_of(*settings, f"workers.gpus={job_of(*settings).workers.ranks}")
    nodes = [Node(str(number), 8, gpus, gpus) for number, gpus in enumerate(sizes)]
    if taken:
        found = resources_of(job, nodes)
        assert (found.gpus, found.nodes) == (taken.gpus, taken.nodes)
    else:
        with pytest.raises(InputError, match="2 nodes with 8 GPUs"):
            resources_of(job, nodes)


@pytest.mark.vllm
def test_check_refuses_a_worker_that_the_cluster_cannot_hold(on_ray, job_of, tmp_path):
    job_of(**QWEN)
    checked = command(
        "check", "demo", f"model={tmp_path}", f"{TP}=4", "workers.gpus=4", "engine.name=vllm"
    )
    assert checked.returncode == 2 and "needs a node with 4 GPUs" in checked.stderr
