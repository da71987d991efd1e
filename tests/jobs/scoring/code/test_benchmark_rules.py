"""LiveCodeBench's, APPS's and EvalPlus's tests give the verdicts that their own graders give."""

import json

import pytest

from manyvote import InputError
from manyvote.jobs.data.code.problem import naming_sentence, read_problem
from manyvote.jobs.spec.sections.inputs import DataSpec
from tests.code_benchmarks import STARTER, assert_verdicts, livecodebench_row, results
from tests.scored import CODE, column, scores, vote_on, write

ADDED = "[x + n for x in xs]"
CALLS = livecodebench_row([("[1, 2]\n1", "[2, 3]")], [("[5]\n-7", "[-2]")], STARTER)


def test_a_function_must_pass_the_public_and_the_private_tests():
    right = [
        f"{STARTER}return {ADDED}",
        f"{STARTER}return tuple(deque({ADDED}))",
        f"{STARTER}print('noise')\n        return [float(x) for x in {ADDED}]",
        f"def add(xs: List[int], n):\n    return {ADDED}",
        f"        return {ADDED}",
    ]
    wrong = [
        f"{STARTER}return [x + abs(n) for x in xs]",
        f"{STARTER}return [-2]",
        f"{STARTER}return [x + n + 1e-9 for x in xs]",
        f"{STARTER}return deque({ADDED})",
        f"{STARTER}print({ADDED})",
        f"{STARTER}exit(0)",
        f"from unittest.mock import ANY\n{STARTER}return ANY",
    ]
    assert_verdicts(CALLS, right, wrong)
    assert results(CALLS, wrong[:1]) == [
        "AssertionError: [12], not [-2] (test 2 of 2)\ninput: [5]\n-7"
    ]


def test_each_case_has_the_time_limit_to_itself():
    row = livecodebench_row([], [("[]\n0", "[]")] * 3, STARTER)
    replies = [
        f"import time\n{STARTER}time.sleep({seconds})\n        return []" for seconds in (0.15, 9)
    ]
    assert results(row, replies, time_limit=0.4) == [
        "passed",
        "over the time limit (test 1 of 3)\ninput: []\n0",
    ]


def test_standard_input_is_judged_line_by_line_with_livecodebenchs_names():
    row = livecodebench_row([("1\n", "a b\n2 0.5\n")], [("2\n", "a b\n4 0.5\n")])
    line = "print('a b')\nprint(2 * int(input()), 0.5)"
    right = [
        line,
        "print(' a b ')\nprint(2.0 * int(input()), '  0.50')\nprint()",
        "print('a b')\nprint(prod([2, int(sys.stdin.read())]), 0.5)",
        f"{line}\nexit(1)",
    ]
    wrong = [line.replace("0.5", "0.5000001"), line.replace("a b", "a  b"), f"{line}\n1 / 0"]
    assert_verdicts(row, right, [*wrong, line.replace("b'", "b\\n'"), "print('a b\\n2 0.5')"])


def test_a_test_may_expect_more_output_than_a_program_may_otherwise_print():
    row = {"question": "Print.", "tests": [{"input": "", "output": "1" * (17 << 20)}]}
    assert_verdicts(row, ["print('1' * (17 << 20))"], [])


def test_the_vote_runs_only_the_public_inputs(tmp_path):
    bodies = ["[x + abs(n) for x in xs]", ADDED, "xs"]
    outputs = {"question_id": "1", "output_list": [f"{STARTER}return {body}" for body in bodies]}
    problems = write(tmp_path / "test.jsonl", [CALLS])
    run = vote_on(tmp_path, [outputs | {"code_list": [""] * 3}], *CODE, f"data.join={problems}")
    assert column(run, "samples_correct") == [[False, True, False]]
    assert scores(run, "vote.outputs", "output") == [['["[2, 3]"]'] * 2 + ['["[1, 2]"]']]
    stdin = livecodebench_row([("1 2\n", "3")], [("4 5\n", "9")])
    assert read_problem(stdin, "", "q", DataSpec(source="s")).inputs == ["1 2\n"]


def test_a_prompt_without_the_starter_is_told_the_method():
    assert "`def add(self, xs" in naming_sentence(CALLS, "Add them.", DataSpec(source="s"))


@pytest.mark.parametrize(
    ("inputs", "outputs", "right", "wrong"),
    [
        ([[1, 2], [3, 4]], [[3], [7]], ["a + b", "(a + b,)"], ["3"]),
        ([["x", "y"]], ["xy"], ["a + b"], ["b + a"]),
        ([[1, 2]], [[[[1, 2]]]], ["[(a, b)]"], ["[(b, a)]"]),
        ([[{"1": 2}, 1]], [[{"2": 1}]], ["{a[b]: b}"], ["{}"]),
        (['"x"\n"y"'], ['["xy"]'], ["[a + b]"], ["a + b"]),
    ],
)
def test_apps_lists_arguments_and_may_wrap_its_results(inputs, outputs, right, wrong):
    tests = json.dumps({"fn_name": "f", "inputs": inputs, "outputs": outputs})
    row = {"question": "Write it.", "starter_code": "def f(a, b):\n\t", "input_output": tests}
    right, wrong = ([f"def f(a, b):\n    return {v}" for v in each] for each in (right, wrong))
    method = right[0].replace("def f(", "class Solution:\n  def f(self, ")
    assert_verdicts(row, [*right, method], wrong)


def release_row(name, solution, inputs, task="HumanEval/0", **columns):
    return {
        "task_id": task,
        "prompt": f'def {name}(*args):\n    """Do it."""\n',
        "contract": "    assert False\n",
        "canonical_solution": f"    {solution}\n",
        "entry_point": name,
        "base_input": inputs[:1],
        "plus_input": inputs[1:] or {},
        "atol": 0,
        **columns,
    }


@pytest.mark.parametrize(
    ("name", "solution", "inputs", "columns", "right", "wrong"),
    [
        ("f", "2 * args[0]", [[2], [-3]], {}, ["2.0 * args[0]"], ["4"]),
        ("f", "args[0].pop()", [[[1, 2]]], {}, ["args[0][-1]"], ["args[0][0]"]),
        ("f", "[0.5]", [[]], {}, ["[0.5 + 1e-7]"], ["[0.5001]", "(0.5,)", "[0.5, 0.5]"]),
        ("f", "0.5", [[]], {"atol": 0.1}, ["0.55"], ["0.7", "None"]),
        ("f", "1e999", [[]], {}, ["1e999"], ["1e9"]),
        ("find_zero", "1.0", [[[-1, 0, 1]]], {"atol": 1e-4}, ["-1.0"], ["0.0"]),
        ("similar_elements", "(1, 2)", [[]], {}, ["[2, 1]"], ["[1]"]),
        ("check_str", "args[0] or None", [["a"], [""]], {}, ["args[0] > ''"], ["'no'"]),
        ("digit_distance_nums", "8", [[9, 12]], {}, ["8"], ["3"]),
        ("surface_Area", "33", [[3, 4]], {}, ["33", "35"], ["34"]),
        ("f", "args[0] + (1,)", [[[0]]], {"task": "Mbpp/2"}, ["args[0] + (1,)"], ["[0, 1]"]),
        ("f", "args[0].imag", [["(1+2j)"]], {"task": "Mbpp/252"}, ["2"], ["1"]),
    ],
)
def test_a_program_must_do_what_evalpluss_reference_does(
    name, solution, inputs, columns, right, wrong
):
    row = release_row(name, f"return {solution}", inputs, **columns)
    right, wrong = ([f"def {name}(*args): return {v}" for v in each] for each in (right, wrong))
    assert_verdicts(row, right, wrong)


def test_a_call_may_take_four_times_as_long_as_the_reference():
    spin = "import time; end = time.process_time() + {}\n    while time.process_time() < end: pass"
    row = release_row("f", spin.format(0.1), [[]])
    stubborn = "while True:\n        try: 10 ** 10**9\n        except BaseException: pass"
    replies = [f"def f():\n    {body}" for body in (spin.format(0.15), stubborn)]
    assert results(row, replies, time_limit=0.05) == ["passed", "over the time limit"]


def test_a_reference_that_fails_grades_nothing(tmp_path):
    row = release_row("f", "return 1 / args[0]", [[1], [0]], samples=["    return 1"])
    run = vote_on(tmp_path, [row], *CODE)
    assert column(run, "samples_correct") == [[None]]
    assert "input 2, the reference solution fails" in scores(run, "answers.tests", "output")[0][0]
    with pytest.raises(InputError, match="canonical_solution does not define f"):
        results(row | {"canonical_solution": ""}, [])


def test_evalpluss_samples_are_joined_to_mbpps_release_file(tmp_path):
    task = release_row("half", "", [[4], [3]], "Mbpp/1", assertion="assert half(4) == 2")
    task["prompt"] = '"""\nHalve it.\nassert half(4) == 2\n"""\n'
    task["canonical_solution"] = "\ndef half(n):\n  return n / 2\n"
    rows = [
        {"task_id": "Mbpp/1", "solution": f"def half(n): return n {op} 2"} for op in ("/", "//")
    ]
    join = f"data.join={write(tmp_path / 'MbppPlus.jsonl', [task])}"
    run = vote_on(tmp_path, rows, *CODE, join)
    assert column(run, "samples_correct") == [[True, False]] and column(run, "votes") == [2]
    base = vote_on(tmp_path, rows, *CODE, join, "data.tests=base_input")
    assert column(base, "samples_correct") == [[True, True]]


def test_the_hubs_faulty_scripts_grade_as_the_release_does():
    test = "def _poly(xs, x): return xs[0] + xs[1] * x\ndef check(candidate):\n"
    test += "    for inp in [[[2, 1]]]:\n        assert _poly(*candidate(*inp), inp) <= 0.0001\n"
    row = {"prompt": "def find_zero(xs):\n", "test": test}
    assert_verdicts(row, ["    return -2.0"], ["    return -9.0"])
    test = "\ndef assertion(out, exp, atol):\n    if isinstance(out, bool):\n"
    test += "        exact_match = out == exp\n    else:\n"
    test += "        exact_match = exp == (out is not None)\n\n\nassertion(f(), True, 0)\n"
    assert_verdicts({"prompt": "Write f.", "test": test}, ["f = lambda: 1"], ["f = lambda: None"])
