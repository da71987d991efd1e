"""The user's own grader and scores: what they see, when they run, and how they fail."""

import json
import shutil
import sys
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import manyvote
from manyvote import InputError
from manyvote.cluster.pipeline.revote import revote
from tests.scored import calls, column, module, scores, vote_on, warned

ROWS = [
    {
        "id": "a",
        "question": "Q?",
        "gold": "10",
        "slack": 1,
        "samples": ["#### 11", "#### 11", "It is #### 30"],
    },
    {
        "id": "b",
        "question": "R?",
        "gold": "20",
        "slack": 0,
        "samples": ["#### 21", "So, #### 20", "no idea"],
    },
]
SOURCE = """
def near(answer, gold, row):
    called()
    return abs(int(answer) - int(gold)) <= row["slack"]

def size(text):
    called()
    return len(text)

def parity(answer):
    return str(int(answer) % 2)

def fussy(answer, gold):
    if answer == "11":
        raise ValueError("no elevens")
    return answer == gold or None

def sees(**given):
    return repr([sorted(given), sorted(given["row"])])

def peeks(answer, gold):
    return answer == gold

def odd(reply):
    return 1
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return module(tmp_path, SOURCE)


def test_a_grader_changes_the_grades_and_never_the_vote(own, tmp_path):
    plain = vote_on(tmp_path, ROWS)
    run = revote(plain.location, [f"answers.grader={own}:near"], "graded")
    assert column(run, "answer") == column(plain, "answer") == ["11", "21"]
    assert column(run, "samples_correct") == [[True, True, False], [False, True, False]]
    assert (plain.summary["accuracy"], run.summary["accuracy"]) == (0, 0.5)
    assert [point["accuracy"] for point in run.summary["maj_at_k"]] == [
        0.5,
        pytest.approx(2 / 3),
        0.5,
    ]
    assert len(calls(tmp_path)) == 4


def test_a_score_weighs_the_vote_and_is_worked_out_once(own, tmp_path):
    run = vote_on(tmp_path, ROWS, f"scores.length.function={own}:size", "sampling.n=2")
    assert len(calls(tmp_path)) == 3
    run = vote_on(tmp_path, ROWS, f"scores.length.function={own}:size")
    assert len(calls(tmp_path)) == 2
    assert scores(run, "length") == [[7, 7, 13], [7, 11, 7]]
    assert run.summary["auroc"]["scores.length"] == 1

    assert column(revote(run.location, ["vote.method=score"], "weighed"), "answer") == ["11", "20"]
    best = revote("weighed", ["vote.method=best_of_n", "vote.best_by=length"])
    assert column(best, "answer") == ["30", "20"] and not calls(tmp_path)
    assert len(pq.read_table(tmp_path / "weighed/scores/length")) == 5

    next((tmp_path / "weighed/scores/length").iterdir()).write_bytes(b"damaged")
    assert column(revote("weighed"), "answer") == ["30", "20"] and calls(tmp_path)

    (file := tmp_path / f"{own}.py").write_text(file.read_text().replace("len(text)", "-len(text)"))
    assert column(revote("weighed"), "answer") == ["11", "21"]
    file.unlink()
    del sys.modules[own]
    assert column(revote("weighed", ["vote.keep=0.5"]), "answer") == ["11", "21"]
    assert not revote(
        "weighed", ["scores.length=null", "vote={method: majority, best_by: auto}"]
    ).summary["scores"]


def test_one_that_raises_is_counted_named_and_tried_again(own, tmp_path):
    run = vote_on(tmp_path, ROWS, f"answers.grader={own}:fussy")
    assert run.summary["scores"]["answers.grader"]["failed"] == 4
    assert warned(
        run, f"{own}:fussy failed on 4 samples, first on question 'a': ValueError: no elevens"
    )
    assert "returned None" in scores(run, "answers.grader", "output")[1][0]
    assert "no verdict on 4 of 6 samples" in str(manyvote.table([run]))

    outage = tmp_path / "outage"
    outage.touch()
    settings = {"answers.grader": None, "scores.s.function": lambda text: 1 / (not outage.exists())}
    opened = manyvote.open_run(run.location)
    assert opened.vote(settings).summary["scores"]["s"]["failed"] == 6
    outage.unlink()
    assert (
        opened.vote().summary["scores"]["s"] | {"mean": 1, "failed": 0}
        == opened.summary["scores"]["s"]
    )


def test_one_whose_first_calls_all_fail_is_called_no_further(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = "def picky(answer, row):\n    called()\n    return 1 / row['ok'] > 0\n"
    grader = f"answers.grader={module(tmp_path, source)}:picky"

    def rows(good):
        samples = [f"#### {number}" for number in range(40)]
        return [{"gold": "1", "ok": int(i in good), "samples": samples} for i in range(10)]

    run = vote_on(tmp_path, rows(()), grader)
    assert 32 <= len(calls(tmp_path)) < 64 and column(run, "correct") == [None] * 10
    assert "its first 32 calls all failed (ZeroDivisionError" in capsys.readouterr().err
    # The 40 failures of one odd question at the start stop nothing.
    run = vote_on(tmp_path, rows(range(1, 10)), grader, name="odd")
    assert column(run, "correct") == [None] + [True] * 9


@pytest.mark.parametrize(
    "statement",
    [
        "from NAME.rules import same",
        "from NAME import same",
        "import NAME.rules as rules; same = rules.same",
        "import importlib; same = importlib.import_module('NAME.rules').same",
    ],
)
def test_editing_a_module_that_a_grader_imports_grades_anew(tmp_path, monkeypatch, statement):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (package := tmp_path / f"helpers_{uuid.uuid4().hex}").mkdir()
    (package / "__init__.py").write_text("from .rules import same")
    (package / "rules.py").write_text("def same(a, b): return a != b")
    body = f"{statement.replace('NAME', package.name)}\n    called()\n    return same(answer, gold)"
    own = module(tmp_path, f"def right(answer, gold):\n    {body}")
    run = vote_on(tmp_path, [{"gold": "1", "samples": ["#### 1"]}], f"answers.grader={own}:right")
    assert run.summary["accuracy"] == 0 and calls(tmp_path)
    (package / "rules.py").write_text("def same(a, b): return a == b")
    assert revote(run.location).summary["accuracy"] == 1 and calls(tmp_path)
    (package / "unused.py").write_text("x = 1")
    assert revote(run.location).summary["accuracy"] == 1 and not calls(tmp_path)


def test_no_vote_sees_a_gold(own, tmp_path):
    rows = [row | {"test": "assert 1", "truth": row["gold"]} for row in ROWS]
    run = vote_on(tmp_path, rows, f"scores.s.function={own}:sees", "data.gold=truth")
    seen = [["answer", "question", "row", "text"], ["id", "question", "slack"]]
    assert scores(run, "s", "output")[0][0] == repr(seen)

    run = revote(run.location, [f"scores.s.function={own}:peeks"])
    assert scores(run, "s")[1] == [0, 1, None]
    for use in ("vote.method=score", "vote.method=best_of_n", "vote.pool_by=s", "vote.score=s"):
        with pytest.raises(InputError, match="sees the gold"):
            revote(run.location, [use])
    prompt = json.dumps({"model": "j", "prompt": "{reply} {truth}", "engine": {"name": "openai"}})
    with pytest.raises(InputError, match="sees the gold"):
        revote(run.location, [f"scores.j.judge={prompt}", "vote.score=j"])


def test_samples_pool_by_the_text_that_a_function_gives_them(own, tmp_path):
    row = {"gold": "3", "samples": [f"#### {n}" for n in (2, 2, 3, 5, 7)]}
    run = vote_on(tmp_path, [row], f"scores.p.function={own}:parity", "vote.pool_by=p")
    assert column(run, "tally") == [[{"answer": "3", "votes": 3}, {"answer": "2", "votes": 2}]]
    assert run.summary["accuracy"] == 1 and run.summary["agreement"] == pytest.approx(0.6)


def test_a_lambda_is_known_by_its_code_and_what_it_refers_to(tmp_path):
    run, seen, bonus = manyvote.open_run(vote_on(tmp_path, ROWS).location), [], {"30": 5}
    settings = {
        "scores": {"s": {"function": lambda answer: seen.append(1) or bonus.get(answer, 1)}}
    }
    for _ in range(2):
        assert column(run.vote(settings | {"vote.method": "score"}), "answer") == ["30", "21"]
        assert len(seen) == 4
    bonus["20"] = 2
    assert column(run.vote(settings), "answer") == ["30", "20"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scores.s.function=OWN:odd", "Name its arguments from text, answer"),
        ("scores.s.function=OWN:none", "scores.s.function: own_.* has no function named none"),
        ("answers.grader=judg", "answers.grader is 'judg'"),
        ("answers.grader=judge", r"Set answers\.judge\.model"),
        ("scores.s.funtion=OWN:size", r"Did you mean scores\.s\.function"),
        ("scores.s={function: 'OWN:size', judge: j}", "one of function, judge and reward_model"),
        ("scores.s.judge.max_tokens=0", r"scores\.s\.judge\.max_tokens is 0"),
        ("scores={'../x': {judge: j}}", "cannot name a score"),
        ("vote.method=score", "needs vote.score"),
        ("vote.best_by=rewardz", "Did you mean rewards"),
    ],
)
def test_settings_that_cannot_work_leave_the_run_as_it_was(own, tmp_path, override, message):
    run = vote_on(tmp_path, ROWS)
    with pytest.raises(InputError, match=message):
        revote(run.location, [override.replace("OWN", own)])
    assert manyvote.open_run(run.location).summary == run.summary


def test_a_stored_run_cannot_name_a_function_that_every_machine_has(own, tmp_path):
    run = vote_on(tmp_path, ROWS, f"scores.s.function={own}:size")
    (file := tmp_path / "run/run.json").write_text(
        file.read_text().replace(f"{own}:size", "textwrap:dedent")
    )
    with pytest.raises(InputError, match=r"standard library.*scores\.s=null"):
        revote(run.location)


def test_a_released_run_gives_a_function_the_columns_that_it_kept(tmp_path, capsys):
    shutil.copytree(Path(__file__).parents[2] / "data/format-1-runs/stopped", tmp_path / "old")
    run = manyvote.open_run(tmp_path / "old")
    before = run.summary["accuracy"]
    assert (
        run.vote({"answers.grader": lambda answer, row: answer == row["gold"]}).summary["accuracy"]
        == before
    )
    assert "`row` has only the columns" in capsys.readouterr().err
