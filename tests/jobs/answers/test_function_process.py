"""The user's functions in a child process: a crash or a hang costs one case."""

import os
import sys
from types import ModuleType

import psutil
import pytest

from manyvote import InputError
from tests.scored import calls, column, module, scores, vote_on

SOURCE = """
import ctypes, re

def risky(text):
    called()
    print("chatter")
    if text == "crash":
        ctypes.string_at(0)
    if text == "hang":
        re.fullmatch("(a+)+b", "a" * 99)
    return len(text)
"""
ROWS = [{"gold": "1", "samples": ["a", "crash", "bb", "hang", "c"]}]


@pytest.fixture
def risky(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYVOTE_FUNCTION_SECONDS", "1")
    return f"{module(tmp_path, SOURCE)}:risky"


def test_a_score_that_crashes_or_hangs_costs_that_sample(risky, tmp_path, capfd):
    run = vote_on(tmp_path, ROWS, f"scores.s.function={risky}")
    assert scores(run, "s") == [[1, None, 2, None, 1]]
    causes = scores(run, "s", "output")[0]
    assert "Segmentation fault" in causes[1] and "took over 1 s" in causes[3]
    assert not any(psutil.pid_exists(int(pid)) for pid in calls(tmp_path))
    assert "chatter" not in capfd.readouterr().out


def test_an_answer_function_that_crashes_or_hangs_costs_that_sample(risky, tmp_path):
    run = vote_on(tmp_path, ROWS, f"answers.function={risky}")
    assert column(run, "answers") == [["1", None, "2", None, "1"]]


def test_an_answer_function_that_fails_on_every_sample_gives_no_score(risky, tmp_path):
    with pytest.raises(InputError, match="failed on every sample"):
        vote_on(tmp_path, [{"gold": "1", "samples": ["crash"]}], f"answers.function={risky}")
    assert not list(tmp_path.rglob("summary.json"))


def test_a_module_that_only_this_process_has_runs_here(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "made_up", made_up := ModuleType("made_up"))
    made_up.where = lambda text: os.getpid()
    run = vote_on(tmp_path, ROWS, "scores.s.function=made_up:where")
    assert scores(run, "s") == [[os.getpid()] * 5]


def test_a_time_limit_that_is_no_number_is_refused(risky, tmp_path, monkeypatch):
    monkeypatch.setenv("MANYVOTE_FUNCTION_SECONDS", "long")
    with pytest.raises(InputError, match="MANYVOTE_FUNCTION_SECONDS is 'long'"):
        vote_on(tmp_path, ROWS, f"scores.s.function={risky}")
