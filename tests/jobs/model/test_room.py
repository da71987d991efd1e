import json
import shutil

import pytest

from manyvote.jobs.model.room import split_advice
from manyvote.jobs.spec import Job
from tests.deployed import command
from tests.models import tiny_llama

GIB = 1 << 30


def describe(folder, gibibytes, **config):
    path = folder / "config.json"
    given = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(given | {"dtype": "bfloat16"} | config))
    index = {"metadata": {"total_size": gibibytes * GIB}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("gibibytes", "config", "size", "gpu", "advice"),
    [
        (15, {}, 1, None, None),
        (15, {}, 1, 24, "size=2 they take 31%"),
        (61, {}, 1, None, "76% of 1 GPU of 80 GiB, which leaves little room"),
        (61, {}, 2, None, None),
        (61, {"dtype": "float32"}, 1, None, None),
        (132, {}, 1, None, "do not fit. With workers.tensor_parallel_size=4"),
        (200, {"num_attention_heads": 28}, 2, None, "size=4"),
        (640, {}, 8, None, "pipeline_parallel_size=2"),
    ],
)
def test_more_gpus_are_advised_for_weights_that_crowd_out_the_cache(
    tmp_path, gibibytes, config, size, gpu, advice
):
    describe(tmp_path, gibibytes, **config)
    sections = {"engine": {"name": "vllm"}, "workers": {"tensor_parallel_size": size}}
    job = Job(model=str(tmp_path), data={"source": "unused"}, **sections)
    found = split_advice(job, gpu and gpu * GIB)
    assert found is None if advice is None else advice in found


@pytest.mark.vllm
@pytest.mark.model
def test_check_gives_the_advice(tmp_path):
    describe(folder := shutil.copytree(tiny_llama(), tmp_path / "model"), 300)
    checked = command("check", "demo", f"model={folder}", "engine.name=vllm")
    assert "workers.tensor_parallel_size=2" in checked.stderr
