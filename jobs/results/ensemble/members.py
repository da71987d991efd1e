"""An ensemble's members and the questions that they share. The order given decides nothing."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...masking import without_secrets
from ...store.contents.questions import GOLDS, golds_of
from ...store.run_folder import RunFolder, read_part
from ...store.storage.on_disk import DiskDict
from ..comparison.pairing import (
    HOW_TO_PAIR,
    Result,
    Results,
    gold_for,
    golds_agree,
    moved_letters,
    pair_rows,
    read_results,
)
from .copies import UsedSamples, are_copies

_BALLOT_COLUMNS = ("answers", "answer_rules", "sample_index")


class Entrant(NamedTuple):
    """A run that was given for an ensemble."""

    run: RunFolder
    name: str
    place: int
    """Its position among the sources, which only orders the list of members."""
    results: Results


class SharedQuestion(NamedTuple):
    results: list[Result]
    """Each member's result, with the lead's first."""
    gold: str | None


@dataclass(frozen=True)
class Ensemble:
    members: list[Entrant]
    """The first is the lead. The ensemble takes its questions, option letters and grading."""
    rows: NDArray[np.int64]
    """For each shared question, its row in each member."""
    warnings: list[str]
    shuffled: list[bool]
    """For each member, whether it has some options in another order than the lead."""

    def question(self, row: int) -> SharedQuestion:
        results = [
            each.results[own] for each, own in zip(self.members, self.rows[row], strict=True)
        ]
        answers = self.members[0].run.manifest.answer_format
        others = (gold_for(results[0], other, answers) for other in results[1:])
        return SharedQuestion(results, results[0].gold or next(filter(None, others), None))

    @property
    def runs(self) -> list[RunFolder]:
        return [member.run for member in self.members]

    @property
    def listed(self) -> list[int]:
        """The positions in `members`, in the order given."""
        return sorted(range(len(self.members)), key=lambda number: self.members[number].place)

    def letters(self, question: SharedQuestion, member: int) -> dict[str, str]:
        """Map a member's option letters to the lead's."""
        answers = self.members[0].run.manifest.answer_format
        return moved_letters(question.results[0], question.results[member], answers)


def pair_members(runs: Sequence[RunFolder], sources: Sequence[str]) -> Ensemble:
    given = [
        Entrant(run, without_secrets(source), place, read_results(run, _BALLOT_COLUMNS))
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
    run, results = entrant.run, entrant.results
    parts = (golds_of(read_part(run, part, GOLDS)) for part in run.manifest.parts)
    golds = sum(bool(gold) for part in parts for own in part for gold in own)
    settings = run.job.model_dump_json(exclude={"name": True, "log_to": True, "data": {"source"}})
    asked = np.stack([results.ids, results.contents, results.golds]).tobytes()
    content = hashlib.sha256(asked + settings.encode()).hexdigest()
    has_grader = bool(run.job.answers.grader or run.job.answers.execute)
    return not has_grader, -golds, -len(run.manifest.kept), content, entrant.name


def _paired(members: list[Entrant]) -> Ensemble:
    lead, *others = members
    answers, warnings = lead.run.manifest.answer_format, list[str]()
    rows = np.full((len(lead.results), len(members)), -1)
    rows[:, 0] = np.arange(len(rows))
    moves_letters = np.zeros(rows.shape, bool)
    borrowed_golds = DiskDict[int, str]()  # where the lead has none
    for number, other in enumerate(others, 1):
        if other.run.manifest.kind != lead.run.manifest.kind:
            raise InputError(
                f"{lead.name} reads answers as {lead.run.manifest.kind}, and {other.name} as "
                f"{other.run.manifest.kind}. If they ask the same questions, add answers.kind."
            )
        unlike = reworded = untitled = 0
        for x, y in pair_rows(lead.results, other.results, answers):
            gold = x.gold or borrowed_golds.get(x.row)
            same_options = sorted(x.choices or ()) == sorted(y.choices or ())
            if not same_options or golds_agree(x._replace(gold=gold), y, answers) is False:
                unlike += 1
                continue
            rows[x.row, number] = y.row
            moves_letters[x.row, number] = bool(moved_letters(x, y, answers))
            if not gold and (gold := gold_for(x, y, answers)):
                borrowed_golds[x.row] = gold
            reworded += bool(x.text and y.text and x.text != y.text)
            untitled += y.is_numbered and not (x.text and y.text)
        doubts = {
            f"have another gold or other options than in {lead.name}, and are left out": unlike,
            "have another text, and are paired by their id and gold": reworded,
            "have no text to compare, and are paired by their row number": untitled,
        }
        warnings += (f"{n:,} questions of {other.name} {what}." for what, n in doubts.items() if n)
    is_shared = (rows >= 0).all(axis=1)
    if not is_shared.any():
        raise InputError(
            f"These runs have no question in common, with the same gold and options. {HOW_TO_PAIR}"
        )
    warnings += _differences(members, int(is_shared.sum()))
    return Ensemble(
        members, rows[is_shared], warnings, [bool(own.any()) for own in moves_letters[is_shared].T]
    )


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
    draws = [UsedSamples(member.run) for member in members]
    fullest = sorted(range(len(members)), key=lambda n: -members[n].run.summary["samples"])
    for kept, other in combinations(fullest, 2):
        if members[other].name in copies:
            continue
        if are_copies(draws[kept], draws[other], ensemble.rows[:, [kept, other]]):
            copies[members[other].name] = copies.get(members[kept].name, members[kept].name)
    return copies
