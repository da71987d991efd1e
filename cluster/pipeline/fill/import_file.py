"""Filling a run from a file of recorded samples, with no engine, worker or Ray."""

from collections.abc import Sequence

from ....jobs.runs.preparing.recorded import import_recorded, recorded_job, resolve_recorded
from ....jobs.runs.preparing.resolve import ResolvedJob
from ....jobs.scoring.scorer import Scorer
from ....jobs.spec import Job
from ....jobs.spec.labels import Labels, benchmark_of
from ....jobs.spec.loading import apply_overrides
from ....jobs.store.manifest import Manifest
from ....jobs.store.run_folder import RunFolder
from ....jobs.store.storage.folder import Folder
from ...progress.status import Progress
from ..compute import Compute
from ..sharing import Sharing
from .from_job import JobSource
from .vote_checks import check_new_scorers, refuse_other_samples


class ImportFile(JobSource):
    def __init__(self, source: str, overrides: Sequence[str], out: Folder | None) -> None:
        plain = recorded_job(source)
        job = apply_overrides(plain, overrides)
        refuse_other_samples(plain, job, reads_data=True)
        name = job.name if job.name != plain.name else None
        labels = Labels(benchmark=benchmark_of(job, name))
        super().__init__(job, out or Folder(f"runs/{job.name}"), labels)

    def settled_job(self, earlier: Manifest | None) -> tuple[Job, str | None]:
        """Return the job. Unless it sets `sampling.n`, it uses every recorded sample."""
        if not earlier or "n" in self.job.sampling.model_fields_set:
            return self.job, None
        every = max(earlier.most_recorded, 1)
        return apply_overrides(self.job, [f"sampling.n={every}"]), None

    def resolve(self, earlier: Manifest | None) -> ResolvedJob:
        return resolve_recorded(self.job, earlier)

    def check_scorers(self, scorers: Sequence[Scorer]) -> None:
        check_new_scorers(scorers, self.folder)

    def fill(self, run: RunFolder, progress: Progress, compute: Compute, sharing: Sharing) -> None:
        import_recorded(run)
