"""Several runs' ballots as one run folder, which is then voted on like any other.

Each member's samples keep the answers that it read, with option letters put in the lead's order.
Ballots are stored in the order of a hash, so a tie, which goes to the first, favours no member.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...answer_format import QUANTITIES, Kind
from ...errors import Failure, InputError
from ...sample import Sample
from ...scoring.judges.jobs import judge_job
from ...scoring.scorer import digest
from ...scoring.scorers import scorers_of
from ...spec import Job
from ...spec.labels import Labels, benchmark_of
from ...spec.loading import apply_overrides, load_job
from ...store.contents.images import copy_images
from ...store.contents.questions import row_reader
from ...store.contents.samples import (
    Record,
    published_path,
    read_samples,
    stage_samples,
    to_records,
)
from ...store.contents.scores import Place
from ...store.errors import NOT_RECORDED, write_errors
from ...store.index import read_index
from ...store.manifest import SUMMARY_FILE, EngineFacts, Manifest, Member, part_path
from ...store.run_folder import RunFolder, read_part
from ...store.schemas import ENSEMBLE, PER_TOKEN, QUESTIONS
from ...store.storage.folder import Folder
from ...store.storage.parquet import write_table
from ...voting.ballots import Ballot, BallotReader, Ballots, spellings
from ..comparison.metrics import unbiased_counts
from ..comparison.pairing import Result, Results, pair_rows, read_results, translate
from ..statistics.stats import UNDECIDED
from .members import Ensemble, SharedQuestion

_OWN_TO_A_MEMBER = ["prompt_token_ids", "prompt_hash", "recorded_samples", "recorded_truncated"]
_OWN_TO_A_MEMBER += ["prompt_fault"]

ScoreSources = list[tuple[Folder, NDArray[np.int64]]]
"""Folders that hold scores, each with its own row for every row of the ensemble, or else -1."""


def ensemble_job(runs: Sequence[RunFolder], name: str) -> Job:
    """Return a job that grades as the first run does, with the scores that all runs have."""
    first, jobs = runs[0].job, [run.job for run in runs]
    values = first.model_dump(include={"data", "prompt", "answers"})
    values["answers"] |= {"pattern": None, "function": None, "strict": False}
    shared = {
        k: spec for k, spec in first.scores.items() if all(j.scores.get(k) == spec for j in jobs)
    }
    budget = max(
        (job.sampling.thinking_budget for job in jobs), key=lambda b: -1 if b is None else b
    )
    sampling: dict[str, Any] = {"n": sum(job.sampling.n for job in jobs), "thinking_budget": budget}
    sampling["max_tokens"] = max(job.sampling.limit for job in jobs)
    sampling["tools"] = max(job.sampling.tools for job in jobs)
    vote = {"pool_by": first.vote.pool_by} if first.vote.pool_by in shared else {}
    scores = {name: spec.model_dump() for name, spec in shared.items()}
    return load_job(
        values
        | {"name": name, "sampling": sampling, "scores": scores, "vote": vote}
        | {"engine": {"name": "replay"}}
    )


def with_judges_of(first: Job, job: Job) -> Job:
    """Give the lead's model to each judge that names none, since an ensemble has no model."""
    for key, spec in job.judges.items():
        if not spec.model:
            named = judge_job(first, spec, key).model_dump_json(
                include={"model", "revision", "engine"}
            )
            job = apply_overrides(job, [f"{key}={named}"])
    return job


def ensemble_manifest(ensemble: Ensemble, job: Job) -> Manifest:
    runs, first = ensemble.runs, ensemble.runs[0].manifest
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        job=job,
        kind=first.kind,
        answers=first.answer_format,
        warnings=ensemble.warnings,
        source="ensemble",
        labels=Labels(
            benchmark=benchmark_of(job, first.labels.benchmark if first.labels else None)
        ),
        questions=len(ensemble.rows),
        part_rows=max(min(run.manifest.part_rows for run in runs) // len(runs), 1),
        engine=EngineFacts(),
        versions=first.versions,
        gold_column=first.gold_column,
        kept=first.kept,
        has_images=first.has_images,
        pins={name: pin for run in reversed(runs) for name, pin in run.manifest.pins.items()},
        inputs=sorted({path for run in runs for path in run.manifest.inputs}),
        members=[
            Member(
                run=ensemble.members[number].name,
                model=runs[number].job.model,
                method=runs[number].job.vote.method,
                shuffled=ensemble.shuffled[number],
                stopped_early=runs[number].manifest.stopped_early,
            )
            for number in ensemble.listed
        ],
    )


def write_ensemble(run: RunFolder, ensemble: Ensemble, scored: ScoreSources) -> None:
    """Write the ensemble's questions and ballots, a part at a time, and take over stored scores."""
    folder, manifest, lead = run.folder, run.manifest, ensemble.runs[0]
    members, errors = [_Source(ensemble, number) for number in ensemble.listed], {}
    keep = manifest.kept
    columns = [name for name in (*QUESTIONS.names, *keep) if name not in _OWN_TO_A_MEMBER]
    read_question = row_reader(lead, columns, parts=1)
    schema = pa.schema([*QUESTIONS, *ENSEMBLE, *read_part(lead, 0, keep).schema])
    copy_images(lead.folder, folder)
    for part in manifest.parts:
        rows = manifest.rows(part)
        shared = list(map(ensemble.question, rows))
        questions = [
            dict(zip(columns, read_question(q.results[0].row), strict=True)) for q in shared
        ]
        drawn = [member.ballots(shared, listed) for listed, member in enumerate(members)]
        records: list[Record] = []
        for row, each, question, *by_member in zip(rows, shared, questions, *drawn, strict=True):
            ballots = [ballot for own in by_member for ballot in own]
            if error := _failure(ensemble, each, by_member):
                errors[row], ballots = (question["question_id"], error), []
            ballots = _in_hashed_order(ballots, each.results[0], manifest.kind)
            question |= {"row": row, "gold": each.gold, **_columns(ballots, members)}
            records += (
                Record(row, question["question_id"], index, b.record.seed, b.record.sample)
                for index, b in enumerate(ballots)
            )
        write_table(folder, part_path("questions", part), pa.Table.from_pylist(questions, schema))
        if records:
            name = stage_samples(folder, records, manifest.samples_schema)
            folder.move(f"staging/{name}", published_path(name), run.confirm_claim)
        _take_scores(run, rows, scored)
    write_errors(folder, errors)


@dataclass(frozen=True)
class _Ballot:
    member: int
    """Its place in the manifest's list."""
    rank: int
    """Its member's place in `Ensemble.members`."""
    record: Record
    answer: str | None
    rule: str
    is_biased: bool
    has_won: bool
    is_undecided: bool
    """Its member's own vote lacked a score."""
    composite: str | None
    """Its member's own answer, if that is made up of several samples' fields."""


def _failure(
    ensemble: Ensemble, question: SharedQuestion, by_member: Sequence[Sequence[_Ballot]]
) -> Failure | None:
    """Return why the question has no vote, if it has none.

    One member's retryable failure is enough: the vote without it would be another ensemble's.
    """
    voted = {ballot.rank for own in by_member for ballot in own}
    for rank, (member, result) in enumerate(zip(ensemble.members, question.results, strict=True)):
        if rank not in voted and result.is_retryable:
            return Failure("refused", f"It failed in {member.name}: {result.error}")
    lead = question.results[0]
    return None if voted else Failure("not_recorded", lead.error or NOT_RECORDED.message)


def _in_hashed_order(ballots: list[_Ballot], question: Result, kind: Kind) -> list[_Ballot]:
    """Sort by a hash of the question and the answer, and equal answers by a hash of their text."""
    ballots = sorted(ballots, key=lambda ballot: ballot.answer or "")
    pooled = Ballots(kind).add(Ballot(ballot.answer) for ballot in ballots).counted
    spelled = spellings(pooled)
    answers = {ballot.answer: spelled[ballot.answer_class] for ballot in pooled}
    own_id = None if question.is_numbered and question.text else question.question_id
    salt = digest([own_id, question.unordered])

    def place(ballot: _Ballot) -> tuple[bool, str, str, int]:
        answer, text = answers[ballot.answer], ballot.record.sample.text
        # Samples drawn before a stopping rule could first fire come first, as in a lone run.
        return ballot.is_biased, digest([salt, answer]), digest([salt, text]), ballot.rank

    return sorted(ballots, key=place)


def _columns(ballots: Sequence[_Ballot], members: Sequence["_Source"]) -> dict[str, Any]:
    samples = [ballot.record.sample for ballot in ballots]
    winners = {ballot.member: index for index, ballot in enumerate(ballots) if ballot.has_won}
    winners |= {ballot.member: UNDECIDED for ballot in ballots if ballot.is_undecided}
    composites = {ballot.member: ballot.composite for ballot in ballots}
    estimated = any(member.run.summary["tokens"]["estimated"] for member in members)
    return {
        "recorded_tokens": None if estimated else [sample.generated_tokens for sample in samples],
        "recorded_rewards": [sample.reward for sample in samples],
        "ballot_members": [ballot.member for ballot in ballots],
        "ballot_answers": [ballot.answer for ballot in ballots],
        "ballot_rules": [ballot.rule for ballot in ballots],
        "ballots_unbiased": sum(not ballot.is_biased for ballot in ballots),
        "member_winners": [winners.get(number) for number in range(len(members))],
        "member_composites": [composites.get(number) for number in range(len(members))],
    }


class _Source:
    def __init__(self, ensemble: Ensemble, rank: int) -> None:
        self._ensemble, self._rank, run = ensemble, rank, ensemble.runs[rank]
        self.run, self._index = run, read_index(run.folder)
        self._unbiased = unbiased_counts(run)
        self._columns = [
            name for name in run.manifest.samples_schema.names if name not in PER_TOKEN
        ]
        plain = run.job.answers.model_copy(update={"function": None})
        self._reader = BallotReader(plain, run.manifest.answer_format)

    def _with_unit(self, answer: str | None, sample: Sample, question: Result) -> str | None:
        """Restore an answer's unit.

        A run omits a unit that its samples agree on, but another member's unit may differ.
        """
        if answer is None or self.run.manifest.kind not in QUANTITIES:
            return answer
        read = self._reader.read(sample, question.choices, question=question.question or "")
        return read.in_full if read.answer == answer else answer

    def ballots(self, shared: Sequence[SharedQuestion], member: int) -> Iterator[list[_Ballot]]:
        """Yield, for each of these questions, the ballots that the run's own vote used."""
        own = [question.results[self._rank].row for question in shared]
        results = [question.results[self._rank].ballots for question in shared]
        counts = zip(own, (len(result["answers"]) for result in results), strict=True)
        wanted = {(row, index) for row, count in counts for index in range(count)}
        rows = range(min(own), max(own) + 1)
        tables = read_samples(
            self.run.folder, self._index.files_of(rows), rows, self._columns, wanted
        )
        records = {(r.row, r.sample_index): r for table in tables for r in to_records(table)}
        if len(records) < len(wanted):
            raise InputError(
                f"{self.run.folder} has lost samples. Run its job again with the same --out."
            )
        for question, row, result in zip(shared, own, results, strict=True):
            answers, letters = result["answers"], self._ensemble.letters(question, self._rank)
            own_question = question.results[self._rank]
            won = result["sample_index"] if own_question.answer is not None else None
            composite = own_question.answer if own_question.answer not in answers else None
            if won is not None and not composite and answers[won] != own_question.answer:
                won = answers.index(own_question.answer)  # a vote is graded as it is spelled
            answers = [
                self._with_unit(answer, records[row, index].sample, own_question)
                for index, answer in enumerate(answers)
            ]
            yield [
                _Ballot(
                    member,
                    self._rank,
                    records[row, index],
                    translate(answer, letters),
                    rule,
                    bool(index >= self._unbiased[row]),
                    index == won,
                    own_question.error is not None,
                    composite,
                )
                for index, (answer, rule) in enumerate(
                    zip(answers, result["answer_rules"], strict=True)
                )
            ]


def score_sources(folder: Folder, ensemble: Ensemble) -> ScoreSources:
    """Return the members, and the folder's earlier vote, whose rows may be in another order."""
    sources = [(run.folder, ensemble.rows[:, rank]) for rank, run in enumerate(ensemble.runs)]
    if (earlier := folder.as_draft(None)).exists(SUMMARY_FILE):
        lead, run = ensemble.members[0].results, RunFolder(earlier)
        ours = Results(lead[own] for own in ensemble.rows[:, 0])
        pairs = pair_rows(ours, read_results(run), run.manifest.answer_format).rows
        moved, own_rows = pairs[pairs[:, 0] != pairs[:, 1]], np.full(len(ours), -1)
        own_rows[moved[:, 0]] = moved[:, 1]
        sources.append((earlier, own_rows))
    return sources


def _take_scores(run: RunFolder, rows: range, sources: ScoreSources) -> None:
    """Copy the scores that other folders hold for these rows, so that none is paid for twice."""
    for scorer in scorers_of(run.manifest):
        table = scorer.table(run.folder)
        known, taken = table.read(rows), table.new_mapping()
        for source, own_rows in sources:
            ours = {int(own_rows[row]): row for row in rows if own_rows[row] >= 0}
            span = range(min(ours, default=0), max(ours, default=-1) + 1)
            for (row, key), score in scorer.table(source).read(span).items():
                if row not in ours or (ours[row], key) in known or score.status == "failed":
                    continue
                place = Place(ours[row], None, key)
                if place not in taken or taken[place].status == "unreadable":
                    taken[place] = score
        table.write(taken)
