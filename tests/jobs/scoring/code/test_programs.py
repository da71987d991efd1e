"""Code from a reply, in each layout of tests, and the vote on what it does."""

import itertools
import json
import random

import pytest

from manyvote import InputError, table
from manyvote.cluster.pipeline.revote import revote
from manyvote.jobs.answers.extract.code.program import program_of, read_code
from manyvote.jobs.data.code.problem import naming_sentence, read_problem
from manyvote.jobs.spec.sections.inputs import DataSpec
from manyvote.jobs.voting.ballots import Ballot, pool_by_output
from manyvote.jobs.voting.curves import output_vote_at_k
from manyvote.jobs.voting.methods import vote
from tests.deployed import command
from tests.scored import CODE, column, scores, vote_on, warned, write

QUESTION = '''from typing import List


def twice(n):
    return 2 * n


def total(xs: List[int]) -> int:
    """Twice the sum. total(xs) never fails.
    >>> total([1, 2])
    6
    total([]) == 0
    """
'''
TEST = "def check(candidate):\n    assert candidate([3, 4]) == 14\n"
HUMANEVAL = {"task_id": "a", "prompt": QUESTION, "entry_point": "total", "test": TEST}
WHOLE = "def total(xs: List[int]):\n    return twice(sum(xs))"
REPLIES = {
    "    return twice(sum(xs))\n": True,
    "\n    s = sum(xs)\n    return s + s\n\ndef other(": True,
    "return twice(sum(xs))": True,
    "    import math\n    total = math.fsum(xs)\n    return 2 * total": True,
    "    def total(ys):\n        return sum(ys)\n    return 2 * total(xs)": True,
    f"```python\n{WHOLE}\n    '''\n    ```\n    total([])\n    ```\n    '''\n```": True,
    f"```python\n{WHOLE}```": True,
    "Not code\0": None,
    "s = sum(xs)\n    return s + s": True,
    "    return twice(sum(xs))\n```\nThat doubles it.": True,
    f"Sure:\n```python\n{WHOLE}\n```\nUse it so:\n```python\nprint(total(input()))\n```": True,
    f"```\n{WHOLE}\n```\n```text\n14\n```": True,
    f"1. The code:\n   ```py\n   {WHOLE.replace(chr(10), chr(10) + '   ')}\n   ```": True,
    f"```Python\r\n{WHOLE}\r\n```": True,
    f"```python\nfrom __future__ import annotations\n{WHOLE}": True,
    f"Here it is.\n\n{WHOLE}\n\nIt doubles the sum.": True,
    f"<finalanswer>\n{WHOLE}\n</finalanswer>": True,
    "```python\n    return twice(sum(xs))\n```": True,
    "```python\ndef add(xs):\n    return sum(xs)\n```\n"
    "```python\ndef total(xs):\n    return 2 * add(xs)\n```": True,
    f"```python\ndef total(xs):\n    return 0\n```\nNo, rather:\n```python\n{WHOLE}\n```": True,
    f"```python\n{WHOLE}\nif __name__ == '__main__':\n    input()\n```": True,
    "```python\ndef total(xs):\n    return sum(xs) * len('<s>'[1:])\n```": True,
    f"<think>\n```python\n{WHOLE}\n```\n</think>\n```python\ndef total(xs): return 0\n```": False,
    "    return sum(xs": False,
    f"<think>\n```python\n{WHOLE}\n```": None,
    "I cannot do that.": None,
    "No": None,
    "```javascript\nconst total = 1\n```": None,
    "": None,
}


def test_the_program_is_found_however_a_reply_gives_it(tmp_path):
    run = vote_on(tmp_path, [HUMANEVAL | {"samples": list(REPLIES)}], *CODE)
    (answers,), (grades,) = column(run, "answers"), column(run, "samples_correct")
    found = [
        None if answer is None else grade for answer, grade in zip(answers, grades, strict=True)
    ]
    assert dict(zip(REPLIES, found, strict=True)) == REPLIES
    assert run.summary["scores"]["answers.tests"]["results"] == {
        "passed": 21,
        "no code": 6,
        "wrong result": 1,
        "does not compile": 1,
    }


ADD = "a, b = map(int, input().split())\nprint(a + b)"
STDIN = [
    (ADD, True),
    (
        "if __name__ == '__main__':\n  print(sum(map(int, open(0).read().split())), '')\n  exit()",
        True,
    ),
    (
        "import threading\n"
        "threading.Timer(0.05, lambda: print(eval(input().replace(' ', '+')))).start()",
        True,
    ),
    ("open(1, 'w').write(str(sum(map(int, input().split()))))", True),
    (ADD.replace("+", "*"), False),
    (f"{ADD}\nraise SystemExit(1)", False),
    ("raise SystemExit(0)", False),
]


@pytest.mark.parametrize(
    "columns",
    [
        {"tests": [{"input": "2 2\n", "output": "4\n"}, {"input": "1 5", "output": "6"}]},
        {"input_output": json.dumps({"inputs": ["2 2\n", ["1 5"]], "outputs": ["4", ["6"]]})},
        {"private_tests": {"input": ["2 2", "1 5"], "output": ["4", "6"]}},
    ],
)
def test_programs_that_read_standard_input(tmp_path, columns):
    question = "Add them.\nInput\nTwo numbers.\nOutput\nTheir sum.\nExample\nInput\n3 4\nOutput\n7"
    samples = [f"```python\n{code}\n```" for code, _ in STDIN]
    run = vote_on(tmp_path, [{"question": question, "samples": samples, **columns}], *CODE)
    assert column(run, "samples_correct") == [[right for _, right in STDIN]]
    failure = scores(run, "answers.tests", "output")[0][4]
    assert failure == "wrong output: '5', not '6' (test 2 of 2)\ninput: 1 5"
    assert scores(run, "vote.outputs", "output")[0][3:6] == ['["7"]', '["12"]', "[null]"]
    assert column(run, "votes") == [4]


def test_mbpps_setup_runs_after_the_program_and_its_vote_sees_only_the_example(tmp_path):
    row = {
        "text": "Write a function for a box's size.",
        "code": "the reference",
        "test_setup_code": "box = Box()",
        "test_list": ["assert set([size(None)]) == {0}", "assert size(box) == 1"],
        "samples": [
            f"class Box: pass\ndef size(b): return {body}" for body in ("0", "int(bool(b))")
        ],
    }
    run = vote_on(tmp_path, [row], *CODE, "data.question=[text, test_list.0]")
    assert column(run, "samples_correct") == [[False, True]]
    assert scores(run, "vote.outputs", "output") == [['["0"]'] * 2]
    assert column(run, "correct") == [False]


def problem(row, question="", **keys):
    return read_problem(row, question, "q", DataSpec(source="s", **keys))


def test_inputs_are_calls_without_their_expected_values():
    assert problem({"test": TEST}, QUESTION).inputs == ["total([1, 2])", "total([])"]
    given = {"entry_point": "f", "inputs": ["f(1)", "assert f(')') == 3", [1, "a"]]}
    assert problem(given).inputs == ["f(1)", "f(')')", "f(*[1, 'a'])"]
    assert problem(given, "f(9) -> 1", inputs=False).inputs == ["f(9)"]
    assert problem({"test_list": ["assert f(1) == 2"]}).inputs == []


@pytest.mark.parametrize(
    ("row", "keys", "message"),
    [
        ({"test": "def test_it(unknown):\n    assert f()"}, {}, "would check nothing"),
        ({"test": "if __name__ == '__main__':\n    assert f()"}, {}, "would check nothing"),
        ({"test": "print(f(1))"}, {}, "would check nothing"),
        ({"test": "try:\n    assert f(1)\nexcept Exception:\n    print('no')"}, {}, "nothing"),
        ({"test": "def check(f):\n    return f(1) == 2", "entry_point": "f"}, {}, "nothing"),
        ({"test": "random.seed(1)\ndef test_it():\n    f()"}, {}, "would check nothing"),
        ({"test": "assert f(1)\ndef test_it(x):\n    assert f(x)"}, {}, "nothing calls test_it"),
        ({"test": "def test_it():\n    with pytest.warns(): assert f()"}, {}, "pytest.warns"),
        ({"test": "@fixture(params=[1])\ndef x(): pass\ndef test(x): assert f(x)"}, {}, "params"),
        ({"test": "def test_it(monkeypatch):\n    assert f(monkeypatch.chdir)"}, {}, "chdir"),
        ({"test": "assert f(1)\ndef edge():\n    assert f(2)"}, {}, "nothing calls edge"),
        ({"test": "assert f(1)\nclass T:\n    def test_a(s): s.assertTrue(f())"}, {}, "test_a"),
        ({"test": "assert f(1)\nif __name__ == '__main__':\n    assert f(2)"}, {}, "skip a part"),
        ({"test": "assert f(1)\nf(2) == 3"}, {}, r"nothing asserts f\(2\) == 3"),
        ({"test": [TEST, TEST], "entry_point": "f"}, {}, "check twice"),
        (
            {"test": "def f(x): return 1\nassert f(1)", "entry_point": "f"},
            {},
            "define f themselves",
        ),
        ({"test": "It should work"}, {}, "not Python"),
        ({"test": TEST}, {}, "data.entry_point"),
        ({"test": TEST}, {"tests": "tets"}, "Did you mean test"),
        ({"test": TEST}, {"inputs": "test"}, "must not see the tests"),
        ({"tests": [{"input": "1", "output": "2", "testtype": "functional"}]}, {}, "nothing names"),
        ({"tests": [{"input": "x=1", "output": "2", "testtype": "functional"}]}, {}, "not JSON"),
        ({"tests": [{"input": [1], "output": 2, "fn_name": "f"}, ["1", "2"]]}, {}, "one kind"),
        ({"tests": [{"input": "1"}]}, {}, "lacks a value"),
        ({"entry_point": "f", "inputs": ["one"]}, {}, "not a call"),
    ],
)
def test_tests_that_could_not_grade_are_refused(row, keys, message):
    with pytest.raises(InputError, match=message):
        problem(row, **keys)


@pytest.mark.parametrize(
    "test",
    [
        "def same(a, b):\n    assert a == b\ndef unused(a):\n    assert a\nsame(f(1), 2)",
        "def test_a():\n    assert f(1)\ndef main():\n    test_a()\nmain()",
        "def test_a():\n    assert f(1)\nfor test in [test_a]:\n    test()",
        "try:\n    f(-1)\n    assert False\nexcept ValueError:\n    pass",
        "if f(1) != 2:\n    raise ValueError",
        "import numpy as np\nnp.testing.assert_equal(f(1), 2)",
    ],
)
def test_tests_that_all_run_are_taken_as_they_are(test):
    found = problem({"test": test})
    assert (found.script, found.entry_point) == (test, "f")


PAIRS = [{"input": "1", "output": "2"}]


@pytest.mark.parametrize(
    "columns",
    [
        {"test": "assert f(1)", "plus_input": [[2], [3]]},
        {"test": "assert f(1)", "hidden_tests": ["assert f(2)"]},
        {"test": "assert f(1)", "extraTests": "assert f(2)"},
        {"test": "assert f(1)", "test_2": "assert f(2)"},
        {"test": "assert f(1)", "meta": {"assertions": ["assert f(2)"]}},
        {"private_tests": PAIRS, "public_tests": [{"input": "2", "output": "3"}]},
        {"tests": PAIRS, "private_test_cases": "eJy" + "A" * 60},
    ],
)
def test_tests_in_a_column_that_would_not_run_are_refused(tmp_path, columns):
    first, second = columns
    row = {"question": "Write f.", "samples": ["def f(x): return x == 1"], **columns}
    with pytest.raises(InputError, match=f"tests in {second}.*data.tests={first}"):
        vote_on(tmp_path, [row], *CODE)
    assert not (tmp_path / "run").exists()
    assert vote_on(tmp_path, [row], *CODE, f"data.tests={first}").summary["graded"] == 1


def test_columns_that_add_no_test_are_not_refused(tmp_path):
    row = {
        "question": "Write f.",
        "samples": ["def f(x): return x"],
        "test_list": ["assert f(1)", "assert f(2)"],
        "public_tests": ["assert f(1)"],
        "generated_tests": {"input": [], "output": []},
        "challenge_test_list": ["assert f(0)"],
        "example_test": "assert f(3)",
        "num_tests": 2,
        "test_results": [[True, False]],
        "test_type": "function",
        "contest": "abc(1)",
    }
    assert vote_on(tmp_path, [row], *CODE).summary["accuracy"] == 1


def test_a_missing_module_is_the_programs_fault_unless_the_tests_import_it(tmp_path):
    row = {"question": "Write f.", "test": "assert f()", "samples": ["import yaml\nf = lambda: 1"]}
    run = vote_on(tmp_path, [row], *CODE)
    assert run.summary["scores"]["answers.tests"]["results"] == {"missing module": 1}
    assert run.summary["accuracy"] == 0 and warned(run, "yaml")
    row["test"] = "import yaml\nassert f()"
    with pytest.raises(InputError, match=r"tests import yaml.*answers\.packages=all"):
        vote_on(tmp_path, [row], *CODE, name="other")


@pytest.mark.parametrize(
    ("shown", "columns", "sentence"),
    [
        ("Please halve a number.", {}, "Name the function `halve`."),
        (
            "Divide by two.",
            {"code": "def halve(n):\r\n  return n / 2"},
            "Name the function `halve`, as in `def halve(n):`.",
        ),
        (
            "Divide by two.",
            {"test": "assert Solution().half(2) == 1"},
            "Write a class `Solution` with a method `half`.",
        ),
        ("Write `halve`.", {}, ""),
        ("Divide. Call it halve.", {}, ""),
        ("Divide.\nassert halve(4) == 2", {}, ""),
        ("Write by_two.", {"test": "assert by_two(2) == 1"}, ""),
        ("Read a number.", {"test": PAIRS}, ""),
    ],
)
def test_a_prompt_is_told_the_name_that_the_tests_call(shown, columns, sentence):
    row = {"test": "assert halve(2) == 1"} | columns
    assert naming_sentence(row, shown, DataSpec(source="s")) == sentence


def test_the_vote_goes_by_outputs_whatever_the_tests_say(tmp_path):
    bodies = ["pass", "pass", "pass", "1 / 0", "return 7", "return 2 * sum(xs) or 1"]
    bodies += ["return float(2 * sum(xs))", "return sum(xs + xs)", "while xs: pass\n    return 0"]
    row = HUMANEVAL | {"samples": [f"    {body}" for body in bodies]}
    lacking = {
        "task_id": "b",
        "prompt": "def g():\n",
        "samples": [f"    return {n}" for n in "122"],
    }
    run = vote_on(tmp_path, [row, lacking], *CODE, "answers.time_limit=0.5")
    assert column(run, "sample_index") == [6, 1] and column(run, "votes") == [2, 2]
    assert column(run, "correct") == [True, None]
    assert column(run, "samples_vote")[0][:4] == [None] * 4
    assert warned(run, "In 1 of 2 questions there is no input")
    assert run.summary["maj_at_k"][-1]["accuracy"] == 1
    assert "over the time limit" in command("show", run.location, "a").stdout

    files = {*(tmp_path / "run/scores/vote.outputs").iterdir()}
    wants_7 = row | {"test": TEST.replace("14", "7")}
    again = vote_on(tmp_path, [wants_7, lacking], *CODE, "answers.time_limit=0.5")
    assert column(again, "sample_index") == [6, 1] and column(again, "correct") == [False, None]
    assert {*(tmp_path / "run/scores/vote.outputs").iterdir()} == files


def test_a_finished_run_is_graded_as_code_afterwards_with_joined_tests(tmp_path):
    problems = write(tmp_path / "problems.jsonl", [HUMANEVAL])
    rows = [{"task_id": "a", "completion": f"    return {n} * sum(xs)"} for n in (2, 3, 2) * 4]
    run = vote_on(tmp_path, rows, f"data.join={problems}")
    voted = revote(run.location, CODE, str(tmp_path / "as-code"))
    assert (voted.summary["accuracy"], voted.summary["sample_accuracy"]) == (
        1,
        pytest.approx(2 / 3),
    )
    assert voted.summary["scores"]["answers.tests"]["scored"] == 12
    cells = {row["metric"]: row["value"] for row in table([voted], "pass@3,maj@3,maj@12").rows}
    assert cells == {"pass@3": pytest.approx(1 - 4 / 220), "maj@3": None, "maj@12": 1}
    with pytest.raises(InputError, match=r"Drop stopping\.rule"):
        revote(voted.location, ["stopping.rule=auto"])


@pytest.mark.parametrize("seed", range(25))
def test_the_vote_and_its_curve_are_a_plain_count_of_equal_outputs(seed):
    rng = random.Random(seed)
    outputs = [[rng.choice(["a", "b", None]) for _ in range(3)] for _ in range(6)]
    right = [any(own) and rng.random() < 0.5 for own in outputs]

    def winner(subset):
        def support(i):
            return sum(
                x == y is not None
                for j in subset
                for x, y in zip(outputs[i], outputs[j], strict=True)
            )

        return max(subset, key=support)

    ballots = [Ballot("code") for _ in outputs]
    pool_by_output(ballots, outputs)
    assert vote(ballots).first == winner(range(6))
    curve = output_vote_at_k([b.outputs for b in ballots], right, [2, 3, 6], [False] * 6)
    for k, value in zip([2, 3, 6], curve, strict=True):
        wins = [right[winner(subset)] for subset in itertools.combinations(range(6), k)]
        assert value == pytest.approx(sum(wins) / len(wins))


@pytest.mark.parametrize("piece", ["`", "```\n", " ", "(", "<code>", "x = 1\n", "-", "def f():\n"])
def test_a_degenerate_reply_is_read_without_a_crash(piece):
    code = read_code(piece * 20_000, "total")
    assert code is None or piece.strip() in program_of(QUESTION, code, "total").code
