"""Unknown `engine.args`, refused with no engine imported."""

import subprocess
import sys

import pytest

from manyvote.jobs.errors import InputError
from manyvote.workers.engines import select_engine
from tests.jobs.model.test_finding import edit, folder  # noqa: F401
from tests.workers.engines.truth import make_job

pytestmark = pytest.mark.model


@pytest.mark.vllm
def test_the_names_read_from_vllms_source_are_its_dataclass_fields():
    from dataclasses import fields
    from pathlib import Path

    import vllm

    from manyvote.workers.engines.argument_names import vllm_names

    truth = {field.name for field in fields(vllm.AsyncEngineArgs)}
    assert vllm_names(Path(vllm.__path__[0])) == truth
    official = vllm_names(Path(sys.prefix, "vllm-official/vllm"))
    assert {"masked_token_ids", "enable_log_requests"} <= official


@pytest.mark.parametrize(
    ("engine", "key", "meant"),
    [
        pytest.param("vllm", "max_model_length", "max_model_len", marks=pytest.mark.vllm),
        ("transformers", "max_num_seq", "max_num_seqs"),
        ("transformers", "attn_implementaton", "attn_implementation"),
        ("transformers", "rms_norm_epsilon", "rms_norm_eps"),
    ],
)
def test_a_typo_is_refused_with_what_was_meant(engine, key, meant):
    select_engine(make_job(engine, args={meant: 1}))
    with pytest.raises(InputError, match=rf"engine.args.{key} is not .* Did you mean {meant}\?"):
        select_engine(make_job(engine, args={key: 1}))


@pytest.mark.parametrize(
    "args",
    [
        {"low_cpu_mem_usage": True, "torch_dtype": "float32", "local_files_only": True},
        {"use_cache": True, "output_attentions": False, "code_revision": None},
        {"gpu_memory_utilization": 0.5},
        {"temperature": 0.5},
    ],
    ids=str,
)
def test_just_what_from_pretrained_refuses_is_refused(args):
    from transformers import AutoModelForCausalLM

    job = make_job("transformers", args=args)
    try:
        AutoModelForCausalLM.from_pretrained(job.model, **args)
    except TypeError:
        with pytest.raises(InputError, match="is not an argument"):
            select_engine(job)
    else:
        assert select_engine(job)[0] == job


def test_a_laptop_without_vllm_submits_vllms_models_and_says_what_it_left(folder, tmp_path):  # noqa: F811
    edit(folder / "config.json", model_type="new")
    (tmp_path / "q.txt").write_text("Two plus two?\n")
    code = (
        "import sys; sys.modules['vllm'] = None\n"
        "from manyvote.cluster.sweep.cells import *\n"
        "from manyvote.jobs.model.finding import *; keep_torch_out()\n"
        "from manyvote.jobs.spec.labels import Labels\n"
        "job = Job(model=sys.argv[1], data={'source': sys.argv[2]},"
        "    engine={'args': {'kv_cache_dtype': 'fp8'}}, workers={'tensor_parallel_size': 2})\n"
        "cells = [Cell(name, job, Labels(benchmark='q')) for name in 'ab']\n"
        "print(check_cells(cells, check_for_cluster))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, folder, tmp_path / "q.txt"], capture_output=True, text=True
    )
    assert done.stdout == "{}\n", done.stderr
    assert done.stderr.count("engine.args were not checked: kv_cache_dtype") == 1
