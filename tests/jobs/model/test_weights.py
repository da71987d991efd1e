"""Checkpoints that Transformers wrote, then damaged as a copy or a running training would."""

import json
import os
import shutil

import numpy as np
import pytest

from manyvote.jobs.errors import InputError
from manyvote.jobs.model.adapter import Adapter
from manyvote.jobs.model.weights import check_weights
from tests.jobs.model.test_finding import resolve
from tests.models import tiny_adapter, tiny_llama

pytestmark = pytest.mark.model
INDEX = "model.safetensors.index.json"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from transformers import AutoModelForCausalLM

    folder = shutil.copytree(tiny_llama(), tmp_path_factory.mktemp("sharded") / "model")
    (folder / "model.safetensors").unlink()
    model = AutoModelForCausalLM.from_pretrained(tiny_llama(), dtype="bfloat16")
    model.save_pretrained(folder, max_shard_size="50KB")
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def shard(folder):
    return max(folder.glob("*.safetensors"))


def cut(path):
    os.truncate(path, path.stat().st_size - 1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: cut(shard(f)), r"model-0000\d-of-\d+.safetensors of model=.* is cut off"),
        (lambda f: os.truncate(shard(f), 20), "is cut off"),
        (lambda f: os.truncate(shard(f), 0), "is cut off"),
        (lambda f: shard(f).write_text("version https://git-lfs.github.com/spec/v1"), "LFS"),
        (lambda f: shard(f).unlink(), f"lacks model-0000.*which {INDEX} lists"),
        (lambda f: (shard(f).unlink(), (f / INDEX).unlink()), r"lacks 1 of its \d shards"),
    ],
)
def test_damaged_weights_are_refused_unless_a_server_has_its_own(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        resolve(folder)
    assert resolve(folder, engine={"name": "openai"}).context == 1024


def test_files_that_no_engine_loads_do_not_matter(folder):
    other = {"weight_map": {"a": "pytorch_model-00001-of-00002.bin"}}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(other))
    (folder / "optimizer.safetensors").touch()
    assert resolve(folder).context == 1024


def test_an_adapter_is_checked_too(folder, tmp_path):
    adapter = tmp_path / "adapter"
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    weights = shutil.copyfile(shard(folder), adapter / "adapter_model.safetensors")
    assert resolve(folder, lora=str(adapter)).lora_revision
    cut(weights)
    with pytest.raises(InputError, match=r"adapter_model\.safetensors of lora=.* is cut off"):
        resolve(folder, lora=str(adapter))


@pytest.mark.parametrize("other", [{"hidden_size": 32}, {"intermediate_size": 256}])
def test_an_adapter_of_a_narrower_or_wider_model_is_refused(folder, tmp_path, other):
    own = tiny_adapter(tmp_path / "own", r=1, target_modules="all-linear")
    assert resolve(folder, lora=str(own)).lora_revision
    misfit = tiny_adapter(tmp_path / "misfit", tiny_llama(**other), target_modules="all-linear")
    with pytest.raises(InputError, match=r"down_proj has the shape .* trained on this model"):
        resolve(folder, lora=str(misfit))


@pytest.mark.parametrize("shape,dtype", [((64, 32), "uint8"), ((1024, 1), "float16")])
def test_packed_weights_are_not_held_against_an_adapter(tmp_path, shape, dtype):
    from safetensors.numpy import save_file

    packed = {"model.layers.0.self_attn.q_proj.weight": np.zeros(shape, dtype)}
    save_file(packed, tmp_path / "model.safetensors")
    folder = tiny_adapter(tmp_path / "adapter")
    Adapter("a").check_fits(folder, tmp_path)
    save_file(
        {name: np.zeros((64, 32), "float16") for name in packed}, tmp_path / "model.safetensors"
    )
    with pytest.raises(InputError, match="q_proj"):
        Adapter("a").check_fits(folder, tmp_path)


def test_both_of_torchs_formats_pass_and_a_cut_off_zip_does_not(tmp_path):
    import torch

    path = tmp_path / "pytorch_model.bin"
    for as_zip in (False, True):
        torch.save({"a": torch.zeros(999)}, path, _use_new_zipfile_serialization=as_zip)
        check_weights("m", tmp_path, "model")
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match=r"pytorch_model\.bin of model=m is cut off"):
        check_weights("m", tmp_path, "model")
