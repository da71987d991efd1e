"""Hostile text costs little, is counted, and is never run. A hang fails by timeout."""

import contextlib
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from manyvote.api import grade, vote
from manyvote.jobs.answer_format import AnswerFormat
from manyvote.jobs.answers import Extractor, given_up
from manyvote.jobs.spec.sections.answers import AnswersSpec

pytestmark = pytest.mark.timeout(120)

HOSTILE = {
    "tower": "9^9^9^9",
    "factorials": "((99!)!)!",
    "exponent": "1e999999999999",
    "braces": "{" * 10_000 + "1" + "}" * 10_000,
    "brackets": "(" * 1000 + "x" + ")" * 1000,
    "digits": "7" * 1_000_000,
    "slow sum": "+".join(f"\\frac{{1}}{{{n}^{{90000}}}}" for n in range(101, 140, 2)),
}


def evaluators():
    children = psutil.Process().children()
    return [c for c in children if c.status() != "zombie" and "evaluator" in c.cmdline()[-1]]


@pytest.mark.parametrize("answer", HOSTILE.values(), ids=HOSTILE)
def test_a_costly_answer_is_wrong_and_counted_and_the_next_is_graded(answer):
    before = given_up()
    assert not grade(f"\\boxed{{{answer}}}", "2", "math")
    assert given_up() > before
    assert grade("\\boxed{\\sqrt{12}}", "2\\sqrt3")


def test_a_costly_answer_still_equals_its_own_copies():
    endless = "7" * 100_000
    texts = ["\\boxed{1}", f"\\boxed{{{endless}}}", f"The answer is {endless}.", f"{endless}1"]
    assert vote(texts, "number").votes == 2


def test_nested_sets_do_not_take_exponential_time():
    nested = "\\{" * 35 + "%s" + "\\}" * 35
    assert vote([f"\\boxed{{{nested % inner}}}" for inner in ("2", "\\sqrt4")], "math").votes == 1


def test_a_pattern_that_backtracks_is_abandoned_and_counted():
    before = given_up()
    extractor = Extractor(AnswersSpec(pattern=r"(a|aa)+(?<!b)\1c"), AnswerFormat("text"))
    assert extractor.read("a" * 100 + "bc").value is None
    assert given_up() > before


@pytest.mark.parametrize("kind", ["auto", "number", "math", "choice", "text", "literal"])
def test_code_in_an_answer_is_not_run(kind, tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch() or 1"
    assert not grade(f"\\boxed{{{code}}}", "2", kind)
    assert not list(tmp_path.iterdir())


def test_any_text_is_read_without_an_error():
    cases = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.txt"))
    pieces = [*re.findall(r"\\[a-z]+|\w+|\W", cases.replace("⏎", "\n")), "\0", "\ud800", "²", "๓"]
    draw = random.Random(0)
    for _ in range(1500):
        starts = [draw.randrange(len(pieces)) for _ in range(3)]
        noise = "".join("".join(pieces[at : at + draw.randrange(9)]) for at in starts)
        text = draw.choice(["%s", "\\boxed{%s}", "The answer is %s", '{"answer": "%s"}']) % noise
        kind = draw.choice(["auto", "number", "math", "choice", "boolean", "text", "literal"])
        answer = Extractor(AnswersSpec(), AnswerFormat(kind)).read(text)
        assert answer.value is None or answer.value.encode()
        assert answer.span is None or 0 <= answer.span[0] <= answer.span[1] <= len(text)
        assert grade(text, noise, kind) in (True, False)


def test_an_evaluator_killed_from_outside_changes_no_verdict():
    assert grade("\\boxed{\\sqrt{44}}", "2\\sqrt{11}")
    (evaluator,) = evaluators()
    evaluator.kill()
    assert grade("\\boxed{\\sqrt{52}}", "2\\sqrt{13}")


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_fork_has_its_own_evaluator_and_none_outlives_its_parent(ending):
    program = f"""
import os, psutil
from manyvote.api import grade
assert grade(r"\\boxed{{\\sqrt8}}", r"2\\sqrt2")
(evaluator,) = psutil.Process().children()
if (fork := os.fork()) == 0:
    os._exit(not (grade(r"\\boxed{{\\sqrt{{18}}}}", r"3\\sqrt2") and psutil.Process().children()))
assert os.waitpid(fork, 0)[1] == 0 and grade(r"\\boxed{{\\sqrt{{32}}}}", r"4\\sqrt2")
print(evaluator.pid, flush=True)
{ending}
"""
    pid = int(subprocess.check_output([sys.executable, "-c", program]))
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != "zombie":
            time.sleep(0.02)
