"""Filling a run with the ballots of several finished runs, which are only read."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from ....jobs.results.ensemble.members import pair_members
from ....jobs.results.ensemble.writing import (
    ensemble_job,
    ensemble_manifest,
    score_sources,
    with_judges_of,
    write_ensemble,
)
from ....jobs.runs.preparing.recorded import has_rewards
from ....jobs.runs.preparing.resolve import with_prose_vote
from ....jobs.runs.stored_job import load_stored_functions, without_stored_trust
from ....jobs.scoring.pins import resolve_scorers
from ....jobs.scoring.scorers import scorers_of
from ....jobs.spec.loading import apply_overrides, is_typed
from ....jobs.store.manifest import Manifest, replace_manifest
from ....jobs.store.run_folder import RunFolder
from ....jobs.store.storage.folder import COPY_DRAFT, Folder
from ....jobs.voting.support import check_vote
from ...progress.status import Progress
from ..compute import Compute
from ..sharing import Sharing
from .source import Source
from .vote_checks import check_new_scorers, refuse_other_ballots, unconfirmed_scorers


class JoinRuns(Source):
    draft_kind = COPY_DRAFT

    def __init__(
        self,
        members: Sequence[RunFolder],
        names: Sequence[str],
        overrides: Sequence[str],
        out: Folder,
    ) -> None:
        """`names` are the members as the user gave them. `overrides` apply to the ensemble."""
        self._members, self._names, self._overrides, self.folder = members, names, overrides, out

    def check(self) -> None:
        self._ensemble = pair_members(self._members, self._names)
        runs, overrides = self._ensemble.runs, self._overrides
        plain = ensemble_job(runs, PurePosixPath(self.folder.root).name)
        refuse_other_ballots(self.folder, plain, job := apply_overrides(plain, overrides))
        if not is_typed("vote.method", overrides):
            job = with_prose_vote(job)
        job = without_stored_trust(with_judges_of(runs[0].job, job), overrides)
        check_vote(job, has_rewards=any(map(has_rewards, runs)))
        load_stored_functions(runs[0].folder, job, overrides)
        self._manifest = manifest = ensemble_manifest(self._ensemble, job)
        manifest.pins = resolve_scorers(job, manifest.pins, manifest.gold_column)
        check_new_scorers(scorers_of(manifest), self.folder, *(run.folder for run in runs))

    def prepare(self, draft: Folder) -> Manifest:
        self._scored = score_sources(draft, self._ensemble)
        for name in [*draft.files("samples"), *draft.files("questions")]:
            draft.delete(name)
        replace_manifest(draft, self._manifest)
        return self._manifest

    def fill(self, run: RunFolder, progress: Progress, compute: Compute, sharing: Sharing) -> None:
        write_ensemble(run, self._ensemble, self._scored)
        self.left_out = unconfirmed_scorers(run, self._overrides)
