"""One vote over several runs or files of recorded samples. The members are only read."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from ....jobs.errors import InputError
from ....jobs.interrupts import sigterm_raises
from ....jobs.results.ensemble import (
    ensemble_job,
    ensemble_manifest,
    with_judges_of,
    write_ensemble,
)
from ....jobs.results.members import pair_members
from ....jobs.runs.prepare import MEMBERS, stored_manifest
from ....jobs.runs.recorded import has_rewards
from ....jobs.runs.resolve import with_prose_vote
from ....jobs.runs.stored_job import access_overrides, load_stored_functions, without_stored_trust
from ....jobs.scoring.pins import resolve_scorers
from ....jobs.scoring.scorers import scorers_of
from ....jobs.spec import Job
from ....jobs.spec.loading import apply_overrides, is_typed
from ....jobs.spec.settings.parsing import parse_override
from ....jobs.store.claim import claim
from ....jobs.store.drafts import drafting
from ....jobs.store.folder import COPY_DRAFT, Folder
from ....jobs.store.run_folder import Run, is_run
from ....jobs.terminal import Say
from ....jobs.tracking.sending import log_run
from ....jobs.voting.support import check_vote
from .copy import (
    OF_MEMBERS,
    check_ballots_stay,
    check_new_scorers,
    is_same_folder,
    refuse_unconfirmed,
    revote,
    score_and_aggregate,
)

if TYPE_CHECKING:
    from ...ray.pool import Pool

_OF_THE_WHOLE = ("answers", "scores", "vote", "log_to", "name")
_OF_CODE = tuple(
    f"answers.{key}." for key in ("execute", "sandbox", "time_limit", "memory_limit", "packages")
)


def vote_together(
    sources: Sequence[str],
    overrides: Sequence[str],
    out: str | os.PathLike[str] | None,
    address: str | None,
    say: Say,
    pool: "Pool | None" = None,
) -> Run:
    if not out:
        raise InputError("A vote over several runs makes a new run folder. Add --out DIR.")
    folder = Folder(out)
    _check_places(sources, folder)
    keys = {override: ".".join(parse_override(override, Job)[0]) + "." for override in overrides}
    rereads = [o for o, key in keys.items() if key.startswith((*OF_MEMBERS, "data."))]
    if unknown := [
        key
        for o, key in keys.items()
        if o not in rereads and key.partition(".")[0] not in _OF_THE_WHOLE
    ]:
        raise InputError(
            f"A vote over several runs cannot change {unknown[0][:-1]}. It takes answers.*, "
            "scores.*, vote.*, stopping.*, sampling.n and log_to."
        )
    own = [override for override in overrides if override not in rereads]
    of_members = [o for o, key in keys.items() if o in rereads or key.startswith(_OF_CODE)]
    runs = []
    for number, source in enumerate(sources):
        if is_run(source) and not rereads:
            runs.append(Run(Folder(source)))
        else:
            name = f"{MEMBERS}/{number}-{PurePosixPath(source.partition('?')[0]).name.strip('*')}"
            access = access_overrides(Run(Folder(source)).job, own) if is_run(source) else []
            settings = [*of_members, *access, "log_to=[]"]
            runs.append(revote(source, settings, folder.child(name).location, address, say, pool))
    ensemble = pair_members(runs, sources)
    runs, first = ensemble.runs, ensemble.runs[0]
    plain = ensemble_job(runs, PurePosixPath(folder.root).name)
    check_ballots_stay(folder, plain, job := apply_overrides(plain, own))
    job = job if is_typed("vote.method", own) else with_prose_vote(job)
    job = without_stored_trust(with_judges_of(first.job, job), own, say)
    check_vote(job, has_rewards=any(has_rewards(run.folder, run.manifest) for run in runs))
    load_stored_functions(first.folder, job, own, say)
    manifest = ensemble_manifest(ensemble, job)
    manifest.pins = resolve_scorers(job, manifest.pins, manifest.gold_column)
    check_new_scorers(scorers_of(manifest), folder, *(run.folder for run in runs))
    with sigterm_raises(), claim(folder) as confirm_claim, drafting(folder, COPY_DRAFT) as draft:
        write_ensemble(draft, manifest, ensemble, confirm_claim)
        left_out = refuse_unconfirmed(draft, manifest, overrides, say)
        score_and_aggregate(draft, manifest, confirm_claim, address, pool, left_out)
        log_run(folder, job.log_to, say, say)
    return Run(folder)


def _is_a_place(source: str) -> bool:
    return ("*" not in source and "://" not in source) or is_run(source)


def _check_places(sources: Sequence[str], target: Folder) -> None:
    earlier = stored_manifest(target)
    places = [Folder(source) for source in sources if _is_a_place(source)]
    if (earlier and not earlier.members) or any(is_same_folder(place, target) for place in places):
        raise InputError(f"{target} holds a run of its own. Give --out a new or empty folder.")
    inner = (Run(Folder(source)).manifest.members for source in sources if is_run(source))
    places += (Folder(m.run) for own in inner for m in own if _is_a_place(m.run))
    for number, place in enumerate(places):
        if any(is_same_folder(place, other) for other in places[:number]):
            raise InputError(
                f"{place} is given twice, so its samples would vote twice. Give it once."
            )
