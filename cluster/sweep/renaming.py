"""A sweep that has run before keeps its folders, whatever today's names for them would be.

A folder is known by the values of its axes. Only one that is named after a credential is renamed.
"""

import json
import logging
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...jobs.errors import ManyvoteError
from ...jobs.masking import secrets_in, without_secrets
from ...jobs.report.run import write_report
from ...jobs.results.comparison.regression import GATE_FILE
from ...jobs.runs.cells import FoundCell, cells_in
from ...jobs.spec.changes import flatten, masked
from ...jobs.spec.labels import Labels
from ...jobs.store.find import LISTINGS, MANIFEST_FILE, holds_run
from ...jobs.store.manifest import REPORT_FILE, SUMMARY_FILE, read_manifest, write_manifest
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.claim import claim
from ...jobs.store.storage.folder import Folder
from .grid import Cell
from .naming import distinct, slug

log = logging.getLogger(__name__)

_TELLING_CHARACTERS = 20
"""This many characters of a secret count as a leak, since a name may have been cut short."""


def with_existing_names(cells: list[Cell], existing: list[FoundCell]) -> list[Cell]:
    """Give each cell the name of the folder that holds it already, and that folder's series."""
    folders = {_identity(old.labels): old for old in reversed(existing) if "/" not in old.name}
    kept = {
        cell.name: old
        for cell in cells
        if cell.name and not _secrets(cell) and (old := folders.get(_identity(cell.labels)))
        if old.name and cell.labels.axes
    }
    series = {c.job.name: old.job.name for c in cells if (old := kept.get(c.name)) and old.job}
    taken = {old.name.casefold() for old in kept.values()}
    named = []
    for cell in cells:
        name = kept[cell.name].name if cell.name in kept else cell.name
        if cell.name not in kept and name.casefold() in taken:
            name = distinct([name, name], [cell.labels.axes, None])[0]
        job = cell.job.model_copy(update={"name": series.get(cell.job.name, cell.job.name)})
        named.append(replace(cell, name=name, job=job) if cell.name else cell)
    return named


def rename_leaking_cells(out: Folder, cells: list[Cell]) -> None:
    """Rename each folder that is named after a secret of its cell. Call it under the claim."""
    if not (with_secrets := [cell for cell in cells if _secrets(cell)]):
        return
    names, renamed = {cell.name for cell in cells}, {}
    for old in (old for old in cells_in(out).cells if old.name not in names):
        for cell in with_secrets:
            if _identity(old.labels) == _identity(cell.labels) and _leaks(old.name, cell):
                renamed[old.name] = cell
    for old_name, cell in renamed.items():
        if holds_run(out.child(old_name)) and _move(out, old_name, cell.name):
            _clean(out.child(cell.name), old_name, cell)
            log.warning(
                "%s had a name that may hold a key, and was renamed. If the folder was ever shared "
                "or sent to a tracker, change that key.",
                out.child(cell.name),
            )
    for file in (name for name in LISTINGS if renamed and out.exists(name)):
        content = out.read_json(file)
        rows = [_renamed_row(row, renamed.get(row["cell"])) for row in content["cells"]]
        out.write_json(file, content | {"cells": rows})


def _identity(labels: Labels) -> str:
    return json.dumps(masked(flatten(labels.axes)), sort_keys=True)


def _secrets(cell: Cell) -> list[str]:
    """Return what is masked in the values of the cell's axes."""
    values = flatten(cell.job.model_dump(mode="json"))
    own = {key: values[key] for key in cell.labels.axes if key in values}
    return [
        secret
        for key, shown in masked(own).items()
        if shown != own[key]
        for secret in secrets_in(str(own[key])) or [str(own[key])]
    ]


def _leaks(name: str, cell: Cell) -> bool:
    """Whether a name spells out one of the cell's secrets."""
    for secret in map(slug, _secrets(cell)):
        is_whole_word = re.search(rf"(^|[-_.]){re.escape(secret)}([-_.]|$)", name)
        is_long = len(secret) >= _TELLING_CHARACTERS
        if is_whole_word or (is_long and secret[:_TELLING_CHARACTERS] in name):
            return True
    return False


def _move(out: Folder, old_name: str, name: str) -> bool:
    """Move a run, unless another has the name.

    `run.json` goes last, so an interrupted move is done again.
    """
    old, new = out.child(old_name), out.child(name)
    if holds_run(new) and new.read_bytes(MANIFEST_FILE) != old.read_bytes(MANIFEST_FILE):
        return False
    with claim(old):  # refuses a run that a driver is working on
        pass
    if out.is_local and not os.path.exists(new.root):
        out.move(old_name, name)
        return True
    files = [path.removeprefix(f"{old.root}/") for path, _, _ in old.versions("")]
    for file in sorted(files, key=lambda file: file == MANIFEST_FILE):
        out.move(f"{old_name}/{file}", f"{name}/{file}")
    with suppress(OSError):  # a store may have no empty folders
        old.fs.delete_dir(old.root)
    return True


def _clean(folder: Folder, old_name: str, cell: Cell) -> None:
    """Rewrite, with today's masking, the files that may quote the old name or a URL."""
    old_series = read_manifest(folder).job.name
    _write_again(RunFolder(folder), cell.job.name)
    for name in folder.names("judges"):
        with suppress(ManyvoteError):  # a judge's run may not have begun
            _write_again(RunFolder(folder.child(f"judges/{name}")))
    for file in [*folder.files("logs"), *filter(folder.exists, [GATE_FILE])]:
        text = folder.read_bytes(file).decode(errors="replace").replace(old_name, cell.name)
        text = text.replace(old_series, cell.job.name)
        folder.write_bytes(file, (text if file == GATE_FILE else without_secrets(text)).encode())


def _write_again(run: RunFolder, job_name: str | None = None) -> None:
    run.manifest.job = run.job.model_copy(update={"name": job_name or run.job.name})
    write_manifest(run.folder, run.manifest)
    if run.folder.exists(REPORT_FILE) and run.folder.exists(SUMMARY_FILE):
        write_report(RunFolder(run.folder), run.summary)


def _renamed_row(row: dict[str, Any], cell: Cell | None) -> dict[str, Any]:
    if not cell:
        return row
    new = {
        "cell": cell.name,
        "series": cell.job.name,
        "location": row.get("location", "").removesuffix(row["cell"]) + cell.name,
        "axes": cell.labels.axes,
        "job": masked(row.get("job", {})) | {"name": cell.job.name},
    }
    return {key: new.get(key, value) for key, value in row.items()}
