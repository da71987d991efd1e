"""Aggregation of one part: a fixed range of questions, and one file of `results/`.

Samples are streamed, and of their logits only the winners' are read, a few questions at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import pyarrow as pa
import pyarrow.compute as pc

from ..answers import given_up
from ..errors import ManyvoteError
from ..runs.ballots import Texts, read_ballots, rescore
from ..runs.parts import Part
from ..runs.scores import QuestionScores, StoredScores
from ..scoring.grading import Grader
from ..spec.sections.vote import Signal
from ..store.contents.questions import GOLDS, golds_of, sample_caps
from ..store.contents.samples import read_samples
from ..store.manifest import Manifest, part_path
from ..store.run_folder import read_part
from ..store.schemas import FIELDS, INSERTED, RESULTS, SCORED, TEMPERED, TOKENS
from ..store.storage.parquet import encode
from ..voting.curves import curve_sizes
from ..voting.stopping import Stopper
from ..voting.support import check_vote, supported_methods
from .outcome import MissingSampleError, Outcome, count_question, vote_question
from .statistics.score_stats import samples_scores
from .statistics.stats import PartStats

SAMPLES_AT_ONCE = 131_072
GROUP_TOKENS = 262_144
_FROM_QUESTION = ["row", "question_id", "question", *GOLDS, "choices", "recorded_tokens"]
_OF_MEMBERS = ["ballot_members", "ballots_unbiased", "member_winners", "member_composites"]
_WINNER = ["text", *TOKENS.names, INSERTED.name]


def aggregate_part(part: Part) -> PartStats:
    """Vote on the part's questions, and replace its file of `results/`."""
    run = part.run
    check_vote(run.job, run.manifest.engine)
    given_up_before, work = given_up(), _PartVote(part)
    run.folder.write_bytes(
        part_path("results", part.number), encode(work.schema, work.row_groups())
    )
    if run.manifest.is_recorded:
        work.stats.counts["lengths_guessed"] = work.questions["recorded_tokens"].null_count
    work.stats.counts["given_up"] = given_up() - given_up_before
    return work.stats


class _PartVote:
    """The work on one part. Its methods take a slice of the questions, and add to `stats`."""

    def __init__(self, part: Part) -> None:
        run, manifest = part.run, part.run.manifest
        self._part, self._folder, self._manifest = part, run.folder, manifest
        self._rows, self._keep = part.rows, manifest.kept
        self._caps = sample_caps(run, part.number)
        self._methods, _ = supported_methods(manifest.job, manifest.engine)
        columns = [*_FROM_QUESTION, *self._keep, *(_OF_MEMBERS if manifest.members else ())]
        self.questions = read_part(run, part.number, columns)
        scored = SCORED if manifest.job.is_scored else ()
        inserted = [INSERTED] if manifest.job.sampling.tools else []
        kept = map(self.questions.field, self._keep)
        fields = FIELDS if manifest.kind == "json" else ()
        self.schema = pa.schema([*RESULTS, *inserted, *fields, *scored, *kept])
        self._scores: dict[int, QuestionScores] = {}
        self.stats = PartStats()

    def row_groups(self) -> Iterator[pa.Table]:
        at_once = max(SAMPLES_AT_ONCE // max(*self._caps, 1), 1)
        for start in range(0, len(self._rows), at_once):
            outcomes = list(self._vote(slice(start, start + at_once)))
            for group in _row_groups(outcomes):
                yield self._results(slice(start + group.start, start + group.stop), outcomes[group])

    def _vote(self, some: slice) -> Iterator[Outcome]:
        part, folder, manifest = self._part, self._folder, self._manifest
        rows = self._rows[some]
        methods, spec = self._methods, manifest.job.vote
        signals = sorted({str(signal) for signal in methods.values() if signal in get_args(Signal)})
        choices, ids = self.questions[some].select(["choices", "question_id"]).to_pydict().values()
        texts = Texts() if manifest.job.is_scored else None
        stored, cost = read_ballots(part.run, part.files, rows, choices, signals, texts)
        scores = None if texts is None else StoredScores(part.run, rows, texts)
        rescore(folder, rows, stored, methods[spec.method], spec)
        self.stats.cost.update(cost)
        for row, cap, question_id in zip(rows, self._caps[some], ids, strict=True):
            try:
                failure, stopped_at = part.failures.get(row), part.stops.get(row, 0)
                counted = count_question(manifest, stored[row], cap, failure, stopped_at)
            except MissingSampleError as missing:
                raise ManyvoteError(
                    f"Question {question_id!r} lacks sample {missing} in {folder}, so a score "
                    "would be wrong. Run the job again with the same --out to draw it."
                ) from None
            if manifest.members:
                unbiased = self.questions["ballots_unbiased"][row - self._rows.start].as_py()
                counted = replace(counted, unbiased=unbiased)
            if scores:
                self._scores[row] = scores.annotate(row, counted.ballots)
            yield vote_question(manifest, methods, counted, self._scores.get(row))

    def _grade(self, some: slice, outcomes: Sequence[Outcome]) -> Iterator[dict[str, Any]]:
        manifest, table = self._manifest, self.questions[some]
        questions = table.drop_columns(["question", "recorded_tokens"]).to_pylist()
        sizes = unbiased_sizes(manifest)
        for outcome, question, golds in zip(outcomes, questions, golds_of(table), strict=True):
            scores = self._scores.pop(question["row"], None)
            grades = (scores and scores.grades) or Grader(
                golds, manifest.answer_format, question["choices"]
            )
            keep = {name: question[name] for name in self._keep}
            self.stats.add(outcome, grades, self._methods, sizes, keep, manifest.reads_both_ways)
            self.stats.add_draws(outcome, grades, question.get("ballot_members"))
            if manifest.members:
                winners, composites = question["member_winners"], question.get("member_composites")
                self.stats.add_members(
                    outcome, grades, question["ballot_members"], winners, composites
                )
            if scores:
                self.stats.scores.add(question["row"], question["question_id"], scores)
            columns = outcome.columns(grades)
            if manifest.kind == "json":
                columns["field_agreement"] = agreement = outcome.field_agreement()
                columns["composite"] = outcome.winner.composite is not None
                self.stats.fields.add(outcome, grades, agreement)
            yield columns | {"samples_scores": scores and samples_scores(scores)}

    def _results(self, some: slice, outcomes: Sequence[Outcome]) -> pa.Table:
        rows, graded = self._rows[some], list(self._grade(some, outcomes))
        files = {
            (row, index): outcome.ballots[index].source
            for row, outcome in zip(rows, outcomes, strict=True)
            if (index := outcome.winning_index) is not None
        }
        found = read_samples(self._folder, sorted({*files.values()}), rows, _WINNER, files)
        winners = pa.concat_tables(found) if files else self._manifest.samples_schema.empty_table()
        winners = winners.take(pc.index_in(pa.array(rows, pa.int64()), winners["row"]))
        columns = {TEMPERED: pa.nulls(len(rows))}  # unless the samples have it
        columns |= {name: winners[name] for name in _WINNER if name in winners.column_names}
        columns |= {
            name: [row[name] for row in graded] for name in graded[0] if name in self.schema.names
        }
        asked = {n: self.questions[n][some] for n in self.schema.names if n not in columns}
        return pa.table(columns | asked, self.schema)


def unbiased_sizes(manifest: Manifest) -> tuple[int, ...]:
    """Return the curves' values of k: up to as many samples as are drawn before a rule can fire."""
    return curve_sizes(Stopper(manifest.job.stopping, manifest.job.sampling.n).needed)


def _row_groups(outcomes: Sequence[Outcome]) -> Iterator[slice]:
    start = size = 0
    for position, outcome in enumerate(outcomes):
        if size >= GROUP_TOKENS:
            yield slice(start, position)
            start, size = position, 0
        if (index := outcome.winning_index) is not None:
            winner = outcome.ballots[index]
            size += max(winner.tokens, winner.text_size // 64)
    yield slice(start, len(outcomes))
