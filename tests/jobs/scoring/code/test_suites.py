"""Tests written for unittest or pytest pass a right program, and fail a wrong one."""

import pytest

from tests.code_benchmarks import assert_verdicts, results

RIGHT = "def half(x):\n    if x < 0:\n        raise ValueError('negative')\n    return x / 2"
WRONG = "def half(x):\n    return x // 2"
CLASS = "import unittest\nclass TestCases(unittest.TestCase):\n"
SCRIPTS = [
    f"{CLASS}    def test_a(self): self.assertEqual(half(3), 1.5)",
    f"{CLASS}    def test_a(self): self.assertRaises(ValueError, half, -1)\nunittest.main()",
    f"""{CLASS}
    def setUp(self): self.found = half(3); assert self.found
    def test_a(self):
        for n in (2, 3):
            with self.subTest(n): self.assertEqual(self.found, 1.5)
    @unittest.skip('later')
    def test_b(self): self.fail()
def run_tests(): unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(TestCases))
run_tests()
if __name__ == '__main__':
    unittest.main()""",  # noqa: E501
    """from unittest import IsolatedAsyncioTestCase, mock
class Checks:
    @mock.patch('os.getcwd', return_value=3)
    async def test_a(self, getcwd):
        getcwd(1)
        getcwd.assert_has_calls([mock.call(mock.ANY)])
        self.assertEqual(half(os.getcwd()), 1.5)
class Halving(Checks, IsolatedAsyncioTestCase): pass""",
    "from solution import half\ndef test_a(): assert half(2) == 1\ndef test_b(): assert half(1)",
    "assert half(2) == 1\nasync def test_a(): assert half(3) == 1.5",
    "def test_a(): assert half(3) == 1.5\ntry: test_a()\nexcept AssertionError: print('failed')",
    """import pytest
@pytest.fixture(scope='module')
def seen(): yield []
def test_a(seen): seen.append(3)
def test_b(seen): assert half(*seen) == 1.5""",
    """class TestHalf:
    @classmethod
    def setup_class(cls): cls.n = 3
    def setup_method(self): self.found = half(self.n)
    def test_a(self): assert self.found == 1.5""",
    """import pytest
def test_a():
    with pytest.raises(ValueError, match='^neg') as caught: half(-1)
    assert str(caught.value) == 'negative'""",
    "import pytest\ndef test_a():\n    with pytest.raises(Exception): half(-1)",
    """from pytest import approx
import numpy as np
def test_a():
    assert half(3) == approx(1.5 + 1e-7) != 1.501
    assert [half(1), 0] == approx([0.6, 0], abs=0.2) and {1: 0.5} == approx({1: 0.5}, abs=9)
    assert np.array([1.0, 2.0]) == approx([1.05, 2], rel=0.1) != [1]""",
    """import pytest
@pytest.mark.parametrize('scale', [1, 2])
@pytest.mark.parametrize('x, y', [(2, 1), pytest.param(1, 9, marks=pytest.mark.xfail), (3, 1.5)])
def test_a(x, y, scale): assert half(x * scale) == y * scale
@pytest.mark.skipif(True, reason='no')
def test_b(): pytest.fail('ran')
pytest.main()""",
    """import pytest
from unittest.mock import patch
@pytest.fixture
def three(tmp_path):
    (tmp_path / 'n').write_text('3')
    yield int((tmp_path / 'n').read_text())
@patch('os.getcwd')
def test_a(getcwd, three, capsys, monkeypatch):
    monkeypatch.setattr('builtins.input', lambda: three)
    print(half(input()))
    assert capsys.readouterr().out == '1.5\\n'""",
]


def row(test):
    return {"question": "Write half.", "entry_point": "half", "test": test}


@pytest.mark.parametrize("test", SCRIPTS, ids=range(len(SCRIPTS)))
def test_tests_that_only_a_runner_would_call_are_run(test):
    assert_verdicts(row(test), [RIGHT], [WRONG])


@pytest.mark.parametrize("test", [SCRIPTS[0], SCRIPTS[4]], ids=["unittest", "pytest"])
def test_a_program_cannot_pass_by_skipping_exiting_or_equalling_everything(test):
    bodies = ["raise unittest.SkipTest", "exit(0)", "return unittest.mock.ANY"]
    assert_verdicts(row(test), [], [f"import unittest.mock\ndef half(x): {b}" for b in bodies])


def test_a_failure_names_its_line():
    (found,) = results(row(SCRIPTS[0]), [WRONG])
    assert found.startswith("AssertionError: 1 != 1.5 in: self.assertEqual(half(3), 1.5)")


def test_bigcodebenchs_imports_run_before_the_program():
    imports = {"code_prompt": "import math\ndef half(x):\n"}
    assert_verdicts(row(SCRIPTS[0]) | imports, ["def half(x): return math.ldexp(x, -1)"], [WRONG])
