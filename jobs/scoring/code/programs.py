"""A program's grade on its tests, and its outputs on the vote's inputs.

The two never share a sandbox, so nothing that a vote reads was made beside a test.
"""

import itertools
import json
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from ...answers.extract.code.program import Program, program_of
from ...answers.extract.code.text import defines
from ...data.code.cases import cases_of, items_of
from ...data.code.left_in_source import CellReader, key_of
from ...data.code.problem import Problem, read_problem, refuse_unrun_columns
from ...data.code.tests import caseless_words, imported_by
from ...errors import InputError
from ...formatting import clip
from ...sandbox.launch import LIBRARIES
from ...sandbox.runner import Ran, Sandbox, SandboxLostError
from ...spec.sections.answers import AnswersSpec
from ...spec.sections.inputs import DataSpec
from ...store.contents.scores import Score
from ..scorer import BULK, Bulk, Inputs, Scorer, ScoringQuestion, ScoringSample, Work, digest
from .printed import difference, is_same_output, words_of

PASSED = "passed"
_RULES = 3
"""Raise this number when a change could alter a program's result, so that none is reused."""
_CALLS_IN_A_LIMIT = 20
_SHOWN_INPUT = 400
_SECONDS_BESIDE_A_REFERENCE = 120
"""For all of a question's inputs. EvalPlus gives a minute to the base ones, and one to the rest."""


@dataclass(frozen=True)
class ProgramScorer(Scorer):
    answers: AnswersSpec
    data: DataSpec

    def settings(self) -> object:
        return _RULES, self.answers.time_limit, self.answers.memory_limit, self.answers.packages

    def problem(self, question: ScoringQuestion) -> Problem:
        return read_problem(question.row, question.text, question.id, self.data)

    def check(self, question: ScoringQuestion) -> None:
        self.problem(question)

    def inputs(
        self, question: ScoringQuestion, samples: Sequence[ScoringSample]
    ) -> list[Inputs | None]:
        problem = self.problem(question)
        if not (given := self._given(problem, question.text)):
            return [None] * len(samples)
        programs = {
            code: _program(question.text, code, problem)._asdict() | given
            for code in {sample.answer for sample in samples}
            if code is not None
        }
        return [programs.get(sample.answer or "") for sample in samples]

    def bulk_reader(self) -> Callable[[Any], Any]:
        return CellReader(self.data)

    def load(self) -> Work:
        read = self.bulk_reader()

        @lru_cache(1)  # a question's programs follow one another
        def cells(bulk: Bulk) -> Any:
            return bulk.fetch() if bulk.fetch else read(bulk.place)

        def run_one(sandbox: Sandbox, inputs: Inputs) -> Score:
            if BULK in inputs:
                inputs = inputs | {BULK: cells(inputs[BULK])}
            try:
                return self._run(sandbox, inputs)
            except SandboxLostError as error:
                return Score(output=str(error), status="failed")

        def run(batch: Sequence[Inputs]) -> list[Score]:
            with Sandbox(self.answers) as sandbox:
                return [run_one(sandbox, inputs) for inputs in batch]

        return run

    @abstractmethod
    def _given(self, problem: Problem, text: str) -> Inputs: ...

    @abstractmethod
    def _run(self, sandbox: Sandbox, inputs: Inputs) -> Score: ...


@dataclass(frozen=True)
class TestScorer(ProgramScorer):
    stored_kind = "TestScorer"

    def grades(self, question: ScoringQuestion) -> bool:
        return self.problem(question).has_tests

    def problem(self, question: ScoringQuestion) -> Problem:
        """Read the problem. Refuse tests that would run only in part, or fail every program."""
        problem = super().problem(question)
        refuse_unrun_columns(question.row, question.text, question.id, self.data)
        modules = imported_by(problem.script or "")
        if missing := next((name for name in modules if not self._has(name)), None):
            raise InputError(
                f"Question {question.id!r}: its tests import {missing}, which the sandbox lacks, "
                "so every program would fail. Install it and add answers.packages=all, or take the "
                "import out: the tests have the program's names without one."
            )
        return problem

    def _has(self, module: str) -> bool:
        if module in sys.stdlib_module_names or module in (*LIBRARIES, "solution", "pytest"):
            return True
        sees_all = self.answers.packages == "all" or not self.answers.sandbox
        return sees_all and find_spec(module) is not None

    def _given(self, problem: Problem, text: str) -> Inputs:
        if cases := problem.cases:
            given: Inputs = {"cases": cases.pairs, "count": cases.count}
            given |= {"is_exact": cases.style.is_exact, "function": problem.entry_point}
            given |= {BULK: Bulk(key_of(cases.notes), cases.notes)} if cases.notes else {}
            return given | {"caseless": [] if problem.entry_point else caseless_words(text)}
        given = {"tests": problem.script} if problem.script else {}
        if problem.reference:
            given |= {"reference": problem.reference, "function": problem.entry_point}
        return given

    def _run(self, sandbox: Sandbox, inputs: Inputs) -> Score:
        if "cases" in inputs:
            return _run_cases(sandbox, inputs)
        if "reference" in inputs:
            seconds = max(self.answers.time_limit, _SECONDS_BESIDE_A_REFERENCE)
            inputs = inputs | {"seconds": seconds, "call_seconds": self.answers.time_limit}
        return _verdict(sandbox.run(**inputs))


def _run_cases(sandbox: Sandbox, inputs: Inputs) -> Score:
    """Run the program anew on each case, until one fails. Packed ones unpack as they are needed."""
    tests = (test for cell in inputs.get(BULK, ()) for test in items_of(cell))
    large = (case[:2] for test in tests for case in cases_of(test))
    cases: Iterable[tuple[str, str]] = itertools.chain(inputs["cases"], large)
    for number, (given, expected) in enumerate(cases, 1):
        if function := inputs["function"]:
            case = given, expected, inputs["is_exact"]
            score = _verdict(sandbox.run(**_program_in(inputs), function=function, case=case))
        else:
            score = _run_on_input(sandbox, inputs, given, expected)
        if not score.value:
            fault, *details = str(score.output).split("\n")
            details.append("input: " + str(clip(given.strip("\n"), _SHOWN_INPUT)))
            lines = [f"{fault} (test {number} of {inputs['count']})", *details]
            return replace(score, output="\n".join(lines))
    return Score(1.0, PASSED)


def _run_on_input(sandbox: Sandbox, inputs: Inputs, given: str, expected: str) -> Score:
    rules = {"any_status": inputs["is_exact"], "expected_bytes": 2 * len(expected)}
    ran = sandbox.run(**_program_in(inputs), **rules, stdin=given)
    if fault := _fault(ran):
        return Score(0.0, fault)
    compared = ran.stdout, expected, inputs["caseless"], inputs["is_exact"]
    if is_same_output(*compared):
        return Score(1.0, PASSED)
    return Score(0.0, f"wrong output: {difference(*compared)}")


def _verdict(ran: Ran) -> Score:
    """Grade a run whose tests were inside the sandbox. A test that is broken grades nothing."""
    for report in ran.reports:
        if isinstance(report, dict) and "broken" in report:
            return Score(output=report["broken"], status="failed")
    early = None if ran.reports == [PASSED] else "exit: it ended before its tests did"
    fault = _fault(ran) or early
    return Score(float(not fault), fault or PASSED)


@dataclass(frozen=True)
class OutputScorer(ProgramScorer):
    """Its `output` lists what the program gave for each input, with null for a failure or None."""

    stored_kind = "OutputScorer"

    def _given(self, problem: Problem, text: str) -> Inputs:
        if problem.entry_point and problem.inputs:
            return {"calls": problem.inputs}
        return {"stdin": problem.inputs, "caseless": caseless_words(text)} if problem.inputs else {}

    def _run(self, sandbox: Sandbox, inputs: Inputs) -> Score:
        outputs: list[str | None] = []
        if "calls" in inputs:
            ran = sandbox.run(**inputs, call_seconds=self.answers.time_limit / _CALLS_IN_A_LIMIT)
            outputs = [each if isinstance(each, str) else None for each in ran.reports]
        for given in inputs.get("stdin", ()):
            ran = sandbox.run(**_program_in(inputs), stdin=given)
            text = "\n".join(map(" ".join, words_of(ran.stdout, inputs["caseless"])))
            short = text if len(text) <= 80 else f"{text[:60]}… {digest(text)[-16:]}"
            outputs.append(None if _fault(ran) else short or None)
            if ran.limit:
                break
        count = len(inputs.get("calls") or inputs["stdin"])
        outputs = [*outputs, *[None] * count][:count]
        return Score(output=json.dumps(outputs, ensure_ascii=False))


def _fault(ran: Ran) -> str | None:
    """Describe what went wrong in a run, if anything. The kind stands before the first colon."""
    if ran.limit:
        return f"over the {ran.limit} limit"
    if error := next((each["error"] for each in ran.reports if isinstance(each, dict)), None):
        return str(error)
    return f"exit: it ended with status {ran.status}" if ran.status else None


def _program_in(inputs: Inputs) -> Inputs:
    return {part: inputs[part] for part in Program._fields}


def _program(question: str, code: str, problem: Problem) -> Program:
    entry_point, cases = problem.entry_point, problem.cases
    if cases and entry_point:
        return _called_on_cases(problem.starter, code, entry_point)._replace(leetcode=True)
    is_apart = problem.starter and not defines(question, entry_point or "")
    program = program_of(problem.starter if is_apart else question, code, entry_point)
    return program._replace(leetcode=True) if cases and cases.style.is_exact else program


def _called_on_cases(starter: str, code: str, entry_point: str) -> Program:
    """Take the function or a method of `Solution`, whichever was asked for, as the graders do."""
    name = entry_point.rpartition(".")[2]
    adapters = {
        f"Solution().{name}": f"{name} = Solution().{name}",
        name: f"class Solution:\n    {name} = staticmethod({name})",
    }
    own = next((each for each in (entry_point, *adapters) if defines(code, each)), None)
    # Only a body needs the starter, whose annotations may name what nothing defines.
    program = program_of("" if own else starter, code, own or entry_point)
    if own and own != entry_point:
        return program._replace(code=f"{program.code}\n{adapters[own]}")
    return program
