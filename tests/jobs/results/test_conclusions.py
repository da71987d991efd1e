"""The sentences that say what a run's figures mean."""

import pytest

from manyvote.jobs.naming import path_ends
from manyvote.jobs.results.conclusions import (
    enough_for_a_rerun,
    enough_for_the_vote,
    ensemble_verdict,
)


def member(name, gain, spread):
    interval = [gain - spread, gain + spread]
    return {"run": name, "accuracy": 0.8 - gain, "gain": gain, "gain_interval": interval}


@pytest.mark.parametrize(
    ("best", "other", "verdict"),
    [
        ((0.05, 0.02), (0.2, 0.1), "Combining beat the best member (75.0%): it scored 80.0%."),
        ((0.05, 0.02), (0.06, 0.1), "Combining did not clearly beat the best member"),
        ((0.0, 0.02), (0.2, 0.1), "Combining did not beat the best member"),
        ((-0.1, 0.02), (0.2, 0.1), "Combining did worse than the best member"),
    ],
)
def test_an_ensemble_wins_only_if_it_clearly_beats_every_member(best, other, verdict):
    members = [member("weaker", *other), member("stronger", *best)]
    headline, grounds = ensemble_verdict({"accuracy": 0.8, "graded": 100, "members": members})
    assert headline.startswith(verdict)
    assert "stronger" in grounds and "weaker" not in grounds


@pytest.mark.parametrize(
    ("curve", "sentence"),
    [
        ({1: 0.5, 2: 0.5, 4: 0.7, 8: 0.795, 16: 0.8}, "8 samples are enough"),
        ({1: 0.9, 2: 0.9, 4: 0.905}, "One sample is enough"),
        ({1: 0.5, 2: 0.5, 4: 0.7, 8: 0.75}, "it gains 5.0 points between 4 and 8"),
        ({1: 0.5, 4: 0.6, 8: 0.7, 10: 0.7}, "it gains 10.0 points between 4 and 10"),
        ({1: 0.5, 2: 0.5}, "Two samples can only agree or tie"),
    ],
)
def test_samples_are_enough_where_doubling_them_adds_at_most_a_point(curve, sentence):
    points = [{"k": k, "accuracy": accuracy} for k, accuracy in curve.items()]
    assert sentence in enough_for_the_vote({"maj_at_k": points, "estimates": {"note": None}})
    assert enough_for_the_vote({"maj_at_k": points, "estimates": {"note": "Stopped."}}) is None


def test_an_incomplete_curve_says_nothing_of_enough_samples():
    points = [{"k": k, "accuracy": 0.5} for k in (3, 4)]
    assert enough_for_the_vote({"maj_at_k": points, "estimates": {"note": None}}) is None


def test_the_samples_for_a_rerun_within_a_point():
    summary = {"estimates": {"note": None}, "stopping": {"mean_samples": 64}}
    assert "about 162 samples" in enough_for_a_rerun(
        summary | {"sample_accuracy_rerun_error": 0.0081}
    )
    assert "already" in enough_for_a_rerun(summary | {"sample_accuracy_rerun_error": 0.005})
    assert enough_for_a_rerun(summary) is None


def test_a_path_keeps_as_much_of_its_end_as_tells_it_apart():
    paths = ["/runs/a/final", "/runs/b/final", "s3://bucket/base", "final"]
    assert list(path_ends(paths).values()) == ["a/final", "b/final", "base", "final"]
