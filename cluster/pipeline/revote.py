"""`manyvote vote`: the pipeline on samples that are already drawn.

They come from a run folder, a file of recorded samples, or several of either. All that can be
refused is refused before a folder's results change.
"""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath

from ...jobs.errors import InputError
from ...jobs.runs.preparing.prepare import MEMBERS, stored_manifest
from ...jobs.runs.stored_job import access_overrides
from ...jobs.spec import Job
from ...jobs.spec.changes import effect_of
from ...jobs.spec.keys.effects import Effect
from ...jobs.spec.settings.parsing import parse_override
from ...jobs.store.find import is_run
from ...jobs.store.manifest import read_manifest
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.folder import Folder
from .compute import command
from .driver import run_pipeline
from .fill.copy import CopyRun
from .fill.import_file import ImportFile
from .fill.join import JoinRuns

_OF_CODE = ("execute", "sandbox", "time_limit", "memory_limit", "packages")
"""The keys of `answers` that also apply to a member's own vote, which comes first."""


def revote(
    source: str,
    overrides: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
) -> RunFolder:
    """Vote on a run or a file. A run is changed in place, unless there is an `out`."""
    folder = Folder(out) if out else None
    with command(address) as compute:
        if is_run(source):
            return run_pipeline(CopyRun(Folder(source), overrides, folder), compute)
        return run_pipeline(ImportFile(source, overrides, folder), compute)


def vote_together(
    sources: Sequence[str],
    overrides: Sequence[str],
    out: str | os.PathLike[str] | None,
    address: str | None = None,
) -> RunFolder:
    """Take one vote over several runs or files."""
    if not out:
        raise InputError("A vote over several runs makes a new run folder. Add --out DIR.")
    folder = Folder(out)
    _check_places(sources, folder)
    keys = {override: ".".join(parse_override(override, Job)[0]) for override in overrides}
    rereads = [override for override, key in keys.items() if _decides_ballots(key)]
    own = [override for override in overrides if override not in rereads]
    of_code = [o for o in own if keys[o] in (f"answers.{name}" for name in _OF_CODE)]
    with command(address) as compute:
        members = []
        for number, source in enumerate(sources):
            if is_run(source) and not rereads:
                members.append(RunFolder(Folder(source)))
                continue
            name = PurePosixPath(source.partition("?")[0]).name.strip("*")
            access = access_overrides(RunFolder(Folder(source)).job, own) if is_run(source) else []
            settings = [*rereads, *of_code, *access, "log_to=[]"]
            members.append(
                revote(source, settings, folder.child(f"{MEMBERS}/{number}-{name}").location)
            )
        return run_pipeline(JoinRuns(members, sources, own, folder), compute)


def _decides_ballots(key: str) -> bool:
    """Whether the key changes the members' ballots. Refuse a key that no vote can change."""
    section = key.partition(".")[0]
    if section in ("data", "sampling", "stopping"):
        return True
    if section not in ("answers", "scores", "vote", "workers", "log_to", "name", "benchmark"):
        raise InputError(
            f"A vote over several runs cannot change {key}. It takes answers.*, scores.*, vote.*, "
            "stopping.*, sampling.n, workers.* and log_to."
        )
    return effect_of(key) is Effect.READING


def _check_places(sources: Sequence[str], target: Folder) -> None:
    """Refuse an output that would replace a run, and a member that is given twice."""
    earlier = stored_manifest(target)
    places = [Folder(source) for source in sources if _is_a_place(source)]
    if (earlier and earlier.source != "ensemble") or any(map(target.is_same, places)):
        raise InputError(f"{target} holds a run of its own. Give --out a new or empty folder.")
    for source in filter(is_run, sources):
        members = read_manifest(Folder(source)).members
        places += (Folder(member.run) for member in members if _is_a_place(member.run))
    for number, place in enumerate(places):
        if any(map(place.is_same, places[:number])):
            raise InputError(
                f"{place} is given twice, so its samples would vote twice. Give it once."
            )


def _is_a_place(source: str) -> bool:
    return ("*" not in source and "://" not in source) or is_run(source)
