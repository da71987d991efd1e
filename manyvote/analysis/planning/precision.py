"""The rerun range that a job will have, and the n that brings it to ±1 point."""

import math
from dataclasses import dataclass
from statistics import harmonic_mean

from ...jobs.results.statistics.rerun import ONE_POINT, RerunError, rerun_range, samples_for_range
from ...jobs.spec import Job
from ...jobs.voting.stopping import Stopper
from .tokens import Workload


@dataclass(frozen=True)
class Precision:
    rerun_range: float | None = None
    n_for_one_point: int | None = None
    why_unknown: str | None = None


def project_precision(job: Job, work: Workload, graded: int) -> Precision:
    """Project the job's rerun range. `graded` is how many of its questions have a gold."""
    if not graded:
        return Precision(why_unknown="the job's questions have no gold")
    rooms = {question: size.room for question, size in work.seen}
    rerun, counts = RerunError(), []
    for question in work.pilot if work.unseen else rooms:
        room = rooms.get(question, work.usual_room)
        grades = [
            grade and ballot.tokens <= room  # a sample that the job truncates loses its answer
            for ballot, grade in zip(question.fair_ballots, question.grades, strict=False)
            if grade is not None
        ]
        if grades:
            rerun.add(sum(grades), len(grades))
            counts.append(len(grades))
    if not counts:
        return Precision(why_unknown="the pilot's samples are not graded")
    if rerun.value is None:
        return Precision(why_unknown="the pilot has one sample per question. Give it sampling.n=4")
    if not rerun.value and job.sampling.temperature:
        return Precision(why_unknown="no question of the pilot has both right and wrong samples")
    # The error that the job's questions would have with the pilot's samples per question.
    error, samples = rerun.value * math.sqrt(len(counts) / graded), harmonic_mean(counts)
    # Under a stopping rule, sample accuracy counts only the samples before it can first fire.
    counted = Stopper(job.stopping, job.sampling.n).needed
    counted = min(counted, max([work.unseen_cap, *(size.samples for _, size in work.seen)]))
    return Precision(
        rerun_range(error * math.sqrt(samples / max(counted, 1))),
        samples_for_range(error, samples, ONE_POINT),
    )
