"""What a finished run shows as a pilot: its samples' lengths, answers and grades.

Answers and grades come from `results/`, so no text is read again and no function of the run's own
is called. An unfinished run is no pilot, because it holds mostly its shortest samples.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from ...jobs.prompts.sizes import MEASURED_QUESTIONS, QuestionKey, question_keys
from ...jobs.results.diagnosis import shortest_at_cap
from ...jobs.spec.labels import Labels
from ...jobs.spec.sections.vote import Signal
from ...jobs.store.contents.samples import read_samples
from ...jobs.store.index import read_index
from ...jobs.store.run_folder import RunFolder, read_part, result_groups
from ...jobs.store.schemas import score_column
from ...jobs.voting.ballots import Ballot, Ballots
from ...jobs.voting.stopping import Stopper
from ...jobs.voting.support import why_unsupported
from .disk import DiskUse, disk_use


@dataclass(frozen=True, eq=False)
class PilotQuestion:
    """A question that has at least one sample."""

    ballots: list[Ballot]
    """Pooled, in the order in which they were drawn."""
    grades: list[bool | None]
    unbiased: int
    """How many of them were drawn before the pilot's stopping rule could first fire."""

    @property
    def fair_ballots(self) -> list[Ballot]:
        return self.ballots[: self.unbiased]


class Pilot:
    """A finished run. Its samples are read when they are first asked for."""

    def __init__(self, run: RunFolder, labels: Labels) -> None:
        self.run, self.job, self.manifest, self.labels = run, run.job, run.manifest, labels
        self.summary = run.summary

    def __str__(self) -> str:
        return str(self.run.folder)

    @cached_property
    def keys(self) -> list[QuestionKey]:
        """The keys of the pilot's first questions, by row, including those that failed."""
        columns = ["question_id", "question", "gold"]
        tables = (read_part(self.run, part, columns) for part in self._parts)
        return [key for table in tables for key in question_keys(table)]

    @cached_property
    def questions(self) -> dict[QuestionKey, PilotQuestion]:
        """The pilot's first questions, without those that failed."""
        index = read_index(self.run.folder)
        return {
            self.keys[row]: question
            for part in self._parts
            for row, question in self._read(part, index.files_of(self.manifest.rows(part)))
        }

    @cached_property
    def disk(self) -> DiskUse:
        return disk_use(self.run)

    @property
    def _parts(self) -> range:
        return self.manifest.parts[: -(-MEASURED_QUESTIONS // self.manifest.part_rows)]

    def _read(self, part: int, files: list[str]) -> Iterator[tuple[int, PilotQuestion]]:
        job, rows = self.job, self.manifest.rows(part)
        signals = [
            signal
            for signal in get_args(Signal)
            if not why_unsupported(signal, job, self.manifest.engine, job.is_recorded)
        ]
        columns = ["generated_tokens", "ended_by", *map(score_column, signals)]
        columns += ["forced"] if job.sampling.thinking_budget is not None else []
        stored: dict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
        for table in read_samples(self.run.folder, files, rows, columns):
            for sample in table.to_pylist():
                stored[sample["row"]][sample["sample_index"]] = sample
        unbiased = Stopper(job.stopping, job.sampling.n).needed
        for group in result_groups(self.run, ["row", "answers", "samples_correct"], [part]):
            for row, answers, grades in zip(*group.to_pydict().values(), strict=True):
                ballots = [
                    self._ballot(answer, stored[row][place], signals)
                    for place, answer in enumerate(answers or ())
                    if place in stored[row]
                ]
                if ballots:
                    pooled = Ballots(self.manifest.kind).add(ballots).counted
                    yield row, PilotQuestion(pooled, grades or [], unbiased)

    def _ballot(self, answer: str | None, sample: dict[str, Any], signals: list[Signal]) -> Ballot:
        tokens, ended_by = sample["generated_tokens"] or 0, sample["ended_by"]
        # Recorded samples may not say how they ended. Those piled up at a cap count as truncated.
        cap = (self.summary.get("lengths") or {}).get("cap")
        if cap and tokens >= shortest_at_cap(cap["tokens"]):
            ended_by = "max_tokens"
        return Ballot(
            answer if self.job.counts_votes and not self.job.pools_by_output else None,
            tokens=tokens,
            scores={signal: sample.get(score_column(signal)) for signal in signals},
            fallback=bool(sample.get("forced")) and self.job.vote.forced == "fallback",
            ended_by=ended_by,
        )
