"""No verdict is not a wrong answer, and a doubtful score is marked wherever it is shown."""

import json
from pathlib import Path

import pytest

import manyvote
from manyvote.analysis.table.formats import FORMATS
from manyvote.cli.cells import score_columns
from manyvote.jobs.results.marks import is_incomplete, marks, needs_retry, scores_of
from manyvote.jobs.results.summary_text import summary_facts
from manyvote.jobs.store.errors import NOT_RECORDED
from manyvote.jobs.tracking.content import payload
from tests.deployed import command
from tests.jobs.results.runs import aggregated, build_run, fail_questions, says
from tests.scored import column, module, write

NEW_KEYS = ("incomplete", "marks", "ungraded", "ungraded_samples", "undecided", "accuracy_bounds")
BROKEN = 13
FUNCTIONS = f"""
def rate(answer):
    if int(answer) == {BROKEN}:
        raise RuntimeError("The service is down.")
    return int(answer)

def grade(answer, gold):
    return rate(answer) == int(gold)
"""


@pytest.fixture
def own(tmp_path):
    return module(tmp_path, FUNCTIONS)


@pytest.fixture
def voted(tmp_path, monkeypatch):
    """Votes on lists of answers, whose gold is 1."""
    monkeypatch.chdir(tmp_path)

    def vote(answers, overrides=None, out="run", **columns):
        rows = [
            {"question": f"Q{row}", "gold": "1", "samples": [f"#### {a}" for a in each], **columns}
            for row, each in enumerate(answers)
        ]
        assert not command("vote", write(Path("q.jsonl"), rows), "--out", out).returncode
        run = manyvote.open_run(out)
        return run.vote(overrides) if overrides else run

    return vote


def test_a_question_with_no_verdict_is_null_and_left_out(voted, own):
    answers = [[1, 1, 2]] * 150 + [[2, 2, 1]] * 49 + [[BROKEN] * 3]
    run = voted(answers, {"answers.grader": f"{own}:grade"})
    summary = run.summary

    assert column(run, "correct")[-2:] == [False, None]
    assert column(run, "samples_correct")[-1] == [None] * 3
    assert (summary["graded"], summary["ungraded"], summary["marks"]) == (199, 1, [])
    assert summary["accuracy"] == summary["maj_at_k"][-1]["accuracy"] == 150 / 199
    assert summary["accuracy_bounds"] == [150 / 200, 151 / 200]
    assert summary["sample_accuracy"] == pytest.approx((2 * 150 + 49) / (3 * 199))
    assert summary["pooled_sample_accuracy"] == pytest.approx(summary["sample_accuracy"])
    assert needs_retry(summary)

    run = voted(answers[1:], {"answers.grader": f"{own}:grade"}, "fewer")
    assert (run.summary["accuracy"], run.summary["marks"]) == (None, ["incomplete"])


def test_each_figure_is_withheld_by_its_own_bounds(voted, own):
    run = voted([[1, 1, BROKEN]] * 4, {"answers.grader": f"{own}:grade"})
    summary = run.summary

    assert (summary["accuracy"], is_incomplete(summary), needs_retry(summary)) == (1, False, True)
    assert summary["sample_accuracy_bounds"] == pytest.approx([2 / 3, 1])
    assert summary["sample_accuracy"] is summary["vote_gain"] is None
    assert [point["k"] for point in summary["pass_at_k"]] == [2, 3]
    rows = manyvote.table(run, "avg,vote,maj@1").rows[:3]
    assert [row["value"] or row["state"] for row in rows] == ["incomplete", 1, "incomplete"]


@pytest.mark.parametrize("method", ["best_of_n", "score"])
def test_a_vote_that_lacks_a_score_is_not_given_another_methods_answer(voted, own, method):
    answers = [[1, 1, 2], [1, 1, BROKEN], [BROKEN] * 3]
    run = voted(answers, {"scores.s.function": f"{own}:rate", "vote.score": "s"})

    assert (run.summary["accuracy"], needs_retry(run.summary)) == (2 / 3, False)
    assert f"{method} incomplete" in dict(summary_facts(run.summary))["Other votes"]

    run = run.vote({"vote.method": method, "vote.weighting": "softmax", "vote.temperature": 0.1})
    assert column(run, "answer") == ["2", None, str(BROKEN)]
    assert column(run, "correct") == [False, None, False]
    assert (run.summary["accuracy"], run.summary["undecided"]) == (None, 1)
    assert run.summary["agreement"] is None and needs_retry(run.summary)
    assert run.summary["methods"]["majority"]["accuracy"] == 2 / 3


def test_samples_that_could_not_be_pooled_have_no_majority(voted, own):
    run = voted([[BROKEN, BROKEN, 1]], {"scores.s.function": f"{own}:rate", "vote.pool_by": "s"})
    assert (column(run, "answer"), run.summary["accuracy"]) == ([None], None)
    rows = manyvote.table(run, "maj@3,pass@3").rows[:2]
    assert [row["value"] or row["state"] for row in rows] == ["incomplete", 1]


def test_a_question_with_no_reward_at_all_is_undecided(voted):
    run = voted([[1, 1, 2]], rewards=[0.1, None, 0.9])
    assert run.summary["methods"]["best_of_n"]["accuracy"] == 0
    rows = [{"gold": "1", "samples": ["#### 1", "#### 2"], "rewards": [r, r]} for r in (1, None)]
    done = command("vote", write(Path("r.jsonl"), rows), "vote.method=best_of_n", "--json")
    assert (done.returncode, json.loads(done.stdout)["accuracy_bounds"]) == (3, [0.5, 1])


def test_prose_without_a_grader_is_ungraded_and_no_failure(voted):
    voted([[1, 1]])
    done = command("vote", "run", "answers.kind=free")
    run = manyvote.open_run("run")

    assert done.returncode == 0 and "no grader, so no accuracy" in done.stdout
    assert (run.summary["accuracy"], column(run, "correct")) == (None, [None])
    assert manyvote.table(run).rows[0]["state"] == "ungraded"


def views(location):
    run = manyvote.open_run(location)
    command("report", location)
    page = Path(location, "report.html").read_text()
    return {
        "terminal": dict(summary_facts(run.summary))["Vote accuracy"],
        "report": page[page.index("<h1>") : page.index("</h1>")],
        "status": command("status", location).stdout,
        "status of many": command("status", Path(location).parent).stdout,
        "show": command("show", location).stderr,
        "sweep": score_columns({"questions": 4} | scores_of(run.summary))["Vote accuracy"],
        "tracker": payload(run, "id", []).labels["marks"],
        "repr": repr(run),
        "notebook": run._repr_html_(),
        **{name: manyvote.table(run, "vote").format(name).replace("\\%", "%") for name in FORMATS},
    }


def finished(path, samples, error=None, older=False):
    """Four questions, of which the last fails with `error`."""
    folder = build_run(path, [*[samples] * 3, [] if error else samples], ["1"] * 4)
    if error:
        fail_questions(folder, {3: NOT_RECORDED if older else error})
    summary, _ = aggregated(folder)
    if older:  # every failure counted as wrong
        summary = {key: value for key, value in summary.items() if key not in NEW_KEYS}
        fail_questions(folder, {3: error} if error else {})
    folder.write_json("summary.json", summary)
    return str(path)


@pytest.mark.parametrize("older", [False, True])
def test_a_servers_failure_is_incomplete_everywhere(tmp_path_factory, older):
    location = finished(tmp_path_factory.mktemp("a") / "run", [says(1)] * 2, "HTTP 500", older)
    for name, text in views(location).items():
        assert "incomplete" in text and "75.0%" not in text, name
    run = manyvote.open_run(location)
    assert (run.summary["accuracy"], run.summary["accuracy_bounds"]) == (None, [0.75, 1])
    tracked = payload(run, "id", ["accuracy"])
    assert tracked.withdrawn == ["accuracy"] and tracked.scores["incomplete"] == 1
    assert not tracked.curves


@pytest.mark.parametrize("older", [False, True])
def test_a_high_truncated_share_is_marked_everywhere(tmp_path_factory, older):
    samples = [says(1), says(1), says(1), says(None, ended_by="max_tokens")]
    location = finished(tmp_path_factory.mktemp("a") / "run", samples, older=older)
    for name, text in views(location).items():
        assert "25% truncated" in text, name
    summary = manyvote.open_run(location).summary
    assert summary["accuracy"] == 1 and not needs_retry(summary)


def test_an_older_runs_lasting_failure_stays_wrong(tmp_path):
    summary = manyvote.open_run(finished(tmp_path, [says(1)], NOT_RECORDED, older=True)).summary
    assert (summary["accuracy"], marks(summary)) == (0.75, [])
