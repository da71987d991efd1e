"""The next checkpoint in place of the last, on real vLLM: nothing of the old one may survive."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.model.finding import resolve_model
from manyvote.workers.engines.vllm.checkpoints import Layout
from manyvote.workers.engines.vllm.reload import reload_and_prove
from tests.models import tiny_adapter, tiny_llama
from tests.workers.engines.truth import (
    SMALL_CACHE,
    Prepared,
    assert_captured,
    make_job,
    reference,
    requests,
)

pytestmark = pytest.mark.model


def job_of(folder, **sections):
    return make_job("vllm", folder, SMALL_CACHE, sampling={"max_tokens": 8}, **sections)


def without(tensor, checkpoint, folder):
    shutil.copytree(checkpoint, folder)
    tensors = load_file(folder / "model.safetensors")
    del tensors[tensor]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.vllm
@pytest.mark.parametrize("adapted", [False, True])
def test_each_checkpoint_gives_its_own_logits(start, run, draw, tmp_path, adapted):
    """The prompt fills blocks of the prefix cache, and the output layer is tied."""
    first, *later = (tiny_llama(2, seed) for seed in (0, 1, 2))
    lora = str(tiny_adapter(tmp_path / "adapter", first)) if adapted else None
    prepared, asked = start(job_of(first, lora=lora)), requests((100,), n=2)
    engine = prepared.engine
    for folder in later:
        draw(prepared, [replace(request) for request in asked])
        engine.release(prepared.settings)
        job = job_of(folder, lora=lora)
        assert run(engine.reload(EngineConfig.of(job)))
        prepared = run(Prepared.on(engine, job))
        for request, sample in zip(asked, draw(prepared, asked), strict=True):
            assert_captured(request, sample, reference(folder, lora))
    partial = without("model.norm.weight", first, tmp_path / "partial")
    assert not run(engine.reload(EngineConfig.of(job_of(partial))))
    # Also if its tensors' names had not given it away.
    (fault,) = run(engine.llm.collective_rpc("manyvote_reload", args=(str(partial),)))
    assert fault == "model.norm.weight was not loaded"


def layout_of(folder):
    return Layout.of(resolve_model(job_of(folder)), folder)


def test_only_the_values_of_the_weights_may_differ(tmp_path):
    def changed(file, old, new):
        folder = shutil.copytree(tiny_llama(2, 1), tmp_path / str(len([*tmp_path.iterdir()])))
        text = (folder / file).read_text() if old else ""
        assert old in text
        (folder / file).write_text(text.replace(old, new, 1))
        return ours.why_not(layout_of(folder))

    ours = layout_of(tiny_llama(2))
    assert changed("config.json", '"use_cache": true', '"use_cache": false') is None
    assert "config" in changed("config.json", "1e-06", "1e-05")
    assert "quantisation" in changed("hf_quant_config.json", "", "{}")
    assert "tokenizer" in changed("tokenizer.json", "<|spare_1|>", "<|other|>")
    assert "tokenizer" in changed(
        "generation_config.json", '"eos_token_id": 2', '"eos_token_id": 3'
    )
    half = without("model.layers.1.self_attn.v_proj.weight", tiny_llama(2), tmp_path / "half")
    assert "tensors" in ours.why_not(layout_of(half))


@pytest.mark.parametrize("forgotten", [None, "weight", "packed", "derived", "one row", "in place"])
def test_whatever_a_reload_leaves_behind_is_found(forgotten):
    layer = torch.nn.Linear(4, 3).requires_grad_(False)
    layer.packed = torch.nn.Parameter(torch.ones(2, 2, dtype=torch.int32), requires_grad=False)
    layer.derived, layer.kv_cache = layer.weight.T.clone(), torch.ones(2, 2)

    def reload_weights(weights_path):
        for name in {"weight", "bias", "packed", "derived"} - {forgotten}:
            if (name, forgotten) == ("derived", "in place"):  # a CUDA graph would read the old one
                layer.derived = torch.ones(4, 3)
            else:
                getattr(layer, name)[int((name, forgotten) == ("weight", "one row")) :] = 1

    runner = SimpleNamespace(get_model=lambda: layer, get_draft_model=lambda: None)
    fault = reload_and_prove(
        SimpleNamespace(model_runner=runner, reload_weights=reload_weights), ""
    )
    expected = {"one row": "weight", "in place": "derived"}.get(forgotten, forgotten)
    assert fault is None if forgotten is None else expected in fault
    assert layer.kv_cache.eq(1).all()
