"""An ensemble's members and the questions that they share. The order given decides nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from ..errors import InputError
from ..masking import without_secrets
from ..scoring.scorer import digest
from ..store.questions import GOLDS, golds_of
from ..store.run_folder import Run
from .comparison.pairing import (
    HOW_TO_PAIR,
    Result,
    gold_for,
    golds_agree,
    moved_letters,
    pair_rows,
    read_results,
)
from .copies import Draw, are_copies


class Entrant(NamedTuple):
    """A run that was given for an ensemble."""

    run: Run
    name: str
    place: int
    """Its position among the sources, which only orders the list of members."""
    results: list[Result]


class SharedQuestion(NamedTuple):
    results: list[Result]
    """Each member's, the lead's first."""
    gold: str | None


@dataclass(frozen=True)
class Ensemble:
    members: list[Entrant]
    """The first leads: its questions, option letters and grading are the ensemble's."""
    questions: list[SharedQuestion]
    warnings: list[str]

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members]

    @property
    def listed(self) -> list[int]:
        """The positions in `members`, in the order given."""
        return sorted(range(len(self.members)), key=lambda number: self.members[number].place)

    def letters(self, question: SharedQuestion, member: int) -> dict[str, str]:
        """Map a member's option letters to the lead's."""
        answers = self.members[0].run.manifest.answer_format
        return moved_letters(question.results[0], question.results[member], answers)


def pair_members(runs: Sequence[Run], sources: Sequence[str]) -> Ensemble:
    given = [
        Entrant(run, without_secrets(source), place, read_results(run))
        for place, (run, source) in enumerate(zip(runs, sources, strict=True))
    ]
    ensemble = _paired(sorted(given, key=_rank))
    if copies := _copies(ensemble):
        ensemble = _paired([each for each in ensemble.members if each.name not in copies])
        ensemble.warnings.extend(
            f"{copy} repeats the samples of {original}, and is left out so that they vote once."
            for copy, original in copies.items()
        )
    return ensemble


def _rank(entrant: Entrant) -> tuple[bool, int, int, str, str]:
    """Put first the run that can grade the most. A name decides only between equal runs."""
    job = entrant.run.job
    golds = sum(bool(gold) for own in golds_of(entrant.run.questions(GOLDS)) for gold in own)
    asked = [(x.question_id, x.question, x.gold, x.choices) for x in entrant.results]
    settings = job.model_dump_json(exclude={"name": True, "log_to": True, "data": {"source"}})
    has_grader = bool(job.answers.grader or job.answers.execute)
    return not has_grader, -golds, -len(job.data.keep), digest([asked, settings]), entrant.name


def _paired(members: list[Entrant]) -> Ensemble:
    lead, *others = members
    answers, warnings = lead.run.manifest.answer_format, list[str]()
    found = {x.row: SharedQuestion([x], x.gold) for x in lead.results}
    for other in others:
        if other.run.manifest.kind != lead.run.manifest.kind:
            raise InputError(
                f"{lead.name} reads answers as {lead.run.manifest.kind}, and {other.name} as "
                f"{other.run.manifest.kind}. If they ask the same questions, add answers.kind."
            )
        unlike = reworded = untitled = 0
        for x, y in pair_rows(lead.results, other.results, answers):
            results, gold = found[x.row]
            same_options = sorted(x.choices or ()) == sorted(y.choices or ())
            if not same_options or golds_agree(x._replace(gold=gold), y, answers) is False:
                unlike += 1
                continue
            found[x.row] = SharedQuestion([*results, y], gold or gold_for(x, y, answers))
            reworded += bool(x.text and y.text and x.text != y.text)
            untitled += y.is_numbered and not (x.text and y.text)
        doubts = {
            f"have another gold or other options than in {lead.name}, and are left out": unlike,
            "have another text, and are paired by their id and gold": reworded,
            "have no text to compare, and are paired by their row number": untitled,
        }
        warnings += (f"{n:,} questions of {other.name} {what}." for what, n in doubts.items() if n)
    shared = [question for question in found.values() if len(question.results) == len(members)]
    if not shared:
        raise InputError(
            f"These runs have no question in common, with the same gold and options. {HOW_TO_PAIR}"
        )
    return Ensemble(members, shared, [*warnings, *_differences(members, len(shared))])


def _differences(members: list[Entrant], shared: int) -> Iterator[str]:
    if any(len(member.results) > shared for member in members):
        sizes = ", ".join(f"{len(member.results):,}" for member in members)
        yield f"Every score is over the {shared:,} questions that all the runs have, of {sizes}."
    grading = {m.run.job.answers.model_dump_json(include={"grader", "judge"}) for m in members}
    if len(grading) > 1:
        yield f"The runs have different graders. All are graded as {members[0].name} is."


def _copies(ensemble: Ensemble) -> dict[str, str]:
    """Map each member that repeats another's samples to that other, which has at least as many."""
    members, copies = ensemble.members, dict[str, str]()
    draws = [Draw(member.run) for member in members]
    fullest = sorted(range(len(members)), key=lambda n: -members[n].run.summary["samples"])
    for kept, other in combinations(fullest, 2):
        if members[other].name in copies:
            continue
        rows = [(each.results[kept].row, each.results[other].row) for each in ensemble.questions]
        if are_copies(draws[kept], draws[other], rows):
            copies[members[other].name] = copies.get(members[kept].name, members[kept].name)
    return copies
