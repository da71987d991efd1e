"""Cells that an earlier release named after a credential get today's names, and keep their runs."""

import os
from contextlib import suppress
from typing import Any

import pyarrow.fs as pafs

from ...jobs.errors import ManyvoteError
from ...jobs.masking import without_logins, without_secrets
from ...jobs.report.run import write_report
from ...jobs.results.comparison.regression import GATE_FILE
from ...jobs.store.claim import claim
from ...jobs.store.folder import Folder
from ...jobs.store.manifest import (
    CELLS_FILE,
    MANIFEST_FILE,
    REPORT_FILE,
    SUMMARY_FILE,
    read_manifest,
    write_manifest,
)
from ...jobs.store.run_folder import Run
from ...jobs.terminal import Say
from .grid import Cell


def rename_old_cells(out: Folder, cells: list[Cell], listing: str, say: Say) -> None:
    """`listing` is the file in `out` that says how its cells ended. Call it under the claim."""
    names = {cell.name for cell in cells}
    renamed = {c.old_name: c for c in cells if c.old_name and c.old_name not in names}
    for old_name, cell in renamed.items():
        if out.exists(f"{old_name}/{MANIFEST_FILE}") and _move(out, old_name, cell.name):
            _clean(out.child(cell.name), old_name, cell)
            say(
                f"{out.child(cell.name)} had a name that may hold a key, and was renamed. If the "
                "folder was ever shared or sent to a tracker, change that key."
            )
    for file in (CELLS_FILE, listing) if renamed else ():
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # readers report damage
            content = out.read_json(file)
            rows = [_renamed_row(row, renamed.get(row["cell"])) for row in content["cells"]]
            if rows != content["cells"]:
                out.write_json(file, content | {"cells": rows})


def _move(out: Folder, old_name: str, name: str) -> bool:
    """False if another run has the name. `run.json` goes last, so a cut move is done again."""
    old, new = out.child(old_name), out.child(name)
    if new.exists(MANIFEST_FILE) and new.read_bytes(MANIFEST_FILE) != old.read_bytes(MANIFEST_FILE):
        return False
    with claim(old):  # refuses a run that a driver is working on
        pass
    if out.is_local and not os.path.exists(new.root):
        out.move(old_name, name)
        return True
    entries = old.retrying(lambda: old.fs.get_file_info(pafs.FileSelector(old.root, True, True)))
    files = [entry.path.removeprefix(f"{old.root}/") for entry in entries if entry.is_file]
    for file in sorted(files, key=lambda file: file == MANIFEST_FILE):
        out.move(f"{old_name}/{file}", f"{name}/{file}")
    with suppress(OSError):  # a store may have no empty folders
        old.fs.delete_dir(old.root)
    return True


def _clean(run: Folder, old_name: str, cell: Cell) -> None:
    """Writes again, masked as they are today, the files that may quote the name or a URL."""
    _write_again(run, cell.job.name)
    for name in run.names("judges"):
        with suppress(ManyvoteError):  # a judge's run may not have begun
            _write_again(run.child(f"judges/{name}"))
    for file in run.files("logs"):
        text = run.read_bytes(file).decode(errors="replace").replace(old_name, cell.name)
        run.write_bytes(file, without_secrets(text).encode())
    if run.exists(GATE_FILE) and (old_series := cell.labels.old_series):  # it names its baseline
        text = run.read_bytes(GATE_FILE).decode().replace(old_name, cell.name)
        run.write_bytes(GATE_FILE, text.replace(old_series, cell.job.name).encode())


def _write_again(run: Folder, job_name: str | None = None) -> None:
    manifest = read_manifest(run)
    manifest.job = manifest.job.model_copy(update={"name": job_name or manifest.job.name})
    write_manifest(run, manifest)
    if run.exists(REPORT_FILE) and run.exists(SUMMARY_FILE):
        write_report(run, read_manifest(run), Run(run).summary)


def _renamed_row(row: dict[str, Any], cell: Cell | None) -> dict[str, Any]:
    if not cell:
        return row
    new = {
        "cell": cell.name,
        "series": cell.job.name,
        "location": row.get("location", "").removesuffix(row["cell"]) + cell.name,
        "axes": without_logins(row.get("axes")),
        "job": without_logins(row.get("job", {})) | {"name": cell.job.name},
    }
    return {key: new.get(key, value) for key, value in row.items()}
