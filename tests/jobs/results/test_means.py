"""Intervals over questions."""

import numpy as np
import pytest
from scipy.stats import binomtest

from manyvote.jobs.results.means import Mean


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


def test_a_paired_difference_is_never_certain_on_a_few_questions():
    low, high = mean_of([0, 0, 0]).difference_interval
    assert low < -0.3 and high > 0.3
    values = np.random.default_rng(0).uniform(-0.5, 0.7, 2000)
    spread = 1.96 * values.std() / 2000**0.5
    expected = [values.mean() - spread, values.mean() + spread]
    assert mean_of(values).difference_interval == pytest.approx(expected, rel=0.002)
