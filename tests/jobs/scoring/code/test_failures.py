"""A failure quotes its whole statement and what the program gave, in each layout of tests."""

import pytest

from manyvote.jobs.runs.scores import LONGEST_OUTPUT
from manyvote.jobs.scoring.code.printed import difference
from tests.code_benchmarks import livecodebench_row, results

LONG = list(range(100, 160))


def failure(test, body="return x + 1"):
    return results({"question": "def f(x):\n", "test": test}, [f"    {body}"])[0]


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        (
            "def check(g):\n    assert g(1) == 2\n    assert [g(\n        3), 'é'] == [\n      6]",
            "AssertionError in: assert [g(\n    3), 'é'] == [\n  6]\ng( 3) returned 4",
        ),
        (
            f"assert f(len({LONG})) == 7",
            f"AssertionError in: assert f(len({LONG})) == 7\nf(…) returned 61",
        ),
        (
            "for n in (1, 5):\n    got = f(n); assert got == 2 * n",
            "AssertionError in: assert got == 2 * n\ngot = 6\nn = 5",
        ),
        (
            "def assertion(out, exp):\n    ok = out == exp\n    assert ok\n"
            "for inp in [[3]]:\n    assertion(f(*inp), 6)",
            "AssertionError in: assert ok\nf(*inp) returned 4\nok = False\nout = 4\nexp = 6\n"
            "inp = [3]",
        ),
        (
            "import unittest\nclass T(unittest.TestCase):\n"
            "    def test_a(self): self.assertTrue(f(3) > 5)",
            "AssertionError: False is not true in: self.assertTrue(f(3) > 5)\nf(3) returned 4",
        ),
        (
            "import pytest\nfrom solution import f\n@pytest.mark.parametrize('x', [1, 3])\n"
            "def test_a(x): assert f(x) == pytest.approx(2 * x)",
            "AssertionError in: assert f(x) == pytest.approx(2 * x)\nf(x) returned 4\nx = 3",
        ),
    ],
    ids=["lines", "long", "loop", "helper", "unittest", "pytest"],
)
def test_a_failed_assertion_is_quoted_whole_with_its_values(test, expected):
    assert failure(test) == expected


def test_an_error_names_the_programs_line():
    assert failure("assert f(0) == 1", "return 1 // x").splitlines()[1:] == [
        "raised at: return 1 // x"
    ]


def test_an_error_with_no_message_is_still_counted_by_its_kind():
    found = failure("assert f(1)", "return 1\nraise MemoryError")
    assert found == "MemoryError:\nraised at: raise MemoryError"


def test_a_failure_fits_in_the_results_whatever_its_values():
    test = f"a = b = c = d = 'x' * 999\nassert [f(1), a, b, c, d] == {LONG * 30}, a * 9"
    found = failure(test, "return 10**99999")
    assert len(found) <= LONGEST_OUTPUT and "f(1) returned <an int of 332,190 bits>" in found


def test_a_repr_that_hangs_leaves_the_failure_as_it_was():
    body = "return type('A', (), {'__repr__': lambda self: [0 for _ in iter(int, 1) if 0]})()"
    assert failure("assert f(1) == 2", body) == "AssertionError in: assert f(1) == 2"


def test_nothing_is_kept_of_an_expected_value_or_of_a_passed_assertion():
    seen = "return len(__forget__.__self__)"
    test = "def own(): return 0\nassert own() == abs(0) == f(1)\nassert f(2) == 0"
    assert failure(test, seen) == "passed"


def test_a_reference_names_the_input_as_it_was_before_the_call():
    row = {"task_id": "HumanEval/0", "prompt": "def f(xs):\n", "entry_point": "f", "atol": 0}
    row |= {"canonical_solution": "    return xs\n", "contract": ""}
    row |= {"base_input": [[[*range(9)]]], "plus_input": []}
    wrong, raised = results(row, ["    xs.pop()\n    return xs", "    return xs.pop() // 0"])
    given = f"input: f({[*range(9)]})"
    assert wrong == f"AssertionError: {[*range(8)]}, not {[*range(9)]}\n{given}"
    assert raised.startswith("ZeroDivisionError") and raised.endswith(given)


def test_a_failed_case_has_its_input():
    row = livecodebench_row([], [("1 2\n", "3\n"), ("1 x\n", "0\n")])
    (found,) = results(row, ["```python\nprint(sum(map(int, input().split())))\n```"])
    assert found.endswith(
        "'x' (test 2 of 2)\nraised at: print(sum(map(int, input().split())))\ninput: 1 x"
    )


@pytest.mark.parametrize("is_exact", [False, True])
def test_long_outputs_are_quoted_where_they_differ(is_exact):
    same = "1\n" * 99
    assert difference(f"{same}2\n3", f"{same}2.0\n4", (), is_exact) == "line 101 is '3', not '4'"
    assert difference(same, f"{same}5", (), is_exact) == "line 100 is '', not '5'"
    assert difference("7 " * 99 + "8", "7 " * 100, (), is_exact) == (
        f"line 1 is '…{'7 ' * 10}8', not '…{'7 ' * 10}7'"
    )
