"""A question's tally, explained: who is in each group, how many are right, and why the winner won.

The report and `manyvote show` both read a row of `results/` through this module.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..answer_format import Kind
from ..data.code.problem import read_problem
from ..errors import InputError
from ..formatting import clip, counted
from ..results.ensemble.names import member_names
from ..runs.inspection.lookup import voted_for
from ..store.run_folder import RunFolder
from ..store.verdicts import OUTPUTS
from ..voting.methods import PICK_ONE

Json = Mapping[str, Any]

RESULT_COLUMNS = ["answer", "tied", "tally", "answers", "samples_correct", "samples_vote"]
RESULT_COLUMNS += ["samples_scores", "sample_index", "composite"]
"""What `Tally` needs of a row of `results/`."""
_SHOWN_INPUT = 200


def question_columns(run: RunFolder) -> list[str]:
    """Return what `Tally` needs of a row of `questions/`."""
    for_inputs = ["question_id", "question", "row_json"] if run.manifest.kind == "code" else []
    return ["ballot_members", *for_inputs]


def tally_places(result: Json, kind: Kind) -> list[int | None]:
    """Return each sample's place in the tally, or None where it abstained."""
    if (stored := result.get("samples_vote")) is not None:
        return list(stored)
    places = {entry["answer"]: place for place, entry in enumerate(result["tally"])}
    return [places.get(answer) for answer in voted_for(result, kind)]


@dataclass(frozen=True)
class Group:
    """The samples that share a row of the tally."""

    size: int
    right: int
    wrong: int
    """A group can be both right and wrong: tests and graders judge each sample, and 50% pools
    with 50."""
    by_member: list[int]
    points: int | None
    """For programs: how many samples gave the group's output, summed over the inputs."""


class Tally:
    def __init__(self, run: RunFolder, result: Json, question: Json) -> None:
        self._run, self._result, self._question = run, result, question
        self.places = tally_places(result, run.manifest.kind)
        has_winner = result["answer"] is not None and not result.get("composite")
        self.winner = self.places[result["sample_index"]] if has_winner else None
        """The place of the winning group."""
        scores = () if run.job.vote.pool_by else result.get("samples_scores") or ()
        stored = [next((s["output"] for s in own if s["name"] == OUTPUTS), None) for own in scores]
        self._inputs = self._read_inputs() if any(stored) else []
        self._outputs = [_outputs_by_input(each, len(self._inputs)) for each in stored]
        self._agreeing = Counter(pair for own in self._outputs for pair in own.items())
        self._has_outputs = any(output is not None for _, output in self._agreeing)
        self._is_cut = any(each and not each.startswith("[") for each in stored)
        drawn = Counter((question.get("ballot_members") or [])[: len(self.places)])
        names = member_names(run.manifest.members)
        self.members = {name: drawn[member] for member, name in enumerate(names)}
        """How many samples each member of an ensemble has in this vote, by its name."""

        samples: dict[int | None, list[int]] = {}
        for index, place in enumerate(self.places):
            samples.setdefault(place, []).append(index)
        self.groups = [self._group(samples.get(p, [])) for p in range(len(result["tally"]))]
        self.abstained = self._group(samples.get(None, []))

    def _read_inputs(self) -> list[str]:
        row, text, name = (self._question[key] for key in ("row_json", "question", "question_id"))
        with suppress(InputError):  # an older run may have tests that `read_problem` refuses
            return read_problem(
                json.loads(row or "{}"), text or "", name, self._run.job.data
            ).inputs
        return []

    def _group(self, indices: Sequence[int]) -> Group:
        grades, members = self._result["samples_correct"], self._question.get("ballot_members")
        verdicts = [grades[index] for index in indices] if grades else []
        given = Counter(members[index] for index in indices) if members else Counter[int]()
        by_member = [given[member] for member in range(len(self._run.manifest.members))]
        points = None
        if indices and self._has_outputs and not self._is_cut:
            points = sum(samples or 0 for _, _, samples in self.outputs_of(indices[0]))
        return Group(len(indices), verdicts.count(True), verdicts.count(False), by_member, points)

    def outputs_of(self, index: int) -> list[tuple[str, str | None, int | None]]:
        """Return each of the vote's inputs, a program's output, and how many samples gave that.

        The count is None where there is no output, or where the results lack some outputs.
        """
        outputs = self._outputs[index] if self._outputs else {}
        inputs = self._inputs
        if max(outputs, default=0) + 1 != len(inputs):
            inputs = [f"input {place + 1}" for place in range(max(outputs, default=0) + 1)]
        return [
            (
                str(clip(inputs[place].strip(), _SHOWN_INPUT)),
                output,
                None if output is None or self._is_cut else self._agreeing[place, output],
            )
            for place, output in outputs.items()
        ]

    def why_it_won(self) -> str | None:
        """Explain a winner that the counts of the tally do not explain by themselves."""
        if self.winner is None or not self._run.job.counts_votes:
            return None
        job, votes = self._run.job, [entry["votes"] for entry in self._result["tally"]]
        is_largest = all(n < votes[self.winner] for p, n in enumerate(votes) if p != self.winner)
        is_by_text = self._run.manifest.kind == "code" and not job.vote.pool_by
        is_by_text = is_by_text and not (self._has_outputs or self._is_cut)
        reasons = ["No program gave an output, so equal texts are counted."] if is_by_text else []
        if not is_largest and (rule := self._rule()):
            reasons.append(rule)
        has_fallbacks = job.vote.forced == "fallback" and job.sampling.thinking_budget is not None
        if self._result["tied"] and self._run.manifest.members:
            reasons.append("The vote was tied, and a fixed hash chose.")
        elif self._result["tied"]:
            reasons.append("The vote was tied, and a tie goes to the answer that was seen first.")
        elif has_fallbacks and not (is_largest or reasons):
            reasons.append("The samples that were forced to answer broke a tie.")
        if job.grades_by_sample and (won := self.groups[self.winner]).right and won.wrong:
            reasons.append(
                "The winning group has right and wrong samples, and the vote has the verdict of "
                f"sample {self._result['sample_index']}."
            )
        return " ".join(reasons) or None

    def _rule(self) -> str | None:
        """Say how the vote differs from a count of whole answers, if it does."""
        method = self._run.job.vote.method
        if method in PICK_ONE:
            return f"vote.method={method} picks the best sample, whatever the size of its group."
        if method != "majority":
            inputs = ", and adds up the weights input by input" if self._has_outputs else ""
            return f"vote.method={method} weighs each sample{inputs}, so a smaller group can win."
        if self._has_outputs:
            return self._by_input()
        if self._run.manifest.kind == "json" and not self._run.job.grades_by_sample:
            return "Each field has its own vote, and this answer has every field's winner."
        return None

    def _by_input(self) -> str:
        rule = (
            "Programs vote input by input: on each input, a program gets a point for every sample "
            "with the same output."
        )
        if self.winner is None or (points := self.groups[self.winner].points) is None:
            return f"{rule} The most points win, even in a small group."
        rival = self.groups[1 if self.winner == 0 else 0]
        inputs = counted(len(self._outputs[self._result["sample_index"]]), "input")
        return (
            f"{rule} Over {inputs}, the winner has {counted(points, 'point')}, and the largest "
            f"other group ({counted(rival.size, 'sample')}) has {rival.points:,}."
        )


def _outputs_by_input(stored: str | None, inputs: int) -> dict[int, str | None]:
    """Read a program's outputs. `results/` keeps only the end of a long list."""
    if stored and stored.startswith("["):
        with suppress(ValueError):
            return dict(enumerate(json.loads(stored)))
    for start in re.finditer(r', (?="|null)', stored or ""):
        with suppress(ValueError):  # the comma was inside an output
            last = json.loads(f"[{start.string[start.end() :]}")
            return dict(enumerate(last, max(inputs - len(last), 0)))
    return {}
