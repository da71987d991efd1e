from itertools import product
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multinomial, norm, ttest_rel

from manyvote.jobs.results.comparison.metrics import METRICS, p_text
from manyvote.jobs.results.comparison.paired import (
    difference_interval,
    mcnemar,
    mean_change,
    sign_flip,
    vote_change,
)
from manyvote.jobs.results.comparison.regression import is_worse

counts = st.integers(0, 60)


def votes(gained, lost, pairs):
    kinds = np.repeat(["gained", "lost", "same"], [gained, lost, pairs - gained - lost])
    return vote_change(kinds == "lost", kinds == "gained")


def assert_agrees(name, change):
    """Both as numbers and as they are printed."""
    low, high = change["difference_interval"]
    assert low <= change["difference"] + 1e-9 and change["difference"] - 1e-9 <= high
    assert (low > 0 or high < 0) == (change["p_value"] < 0.05), change
    low, high = (float(METRICS[name].change(end).replace(",", "")) for end in (low, high))
    assert (low > 0 or high < 0) == (float(p_text(change["p_value"])[4:]) < 0.05), change


def trips(gained, lost, pairs, alpha, min_drop=0):
    change = {"difference": (gained - lost) / pairs, "p_value": mcnemar(gained, lost)}
    return is_worse("accuracy", change, alpha, min_drop)


@settings(derandomize=True, deadline=None)
@given(counts, counts)
def test_the_p_value_counts_the_splits_that_are_as_lopsided(gained, lost):
    flips = gained + lost
    splits = sum(
        comb(flips, k) for k in range(flips + 1) if abs(2 * k - flips) >= abs(gained - lost)
    )
    assert mcnemar(gained, lost) == pytest.approx(splits / 2**flips)


@settings(derandomize=True, deadline=None)
@given(counts, counts, st.sampled_from([0, 1, 50, 10**6]))
def test_the_interval_holds_the_estimate_and_mirrors_when_the_runs_swap(gained, lost, same):
    pairs = max(1, gained + lost + same)
    low, high = difference_interval(gained, lost, pairs)
    assert -1 <= low <= (gained - lost) / pairs <= high <= 1
    assert low < high
    assert difference_interval(lost, gained, pairs) == pytest.approx((-high, -low), abs=1e-9)


@pytest.mark.parametrize(("gain", "loss"), [(0.1, 0.1), (0.02, 0.15), (0.3, 0.1), (0.01, 0.01)])
def test_the_interval_covers_the_true_difference_95_times_in_100(gain, loss):
    pairs = 40
    tables = [(g, k, pairs - g - k) for g in range(pairs + 1) for k in range(pairs + 1 - g)]
    chances = multinomial.pmf(tables, pairs, [gain, loss, 1 - gain - loss])
    intervals = [votes(g, k, pairs)["difference_interval"] for g, k, _ in tables]
    covered = sum(p for p, (a, b) in zip(chances, intervals, strict=True) if a <= gain - loss <= b)
    assert covered > 0.94
    assert covered < 0.985 or gain + loss < 0.05


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.2])
def test_fair_flips_trip_the_gate_at_most_half_alpha_of_the_time(alpha):
    for flips in range(1, 120):
        tripping = sum(comb(flips, k) for k in range(flips + 1) if trips(flips - k, k, 500, alpha))
        assert tripping / 2**flips <= alpha / 2


def test_only_a_significant_and_large_enough_drop_trips_the_gate():
    assert trips(0, 6, 100, 0.05)
    assert not trips(0, 5, 100, 0.05)
    assert not trips(30, 0, 100, 0.05)
    assert not trips(0, 6, 100, 0.05, min_drop=0.07)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-64, 64), max_size=10), st.sampled_from([1, 7, 64]))
def test_the_sign_flip_test_counts_every_choice_of_signs(steps, n):
    sums = [abs(np.dot(signs, steps)) for signs in product((1, -1), repeat=len(steps))]
    expected = np.mean(np.array(sums) >= abs(sum(steps)))
    assert sign_flip(np.array(steps) / n) == pytest.approx(expected, abs=1e-11)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 600), st.integers(0, 600))
def test_on_rights_and_wrongs_it_is_mcnemars_test(gained, lost):
    differences = np.repeat([1.0, -1.0, 0.0], [gained, lost, 5])
    assert sign_flip(differences) == pytest.approx(mcnemar(gained, lost), abs=2e-12)


def test_on_many_lengths_the_test_and_the_interval_are_students():
    a, b = np.random.default_rng(0).gamma(4, [[[1000]], [[1012]]], (2, 20_000, 2))
    change, student = mean_change(a, b, is_share=False), ttest_rel(b.mean(1), a.mean(1))
    expected = list(student.confidence_interval())
    assert change["difference_interval"] == pytest.approx(expected, abs=0.01 * np.ptp(expected))
    assert norm.isf(change["p_value"] / 2) == pytest.approx(student.statistic, abs=0.02)


def test_a_question_counts_once_however_many_samples_it_has():
    a, b = np.ones((2, 30, 64))
    b[:4] = 0
    assert mean_change(a, b)["p_value"] == 2 / 2**4


@pytest.mark.parametrize(
    ("rate", "sizes"), [(0.001, (64, 64)), (0.01, (1, 64)), (0.02, (64, 1)), (0.5, (3, 16))]
)
def test_30_questions_hold_the_level_with_rare_events_and_unequal_n(rate, sizes):
    rng, alarms, covered = np.random.default_rng(0), 0, 0
    rates = rng.beta(2, 2 / rate - 2, (30, 1))
    for _ in range(400):
        change = mean_change(*((rng.random((30, n)) < rates) * 1.0 for n in sizes))
        alarms += change["p_value"] <= 0.05
        covered += change["difference_interval"][0] <= 0 <= change["difference_interval"][1]
    assert alarms <= 0.05 * 400
    assert covered >= 0.93 * 400


@pytest.mark.parametrize("lost", [0.02, 0.05, 0.1])
def test_the_interval_covers_a_rare_loss_of_whole_questions(lost):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        a, b = (rng.random((2, 30, 16)) < 0.97) * 1.0
        b[rng.random(30) < lost] = 0
        low, high = mean_change(a, b)["difference_interval"]
        covered += low <= -0.97 * lost <= high
    assert covered >= 0.94 * 300


def test_a_rare_event_is_significant_once_enough_questions_have_it():
    a, b = np.zeros((2, 100, 64))
    b[:5, 0] = 1
    assert not is_worse("truncated_rate", mean_change(a, b), 0.05)
    b[5, 0] = 1
    assert is_worse("truncated_rate", mean_change(a, b), 0.05)
    assert not is_worse("truncated_rate", mean_change(b, a), 0.05)


@pytest.mark.parametrize("same", [0, 30, 5000])
def test_the_votes_interval_excludes_0_exactly_when_the_test_is_significant(same):
    for gained, lost in [*product(range(25), repeat=2), (3000, 0), (1040, 951)]:
        assert_agrees("accuracy", votes(gained, lost, max(gained + lost + same, 1)))


def test_a_means_interval_excludes_0_exactly_when_the_test_is_significant():
    rng, significant = np.random.default_rng(0), 0
    for _ in range(500):
        questions, sizes = rng.choice([2, 5, 7, 30, 200]), rng.choice([1, 4, 4, 64], 2)
        rates = rng.beta(0.5, rng.choice([0.5, 50]), (questions, 1))
        scales = 1, rng.choice([1, 0.9, 0.5, 2])
        a, b = (rng.random((questions, n)) / scale for n, scale in zip(sizes, scales, strict=True))
        if rng.random() < 0.2:  # B is a vote on fewer of A's own samples
            b = a[:, :1]
        share = mean_change((a < rates) * 1.0, (b < rates) * 1.0)
        assert_agrees("sample_accuracy", share)
        assert_agrees("length", mean_change(np.rint(900 * a), np.rint(900 * b), is_share=False))
        significant += share["p_value"] < 0.05
    assert 25 < significant < 475


def test_rounding_hides_neither_an_end_near_0_nor_a_p_value_near_the_level():
    assert METRICS["accuracy"].change(0.00003) == "+0.003"
    assert METRICS["length"].change(-0.02) == "-0.02"
    assert [p_text(p) for p in (0.04996, 0.0504, 0.039)] == [
        "p = 0.04996",
        "p = 0.0504",
        "p = 0.039",
    ]


CHANGED_RATES = {
    "nothing": lambda rates, rng: rates,
    "a steady loss": lambda rates, rng: 0.92 * rates,
    "whole questions lost": lambda rates, rng: rates * (rng.random(rates.shape) > 0.1),
    "another model": lambda rates, rng: rates ** rng.lognormal(-0.5, 1, rates.shape),
}


@pytest.mark.parametrize("kind", CHANGED_RATES)
@pytest.mark.parametrize(("questions", "sizes"), [(30, (64, 64)), (30, (1, 16)), (200, (8, 8))])
def test_the_interval_covers_the_true_change_in_sample_accuracy(kind, questions, sizes):
    rng, covered = np.random.default_rng(0), 0
    before = rng.beta(0.6, 0.4, (100_000, 1))
    after = CHANGED_RATES[kind](before, rng)
    truth = (after - before).mean()
    for asked in rng.integers(len(before), size=(300, questions)):
        a, b = (
            (rng.random((questions, n)) < rates[asked]) * 1.0
            for rates, n in zip((before, after), sizes, strict=True)
        )
        low, high = mean_change(a, b)["difference_interval"]
        covered += low <= truth <= high
    assert covered >= 0.925 * 300  # 95%, less two standard errors of this count
