"""The governor on made-up devices, against the best and the worst that a fixed level gives."""

import random

import pytest

from manyvote.workers.engines.speculation.governor import MOST_ROWS, Governor


def memory_bound(rows):
    return 0.028 + 2e-5 * rows


def arithmetic_bound(rows):
    return 0.001 + 1e-4 * rows


def speed(choose, observe, phases, seed):
    """Each phase has its steps, batch, time for some rows, and chance that a draft is kept."""
    rng, tokens, seconds, drafted = random.Random(seed), 0, 0, 0
    for steps, batch, step_time, chance in phases:
        for _ in range(steps):
            level, gained = choose(batch), batch
            for _ in range(batch):
                gained += next((n for n in range(drafted) if rng.random() > chance), drafted)
            took = step_time(batch * (1 + drafted)) * rng.lognormvariate(0, 0.05)
            if level == drafted:
                observe(level, batch, gained, took)
            tokens, seconds, drafted = tokens + gained, seconds + took, level
    return tokens / seconds


def over_fixed(level, *phases, seed=0):
    governor = Governor(3)
    fixed = speed(lambda _: level, lambda *_: None, phases, seed)
    return speed(governor.choose, governor.observe, phases, seed) / fixed


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("batch", [1, 4, 32])
def test_it_gets_nearly_all_that_free_drafts_give(batch, seed):
    assert over_fixed(3, (2000, batch, memory_bound, 0.6), seed=seed) > 0.92


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("chance", [0.05, 0.6])
@pytest.mark.parametrize("batch", [64, 200])
def test_it_loses_next_to_nothing_where_drafts_cost_as_much_as_tokens(batch, chance, seed):
    assert over_fixed(0, (1500, batch, arithmetic_bound, chance), seed=seed) > 0.97


def test_it_follows_a_job_as_its_samples_grow_long_and_as_its_odds_fall():
    short, long = (1000, 100, arithmetic_bound, 0.6), (3000, 100, memory_bound, 0.6)
    assert over_fixed(3, short, long) > 0.9
    assert over_fixed(0, (300, 100, memory_bound, 0.6), (3000, 100, arithmetic_bound, 0.1)) > 1


def test_it_drafts_nothing_until_it_has_measured_a_gain_at_such_a_batch():
    def settled_at(batch):
        governor = Governor(3)
        speed(governor.choose, governor.observe, [(100, batch, memory_bound, 0.6)], 0)
        return governor

    assert [settled_at(n).level for n in (32, MOST_ROWS // 2, MOST_ROWS)] == [3, 1, 0]
    assert settled_at(32).choose(8) == 3 and settled_at(32).choose(64) == 0
    unmeasured = settled_at(32)
    assert [unmeasured.choose(32) for _ in range(100)][-30:] == [0] * 30
