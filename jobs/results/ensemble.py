"""Several runs' ballots as one run folder, which is then voted on like any other.

Each member's samples keep the answers that it read, with option letters put in the first's order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa

from ..answers import normalise_gold
from ..data.choices import LETTERS
from ..errors import InputError
from ..runs.run import Run
from ..scoring.grading import Grader
from ..scoring.judges.judge import judge_job
from ..scoring.scorers import scorers_of
from ..spec import Job
from ..spec.loading import apply_overrides, load_job
from ..store.errors import write_errors
from ..store.folder import Folder
from ..store.index import read_index
from ..store.manifest import (
    EngineFacts,
    Manifest,
    Member,
    part_path,
    replace_manifest,
    without_secrets,
)
from ..store.parquet import write_table
from ..store.samples import Record, published_path, read_samples, stage_samples, to_records
from ..store.schemas import ENSEMBLE, PER_TOKEN, QUESTIONS
from ..store.scores import Place
from .comparison.metrics import unbiased_counts
from .comparison.runs import Result, pair_rows, read_results

_RESULT = ["answers", "answer_rules", "answer", "sample_index", "error"]
_OWN_TO_A_MEMBER = ("prompt_token_ids", "prompt_hash", "recorded_samples", "recorded_truncated")


class Partner(NamedTuple):
    """A member's row for one question."""

    row: int
    letters: dict[str, str]
    """From its option letters to the first member's. Empty where they are the same."""

    def translate(self, answer: str | None) -> str | None:
        if not (answer and self.letters and {*answer} <= self.letters.keys()):
            return answer
        return "".join(sorted(self.letters[letter] for letter in answer))


@dataclass(frozen=True)
class Ensemble:
    runs: Sequence[Run]
    questions: list[list[Partner]]
    """For each, its row in every member."""
    warnings: list[str]


def pair_members(runs: Sequence[Run]) -> Ensemble:
    first, rows, warnings = runs[0], read_results(runs[0]), []
    partners = {result.row: [Partner(result.row, {})] for result in rows}
    for run in runs[1:]:
        if run.manifest.kind != first.manifest.kind:
            raise InputError(
                f"{first.folder} reads answers as {first.manifest.kind}, and {run.folder} as "
                f"{run.manifest.kind}. If they ask the same questions, add answers.kind."
            )
        pairs = pair_rows(rows, read_results(run))
        found = [(x, y, partner) for x, y in pairs if (partner := _partner(x, y, first.manifest))]
        for x, _, partner in found:
            partners[x.row].append(partner)
        if unlike := len(pairs) - len(found):
            warnings.append(
                f"{unlike:,} questions of {run.folder} have another gold or other options than in "
                f"{first.folder}, and are left out."
            )
        if reworded := sum(x.question != y.question for x, y, _ in found):
            warnings.append(
                f"{reworded:,} questions of {run.folder} have another text, and are paired by id."
            )
    shared = [each for each in partners.values() if len(each) == len(runs)]
    if not shared:
        raise InputError(
            "These runs have no question in common, by id or by text, with the same gold and "
            "options. Give runs of one data set."
        )
    if any(run.manifest.questions > len(shared) for run in runs):
        sizes = ", ".join(f"{run.manifest.questions:,}" for run in runs)
        warnings.append(
            f"Every score is over the {len(shared):,} questions that all the runs have, of {sizes}."
        )
    return Ensemble(runs, shared, warnings)


def _partner(x: Result, y: Result, manifest: Manifest) -> Partner | None:
    """None if `y` is not the same question."""
    ours, theirs = x.choices or [], y.choices or []
    kind = manifest.answer_format.kind_for(ours)
    if sorted(ours) != sorted(theirs):
        return None
    orders = (sorted(range(len(options)), key=options.__getitem__) for options in (theirs, ours))
    moved = {LETTERS[old]: LETTERS[new] for old, new in zip(*orders, strict=True)}
    partner = Partner(y.row, moved if ours != theirs and kind == "choice" else {})
    if x.gold is None or y.gold is None or (x.gold == y.gold and not partner.letters):
        return partner
    gold = partner.translate(normalise_gold(y.gold, kind, y.choices))
    return partner if Grader([x.gold], manifest.answer_format, x.choices).is_right(gold) else None


def ensemble_job(runs: Sequence[Run], name: str) -> Job:
    """It grades as the first member does, has the scores that all have, and votes plainly."""
    first, jobs = runs[0].job, [run.job for run in runs]
    values = first.model_dump(include={"data", "prompt", "answers"})
    values["answers"] |= {"pattern": None, "function": None, "strict": False}
    shared = {
        k: spec for k, spec in first.scores.items() if all(j.scores.get(k) == spec for j in jobs)
    }
    budget = max(
        (job.sampling.thinking_budget for job in jobs), key=lambda b: -1 if b is None else b
    )
    sampling = {"n": sum(job.sampling.n for job in jobs), "thinking_budget": budget}
    sampling["max_tokens"] = max(job.sampling.limit for job in jobs)
    vote = {"pool_by": first.vote.pool_by} if first.vote.pool_by in shared else {}
    scores = {name: spec.model_dump() for name, spec in shared.items()}
    return load_job(
        values
        | {"name": name, "sampling": sampling, "scores": scores, "vote": vote}
        | {"engine": {"name": "replay"}}
    )


def with_judges_of(first: Job, job: Job) -> Job:
    """An ensemble has no model of its own, so a judge without one is the first member's."""
    for key, spec in job.judges.items():
        if not spec.model:
            named = judge_job(first, spec, key).model_dump_json(
                include={"model", "revision", "engine"}
            )
            job = apply_overrides(job, [f"{key}={named}"])
    return job


def ensemble_manifest(ensemble: Ensemble, job: Job, sources: Sequence[str]) -> Manifest:
    runs, first = ensemble.runs, ensemble.runs[0].manifest
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        job=job,
        kind=first.kind,
        answers=first.answer_format,
        warnings=ensemble.warnings,
        questions=len(ensemble.questions),
        part_rows=max(min(run.manifest.part_rows for run in runs) // len(runs), 1),
        engine=EngineFacts(),
        versions=first.versions,
        gold_column=first.gold_column,
        pins={name: pin for run in reversed(runs) for name, pin in run.manifest.pins.items()},
        members=[
            Member(
                run=without_secrets(sources[number]),
                model=run.job.model,
                method=run.job.vote.method,
                shuffled=any(partners[number].letters for partners in ensemble.questions),
            )
            for number, run in enumerate(runs)
        ],
    )


def write_ensemble(
    folder: Folder, manifest: Manifest, ensemble: Ensemble, confirm_claim: Callable[[], None]
) -> None:
    """Replaces the copies that the folder holds, and keeps its scores."""
    for name in (name for table in ("samples", "questions") for name in folder.files(table)):
        folder.delete(name)
    replace_manifest(folder, manifest)
    members, errors = [_Source(run) for run in ensemble.runs], {}
    keep = manifest.job.data.keep
    asked = ensemble.runs[0].questions(
        [n for n in (*QUESTIONS.names, *keep) if n not in _OWN_TO_A_MEMBER]
    )
    schema = pa.schema([*QUESTIONS, *ENSEMBLE, *map(asked.field, keep)])
    for part in manifest.parts:
        rows = manifest.rows(part)
        partners = ensemble.questions[rows.start : rows.stop]
        questions = asked.take([each[0].row for each in partners]).to_pylist()
        drawn = [
            member.ballots([each[n] for each in partners], n) for n, member in enumerate(members)
        ]
        records: list[Record] = []
        for row, question, *by_member in zip(rows, questions, *drawn, strict=True):
            # Those that a stopping rule could not have spared come first, as in a lone run.
            ballots = sorted((b for own in by_member for b in own), key=lambda b: b.is_biased)
            question |= {"row": row, **_columns(ballots, members)}
            records += (
                Record(row, question["question_id"], index, b.record.seed, b.record.sample)
                for index, b in enumerate(ballots)
            )
            if not ballots:
                errors[row] = question["question_id"], "It failed in every run."
        write_table(folder, part_path("questions", part), pa.Table.from_pylist(questions, schema))
        if records:
            name = stage_samples(folder, records, manifest.samples_schema)
            folder.move(f"staging/{name}", published_path(name), confirm_claim)
        _take_scores(folder, manifest, rows, ensemble)
    write_errors(folder, errors)


@dataclass(frozen=True)
class _Ballot:
    member: int
    record: Record
    answer: str | None
    rule: str
    is_biased: bool
    has_won: bool


def _columns(ballots: Sequence[_Ballot], members: Sequence["_Source"]) -> dict[str, Any]:
    samples = [ballot.record.sample for ballot in ballots]
    winners = {ballot.member: index for index, ballot in enumerate(ballots) if ballot.has_won}
    estimated = any(member.run.summary["tokens"]["estimated"] for member in members)
    return {
        "recorded_tokens": None if estimated else [sample.generated_tokens for sample in samples],
        "recorded_rewards": [sample.reward for sample in samples],
        "ballot_members": [ballot.member for ballot in ballots],
        "ballot_answers": [ballot.answer for ballot in ballots],
        "ballot_rules": [ballot.rule for ballot in ballots],
        "ballots_unbiased": sum(not ballot.is_biased for ballot in ballots),
        "member_winners": [winners.get(number) for number in range(len(members))],
    }


class _Source:
    def __init__(self, run: Run) -> None:
        self.run, self._index, self._results = run, read_index(run.folder), run.results(_RESULT)
        self._unbiased = unbiased_counts(run, run.results(["num_samples"])[0].to_numpy())
        self._columns = [
            name for name in run.manifest.samples_schema.names if name not in PER_TOKEN
        ]

    def ballots(self, partners: Sequence[Partner], member: int) -> Iterator[list[_Ballot]]:
        """For each of these rows, those that the run's own vote used."""
        results = self._results.take([partner.row for partner in partners]).to_pylist()
        pairs = list(zip(partners, results, strict=True))
        wanted = {(p.row, index) for p, result in pairs for index in range(len(result["answers"]))}
        rows = range(min(p.row for p in partners), max(p.row for p in partners) + 1)
        tables = read_samples(
            self.run.folder, self._index.files_of(rows), rows, self._columns, wanted
        )
        records = {(r.row, r.sample_index): r for table in tables for r in to_records(table)}
        if len(records) < len(wanted):
            raise InputError(
                f"{self.run.folder} has lost samples. Run its job again with the same --out."
            )
        for partner, result in pairs:
            answers = result["answers"]
            won = result["sample_index"] if result["answer"] is not None else None
            if won is not None and answers[won] != result["answer"]:
                won = answers.index(result["answer"])  # a vote is graded as it is spelled
            yield [
                _Ballot(
                    member,
                    records[partner.row, index],
                    partner.translate(answer),
                    rule,
                    bool(index >= self._unbiased[partner.row]),
                    index == won,
                )
                for index, (answer, rule) in enumerate(
                    zip(answers, result["answer_rules"], strict=True)
                )
            ]


def _take_scores(folder: Folder, manifest: Manifest, rows: range, ensemble: Ensemble) -> None:
    """What the members have worked out is not worked out again."""
    for scorer in scorers_of(manifest):
        table, taken = scorer.table(folder), {}
        known = table.read(rows)
        for number, run in enumerate(ensemble.runs):
            ours = {ensemble.questions[row][number].row: row for row in rows}
            theirs = scorer.table(run.folder).read(range(min(ours), max(ours) + 1))
            for (row, key), score in theirs.items():
                if row in ours and (ours[row], key) not in known and score.status != "failed":
                    taken[Place(ours[row], None, key)] = score
        table.write(taken)
