"""The embedded engine's own parts: its batches, over many architectures, and beam search."""

import asyncio
import shutil
import weakref

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from manyvote.jobs.errors import InputError
from manyvote.jobs.model.engine_config import EngineConfig
from tests.models import tiny_adapter, tiny_llama
from tests.workers.engines.truth import (
    EOS,
    SECOND_EOS,
    Prepared,
    assert_captured,
    ids_of,
    make_adapter,
    make_job,
    model_folder,
    reference,
    requests,
    token,
)

pytestmark = [pytest.mark.model, pytest.mark.gpu]

ENGINE = "manyvote.workers.engines.transformers.engine"
SHAPE = {"vocab_size": 49157, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 48, "head_dim": 8}
ARCHITECTURES = {  # its settings, and whether it can share prompts
    "gpt2": ({"n_head": 2, "scale_attn_by_inverse_layer_idx": True}, True),
    "mistral": ({**HEADS, "sliding_window": 12}, True),
    "gemma2": ({**HEADS, "sliding_window": 12, "attn_logit_softcapping": 0.5}, True),
    "qwen3": (HEADS, True),
    "bloom": ({"n_head": 2}, False),
    "mamba": ({"state_size": 4}, False),
    "lfm2": ({**HEADS, "layer_types": ["conv", "full_attention"]}, False),
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_architectures_give_the_logits_of_their_own_forward_pass(start, draw, tmp_path, kind):
    settings, shares = ARCHITECTURES[kind]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPE, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    for file in model_folder().glob("tokenizer*"):
        shutil.copy(file, tmp_path)
    sampling = {"max_tokens": 18, "stop": ["ing"], "temperature": 2}
    engine = start(make_job("transformers", tmp_path, sampling=sampling))
    assert bool(engine.facts.warnings) != shares
    asked = requests((5, 30), n=3)
    for request, sample in zip(asked, draw(engine, asked), strict=True):
        assert_captured(request, sample, reference(tmp_path))


def test_rows_that_come_and_go_in_a_small_batch_change_nothing(start, draw):
    def samples(rows):
        sampling = {"max_tokens": 80, "stop": ["ation"]}
        engine = start(make_job("transformers", args={"max_num_seqs": rows}, sampling=sampling))
        assert engine.engine.capacity == rows
        return draw(engine, requests((5, 290, 33, 70, 6), n=3))

    few = samples(4)
    assert ids_of(few) == ids_of(samples(64))
    for request, sample in zip(requests((5, 290, 33, 70, 6), n=3), few, strict=True):
        assert_captured(request, sample)


def test_without_capture_only_token_ids_are_kept(start, draw):
    engine = start(make_job("transformers", logits={"top_k": 0}, sampling={"max_tokens": 3}))
    assert engine.facts.capture == "off"
    assert draw(engine, requests(n=1))[0].tokens.keys() == {"token_ids"}


UNUSUAL_ADAPTERS = {
    "saved modules": {"modules_to_save": ["lm_head", "norm"]},
    "DoRA": {"use_dora": True},
    "embeddings": {"target_modules": ["embed_tokens", "q_proj"]},
    "trained tokens": {"trainable_token_indices": [int(t) for t in requests()[0].prompt.token_ids]},
    "trained biases": {"bias": "all"},
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", UNUSUAL_ADAPTERS)
def test_an_adapter_with_more_than_lora_weights_leaves_the_base_alone(
    start, draw, run, tmp_path, kind
):
    folder = tiny_llama(2, attention_bias=True)
    adapter = tiny_adapter(tmp_path, folder, **UNUSUAL_ADAPTERS[kind])
    if kind == "embeddings":  # which PEFT saves whole, and loads over the model's own
        weights = load_file(file := adapter / "adapter_model.safetensors")
        save_file({name: 1.1 * tensor for name, tensor in weights.items()}, file)
    base = start(job := make_job("transformers", folder, sampling={"max_tokens": 3}))
    adapted = run(Prepared.on(base.engine, job.model_copy(update={"lora": str(adapter)})))
    for engine, lora in ((adapted, adapter), (base, None)):
        (request,) = requests(n=1)
        assert_captured(request, draw(engine, [request])[0], reference(folder, lora))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_that_rewrites_the_base_has_an_engine_of_its_own(start, draw, tmp_path):
    adapter, (request,) = make_adapter(tmp_path, init_lora_weights="pissa"), requests(n=1)
    job = make_job("transformers", lora=str(adapter), sampling={"max_tokens": 3})
    assert not EngineConfig.of(job).widened(EngineConfig.of(make_job("transformers")))
    assert_captured(request, draw(start(job), [request])[0], reference(adapter=adapter))


def test_an_adapter_shares_the_base_weights_and_is_freed_with_its_last_run(
    transformers_with, adapters, draw, run
):
    async def leave(prepared):
        engine.release(prepared.settings)
        await asyncio.sleep(0.05)

    drawing = transformers_with(lora=adapters[1], max_tokens=2)
    beams = transformers_with(lora=adapters[1], max_tokens=4, use_beam_search=True, n=2)
    engine, asked = drawing.engine, requests(n=2)
    model = weakref.ref(engine._adapters[drawing.settings].model)
    assert {*map(id, engine._base.model.parameters())} < {*map(id, model().parameters())}
    draw(drawing, requests(n=1))
    run(leave(drawing))
    for request, sample in zip(asked, draw(beams, asked), strict=True):
        assert_captured(request, sample, reference(adapter=adapters[1]))
    run(leave(beams))
    assert model() is None


def test_the_run_with_the_longest_samples_sets_the_capacity(start, run, monkeypatch):
    monkeypatch.setattr(f"{ENGINE}.memory_for_cache", lambda *_: 2000 * 1024)  # 2,000 tokens
    engine = start(make_job("transformers", sampling={"max_tokens": 50})).engine
    assert engine.capacity == 40
    joining = {"max_tokens": 500}, {"max_tokens": 10}, {"use_beam_search": True, "n": 2}
    long, *_ = (run(Prepared.on(engine, make_job("transformers", sampling=s))) for s in joining)
    assert engine.capacity == 4
    engine.release(long.settings)
    assert engine.capacity == 40


def test_samples_with_no_limit_that_outgrow_the_memory_take_turns_and_stay_the_same(
    start, draw, monkeypatch
):
    asked = requests((5, 9), n=2)
    roomy = start(make_job("transformers", args={"max_model_len": 70}))
    whole = draw(roomy, asked)
    monkeypatch.setattr("manyvote.jobs.spec.sections.decoding._PLANNED_TOKENS", 20)
    monkeypatch.setattr(f"{ENGINE}.memory_for_cache", lambda *_: 130 * 1024)  # 130 tokens
    engine = start(make_job("transformers", args={"max_model_len": 70}))
    assert engine.engine.capacity == 6
    batch, held = engine.engine._base.decoder.batch, []
    step = batch.step
    monkeypatch.setattr(batch, "step", lambda ids: held.append(batch._own.lengths) or step(ids))
    samples = draw(engine, asked := requests((5, 9), n=2))
    assert max(map(len, held)) == 4 and max(len(own) * max(own) for own in held) <= 130
    assert ids_of(samples) == ids_of(whole) and samples[0].ended_by == "context"
    for request, sample in zip(asked, samples, strict=True):
        assert request.tokens_made == sample.generated_tokens
        assert_captured(request, sample)


def test_beams_with_no_limit_go_past_the_planned_length(start, draw, monkeypatch):
    monkeypatch.setattr("manyvote.jobs.spec.sections.decoding._PLANNED_TOKENS", 3)
    sampling = {"use_beam_search": True, "n": 2}
    engine = start(make_job("transformers", args={"max_model_len": 15}, sampling=sampling))
    assert [sample.generated_tokens for sample in draw(engine, requests(n=2))] == [6, 6]


def test_beams_are_the_samples_best_first(start, draw):
    sampling = {"use_beam_search": True, "n": 3, "max_tokens": 6}
    asked = requests((9, 14), n=3)
    samples = draw(start(make_job("transformers", sampling=sampling)), asked)
    for first in (0, 3):
        prompt = torch.tensor([asked[first].prompt.token_ids])
        beams = reference().generate(prompt, num_beams=3, num_return_sequences=3, max_new_tokens=6)
        assert ids_of(samples[first : first + 3]) == beams[:, prompt.shape[1] :].tolist()
    for request, sample in zip(asked, samples, strict=True):
        assert_captured(request, sample)


def test_one_engine_finds_beams_while_it_draws_samples(transformers_with, draw, run):
    drawing = transformers_with(max_tokens=20)
    beams = [transformers_with(use_beam_search=True, n=3, max_tokens=size) for size in (4, 6)]
    asked = [(engine, request) for engine in (drawing, *beams) for request in requests(n=3)]

    async def together():
        return await asyncio.gather(*(engine.generate(request) for engine, request in asked))

    mixed, prompt = ids_of(run(together())), torch.tensor([asked[0][1].prompt.token_ids])
    assert mixed[:3] == ids_of(draw(drawing, requests(n=3)))
    for size, found in ((4, mixed[3:6]), (6, mixed[6:])):
        true = reference().generate(
            prompt, num_beams=3, num_return_sequences=3, max_new_tokens=size
        )
        assert found == true[:, prompt.shape[1] :].tolist()


@pytest.mark.parametrize("end", [EOS, SECOND_EOS, "stop string"])
def test_beams_end_at_stops_and_carry_no_padding(start, draw, end):
    last = token(" dog") if end == "stop string" else end
    sampling = {"logit_bias": {last: 30}, "min_tokens": 2, "stop": ["dog"], "max_tokens": 9}
    job = make_job("transformers", sampling={"use_beam_search": True, "n": 3, **sampling})
    samples = draw(start(job), requests(n=3))
    assert len(set(map(tuple, ids_of(samples)))) == 3
    assert not any(sample.truncated for sample in samples)
    assert all(ids[-1] == last and len(ids) >= 3 for ids in ids_of(samples))


@pytest.mark.parametrize("args", [{"dtyp": "float32"}, {"dtype": "float7"}, {"device": "gpu"}])
def test_a_wrong_argument_is_named(start, args):
    with pytest.raises(InputError, match=r"dtyp|float7|gpu"):
        start(make_job("transformers", args=args))


def test_a_checkpoint_with_missing_weights_is_refused(start, tmp_path):
    weights = shutil.copytree(model_folder(), tmp_path / "model") / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(weights).items() if "1.mlp" not in k}, weights)
    with pytest.raises(InputError, match="lacks 3 of its weights"):
        start(make_job("transformers", weights.parent))
