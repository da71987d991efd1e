"""Intervals over questions."""

import numpy as np
import pytest
from scipy.stats import binomtest

from manyvote.jobs.results.statistics.means import Mean, stratified_interval


def mean_of(values):
    mean = Mean()
    for value in values:
        mean.add(float(value))
    return mean


@pytest.mark.parametrize(("right", "n"), [(0, 1), (1, 1), (0, 30), (7, 30), (30, 30), (584, 1319)])
def test_rights_and_wrongs_get_wilsons_interval(right, n):
    wilson = binomtest(right, n).proportion_ci(method="wilson")
    interval = mean_of([1] * right + [0] * (n - right)).interval
    assert interval == pytest.approx([wilson.low, wilson.high])


@pytest.mark.parametrize("questions", [5, 30, 200])
@pytest.mark.parametrize("shape", [(0.3, 0.1), (2, 2)])
def test_intervals_of_shares_hold_the_truth_95_times_in_100(questions, shape):
    rng, truth = np.random.default_rng(0), shape[0] / sum(shape)
    draws = rng.binomial(16, rng.beta(*shape, (400, questions))) / 16
    intervals = [mean_of(shares).interval for shares in draws]

    assert np.mean([low <= truth <= high for low, high in intervals]) > 0.93
    if questions == 200:
        assert np.mean(np.diff(intervals)) < 1.15 * 2 * 1.96 * draws.mean(axis=1).std()


def scored(right, n):
    return right / n, mean_of([1] * right + [0] * (n - right)).interval


@pytest.mark.parametrize(("right", "benchmarks"), [(7, 1), (0, 3), (30, 2), (1, 8)])
def test_equal_benchmarks_get_wilsons_interval_of_them_pooled(right, benchmarks):
    wilson = binomtest(right * benchmarks, 30 * benchmarks).proportion_ci(method="wilson")
    interval = stratified_interval([scored(right, 30)] * benchmarks)
    assert interval == pytest.approx([wilson.low, wilson.high])


@pytest.mark.parametrize("rates", [[0.03] * 8, [0.95] * 8, [0.03, 0.5, 0.95]])
def test_the_mean_of_benchmarks_near_0_or_100_is_covered(rates):
    scores = [scored(right, 30) for right in range(31)]
    draws = np.random.default_rng(0).binomial(30, rates, (1000, len(rates)))
    intervals = [stratified_interval([scores[right] for right in each]) for each in draws]
    assert 0.935 < np.mean([low <= np.mean(rates) <= high for low, high in intervals]) < 0.98


def test_a_paired_difference_is_never_certain_on_a_few_questions():
    low, high = mean_of([0, 0, 0]).difference_interval
    assert low < -0.3 and high > 0.3
    values = np.random.default_rng(0).uniform(-0.5, 0.7, 2000)
    spread = 1.96 * values.std() / 2000**0.5
    expected = [values.mean() - spread, values.mean() + spread]
    assert mean_of(values).difference_interval == pytest.approx(expected, rel=0.002)
