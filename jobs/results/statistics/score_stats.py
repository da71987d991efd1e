"""Stored scores in the results and the summary. What failed or could not be read is named."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ...formatting import counted, listed
from ...runs.scores import QuestionScores, end_of
from ...scoring.judges.judge import Judge
from ...scoring.scorer import Scorer
from ...store.verdicts import CHOICE, GRADER, TESTS
from .means import Mean

_MISSING_MODULE = re.compile(r"^ModuleNotFoundError: No module named '(\w{1,40})")


def samples_scores(scores: QuestionScores) -> list[list[dict[str, Any]]]:
    return [
        [
            {
                "name": name,
                "value": score.value,
                "output": end_of(score.output),
                "status": score.status,
            }
            for name, score in zip(scores.by_name, own, strict=True)
            if score
        ]
        for own in zip(*scores.by_name.values(), strict=True)
    ]


@dataclass
class ScoreStats:
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By scorer, and then by status or kind of token."""
    means: defaultdict[str, Mean] = field(default_factory=lambda: defaultdict(Mean))
    test_results: Counter[str] = field(default_factory=Counter)
    missing_modules: Counter[str] = field(default_factory=Counter)
    first_failures: dict[str, tuple[int, str]] = field(default_factory=dict)
    without_outputs: int = 0

    def __iadd__(self, other: Self) -> Self:
        self.counts.update(other.counts)
        self.test_results.update(other.test_results)
        self.missing_modules.update(other.missing_modules)
        self.without_outputs += other.without_outputs
        for name, mean in other.means.items():
            self.means[name] += mean
        for name, failure in other.first_failures.items():
            self.first_failures[name] = min(failure, self.first_failures.get(name, failure))
        return self

    def add(self, row: int, question_id: str, scores: QuestionScores) -> None:
        """Count a question's scores. Questions must come in order."""
        self.without_outputs += scores.has_no_outputs
        if scores.grades and scores.grades.has_gold:
            self.test_results.update("no code" for s in scores.by_name.get(TESTS, ()) if not s)
        for name, paid in scores.paid.items():
            self.counts[name, "prompt_tokens"] += sum(score.prompt_tokens for score in paid)
            self.counts[name, "generated_tokens"] += sum(score.generated_tokens for score in paid)
            # A choice is one verdict for a whole question.
            for score in paid if name == CHOICE else filter(None, scores.by_name[name]):
                self.counts[name, score.status] += 1
                if score.value is not None and name != CHOICE:
                    self.means[name].add(score.value)
                if score.status == "failed":
                    where = f"first on question {question_id!r}: {score.output}"
                    self.first_failures.setdefault(name, (row, where.rstrip(".")))
                elif name == TESTS:
                    self.test_results[_kind_of_result(score.output or "")] += 1
                    self.missing_modules.update(_MISSING_MODULE.findall(score.output or ""))

    def judge_tokens(self, kind: str) -> int:
        return sum(count for (_, name), count in self.counts.items() if name == kind)

    def summary(self, scorers: Sequence[Scorer]) -> dict[str, Any]:
        keys = ("scored", "cut", "unreadable", "failed", "prompt_tokens", "generated_tokens")
        entries: dict[str, Any] = {
            name: {"mean": self.means[name].value, **{key: self.counts[name, key] for key in keys}}
            for name in (scorer.name for scorer in scorers)
        }
        if TESTS in entries:
            ranked = sorted(self.test_results.items(), key=lambda item: (-item[1], item[0]))
            entries[TESTS]["results"] = dict(ranked)
        return entries

    def warnings(self, scorers: Sequence[Scorer], questions: int) -> Iterator[str]:
        for scorer in scorers:
            name, title = scorer.name, scorer.key if isinstance(scorer, Judge) else scorer.title
            unit, effect = "sample", "They have no score."
            if name in (GRADER, TESTS):
                effect = "They are ungraded, and left out of every score."
            elif name == CHOICE:
                unit, effect = "question", "Those have no answer."
            if failed := self.counts[name, "failed"]:
                yield (
                    f"{title} failed on {counted(failed, unit)}, {self.first_failures[name][1]}. "
                    f"{effect} The same command tries them again."
                )
            if unreadable := self.counts[name, "unreadable"]:
                yield (
                    f"The verdict of {title} was unreadable for {counted(unreadable, unit)}. "
                    f"{effect} The same command asks again, and `manyvote show` has its replies."
                    f"{_length_advice(scorer)}"
                )
            if cut := self.counts[name, "cut"]:
                yield f"{title} saw only a part of {counted(cut, unit)}, too long for its model."
        if programs := self.test_results["missing module"]:
            ranked = sorted(self.missing_modules, key=lambda m: (-self.missing_modules[m], m))
            yield (
                f"{counted(programs, 'program')} failed for a missing module "
                f"({listed(*ranked[:5]) or 'unnamed'}), and count as wrong. Programs may import "
                "the standard library, NumPy, SciPy and SymPy. For more, install it and set "
                "answers.packages=all."
            )
        if self.without_outputs:
            yield (
                f"In {self.without_outputs:,} of {questions:,} questions there is no input, or no "
                "program gave an output, so the commonest text wins. data.inputs names the calls."
            )


def _length_advice(scorer: Scorer) -> str:
    if isinstance(scorer, Judge) and (limit := scorer.job.sampling.max_tokens):
        return f" If they are cut off, raise or unset {scorer.key}.max_tokens (now {limit:,})."
    return ""


def _kind_of_result(result: str) -> str:
    """Sort a program's result into one of a few kinds, since its errors may have any name."""
    kind = result.partition(":")[0].partition(" (test")[0].removesuffix(" in")
    if kind in ("AssertionError", "wrong output"):
        return "wrong result"
    if kind in ("SyntaxError", "IndentationError", "TabError"):
        return "does not compile"
    if kind in ("exit", "SystemExit"):
        return "exited"
    if kind == "ModuleNotFoundError":
        return "missing module"
    kind = "over the memory limit" if kind == "MemoryError" else kind
    return kind if kind == "passed" or kind.startswith("over the ") else "raised an error"
