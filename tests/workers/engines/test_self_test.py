"""The start-up trial against a made-up sampler, whose faults are those that a new vLLM may have."""

import asyncio

import pytest
import torch

from manyvote.workers.engines.capture import capture
from manyvote.workers.engines.decoding.partial_sample import WHOLE_VOCABULARY
from manyvote.workers.engines.vllm import self_test

CONTROLS = ["bias", "repetition", "counts", "bans", "temperature", "top_k"]


def sampler(in_place=None, ignored=None, shift=0):
    """Greedy after its controls. The `in_place` one also changes the logits that are captured."""

    def step(trial, tokens):
        sampling, seed = trial.sampling, hash((*trial.prompt, *tokens))
        raw = torch.randn(1, 2000, generator=torch.Generator().manual_seed(seed)) * 2 + shift
        counts = torch.bincount(torch.tensor(tokens, dtype=torch.long), minlength=2000)
        bias, banned = torch.zeros(2000), torch.zeros(2000, dtype=torch.bool)
        bias[list(sampling.logit_bias)] = torch.tensor([*map(float, sampling.logit_bias.values())])
        banned[[] if trial.banned is None else trial.banned] = True
        weaker = sampling.repetition_penalty
        controls = {
            "bias": lambda x: x + bias,
            "repetition": lambda x: x.where(counts == 0, torch.minimum(x / weaker, x * weaker)),
            "counts": lambda x: x - counts * sampling.frequency_penalty,
            "bans": lambda x: x.masked_fill(banned, -torch.inf),
            "temperature": lambda x: x / (sampling.temperature or 1),
            "top_k": lambda x: x.where(x >= x.topk(sampling.top_k or 2000)[0].min(), -torch.inf),
        }
        processed = raw
        for name, control in controls.items():
            processed = processed if name == ignored else control(processed)
        shown = controls[in_place](raw) if in_place else raw
        told = 1.0 if ignored == "the capture's temperature" else float(sampling.temperature)
        return capture(shown, processed.argmax(1), 10, torch.tensor([told]))

    async def draw(trial):
        tokens, rows = list(trial.drawn), []
        while len(tokens) < trial.sampling.max_tokens:
            rows.append(step(trial, tokens))
            tokens.append(int(rows[-1][0][0, 0]))
        ids, scores = (torch.cat(parts).numpy() for parts in zip(*rows, strict=True))
        columns = {"top_ids": ids[:, 1:], "token_logits": scores[:, 0]}
        columns |= {"token_ids": torch.tensor(tokens).numpy(), "top_logits": scores[:, 1:11]}
        return columns | dict(zip(WHOLE_VOCABULARY, scores.T[11:], strict=True))

    return draw


@pytest.mark.parametrize("shift", [0, 20, -100])
def test_raw_logits_pass(shift):
    assert asyncio.run(self_test.captures_raw_logits(sampler(shift=shift), 10))


@pytest.mark.parametrize("control", CONTROLS)
def test_a_control_that_shows_in_the_logits_fails(control):
    assert not asyncio.run(self_test.captures_raw_logits(sampler(in_place=control, shift=10), 10))


class Worker:
    """Takes the calls that would reach vLLM's process."""

    def __init__(self):
        self.calls = []

    async def collective_rpc(self, name, args=()):
        self.calls.append((name.removeprefix("manyvote_"), *args))
        await asyncio.sleep(0)


def test_what_a_sweep_needs_is_tried_once_and_a_fault_stops_only_runs_that_need_it():
    worker, features = Worker(), frozenset({"capture", "bans", "penalties"})
    tests = self_test.SelfTests(worker, sampler(ignored="counts"), lambda: True, features)

    async def sweep():
        await asyncio.gather(*(tests.require(frozenset(), 0) for _ in range(3)))
        tried = list(worker.calls)
        await tests.require(features - {"penalties"}, 15)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="penalties"):
                await tests.require(features, 10)
        return tried

    tried = asyncio.run(sweep())
    assert tried == [("start_capture", 10), ("end_self_test", True), ("count_earlier_tokens",)]
    assert worker.calls == [*tried, ("widen_capture", 15)]


def test_a_capture_that_fails_beside_other_requests_is_tried_again_alone():
    idle = []

    async def draw(trial):
        return await sampler(in_place=None if idle else "bias", shift=10)(trial)

    async def join():
        joining = asyncio.create_task(tests.require(frozenset({"capture"}), 10))
        while ("end_self_test", False) not in worker.calls:
            await asyncio.sleep(0)
        await asyncio.sleep(0.01)
        idle.append(True)
        await joining

    tests = self_test.SelfTests(worker := Worker(), draw, lambda: bool(idle), frozenset())
    asyncio.run(join())
    assert tests.captures and worker.calls[-1] == ("end_self_test", True)


def test_a_capture_at_another_temperature_fails():
    draw = sampler(ignored="the capture's temperature")
    assert not asyncio.run(self_test.captures_raw_logits(draw, 10))


@pytest.mark.parametrize(
    ("check", "control"), [(self_test.check_bans, "bans"), (self_test.check_penalties, "counts")]
)
def test_a_control_that_is_ignored_is_found(check, control):
    assert asyncio.run(check(sampler())) is None
    assert "vLLM" in asyncio.run(check(sampler(ignored=control)))
