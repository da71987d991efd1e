"""The user's own grader and scores. A call that raises, crashes or hangs gives no score."""

import inspect
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from importlib.util import find_spec

from ..answers import import_function, module_of
from ..answers.extract.own.function_child import Outcome, Role
from ..answers.extract.own.function_process import FunctionProcess, time_limit
from ..errors import InputError
from ..formatting import clip
from ..spec.keys.callables import IN_MEMORY, Function, held
from ..store.contents.scores import Score
from ..store.verdicts import GRADER
from .scorer import Inputs, Scorer, ScoringQuestion, ScoringSample, Work
from .sources import drop_stale_bytecode, hash_of, sources_of

ARGUMENTS = ("text", "answer", "gold", "question", "row")
_imported_as: dict[str, str] = {}
"""By module: the hash of its sources when this process last imported it."""


@dataclass(frozen=True)
class FunctionScorer(Scorer):
    stored_kind = "FunctionScorer"

    key: str
    reference: str
    version: str
    """A hash of its source files, and the arguments that it takes."""
    seconds: float = field(default_factory=time_limit, compare=False)

    @property
    def _takes(self) -> list[str]:
        return self.version.split()[1:]

    @property
    def sees_gold(self) -> bool:
        return "gold" in self._takes

    @property
    def title(self) -> str:
        return f"{self.key}={self.reference}"

    def settings(self) -> object:
        return self.reference, self.version

    def grades(self, question: ScoringQuestion) -> bool:
        return bool(question.golds) or not self.sees_gold

    def inputs(
        self, question: ScoringQuestion, samples: Sequence[ScoringSample]
    ) -> list[Inputs | None]:
        takes, is_grader = self._takes, self.name == GRADER
        if is_grader and not self.grades(question):
            return [None] * len(samples)
        shared: Inputs = {"question": question.text}
        golds = question.golds
        shared["gold"] = golds if len(golds) > 1 else next(iter(golds), None)
        if "row" in takes:
            shared["row"] = (
                question.row_json if is_grader or self.sees_gold else question.blind_row_json
            )
        given = (shared | {"text": sample.text, "answer": sample.answer} for sample in samples)
        needs_answer = "answer" in takes and (is_grader or "text" not in takes)
        return [
            None
            if needs_answer and each["answer"] is None
            else {name: each[name] for name in takes}
            for each in given
        ]

    def load(self) -> Work:
        function = _function(self.reference, self.key)
        if version_of(self.reference, self.key) != self.version:
            raise InputError(
                f"{self.key}={self.reference} or a module that it imports is not the same "
                "everywhere, or has just changed. Give every node the same files, "
                "and run the same command again."
            )
        is_held = self.reference.startswith(IN_MEMORY)
        home = None if is_held else (module_of(self.reference), self.reference.rpartition(":")[2])
        role: Role = "grader" if self.name == GRADER else "score"
        process = FunctionProcess(function, home, role, self.seconds)

        def work(batch: Sequence[Inputs]) -> Iterator[Score | None]:
            for outcome in process.outcomes(batch):
                yield self._score(outcome) if outcome else None

        weakref.finalize(work, process.close)
        return work

    def _score(self, outcome: Outcome) -> Score:
        result, error = outcome
        if error is None:
            return Score(result) if isinstance(result, float) else Score(output=result)
        is_blind = "row" in self._takes and self.name != GRADER and not self.sees_gold
        cause = clip(error, 500) or ""
        if is_blind and error.startswith("KeyError"):
            cause += " (`row` holds the gold and the tests only if the function takes `gold`)"
        return Score(output=cause, status="failed")


def _function(reference: str, key: str) -> Function:
    if not reference.startswith(IN_MEMORY):
        return import_function(reference, key)
    if reference not in held:
        raise InputError(
            f"{key} is a function that was passed from Python, and some samples lack its score. "
            f"Pass it again from Python, name one in a file, or set {key.removesuffix('.function')}"
            "=null."
        )
    return held[reference]


def is_absent(reference: str) -> bool:
    """Whether this machine lacks the function. One that is here but broken is not absent."""
    if reference.startswith(IN_MEMORY):
        return reference not in held
    top = module_of(reference).partition(".")[0]
    return not (top in sys.modules or PathFinder.find_spec(top, [os.getcwd()]) or find_spec(top))


def version_of(reference: str, key: str) -> str:
    """Hash the function's sources, and name its arguments. Refuse any that cannot be given."""
    function, content = _function(reference, key), "held"
    if not reference.startswith(IN_MEMORY):
        module = module_of(reference, key)
        content = hash_of(sources := sources_of(module))
        drop_stale_bytecode(sources)
        if _imported_as.setdefault(module, content) != content:  # edited since
            for name in sources:
                sys.modules.pop(name, None)
            function = _function(reference, key)
            content = _imported_as[module] = hash_of(sources_of(module))
    if key == "answers.function":  # it takes the text alone, under any name
        return content
    return " ".join([content, *_arguments(function, f"{key}={reference}")])


def _arguments(function: Function, title: str) -> list[str]:
    try:
        signature = inspect.signature(function)
        takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        # A function must ask for the gold by name, since a score that has it cannot weigh a vote.
        others = [name for name in ARGUMENTS if name != "gold" or title.startswith(GRADER)]
        takes = [n for n in ARGUMENTS if n in signature.parameters or (takes_any and n in others)]
        signature.bind(**dict.fromkeys(takes))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{title} cannot be called ({error}). Name its arguments from {', '.join(ARGUMENTS)}."
        ) from None
    return takes
