import itertools
from collections import Counter
from statistics import fmean

import numpy as np
import pytest

from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.voting.ballots import Ballot
from manyvote.jobs.voting.methods import vote
from manyvote.jobs.voting.simulation import Recording, running_winners, simulate
from manyvote.jobs.voting.stopping import Stopper

RULES = {rule: StoppingSpec(rule=rule) for rule in ("none", "decided", "auto")}


def recording(classes, tokens=None, right=frozenset({0})):
    pairs = zip(classes, tokens or [10] * len(classes), strict=True)
    return Recording([Ballot(str(c), None if c < 0 else c, length) for c, length in pairs], right)


def majority(classes):
    votes = Counter(answer for answer in classes if answer >= 0)
    return max(votes, key=votes.get, default=-1)


def test_each_prefix_is_won_as_a_plain_count_would_have_it():
    rows = np.random.default_rng(0).integers(-1, 3, (300, 9))
    expected = [[majority(row[: n + 1]) for n in range(9)] for row in rows.tolist()]
    assert running_winners(rows, rows < -1).tolist() == expected
    for row, winners in zip(rows.tolist(), expected, strict=True):
        assert row[vote(recording(row).ballots).first or 0] == winners[-1]


def test_figures_converge_on_those_of_every_possible_ordering():
    classes, tokens = [0, 0, 0, 1, 1, 1, -1], [5e3, 6e3, 7e3, 9e3, 2e4, 3e4, 4e4]
    spec, cap, every = StoppingSpec(rule="auto", effort=0.5), 6, []
    for order in itertools.permutations(range(7), cap):
        stopper = Stopper(spec, cap)
        for i in order:
            stopper.add(None if classes[i] < 0 else classes[i], tokens[i])
        early, full = (majority([classes[i] for i in order[:n]]) for n in (stopper.used, cap))
        costs = (sum(tokens[i] for i in order[:n]) for n in (stopper.used, cap))
        every.append((*costs, (early == 0) - (full == 0), early != full))
    used, total, gain, changed = map(fmean, zip(*every, strict=True))

    result = simulate([recording(classes, list(map(int, tokens)))], {"auto": spec}, cap, 20_000)
    outcome = result["rules"]["auto"]
    assert outcome["tokens_saved"] == pytest.approx(total / used, rel=0.02)
    assert outcome["accuracy_delta"] == pytest.approx(100 * gain, abs=1.5)
    assert outcome["answers_changed"] == pytest.approx(changed, abs=0.015)


def test_fixed_n_spends_the_same_tokens():
    # One vote among nine abstentions: n samples find it n times in ten.
    questions = [recording([0] * 10), recording([0] + [-1] * 9)]
    rules = simulate(questions, RULES, 10, 4000)["rules"]
    assert rules["auto"]["mean_samples"] == pytest.approx(6.5)
    assert rules["auto"]["stopped_by"] == {"auto": 0.5, "cap": 0.5}
    assert rules["auto"]["accuracy_delta"] == 0
    assert rules["auto"]["fixed"]["n"] == pytest.approx(6.5)
    assert rules["auto"]["fixed"]["accuracy_delta"] == pytest.approx(-35 / 2, abs=1.5)
    assert rules["none"]["tokens_saved"] == pytest.approx(1)


def test_only_questions_with_gold_are_graded():
    questions = [recording([0] * 4), recording([0] * 8, right=None), recording([1] * 8)]
    assert simulate(questions, RULES, 8, 3)["accuracy"] == 0.5
    outcome = simulate(questions[1:2], RULES, 8, 3)["rules"]["decided"]
    assert outcome["accuracy_delta"] is outcome["fixed"]["accuracy_delta"] is None
    assert outcome["tokens_saved"] == pytest.approx(8 / 5)


def test_the_seed_fixes_the_orderings():
    questions = [recording([0, 1, 0, 2, 0, 1, 0, 0, 1, 0], list(range(1, 11)))]
    first, again, other = (simulate(questions, RULES, 8, 20, seed) for seed in (1, 1, -2))
    assert first == again != other


def test_samples_of_no_length_save_nothing():
    result = simulate([recording([-1, -1], [0, 0])], RULES, 2, 2)
    assert result["rules"]["auto"]["tokens_saved"] == 1
