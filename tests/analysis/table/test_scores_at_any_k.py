import random
from collections import Counter
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest

from manyvote import InputError, open_run
from manyvote.analysis.table.metrics import RunScores, Score, macro_average, parse_metrics
from manyvote.jobs.results.statistics.means import Mean
from tests.deployed import command
from tests.jobs.results.runs import aggregated, build_run, says
from tests.replays import recordings, replay_job


def scores_of(path, answers, forced=lambda row, index: False, **sections):
    samples = [
        [says(answer, forced=forced(row, index)) for index, answer in enumerate(each)]
        for row, each in enumerate(answers)
    ]
    folder = build_run(path, samples, ["1"] * len(samples), part_rows=7, **sections)
    folder.write_json("summary.json", summary := aggregated(folder)[0])
    return RunScores(open_run(path)), summary


def drawn(questions, n):
    rng = random.Random(0)
    return [
        rng.choices([1, 2, 3, None], [rng.random() * 4, 2, 1, 1], k=n) for _ in range(questions)
    ]


def test_any_k_equals_a_count_over_every_subset(tmp_path):
    def wins(subset):
        tally = Counter(answer for answer in subset if answer)
        return bool(tally) and tally.most_common(1)[0][0] == 1

    scores, summary = scores_of(tmp_path, answers := drawn(16, 11))
    assert not {3, 5, 10} & {point["k"] for point in summary["maj_at_k"]}
    for k in (3, 5, 10):
        for kind, succeeds in (("maj", wins), ("pass", lambda subset: 1 in subset)):
            truth = fmean(fmean(map(succeeds, combinations(each, k))) for each in answers)
            assert scores.score(f"{kind}@{k}").value == pytest.approx(truth)
    assert scores.score("maj@n").value == scores.score("vote").value
    assert scores.score("avg@4").value == scores.score("avg").value == scores.score("pass@1").value
    assert scores.score("pass@12") == Score(
        state="withheld", notes=("The run has only 11 samples per question.",)
    )


@pytest.mark.parametrize(
    "sections",
    [{}, {"stopping": {"rule": "decided"}}, {"sampling": {"n": 24, "thinking_budget": 5}}],
    ids=["plain", "stopped", "forced"],
)
def test_it_equals_the_summary_wherever_that_has_the_k(tmp_path, sections):
    def forced(row, index):
        return "sampling" in sections and (row + index) % 3 == 0

    scores, summary = scores_of(tmp_path, drawn(12, 24), forced, **sections)
    for kind in ("maj", "pass"):
        assert len(summary[f"{kind}_at_k"]) > 3
        for point in summary[f"{kind}_at_k"]:
            mean = scores.at_k(kind, point["k"])
            assert (mean.value, mean.interval) == (point["accuracy"], point["interval"])


def test_a_stopping_rule_withholds_what_it_would_bias(tmp_path):
    answers = drawn(12, 24)
    stopped, _ = scores_of(tmp_path / "a", answers, stopping={"rule": "decided"})
    first, _ = scores_of(tmp_path / "b", [each[:13] for each in answers])
    assert stopped.score("maj@11").value == first.score("maj@11").value
    for metric in ("maj@14", "pass@n", "avg@24"):
        assert stopped.score(metric).notes == ("stopping.rule=decided would bias it beyond k=13.",)
        assert stopped.score(metric).value is None
    assert "before stopping.rule=decided" in stopped.score("avg").notes[0]


def test_failed_ungraded_and_short_questions_count_as_in_the_summary_and_are_told(tmp_path):
    rows = recordings(10, 12)
    for row, kept in ((0, 0), (1, 3)):
        rows[row] |= {key: rows[row][key][:kept] for key in ("samples", "tokens")}
    rows[2]["gold"] = None
    command("vote", replay_job(tmp_path, rows)["data"]["source"], "--out", tmp_path / "run")
    scores = RunScores(run := open_run(tmp_path / "run"))
    for point in run.summary["maj_at_k"]:
        assert scores.at_k("maj", point["k"]).value == point["accuracy"]
    assert scores.score("pass@5").notes == (
        "Questions with fewer than 5 samples use all they have: 1.",
        "1 of 10 questions failed, and count as wrong.",
        "Over the 9 of 10 questions that have a gold.",
    )


def test_the_averages_interval_covers_the_truth_and_is_no_wider_than_it_need_be():
    rng, sizes, truths = np.random.default_rng(0), (30, 30, 500), (0.1, 0.8, 0.95)

    def score(size, right):
        mean = Mean(size, right << 62, right << 124)
        return Score(mean.value, mean.interval)

    draws = rng.binomial(sizes, truths, (2000, 3)).tolist()
    means = [macro_average(list(map(score, sizes, rights))) for rights in draws]
    assert means[0].value == pytest.approx(fmean(np.divide(draws[0], sizes)))
    assert 0.94 < fmean(m.interval[0] <= fmean(truths) <= m.interval[1] for m in means) < 0.975


@pytest.mark.parametrize("metrics", ["maj", "pass@0", "vote@4", "avg,maj@x", "", [], "maj@٣"])
def test_a_bad_metric_is_refused(metrics):
    with pytest.raises(InputError, match="is not a metric"):
        parse_metrics(metrics)
