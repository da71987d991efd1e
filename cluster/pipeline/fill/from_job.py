"""The sources that begin with a job and its data: samples that are drawn, or that a file holds.

A folder that already holds the job's questions is not prepared again.
"""

import logging
from abc import abstractmethod
from collections.abc import Sequence

from ....jobs.runs.preparing.prepare import (
    prepare_run,
    resume_prepared,
    reusable_preparation,
    source_to_resume,
    stored_manifest,
)
from ....jobs.runs.preparing.resolve import ResolvedJob, resolve_job
from ....jobs.runs.preparing.stamps import data_version, has_current_results
from ....jobs.sandbox.interpreters import check_tools
from ....jobs.scoring.scorer import Scorer
from ....jobs.scoring.scorers import scorers_of
from ....jobs.spec import Job
from ....jobs.spec.labels import Labels, labels_of
from ....jobs.store.drafts import latest_state
from ....jobs.store.manifest import Manifest, write_manifest
from ....jobs.store.run_folder import RunFolder
from ....jobs.store.storage.folder import RUN_DRAFT, Folder
from ....workers.scorers import check_scorers
from .source import Source

log = logging.getLogger(__name__)


class JobSource(Source):
    draft_kind = RUN_DRAFT

    def __init__(self, job: Job, folder: Folder, labels: Labels | None = None) -> None:
        self.job, self.folder, self._labels = job, folder, labels or labels_of(job)
        self.continued: Folder | None = None
        """The run whose truncated samples this one continues."""
        self._stored: Manifest | None = None
        self._reused: Manifest | None = None

    @abstractmethod
    def settled_job(self, earlier: Manifest | None) -> tuple[Job, str | None]:
        """Return the job with its engine named, and the reason for choosing that engine."""

    def resolve(self, earlier: Manifest | None) -> ResolvedJob:
        return resolve_job(*self.settled_job(earlier), earlier)

    def check(self) -> None:
        state, reusable = latest_state(self.folder), None
        self._stored, self._data = stored_manifest(state), data_version(self.job)
        self.continued = self.continued or source_to_resume(state)
        if self._stored and self._stored.prepared_from and self._data and not self.continued:
            job, _ = self.settled_job(self._stored)
            reusable = reusable_preparation(state, job, self._data)
        self._reused = None
        if reusable:
            self._reused, self.model = reusable
            self._reused.labels = self._labels
        else:
            earlier = stored_manifest(self.folder)
            if self.continued and not earlier:
                earlier = stored_manifest(self.continued)
            self._resolved = self.resolve(earlier)
            self.model = self._resolved.model
        if not self.is_finished():
            scorers = scorers_of(self._reused) if self._reused else self._resolved.scorers
            self.check_scorers(scorers)
            check_tools(self.job)

    def check_scorers(self, scorers: Sequence[Scorer]) -> None:
        check_scorers(scorers)

    def is_finished(self) -> bool:
        if not self._reused or latest_state(self.folder).draft:
            return False
        return has_current_results(RunFolder(self.folder, self._reused))

    def preparing(self, job: Job, share: float) -> None:
        """Act on a newly prepared part. `share` is the share of the questions that is ready."""

    def prepare(self, draft: Folder) -> Manifest:
        if self._reused and stored_manifest(draft) != self._stored:
            self.check()  # another driver has worked on the folder since
        if self._reused:
            resume_prepared(draft, self._reused)
            return self._reused
        manifest = prepare_run(draft, self._resolved, self.continued, self._data, self.preparing)
        manifest.labels = self._labels
        write_manifest(draft, manifest)
        if self.advises:
            self._resolved.log_notes()
        return manifest
