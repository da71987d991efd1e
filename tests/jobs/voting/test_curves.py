"""maj@k and pass@k against every subset."""

import random
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyvote.jobs.voting.curves import curve_sizes, maj_at_k, pass_at_k


def wins(subset):
    answers = [answer for answer in subset if answer is not None]
    return bool(answers) and max(answers, key=answers.count) == 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 1, 2, None]), min_size=1, max_size=10))
def test_small_questions_are_exact_and_use_what_they_have(classes):
    right, n, sizes = [answer == 1 for answer in classes], len(classes), curve_sizes(10)
    subsets = [list(combinations(classes, min(k, n))) for k in sizes]

    assert maj_at_k(classes, right, sizes) == pytest.approx([fmean(map(wins, s)) for s in subsets])
    expected = [fmean(1 in subset for subset in each) for each in subsets]
    assert pass_at_k(n, sum(right), sizes) == pytest.approx(expected)


@pytest.mark.parametrize("n", [16, 40, 200])
def test_seeded_subsets_are_close_even_on_samples_sorted_by_answer(n):
    rng, sizes, errors = random.Random(0), curve_sizes(n), []
    for _ in range(4):
        classes = sorted(rng.choices([0, 1, 2], [3, 5, 2], k=n))
        found = maj_at_k(classes, [answer == 1 for answer in classes], sizes)
        assert (found[0], found[-1]) == (classes.count(1) / n, wins(classes))
        for k, value in zip(sizes[1:-1], found[1:-1], strict=True):
            if k <= 16:
                truth = fmean(wins(sorted(rng.sample(classes, k))) for _ in range(2000))
                errors.append(abs(value - truth))
    assert fmean(errors) < 0.025


def test_a_curve_ends_at_n():
    assert curve_sizes(1) == (1,)
    assert curve_sizes(16) == (1, 2, 4, 8, 16)
    assert curve_sizes(40) == (1, 2, 4, 8, 16, 32, 40)
