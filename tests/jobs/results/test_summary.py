"""The figures of `summary.json`, and the table that is printed."""

import json
import pickle
import random
from itertools import combinations
from statistics import fmean

import pytest
from scipy.stats import binomtest

from manyvote.jobs.results.part import aggregate_part
from manyvote.jobs.results.summary_text import print_summary
from manyvote.jobs.runs.parts import Part
from manyvote.jobs.spec.sections.stopping import StoppingSpec
from manyvote.jobs.store.manifest import read_manifest, write_manifest
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.jobs.voting.stopping import Stopper
from tests.jobs.results.runs import aggregated, build_run, fail_questions, says, with_logits


def mixed(questions, n, seed=0):
    rng = random.Random(seed)
    return [rng.choices([1, 2, 3, None], [5, 3, 1, 1], k=n) for _ in range(questions)]


def samples_of(answers):
    return [[says(answer) for answer in each] for each in answers]


def wins(answers):
    given = [answer for answer in answers if answer]
    return bool(given) and max(given, key=given.count) == 1


def test_scores_match_a_brute_force_count(tmp_path):
    answers = mixed(60, 6)
    summary, _ = aggregated(build_run(tmp_path, samples_of(answers), ["1"] * 60, part_rows=16))

    right = sum(map(wins, answers))
    flat = [answer for each in answers for answer in each]
    wilson = binomtest(right, 60).proportion_ci(method="wilson")
    assert summary["accuracy"] == right / 60
    assert summary["accuracy_interval"] == pytest.approx([wilson.low, wilson.high])
    assert summary["sample_accuracy"] == pytest.approx(flat.count(1) / 360)
    assert summary["vote_gain"] == pytest.approx(right / 60 - flat.count(1) / 360)
    assert summary["unparsed_rate"] == flat.count(None) / 360
    assert (summary["questions"], summary["samples"], summary["generated_tokens"]) == (
        60,
        360,
        3600,
    )
    for name, score in ("maj_at_k", wins), ("pass_at_k", lambda subset: 1 in subset):
        expected = {
            k: fmean(score(subset) for each in answers for subset in combinations(each, k))
            for k in range(1, 7)
        }
        assert {p["k"]: p["accuracy"] for p in summary[name]} == pytest.approx(expected)


def test_the_summary_does_not_depend_on_parts_or_files(tmp_path):
    samples, golds, keep = samples_of(mixed(50, 13)), ["1"] * 50, {"level": [1, 2] * 25}
    whole, _ = aggregated(build_run(tmp_path / "a", samples, golds, keep))
    split, _ = aggregated(build_run(tmp_path / "b", samples, golds, keep, part_rows=7, files=3))
    assert json.dumps(whole, allow_nan=False) == json.dumps(split)


def test_a_parts_figures_do_not_grow_with_its_questions(tmp_path):
    def size(questions):
        keep = {"url": [f"https://example.org/{i}" for i in range(questions)]}
        folder = build_run(
            tmp_path / str(questions), samples_of(mixed(questions, 2)), ["1"] * questions, keep
        )
        stats = aggregate_part(Part(RunFolder(folder), 0, folder.files("samples")))
        return len(pickle.dumps(stats))

    assert size(1000) < 1.1 * size(250)


def test_without_gold_there_is_agreement_and_no_accuracy(tmp_path, capsys):
    summary, rows = aggregated(build_run(tmp_path, samples_of([[1, 1, 1, 1], [1, 2, 2, 3]])))

    assert [row["correct"] for row in rows] == [None, None]
    assert summary["accuracy"] is summary["accuracy_interval"] is summary["sample_accuracy"] is None
    assert (summary["agreement"], summary["maj_at_k"]) == (0.75, [])
    print_summary(summary)
    assert "75.0%  (no gold" in capsys.readouterr().out


def test_rows_without_gold_are_not_graded(tmp_path):
    summary, rows = aggregated(build_run(tmp_path, samples_of([[1]] * 4), ["1", None, " ", "2"]))

    assert [row["correct"] for row in rows] == [True, None, None, False]
    assert (summary["graded"], summary["accuracy"]) == (2, 0.5)
    assert any("Only 2 of 4 questions have a gold" in text for text in summary["warnings"])


@pytest.mark.parametrize("strict", [False, True])
def test_strict_and_lenient_scores_are_both_given(tmp_path, strict):
    unmarked = says(None, text="She is left with 4")
    samples = [[unmarked, unmarked, says(5)], [says(4)] * 3]
    summary, _ = aggregated(build_run(tmp_path, samples, ["4", "4"], answers={"strict": strict}))

    assert (summary["strict_accuracy"], summary["lenient_accuracy"]) == (0.5, 1)
    assert summary["accuracy"] == (0.5 if strict else 1)
    assert summary["unparsed_rate"] == (2 / 6 if strict else 0)
    assert list(summary["extraction"]["rules"].values()) == [4, 2]


def test_breakdown_and_accuracy_against_agreement(tmp_path):
    answers = [[1, 1, 1, 1], [2, 2, 2, 2], [1, 1, 1, 2], [2, 2, 1, 3]]
    keep = {"level": [10, 2, 10, None], "solution": ["long " * 100] * 4}
    summary, _ = aggregated(build_run(tmp_path, samples_of(answers), ["1"] * 4, keep, part_rows=3))

    levels = summary["breakdown"]["level"]
    assert [(g["value"], g["questions"], g["accuracy"], g["sample_accuracy"]) for g in levels] == [
        ("2", 1, 0, 0),
        ("10", 2, 1, 7 / 8),
        (None, 1, 0, 1 / 4),
    ]
    assert summary["breakdown_skipped"] == ["solution"]
    steps = [(s["min_agreement"], s["coverage"], s["accuracy"]) for s in summary["by_agreement"]]
    assert steps == [(1, 0.5, 0.5), (0.75, 0.75, 2 / 3), (0.5, 1, 0.5)]


def test_endings_lengths_and_the_split_of_time(tmp_path):
    rng = random.Random(0)
    lengths = [rng.randint(1, 3000) for _ in range(100)]
    endings = ["stop_token"] * 60 + ["stop_string"] * 25 + ["max_tokens"] * 10 + ["context"] * 5
    timed = {"prompt_tokens": 40, "cached_tokens": 30, "queue_seconds": 2, "prefill_seconds": 0.5}
    samples = [
        [says(1, ended_by=ending, generated_tokens=n, decode_seconds=(n - 1) * 0.02, **timed)]
        for ending, n in zip(endings, lengths, strict=True)
    ]
    summary, _ = aggregated(build_run(tmp_path, samples, ["1"] * 100, part_rows=30))

    assert summary["endings"] == {name: endings.count(name) for name in endings}
    assert summary["truncated_rate"] == 0.15
    time = summary["time"]
    assert (time["queue_seconds"], time["prefill_seconds"]) == (2, 0.5)
    assert time["decode_seconds_per_token"] == pytest.approx(0.02)
    assert time["prefix_cache_hit_rate"] == 0.75
    assert (summary["lengths"]["mean"], summary["lengths"]["max"]) == (fmean(lengths), max(lengths))
    for each in summary["lengths"]["histogram"]:
        assert each["correct"] == sum(each["from"] <= n <= each["to"] for n in lengths)


@pytest.mark.parametrize("rule", ["decided", "window", "beta", "certified", "auto"])
def test_a_rule_stops_where_the_worker_stopped(tmp_path, rule):
    answers, stoppers = mixed(30, 32), []
    for each in answers:
        stoppers.append(Stopper(StoppingSpec(rule=rule), 32))
        order = list(dict.fromkeys(answer for answer in each if answer))
        for answer in each:
            stoppers[-1].add(answer and order.index(answer), 10)
    drawn = [each[: stopper.used + 1] for each, stopper in zip(answers, stoppers, strict=True)]
    settings = {"sampling": {"n": 32}, "stopping": {"rule": rule}}
    folder = build_run(tmp_path, samples_of(drawn), ["1"] * 30, aborted_tokens=7, **settings)
    summary, rows = aggregated(folder)

    assert [(r["num_samples"], r["stopped_by"], r["error_bound"]) for r in rows] == [
        (stopper.used, stopper.stop.reason, stopper.stop.error_bound) for stopper in stoppers
    ]
    assert summary["tokens"]["used"] == 10 * sum(stopper.used for stopper in stoppers)
    assert (
        summary["tokens"]["spent"] == summary["generated_tokens"] == 10 * sum(map(len, drawn)) + 7
    )


def test_stopping_early_does_not_bias_the_estimates(tmp_path):
    answers = mixed(50, 32)
    folder = build_run(tmp_path, samples_of(answers), ["1"] * 50)
    full, _ = aggregated(folder)
    stopped, _ = aggregated(folder, stopping={"rule": "window", "window": 4})
    first_four, _ = aggregated(folder, sampling={"n": 4})

    assert (full["estimates"]["sample_accuracy"], full["estimates"]["note"]) == ("complete", None)
    assert stopped["estimates"]["sample_accuracy"] == "corrected"
    assert "withheld beyond k=4" in stopped["estimates"]["note"]
    assert stopped["samples"] > first_four["samples"]
    for name in ("sample_accuracy", "maj_at_k", "pass_at_k"):
        assert stopped[name] == first_four[name]


def test_stopping_early_does_not_bias_rates_length_or_agreement(tmp_path):
    def hard(answer):
        return says(answer, generated_tokens=100, ended_by="max_tokens")

    easy = [says(1)] * 12
    split = [says(1), hard(None), hard(2), *(hard(answer) for answer in [1, None, 3] * 3)]
    folder = build_run(tmp_path, [easy, split], ["1", "1"])
    full, _ = aggregated(folder)
    stopped, rows = aggregated(folder, stopping={"rule": "window", "window": 3})

    assert [row["num_samples"] for row in rows] == [3, 11]
    assert (stopped["unparsed_rate"], stopped["truncated_rate"]) == (1 / 6, 2 / 6)
    assert stopped["lengths"]["mean"] == (4 * 10 + 2 * 100) / 6
    assert stopped["corrected_agreement"] == pytest.approx((1 + 1 / 3) / 2)
    assert stopped["marks"] == ["33% truncated"] and "2 of 6 samples" in stopped["warnings"][0]
    assert stopped["by_agreement"][0]["min_agreement"] < full["by_agreement"][0]["min_agreement"]
    assert (stopped["auroc"], stopped["auroc_questions"]) == ({}, 0)
    assert full["auroc"] == {"length": 0.625} and full["corrected_agreement"] is None


def test_a_sample_that_repeats_itself_counts_as_truncated(tmp_path):
    samples = [[says(1), says(1), says(1), says(None, ended_by="repetition")]]
    summary, _ = aggregated(build_run(tmp_path, samples, ["1"]))

    assert (summary["truncated_rate"], summary["endings"]["repetition"]) == (0.25, 1)
    assert summary["marks"] == ["25% truncated"]
    assert ["repeated themselves" in warning for warning in summary["warnings"]] == [True]


def test_running_out_of_samples_before_the_rule_fires_is_said(tmp_path):
    settings = {"sampling": {"n": 16}, "stopping": {"rule": "window", "window": 3}}
    summary, (row,) = aggregated(build_run(tmp_path, samples_of([[1, 2, 1]]), **settings))

    assert (row["num_samples"], row["stopped_by"]) == (3, "exhausted")
    assert any("ran out of stored samples" in text for text in summary["warnings"])


def test_synthetic_logits_are_not_presented_as_confidence(tmp_path):
    folder = build_run(tmp_path, [[with_logits("\\boxed{1}"), with_logits("\\boxed{2}")]], ["1"])
    assert len(aggregated(folder)[0]["methods"]) == 9
    manifest = read_manifest(folder)
    manifest.engine = manifest.engine.model_copy(update={"capture": "synthetic"})
    write_manifest(folder, manifest)
    summary, _ = aggregated(folder)

    assert list(summary["methods"]) == ["majority", "length"]
    assert any("synthetic" in text for text in summary["warnings"])


def test_the_table_shows_the_vote_beside_single_samples(tmp_path, capsys):
    samples = samples_of([[1, 1, 2, None], [2, 2, 2, 1]])
    print_summary(aggregated(build_run(tmp_path, samples, ["1", "1"]))[0])
    lines = {line[:18].strip(): line[18:] for line in capsys.readouterr().out.splitlines()}

    assert list(lines)[:3] == ["Vote accuracy", "Sample accuracy", "Agreement"]
    assert lines["Vote accuracy"] == "50.0%  (95% question interval 9.5 to 90.5), by majority"
    # 1.96 * sqrt(1/3 / 4 + 1/4 / 4) / 2
    assert (
        lines["Sample accuracy"].startswith("37.5%") and "rerun ±37.4" in lines["Sample accuracy"]
    )
    assert lines["Samples"] == "8, 12.5% unparsed, 0.0% truncated"
    assert lines["Tokens"] == "80 generated"


def test_a_run_whose_every_question_failed_still_has_a_summary(tmp_path, capsys):
    folder = build_run(tmp_path, [[says(1)], []], ["1", "1"], sampling={"n": 4})
    fail_questions(folder, {0: "No.", 1: "No."})
    summary, _ = aggregated(folder)
    print_summary(summary)

    assert (summary["accuracy"], summary["failed"], summary["unparsed_rate"]) == (None, 2, None)
    assert "2, 2 failed" in capsys.readouterr().out
