"""Finished runs with chosen questions, and the command line on them."""

from pathlib import Path
from typing import Any

import pyarrow as pa
from typer.testing import CliRunner

from manyvote import open_run
from manyvote.cli.app import app
from manyvote.cluster.pipeline.aggregation import aggregate
from manyvote.jobs.store.manifest import part_path, read_manifest, write_manifest
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.jobs.store.storage.parquet import read_table, write_table
from manyvote.runs import Run
from tests.jobs.results.runs import build_run, fail_questions


def finished(
    path: Path | str,
    samples: Any,
    golds: Any = None,
    columns: dict[str, list[Any]] | None = None,
    errors: dict[int, str] | None = None,
    manifest: dict[str, Any] | None = None,
    **options: Any,
) -> Run:
    """`build_run`, with `columns` of its questions and fields of its `manifest` replaced."""
    folder = build_run(path, samples, golds, **options)
    stored = read_manifest(folder).model_copy(update=manifest)
    write_manifest(folder, stored)
    for part in stored.parts if columns else ():
        table, rows = read_table(folder, part_path("questions", part)), stored.rows(part)
        for name, values in columns.items():
            column = pa.array(values[rows.start : rows.stop], table.field(name).type)
            table = table.set_column(table.column_names.index(name), name, column)
        write_table(folder, part_path("questions", part), table)
    fail_questions(folder, errors or {})
    aggregate(RunFolder(folder, stored))
    return open_run(path)


def command(*arguments: Any) -> str:
    """What it printed. An error of ours is raised."""
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
