"""The rerun error, held to the spread of real reruns."""

import numpy as np
import pytest

import manyvote
from manyvote.jobs.results.statistics.rerun import RerunError, rerun_range, samples_for_range
from tests.deployed import command
from tests.jobs.results.runs import aggregated, build_run, says


def error_of(draws):
    error = RerunError()
    for members in draws:
        error.add_members(members)
    return error.value


@pytest.mark.parametrize("sizes", [[4] * 30, [64] * 30, [1, 2, 8] * 20])
def test_it_is_the_spread_of_reruns_on_the_same_questions(sizes):
    rng = np.random.default_rng(0)
    chances = rng.beta(0.5, 0.4, len(sizes))
    reruns = rng.binomial(sizes, chances, (4000, len(sizes)))
    spread = (reruns / sizes).mean(axis=1).std()
    errors = [error_of([(int(c), n)] for c, n in zip(r, sizes, strict=True)) for r in reruns[:200]]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(spread, rel=0.1)


def test_one_sample_per_question_says_nothing_of_a_rerun():
    assert error_of([[(1, 1)], [(0, 1)]]) is None
    assert error_of([]) is None


def test_a_question_that_must_fail_adds_no_spread():
    assert error_of([[(1, 2)], []]) == pytest.approx(error_of([[(1, 2)]]) / 2)


def test_half_the_range_takes_four_times_the_samples():
    assert samples_for_range(0.02, 16, rerun_range(0.01)) == 64


def test_the_summary_has_it_whatever_the_size_of_a_part(tmp_path):
    answers = np.random.default_rng(1).integers(1, 3, (40, 5))
    samples = [[says(answer) for answer in each] for each in answers]
    whole, _ = aggregated(build_run(tmp_path / "whole", samples, ["1"] * 40))
    split, _ = aggregated(build_run(tmp_path / "split", samples, ["1"] * 40, part_rows=7))
    expected = np.sqrt(((answers == 1).var(axis=1, ddof=1) / 5).sum()) / 40
    assert whole["sample_accuracy_rerun_error"] == split["sample_accuracy_rerun_error"]
    assert whole["sample_accuracy_rerun_error"] == pytest.approx(expected)


def test_samples_drawn_after_a_stopping_rule_could_fire_do_not_count(tmp_path):
    samples = [[says(1 + index % 2) for index in range(16)]] * 4
    stopped, _ = aggregated(
        build_run(tmp_path / "a", samples, ["1"] * 4, stopping={"rule": "window"})
    )
    first = [each[: stopped["pass_at_k"][-1]["k"]] for each in samples]
    short, _ = aggregated(build_run(tmp_path / "b", first, ["1"] * 4))
    assert stopped["sample_accuracy_rerun_error"] == short["sample_accuracy_rerun_error"] > 0


def test_members_that_differ_add_no_spread_to_an_ensemble(tmp_path):
    for name in "12":
        row = f'{{"gold": "1", "samples": ["#### {name}", "So #### {name}"]}}\n'
        (tmp_path / f"{name}.jsonl").write_text(row * 3)
    command("vote", tmp_path / "1.jsonl", tmp_path / "2.jsonl", "--out", tmp_path / "both")
    both = manyvote.open_run(tmp_path / "both")
    assert both.summary["sample_accuracy"] == 0.5
    assert both.summary["sample_accuracy_rerun_error"] == 0
    assert [member["name"] for member in both.summary["members"]] == ["1.jsonl", "2.jsonl"]
