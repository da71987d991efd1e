import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import manyvote
from tests.deployed import command, write_recorded
from tests.scored import vote_on


@pytest.fixture
def voted(tmp_path):
    def vote(name, **how):
        source = write_recorded(tmp_path / f"{name.replace('/', '-')}.jsonl", **how)
        done = command("vote", source, "--out", tmp_path / "runs" / name)
        assert done.returncode == 0, done.stderr
        return tmp_path / "runs" / name

    return vote


def compared(a, b):
    done = command("compare", a, b, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_difference_is_paired_and_the_flips_are_named(voted, tmp_path):
    a, b = voted("a", wrong={0, 1}), voted("b", wrong={1, 2, 3, 4, 5, 6, 7, 8, 9})
    result = compared(a, b)
    assert (result["a"]["accuracy"], result["b"]["accuracy"]) == (0.9, 0.55)
    assert result["difference"] == pytest.approx(-0.35)
    assert result["difference_interval"][0] < -0.35 < result["difference_interval"][1] < 0
    assert result["p_value"] == pytest.approx(2 * (1 + 9) / 2**9)
    flips = {flip["question_id"]: flip["change"] for flip in result["flipped"]}
    assert flips == {"0": "gained", **{str(i): "lost" for i in range(2, 10)}}
    assert result["warnings"] == []

    shown = command("compare", a, b, "--html", tmp_path / "page.html").stdout
    assert "-35.0 points" in shown
    assert "p = 0.039, significant" in shown
    assert "What is 9 + 9?" in (tmp_path / "page.html").read_text()


def test_reordered_rows_are_paired_by_their_text_and_it_says_so(voted):
    result = compared(voted("a", wrong={3}), voted("b", wrong={3}, order=range(24, -1, -1)))
    assert (result["paired"], result["only_in_b"], result["flipped"]) == (20, 5, [])
    assert result["difference"] == 0
    assert any("paired by their text" in warning for warning in result["warnings"])
    assert any("5 only in B" in warning for warning in result["warnings"])


def test_changed_text_and_gold_are_reported_and_text_stays_text(voted):
    ids = {"id": lambda i: f"q{i}"}
    a = voted("a", **ids)
    reworded = {"question": lambda i: f"\x1b[2J[red]{i}", "gold": lambda i: str(2 * i + (i == 5))}
    shown = command("compare", a, voted("b", wrong={4}, **ids, **reworded)).stdout
    assert "19 of 19 questions have one id but another text" in shown
    assert "1 only in A, 1 only in B" in shown
    regraded = voted("c", gold=lambda i: str(2 * i + (i == 4)))
    assert "1 of 20 questions have another gold" in command("compare", a, regraded).stdout
    assert "[red]4" in shown
    assert "\x1b" not in shown


def test_without_gold_changed_answers_are_listed_and_no_accuracy_is_claimed(voted):
    a, b = voted("a", gold=lambda i: None), voted("b", wrong={7}, gold=lambda i: None)
    result = compared(a, b)
    assert (result["difference"], result["p_value"], result["changed_answers"]) == (None, None, 1)
    assert [(f["question_id"], f["change"]) for f in result["flipped"]] == [("7", "changed")]


def test_runs_that_cannot_be_compared_exit_2(voted):
    a = voted("a")
    strangers = voted("b", order=range(50, 60), id=lambda i: f"q{i}")
    unfinished = voted("c")
    (unfinished / "summary.json").unlink()
    for other, cause in ((strangers, "no question in common"), (unfinished, "not finished")):
        done = command("compare", a, other)
        assert done.returncode == 2
        assert cause in done.stderr


def test_history_lists_nested_unfinished_and_damaged_runs(voted, tmp_path):
    first = voted("2026/a", wrong={1})
    for name in ("b", "c"):
        shutil.copytree(first, tmp_path / "runs" / name)
    (tmp_path / "runs/b/summary.json").unlink()
    (tmp_path / "runs/c/run.json").write_text("{")
    (tmp_path / "runs/notes.txt").touch()
    rows = json.loads(command("history", tmp_path / "runs", "--json").stdout)
    assert {row["run"]: (row["state"], row["accuracy"]) for row in rows} == {
        "2026/a": ("finished", 0.95),
        "b": ("unfinished", None),
        "c": ("unreadable", None),
    }
    assert "95.0%" in command("history", tmp_path / "runs", "--html", tmp_path / "h.html").stdout
    assert "2026/a" in (tmp_path / "h.html").read_text()
    for empty in (tmp_path / "nowhere", tmp_path / "runs/notes.txt"):
        assert command("history", empty).returncode == 2


def test_changed_prompts_are_reported(voted):
    a, b = voted("a"), voted("b")
    for run, words in ((a, "Think."), (b, "Be brief.")):
        (part,) = (run / "questions").glob("*.parquet")
        table = pq.read_table(part)
        at = table.schema.get_field_index("messages")
        messages = [[{"role": "user", "content": words if i < 3 else ""}] for i in range(20)]
        pq.write_table(
            table.set_column(at, table.field(at), pa.array(messages, table.field(at).type)), part
        )
    assert compared(a, b)["warnings"] == [
        "The prompts differ: 3 of 20 questions were asked in other words."
    ]


def test_an_option_under_another_letter_is_no_changed_answer(tmp_path):
    def run(name, choices, letter):
        row = {"question": "Which?", "choices": choices, "samples": [f"Answer: {letter}"] * 2}
        return vote_on(tmp_path, [row], name=name).location

    first = run("first", ["cat", "dog"], "A")
    assert manyvote.compare(first, run("same", ["dog", "cat"], "B"))["changed_answers"] == 0
    assert manyvote.compare(first, run("other", ["dog", "cat"], "A"))["changed_answers"] == 1


def test_a_damaged_run_keeps_its_place_in_the_history(voted, tmp_path):
    first = voted("2000-01-01T000000Z")
    shutil.copytree(first, latest := tmp_path / "runs/2999-01-01T000000Z")
    (latest / "run.json").write_text("{")
    rows = json.loads(command("history", tmp_path / "runs", "--json").stdout)
    assert [row["state"] for row in rows] == ["finished", "unreadable"]
