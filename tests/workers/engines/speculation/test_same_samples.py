"""On real vLLM, drafts change no sample and no logit, whatever the job's decoding controls."""

from dataclasses import replace

import pytest

from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.sample import Prompt
from manyvote.workers.engines import start_engine
from tests.workers.engines.truth import (
    EOS,
    SMALL_CACHE,
    Prepared,
    assert_captured,
    ids_of,
    make_job,
    model_folder,
    reference,
    requests,
    speculating,
    token,
)

pytestmark = [pytest.mark.vllm, pytest.mark.model]

WORDS = " a", " the", " of"


def few_words(*more):
    """A random model repeats nothing unless it is held to a few tokens."""
    return dict.fromkeys([*map(token, WORDS), *more], 40)


@pytest.fixture(scope="module")
def both(run, adapters):
    """Draws requests under some settings: without drafts, and with them at every step."""
    job = make_job("vllm", args=SMALL_CACHE, lora=adapters[0], sampling={"thinking_budget": 1})
    engines = [run(start_engine(EngineConfig.of(speculating(job, m)))) for m in ("off", "siblings")]

    def prepared(top_logits=10, lora=None, **sampling):
        sampling = {"max_tokens": 40, "logit_bias": few_words()} | sampling
        job = make_job("vllm", sampling=sampling, logits={"top_k": top_logits}, lora=lora)
        return [run(Prepared.on(engine, job)) for engine in engines]

    yield prepared
    for engine in engines:
        run(engine.close())


def assert_same(draw, engines, asked, model=None):
    plain, drafted = ([replace(request) for request in asked] for _ in engines)
    expected, samples = draw(engines[0], plain), draw(engines[1], drafted)
    assert ids_of(samples) == ids_of(expected)
    assert [(s.text, s.ended_by) for s in samples] == [(s.text, s.ended_by) for s in expected]
    assert sum(request.drafts_kept for request in drafted) >= len(asked)
    assert not any(request.drafts_kept for request in plain)
    for request, sample in zip(drafted, samples, strict=True):
        if request.settings.top_logits:
            assert_captured(request, sample, model)
    return samples


@pytest.mark.parametrize(
    "sampling",
    [
        {},
        {"temperature": 0},
        {"temperature": 2, "top_k": 2},
        {"temperature": 1.5, "top_p": 0.8, "min_p": 0.2},
        {"presence_penalty": 1, "frequency_penalty": 0.5, "repetition_penalty": 1.05},
        {"bad_words": ["the the", "a of a", "of of"]},
        {"stop": ["a a a a", "the the the the the", "f of of of of"], "min_tokens": 9},
    ],
    ids=lambda sampling: "-".join(sampling) or "plain",
)
def test_decoding_controls_give_the_same_samples(both, draw, sampling):
    assert_same(draw, both(**sampling), requests((9, 40), n=6))


def test_no_stop_token_comes_before_min_tokens_and_one_may_come_right_after(both, draw):
    engines = both(logit_bias=few_words() | {EOS: 100}, min_tokens=22)
    samples = assert_same(draw, engines, requests((9, 40), n=6))
    assert {sample.generated_tokens for sample in samples} == {23}


def test_a_thinking_budget_ends_the_thought_at_the_same_token(both, draw):
    asked = [
        replace(request, prompt=Prompt(0, "0", request.prompt.token_ids, "<think>"))
        for request in requests(n=8)
    ]
    samples = assert_same(draw, both(thinking_budget=21, max_tokens=80), asked)
    assert all(sample.forced for sample in samples)


def test_an_adapter_and_a_run_without_logits_get_their_own_samples(both, draw, adapters):
    asked = requests(n=6)
    assert_same(draw, both(lora=adapters[0]), asked, reference(adapter=adapters[0]))
    assert_same(draw, both(top_logits=0), asked)


def test_a_sample_that_was_begun_without_drafts_goes_on_with_them(both, draw):
    engines, asked = both(frequency_penalty=0.3), requests(n=8)
    whole = draw(engines[0], asked)
    for number, (request, sample) in enumerate(zip(asked, whole, strict=True)):
        tokens = {name: values[: 5 + number] for name, values in sample.tokens.items()}
        request.continues = replace(sample, tokens=tokens, generated_tokens=5 + number)
    assert ids_of(assert_same(draw, engines, asked)) == ids_of(whole)


def test_drafts_reach_the_end_of_the_context(both, draw):
    samples = assert_same(draw, both(max_tokens=100), requests((470, 471, 473), n=2))
    assert {sample.ended_by for sample in samples} == {"context"}


def test_the_models_own_drafter_is_verified_in_the_same_way(both, start, draw):
    drafter = {"method": "draft_model", "model": str(model_folder()), "num_speculative_tokens": 2}
    job = make_job(
        "vllm",
        args=SMALL_CACHE | {"speculative_config": drafter},
        sampling={"max_tokens": 30, "temperature": 0.3},
    )
    plain, _ = both(max_tokens=30, temperature=0.3, logit_bias={})
    assert_same(draw, [plain, start(speculating(job, "model"))], requests((9, 40), n=3))
