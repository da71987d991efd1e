"""The best of a column, those not clearly behind it, and the rerun range."""

import csv
import io
import json
import math
from itertools import product
from statistics import fmean, variance

import numpy as np
import pytest
from scipy.stats import binomtest

import manyvote
from manyvote.analysis.table.metrics import Score, macro_average
from manyvote.analysis.table.standing import with_standings
from tests.deployed import write_recorded
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import finished
from tests.sweeps import finish

# "near" loses 3 questions to "top". "far" loses 11, yet its question interval overlaps top's.
WRONG = {"far": range(26), "top": range(15), "near": range(18)}


def recorded(folder, model, benchmark="sums", **keys):
    source = write_recorded(folder / f"{model}-{benchmark}.jsonl", **keys)
    job = {"model": model, "benchmark": benchmark, "data": {"source": str(source)}}
    return finish(job, folder / f"runs/{model}-{benchmark}")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standing")
    for model, wrong in WRONG.items():
        order = range(59, -1, -1) if model == "far" else range(60)
        recorded(folder, model, wrong=wrong, order=order)
        recorded(folder, model, "easy", count=10)
    recorded(folder, "pilot", count=5)
    return folder / "runs"


@pytest.fixture(scope="module")
def table(runs):
    return manyvote.table(runs, "sample_accuracy,vote,maj@3,pass@2")


def column(table, benchmark, metric):
    return {
        r["model"]: r for r in table.rows if (r["benchmark"], r["metric"]) == (benchmark, metric)
    }


def score(*grades):
    return macro_average([Score(g.mean(), (0.1, 0.9), grades=(g[:, None] * 1.0,)) for g in grades])


@pytest.mark.parametrize("metric", ["avg", "vote", "maj@3", "pass@2"])
@pytest.mark.parametrize("benchmark", ["sums", "average"])
def test_a_paired_win_shows_although_the_intervals_overlap(table, benchmark, metric):
    rows = column(table, benchmark, metric)
    assert rows["far"]["interval"][1] > rows["top"]["interval"][0]
    standings = {model: row["standing"] for model, row in rows.items()}
    assert standings == {"top": "best", "near": "close", "far": "behind", "pilot": None}
    assert rows["far"]["p_value"] == pytest.approx(binomtest(0, 11).pvalue)
    assert rows["near"]["p_value"] == pytest.approx(binomtest(0, 3).pvalue)


def test_ties_are_all_best_and_a_lone_row_is_not(table, runs):
    standings = [row["standing"] for row in column(table, "easy", "vote").values()]
    assert sorted(filter(None, standings)) == ["best"] * 3
    for sources in ([runs / "top-sums"], [runs / "top-sums", runs / "pilot-sums"]):
        alone = manyvote.table(sources)
        assert {row["standing"] for row in alone.rows} == {None}
        assert "best" not in str(alone)


def test_every_format_has_the_marks_and_says_what_they_mean(runs):
    table = manyvote.table([runs / f"{model}-sums" for model in WRONG], "vote")
    expected = {
        "text": ("75.0* [", "70.0~ [", "56.7  [", "~ not clearly behind"),
        "markdown": ("**75.0** [", "| *70.0* [", "| 56.7 [", "Italic: not clearly behind"),
        "latex": (r"\textbf{75.0}", r"\underline{70.0}", "& 56.7$", "Underlined: not clearly"),
        "html": ("<b>75.0</b>", "<u>70.0</u>", ">56.7<", "Bold: the best"),
    }
    for name, texts in expected.items():
        assert [text for text in texts if text not in table.format(name)] == []
    assert table._repr_html_().count("<b>") == table.format("latex").count("textbf") == 1
    standings = ["behind", "best", "close"]
    lines = csv.DictReader(io.StringIO(table.format("csv")))
    assert [line["sums standing"] for line in lines] == standings
    assert [row["standing"] for row in json.loads(table.format("json"))["rows"][::2]] == standings
    assert list(table.to_pandas()["standing"][::2]) == standings


def test_the_averages_test_equals_a_count_over_every_flip():
    best = np.array([1, 1, 1]), np.array([1, 1, 1, 0, 1, 1])
    other = np.array([0, 0, 1]), np.array([0, 0, 0, 1, 0, 1])
    leads = np.concatenate([(a - b) / len(a) for a, b in zip(best, other, strict=True)])
    flips = product((-1, 1), repeat=len(leads))
    truth = fmean(abs(leads @ signs) >= leads.sum() - 1e-9 for signs in flips)
    assert with_standings([score(*best), score(*other)])[1].p_value == pytest.approx(truth)


def test_a_large_benchmark_counts_in_the_average_beside_a_small_one():
    small, large = np.arange(30), np.arange(20_000)
    column = [score(small > 0, large >= 0), score(small != 5, large >= 4_000)]
    assert [each.standing for each in with_standings(column)] == ["best", "behind"]


def test_equal_models_are_seldom_called_behind_the_luckiest():
    rng = np.random.default_rng(0)
    tables = [with_standings([score(rng.random(200) < 0.5) for _ in range(20)]) for _ in range(10)]
    others = [each for table in tables for each in table if each.p_value]
    assert fmean(each.p_value < 0.05 for each in others) > 0.1
    assert fmean(each.standing == "behind" for each in others) < 0.05


def test_the_rerun_range_is_that_of_the_samples_also_where_the_summary_lacks_it(tmp_path):
    folders = [
        recorded(tmp_path, "m", "a", count=8, wrong={0, 1}),
        recorded(tmp_path, "m", "b", count=4),
    ]
    spread = variance([1, 1, 0]) / 3
    a, b = 1.96 * math.sqrt(6 * spread) / 8, 1.96 * math.sqrt(4 * spread) / 4
    for _ in ("as stored", "as the first release stored it"):
        table = manyvote.table(tmp_path / "runs")
        ranges = [row["rerun_range"] for row in table.rows]
        assert ranges[::2] == pytest.approx([a, b, math.hypot(a, b) / 2], rel=1e-4)
        assert ranges[1::2] == [None] * 3
        for folder in folders:
            summary = folder.read_json("summary.json")
            summary.pop("sample_accuracy_rerun_error", None)
            folder.write_json("summary.json", summary)
    for name in ("text", "markdown", "latex", "html"):
        assert "rerun ±20.0" in table.format(name).replace(r"$\pm$", "±")
        assert "rerun" not in table.format(name, intervals=False).replace(tmp_path.name, "")
    line = next(csv.DictReader(io.StringIO(table.format("csv"))))
    assert float(line["a rerun range"]) == ranges[0]


def test_samples_that_pile_up_at_one_length_get_a_note(tmp_path):
    def tokens(row):
        return [30_000 if row % 2 else 500 * row, 700 * row, 90 * row + 1]

    recorded(tmp_path, "capped", count=40, tokens=tokens)
    recorded(tmp_path, "free", count=40)
    rows = column(manyvote.table(tmp_path / "runs"), "sums", "vote")
    assert rows["capped"]["marks"] == ["probably 17% truncated"]
    assert "length cap" in rows["capped"]["notes"][0]
    assert rows["free"]["notes"] == []


def test_the_same_words_about_other_images_are_other_questions(tmp_path):
    for name in ("a", "b"):
        columns = {"prompt_images": [[f"images/{name}.png"]]}
        finished(tmp_path / name, [[says(1)] * 2], ["1"], columns, model=name)
    assert {row["standing"] for row in manyvote.table(tmp_path).rows} == {None}
