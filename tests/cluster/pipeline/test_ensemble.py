"""One vote over several runs."""

import json
import shutil
from collections import Counter
from itertools import permutations

import pytest

import manyvote
from tests.deployed import command
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import finished
from tests.replays import recordings
from tests.scored import CODE, calls, column, module, vote_on, warned, write


def together(folder, *arguments, status=0):
    done = command("vote", *arguments, "--out", folder / "all")
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return manyvote.open_run(folder / "all") if status != 2 else done.stderr


def by_question(run, name):
    return dict(zip(column(run, "question"), column(run, name), strict=True))


def answering(*answers, count=60):
    """Question i has the gold i, and a sample that says i + each of `answers`."""
    return [
        {"question": f"Number {i}?", "gold": str(i)}
        | {"samples": [f"The answer is {i + offset}." for offset in answers]}
        for i in range(count)
    ]


def test_ballots_pool_across_runs_and_each_member_keeps_its_own_score(tmp_path):
    out = tmp_path / "all"
    sets = [recordings(9, n, seed=n) for n in (3, 4, 2)]
    for row in sets[1]:
        row["samples"] = [
            f"RESULT={text.split()[-1][:-1]}, checked 99 times" for text in row["samples"]
        ]
    a = vote_on(tmp_path, sets[0], name="a")
    b = vote_on(tmp_path, sets[1][::-1], r"answers.pattern=RESULT=(\d+)", name="lr=0.1")
    file = write(tmp_path / "c.jsonl", sets[2])
    done = command("vote", a.location, b.location, file, "--out", out)
    assert done.returncode == 0 and done.stdout.count("\nMember ") == 3
    run = manyvote.open_run(out)
    c = manyvote.open_run(run.folder.child("members/2-c.jsonl").location)
    own = zip(column(a, "answers"), column(b, "answers")[::-1], column(c, "answers"), strict=True)
    counted = {f"q{row}": Counter(x + y + z) for row, (x, y, z) in enumerate(own)}
    for result in run.results(["question_id", "answer", "votes"]).to_pylist():
        tally = counted[result["question_id"]]
        assert tally[result["answer"]] == result["votes"] == max(tally.values())
    for member, alone in zip(run.summary["members"], (a, b, c), strict=True):
        keys = ("accuracy", "sample_accuracy", "samples")
        assert [member[key] for key in keys] == [alone.summary[key] for key in keys]
        assert member["gain"] == pytest.approx(run.summary["accuracy"] - member["accuracy"])
    assert run.summary["generated_tokens"] == sum(r.summary["generated_tokens"] for r in (a, b, c))
    assert run.vote({"vote.method": "length"}).summary["samples"] == 81
    assert "Give the members again" in command("vote", out, "sampling.n=2").stderr


def test_shuffled_options_vote_by_their_text(tmp_path):
    options = {"a": ["cat", "dog", "owl"], "b": ["owl", "cat", "dog"]}
    said = {"a": ["cat", "dog"], "b": ["dog", "dog", "owl"]}
    runs = []
    for name, choices in options.items():
        letters = dict(zip(choices, "ABC", strict=True))
        rows = [
            {"question": f"Q{i}?", "choices": choices, "gold": letters[gold]}
            | {"samples": [f"The answer is {letters[word]}." for word in said[name]]}
            for i, gold in enumerate(["dog", "owl"])
        ]
        runs.append(vote_on(tmp_path, rows[:: 1 if name == "a" else -1], name=name).location)
    run = together(tmp_path, *runs)
    letters = run.questions(["choices"])[0][0].as_py()
    words = [sorted(letters["ABC".index(x)] for x in own) for own in column(run, "answers")]
    assert words == [["cat", "dog", "dog", "dog", "owl"]] * 2
    assert by_question(run, "correct") == {"Q0?": True, "Q1?": False}
    assert not run.summary["warnings"]
    assert manyvote.compare(*runs)["paired"] == 2
    run.export(tmp_path / "chats.jsonl", chat=True, min_agreement=0.5)
    lines = (tmp_path / "chats.jsonl").read_text().splitlines()
    replies = {json.loads(line)["messages"][-1]["content"] for line in lines}
    assert replies == {f"The answer is {'ABC'[letters.index('dog')]}."}


def test_what_the_members_do_not_share_is_left_out_aloud(tmp_path):
    rows = recordings(4, 2)
    own = recordings(3, 2, seed=1)
    own = [row | {"samples": [f"Well. {text}" for text in row["samples"]]} for row in own]
    other = [own[0], own[1] | {"gold": "77"}, own[2] | {"samples": [], "tokens": []}]
    a, b = (vote_on(tmp_path, own, name=name).location for name, own in (("a", rows), ("b", other)))
    run = manyvote.open_run(a).vote(out=tmp_path / "all", others=[b])
    assert column(run, "question_id") == ["q0", "q2"] and column(run, "num_samples") == [4, 2]
    assert warned(run, "another gold") and warned(
        run, "over the 2 questions that all the runs have"
    )

    unrelated = vote_on(tmp_path, [row | {"gold": "-5"} for row in rows], name="c").location
    assert "no question in common" in together(tmp_path, a, unrelated, status=2)
    assert "given twice" in together(tmp_path, a, a, status=2)
    assert "no such run" in together(tmp_path, a, "runs/typo", status=2)
    assert "Add --out" in command("vote", a, b).stderr
    assert "a run of its own" in command("vote", a, b, "--out", unrelated).stderr
    assert together(tmp_path, a, b, "sampling.n=1").summary["samples"] == 3


def test_a_member_that_stopped_early_biases_no_estimate(tmp_path):
    rows = recordings(12, 12)
    a = vote_on(tmp_path, rows, "stopping.rule=auto", name="a")
    other = [row | {"samples": ["The answer is 0."], "tokens": [5]} for row in rows]
    run = together(tmp_path, a.location, vote_on(tmp_path, other, name="b").location)
    assert run.summary["members"][0]["sample_accuracy"] == a.summary["sample_accuracy"]
    assert run.summary["estimates"]["pass_at_k"] == "corrected"
    assert {row["value"] for row in manyvote.table([run], "pass@11").rows} == {None}


def test_neither_order_nor_name_changes_a_result_and_ties_favour_no_member(tmp_path):
    sets = {"right": answering(0), "high": answering(100)[::-1], "low": answering(-100)}
    del sets["low"][7]["gold"], sets["right"][8]["gold"], sets["high"][0]["gold"]
    seen = []
    for number, order in enumerate(list(permutations(sets))[::2]):
        (folder := tmp_path / str(number)).mkdir()
        files = [write(folder / f"{i}.jsonl", sets[name]) for i, name in enumerate(order)]
        run = together(folder, *files)
        members = zip(order, run.summary["members"], strict=True)
        scores = {key: run.summary[key] for key in ("methods", "maj_at_k", "pass_at_k", "graded")}
        gains = {name: (member["accuracy"], member["gain"]) for name, member in members}
        seen.append((run.results().to_pylist(), scores, gains))
    assert seen[0] == seen[1] == seen[2]
    assert run.summary["graded"] == run.summary["tied"] == 60
    assert 0.2 < run.summary["accuracy"] < 0.47
    assert (gains["right"][0], gains["high"][0]) == (1, 0)


def test_the_member_with_a_grader_grades_all_in_either_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = module(tmp_path, "def near(answer, gold):\n    return abs(int(answer) - int(gold)) < 3")
    a = vote_on(tmp_path, answering(1, count=4), f"answers.grader={own}:near", name="a").location
    b = vote_on(tmp_path, answering(2, 2, count=4), name="b").location
    for order in ((a, b), (b, a)):
        run = together(tmp_path, *order)
        assert run.summary["accuracy"] == 1 and warned(run, f"graded as {a} is")


def test_members_that_state_different_units_do_not_pool(tmp_path):
    files = [
        write(tmp_path / f"{unit}.jsonl", [{"question": "How far?", "gold": "5", "samples": said}])
        for unit, said in {"km": ["The answer is 5 km."] * 2, "m": ["The answer is 5 m."]}.items()
    ]
    assert column(together(tmp_path, *files), "votes") == [2]


def test_a_copy_a_revote_and_a_part_of_a_run_vote_once(tmp_path):
    rows = recordings(12, 6)
    run = vote_on(tmp_path, rows)
    first_three = [row | {key: row[key][:3] for key in ("samples", "tokens")} for row in rows]
    copies = [
        shutil.copytree(run.location, tmp_path / "copy"),
        manyvote.open_run(run.location).vote({"sampling.n": 1}, tmp_path / "fewer").location,
        write(tmp_path / "again.jsonl", rows[::-1]),
        write(tmp_path / "part.jsonl", first_three[:11]),
    ]
    whole = together(tmp_path, *copies, run.location)
    for key in ("n", "samples", "questions", "pass_at_k"):
        assert whole.summary[key] == run.summary[key]
    assert sum("repeats the samples" in warning for warning in whole.summary["warnings"]) == 4


@pytest.mark.parametrize(
    ("other", "samples"),
    [({}, 4), ({"model": "another"}, 8), ({"sampling": {"n": 2, "seed": 1}}, 8)],
)
def test_equal_texts_are_one_draw_only_from_one_model_and_seed(tmp_path, other, samples):
    drawn = [[says(1), says(2)]] * 2
    a, b = finished(tmp_path / "a", drawn), finished(tmp_path / "b", drawn, **other)
    assert together(tmp_path, a.location, b.location).summary["samples"] == samples


def test_files_that_only_agree_all_vote_and_a_member_of_a_member_is_refused(tmp_path):
    sets = {"a": answering(0, count=5), "b": answering(0, count=5), "c": answering(1, count=5)}
    files = [write(tmp_path / f"{name}.jsonl", rows) for name, rows in sets.items()]
    run = together(tmp_path, *files)
    assert column(run, "votes") == [2] * 5
    done = command("vote", run.location, files[0], "--out", tmp_path / "nested")
    assert done.returncode == 2 and "given twice" in done.stderr


def test_a_question_that_a_server_failed_in_a_member_is_nobodys_wrong_answer(tmp_path):
    steady = finished(tmp_path / "a", [[says(1)]] * 4, ["1"] * 4)
    drawn, errors = [[]] + [[says(1)]] * 3, {0: "HTTP 500."}
    flaky = finished(tmp_path / "b", drawn, ["1"] * 4, errors=errors, model="flaky")
    run = together(tmp_path, steady.location, flaky.location, status=3)
    assert column(run, "correct") == [None, True, True, True] and run.summary["incomplete"]
    assert column(run, "error")[0] == f"It failed in {flaky.location}: HTTP 500."
    assert [member["gain"] for member in run.summary["members"]] == [None, None]


def test_members_scores_are_not_worked_out_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = module(tmp_path, "def size(text):\n    called()\n    return len(text)")
    runs = []
    for name, bodies in {"a": ["x", "-x"], "b": ["abs(x)", "max(x, -x)"]}.items():
        row = {
            "question": "def f(x):\n",
            "inputs": ["f(1)", "f(-2)"],
            "test": "assert f(-3) == f(3) == 3",
        }
        rows = [row | {"samples": [f"    return {body}" for body in bodies]}]
        runs.append(
            vote_on(tmp_path, rows, *CODE, f"scores.s.function={own}:size", name=name).location
        )
    calls(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))  # without a sandbox, nothing could run again
    run = together(tmp_path, *runs, "vote.method=score")
    assert column(run, "answer") == ["    return max(x, -x)"] and not calls(tmp_path)
    assert [member["accuracy"] for member in run.summary["members"]] == [0, 1]
