"""Forced answers, the horizon, length and scores as evidence, each against a plain reference."""

import itertools
import json
import math
import random
from collections import Counter
from statistics import fmean

import numpy as np
import pytest
from scipy.stats import mannwhitneyu, rankdata

from manyvote.cluster.pipeline.revote import revote
from manyvote.jobs.errors import InputError
from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.spec.sections.vote import VoteSpec
from manyvote.jobs.voting.ballots import Ballot
from manyvote.jobs.voting.curves import maj_at_k
from manyvote.jobs.voting.methods import vote
from manyvote.jobs.voting.recommendation import recommend
from manyvote.jobs.voting.simulation import Recording, running_winners, simulate
from manyvote.jobs.voting.stopping import Stopper
from tests.jobs.results.runs import aggregated, build_run, says


def winner(ballots, method="majority"):
    first = vote(ballots, method).first
    return None if first is None else ballots[first].answer_class


def test_forced_answers_only_break_ties_in_votes_curves_and_simulations():
    def reference(ballots):
        votes = Counter((b.answer_class, b.fallback) for b in ballots)
        classes = [b.answer_class for b in ballots if b.answer_class is not None]
        return max(classes, key=lambda c: (votes[c, False], votes[c, True]), default=None)

    rng = random.Random(0)
    for _ in range(200):
        classes = rng.choices([0, 1, 2, None], k=6)
        ballots = [Ballot(None, c, fallback=rng.random() < 0.5) for c in classes]
        fallback = [ballot.fallback for ballot in ballots]
        assert winner(ballots) == reference(ballots)
        truth = fmean(reference(some) == 1 for some in itertools.combinations(ballots, 3))
        assert maj_at_k(classes, [c == 1 for c in classes], [3], fallback) == [pytest.approx(truth)]
        numbers = np.array([[-1 if c is None else c for c in classes]])
        found = running_winners(numbers, np.array([fallback]))[0].tolist()
        assert [None if c < 0 else c for c in found] == [
            reference(ballots[:n]) for n in range(1, 7)
        ]


def test_a_run_marks_forced_samples_and_votes_on_them_as_it_is_told(tmp_path):
    regular, forced = says(1), says(2, forced=True)
    samples = [[forced, forced, regular], [forced] * 3, [regular, says(2), forced]]
    budget = {"sampling": {"n": 3, "thinking_budget": 5}}
    folder = build_run(tmp_path, samples, ["1"] * 3, **budget)
    summary, rows = aggregated(folder)
    assert [(row["answer"], row["votes"]) for row in rows] == [("1", 1), ("2", 3), ("2", 1)]
    assert summary["forced_rate"] == pytest.approx(6 / 9)
    assert summary["maj_at_k"][-1]["accuracy"] == summary["accuracy"]
    _, rows = aggregated(folder, vote={"forced": "equal"})
    assert [(row["answer"], row["votes"]) for row in rows] == [("2", 2), ("2", 3), ("2", 2)]
    for how, used in (("fallback", [3, 3, 3]), ("equal", [2, 2, 3])):
        _, rows = aggregated(folder, vote={"forced": how}, stopping={"rule": "decided"})
        assert [row["num_samples"] for row in rows] == used


def test_length_weighs_by_the_root_of_a_long_trace_and_not_at_all_a_short_one():
    rng = random.Random(0)
    for scale, power in ((100, 0), (20_000, -0.5)):
        for _ in range(200):
            lengths = [int(scale * rng.uniform(0.7, 5)) for _ in range(7)]
            ballots = [Ballot(None, rng.randrange(3), length) for length in lengths]
            weights = Counter()
            for ballot in ballots:
                weights[ballot.answer_class] += ballot.tokens**power
            assert winner(ballots, "length") == max(weights, key=weights.get)


@pytest.mark.parametrize("horizon", [4, 16, 32])
@pytest.mark.parametrize("evidence", ["length", "rewards"])
def test_auto_stops_where_its_formula_says_and_never_before_it_promised(horizon, evidence):
    def fires(classes, scores):
        n, votes = len(classes), Counter(classes)
        weights = 1 + (0.6 if evidence == "length" else 0.9) * (2 * rankdata(scores) - n - 1) / n
        weighed = {c: weights[np.equal(classes, c)].sum() for c in votes}
        leader = max(votes, key=votes.get)
        leads = [
            (weighed[leader] - weighed.get(rival, 0)) / math.sqrt(votes[leader] + votes[rival] + 1)
            for rival in votes.keys() - {leader} or [None]
        ]
        return min(leads) - 1.5 * (1 - n / horizon)

    rng = random.Random(0)
    for _ in range(100):
        stopper = Stopper(StoppingSpec(rule="auto", horizon=horizon, evidence=evidence), 64)
        classes, scores, promised = [], [], 0
        while not stopper.stop:
            promised = max(promised, stopper.used + stopper.needed)
            classes.append(rng.choice([0, 0, 1, 2]))
            tokens, reward = rng.randrange(12_000, 30_000), rng.gauss()
            scores.append(-tokens if evidence == "length" else reward)
            stopper.add(classes[-1], tokens, reward)
            if abs(margin := fires(classes, scores)) > 1e-9:
                assert (margin > 0) == bool(stopper.stop)
        assert promised == stopper.used


def test_the_summary_gives_each_scores_auroc_within_questions(tmp_path):
    rng, samples, expected = random.Random(0), [], {"length": [], "rewards": []}
    for question in range(12):  # across questions, the scores say the opposite
        right = [True, False, *(rng.random() < question / 12 for _ in range(8))]
        drawn = [(r, rng.randrange(5) + 3 * r, rng.gauss(r - 9 * question)) for r in right]
        samples.append([says(int(r), generated_tokens=t, reward=w) for r, t, w in drawn])
        for name, scores in (
            ("length", [-d[1] for d in drawn]),
            ("rewards", [d[2] for d in drawn]),
        ):
            good, bad = (np.array(scores)[np.equal(right, side)] for side in (True, False))
            expected[name].append(mannwhitneyu(good, bad).statistic / len(good) / len(bad))
    samples.append([says(1, reward=0.0)] * 10)
    rows = (
        {"gold": 1, "samples": [s.text for s in each], "rewards": [s.reward for s in each]}
        | {"tokens": [s.generated_tokens for s in each]}
        for each in samples
    )
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
    summary = revote(str(tmp_path / "r.jsonl"), out=str(tmp_path / "run")).summary
    assert summary["auroc"] == {name: pytest.approx(fmean(each)) for name, each in expected.items()}
    assert summary["auroc_questions"] == 12


def test_evidence_that_a_run_lacks_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"stopping\.evidence=deepconf needs logits"):
        aggregated(
            build_run(tmp_path, [[says(1)]]), stopping={"rule": "auto", "evidence": "deepconf"}
        )


def pilot(questions, separation):
    """With a made-up score, which is `separation` standard deviations higher when right."""
    rng, recordings = random.Random(0), []
    for _ in range(questions):
        skill = rng.choice([1, 1, 0.9, 0.7, 0.5, 0.3])
        classes = [0 if rng.random() < skill else rng.randint(1, 3) for _ in range(32)]
        scores = [{"rewards": rng.gauss(separation * (c == 0))} for c in classes]
        ballots = [Ballot(str(c), c, 100, s) for c, s in zip(classes, scores, strict=True)]
        recordings.append(Recording(ballots, frozenset({0})))
    return recordings


def test_a_recommendation_uses_good_evidence_and_holds_on_new_questions():
    recordings = pilot(600, 1.19)
    found, advice = recommend(recordings[:200], 1, 32, 4, 0)
    assert "stopping.evidence=rewards" in found["overrides"] and "on the other 100" in advice
    spec, how = StoppingSpec(**found["settings"]["stopping"]), VoteSpec(**found["settings"]["vote"])
    unseen = simulate(recordings[200:], {"it": spec}, 32, 4, votes={"it": how})["rules"]["it"]
    assert unseen["accuracy_delta"] >= -1 and unseen["tokens_saved"] > 5


@pytest.mark.parametrize(("questions", "max_loss"), [(30, 5), (60, 0.1)])
def test_a_small_pilot_is_called_too_small(questions, max_loss):
    easy = [Recording([Ballot("0", 0, 100)] * 16, frozenset({0}))] * questions
    found, advice = recommend(easy, max_loss, 16, 4, 0)
    assert found is None and "too small" in advice
