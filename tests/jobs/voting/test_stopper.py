import copy
import itertools
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.voting.stopping import Stop, Stopper

QUICK = settings(max_examples=150, deadline=None, derandomize=True, database=None)
SPECS = [
    StoppingSpec(rule="none"),
    StoppingSpec(rule="decided"),
    StoppingSpec(rule="window", window=3),
    StoppingSpec(rule="beta", threshold=0.9),
    StoppingSpec(rule="certified", delta=0.3),
    StoppingSpec(rule="auto"),
    StoppingSpec(rule="auto", effort=0.3),
    StoppingSpec(rule="auto", effort=2),
]
answers = st.sampled_from([0, 0, 0, 1, 1, 2, 3, None])
lengths = st.none() | st.integers(0, 40_000)


def fed(samples, cap=64, tokens=None, **spec):
    stopper = Stopper(StoppingSpec(**spec), cap)
    for answer, length in zip(samples, tokens or itertools.repeat(None), strict=False):
        stopper.add(answer, length)
    return stopper


def majority(samples):
    votes = Counter(answer for answer in samples if answer is not None)
    return max(votes, key=votes.get, default=None)


def test_none_uses_every_sample_and_asks_for_them_at_once():
    assert fed([], cap=9).needed == 9
    assert fed([0] * 8, cap=9).stop is None
    assert fed([0] * 9, cap=9).stop == Stop("cap")


def test_samples_after_the_stop_are_ignored():
    stopper = fed([0] * 4 + [1] * 30, rule="beta")
    assert (stopper.used, stopper.needed, stopper.stop) == (4, 0, Stop("beta"))


@QUICK
@given(st.lists(answers, min_size=1, max_size=40))
def test_decided_never_changes_an_answer(samples):
    used = fed(samples, cap=len(samples), rule="decided").used
    assert majority(samples[:used]) == majority(samples)


def test_decided_stops_when_the_lead_exceeds_the_samples_left():
    assert fed([0] * 64, rule="decided").used == 33
    stopper = fed([1, None, 0, 0, 0, 0, 0, 0], cap=8, rule="decided")
    assert (stopper.used, stopper.stop) == (6, Stop("decided"))


@pytest.mark.parametrize(
    ("samples", "used"),
    [([0] * 9, 3), ([1] + [0] * 9, 6), ([0, 0, None] + [1] * 9, 6), ([None] * 6 + [0] * 9, 9)],
)
def test_window_waits_for_a_unanimous_block(samples, used):
    stopper = fed(samples, rule="window", window=3)
    assert (stopper.used, stopper.stop) == (used, Stop("window"))


@QUICK
@given(st.lists(answers, min_size=40, max_size=40), st.sampled_from([0.8, 0.9, 0.95, 0.99]))
def test_beta_stops_where_the_published_formula_does(samples, threshold):
    def fires(count):
        votes = Counter(answer for answer in samples[:count] if answer is not None)
        a, b, *_ = [*sorted(votes.values(), reverse=True), 0, 0]
        return binom.cdf(a, a + b + 1, 0.5) >= threshold

    expected = next((count for count in range(1, 40) if fires(count)), 40)
    assert fed(samples, cap=1000, rule="beta", threshold=threshold).used == expected


@pytest.mark.parametrize(
    "shares",
    [[55, 45], [501, 499], [34, 33, 33], [30, 25] + [1] * 45, [1.01] + [1] * 7],
    ids=["55/45", "even", "three-way", "long tail", "eight-way"],
)
def test_certified_keeps_its_error_rate(shares):
    draw, trials, delta = random.Random(0), 400, 0.2
    stoppers = []
    for _ in range(trials):
        samples = draw.choices(range(len(shares)), shares, k=256)
        stopper = fed(samples, cap=10_000, rule="certified", delta=delta)
        stoppers.append((stopper.stop, majority(samples[: stopper.used])))
    assert sum(stop is not None and answer != 0 for stop, answer in stoppers) <= delta * trials
    assert all(stop.error_bound <= delta for stop, _ in stoppers if stop)


def test_certified_certifies_a_clear_leader_and_says_when_it_could_not():
    clear = fed([0] * 64, rule="certified")
    assert (clear.used, clear.stop.reason) == (8, "certified")
    assert 0 < clear.stop.error_bound <= 0.05
    assert fed([0, 1] * 32, rule="certified").stop == Stop("cap", 1.0)
    assert fed([None] * 64, rule="certified").stop == Stop("cap", 1.0)
    assert fed([0] * 5000, cap=5000, rule="certified", delta=1e-320).stop.reason == "certified"


@pytest.mark.parametrize("cap", [8, 16, 64, 256])
@pytest.mark.parametrize("length", [None, 0, 3, 20_000])
def test_auto_takes_three_agreeing_samples_at_any_cap_and_length(cap, length):
    assert fed([], cap=cap, rule="auto").needed == 3
    stopper = fed([0] * cap, cap=cap, tokens=[length] * cap, rule="auto")
    assert (stopper.used, stopper.stop) == (3, Stop("auto"))


def test_auto_never_stops_without_an_answer():
    assert fed([None] * 64, rule="auto", effort=1e-6).stop == Stop("cap")


def test_auto_trusts_a_leader_sooner_if_its_long_traces_are_the_shorter_ones():
    samples = [0, 1, 0] * 21

    def used(leader, rival):
        return fed(samples, tokens=[(leader, rival)[s] for s in samples], rule="auto").used

    assert used(10_000, 20_000) < used(None, None) < used(20_000, 10_000)
    assert used(100, 200) == used(None, None) == used(200, 100)


@QUICK
@given(st.lists(st.tuples(answers, lengths), min_size=32, max_size=32))
def test_auto_uses_no_fewer_samples_at_a_higher_effort_or_cap(samples):
    classes, tokens = zip(*samples, strict=True)
    by_effort = [fed(classes, 32, tokens, rule="auto", effort=e).used for e in (0.3, 1, 1.5, 4)]
    by_cap = [fed(classes, cap, tokens, rule="auto").used for cap in (8, 32, 64, 256)]
    assert by_effort == sorted(by_effort)
    assert by_cap == sorted(by_cap)


def soonest_stop(stopper, options, most):
    """Brute force: the fewest further samples that can stop it, if that is at most `most`."""
    level = [stopper]
    for count in range(1, most + 1):
        level = [(copy.deepcopy(state), option) for state in level for option in options]
        for state, option in level:
            state.add(*option)
            if state.stop:
                return count
        level = [state for state, _ in level]
    return None


@pytest.mark.parametrize("spec", SPECS[:5], ids=lambda spec: spec.rule)
def test_needed_is_exact_for_the_rules_that_only_count(spec):
    draw = random.Random(0)
    for _ in range(60):
        stopper = Stopper(spec, draw.choice([4, 9, 20]))
        while not stopper.stop:
            # No sample brings a stop nearer than one for the answer that then wins.
            soonest = []
            for answer in (0, 1, 2, 3):
                ahead = copy.deepcopy(stopper)
                while not ahead.stop:
                    ahead.add(answer)
                soonest.append(ahead.used - stopper.used)
            assert stopper.needed == min(soonest)
            stopper.add(draw.choice([0, 0, 0, 1, 1, 2, None]))


@pytest.mark.parametrize("spec", SPECS[5:], ids=lambda spec: f"effort {spec.effort}")
def test_no_samples_can_stop_auto_sooner_than_it_says(spec):
    draw = random.Random(0)
    options = list(itertools.product([0, 1, 9, None], [1, 15_000, 500_000]))
    checked = 0
    while checked < 25:
        stopper = Stopper(spec, 64)
        for _ in range(draw.randrange(8)):
            stopper.add(draw.choice([0, 0, 1, 1, 2, None]), draw.randrange(30_000))
        if stopper.needed > 1:
            assert soonest_stop(stopper, options, min(stopper.needed - 1, 2)) is None
            checked += 1


@QUICK
@given(st.lists(st.tuples(answers, lengths), min_size=1, max_size=70), st.sampled_from(SPECS))
def test_every_needed_sample_is_used(samples, spec):
    stopper, promised = Stopper(spec, len(samples)), 0
    for sample in samples:
        assert (stopper.needed == 0) == (stopper.stop is not None)
        promised = max(promised, stopper.used + stopper.needed)
        stopper.add(*sample)
    assert stopper.stop
    assert promised == stopper.used
