"""One question of a run, found without reading the others' samples."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...answer_format import Kind
from ...errors import InputError
from ...naming import nearest
from ...store.contents.samples import read_samples
from ...store.index import read_index
from ...store.manifest import part_path
from ...store.run_folder import RunFolder, read_part
from ...store.storage.folder import Folder
from ...store.storage.parquet import read_parquet
from ...voting.ballots import Ballot, Ballots


def find_row(run: RunFolder, question_id: str | int) -> int:
    wanted = str(question_id).encode(errors="replace").decode()
    # Where the data has no ids, an id is its row.
    likely = int(wanted) // run.manifest.part_rows if wanted.isdecimal() and len(wanted) < 19 else 0
    first: list[str] = []
    for part in sorted(run.manifest.parts, key=lambda part: part != likely):
        ids = read_part(run, part, ["question_id"])[0]
        if (position := pc.index(ids, wanted).as_py()) >= 0:
            return run.manifest.rows(part)[int(position)]
        first = first or ids.to_pylist()
    hint = nearest(wanted, first) or f" The first are {', '.join(map(repr, first[:3]))}."
    raise InputError(
        f"{run.folder} has no question {wanted!r} among its "
        f"{run.manifest.questions:,} question ids.{hint}"
    )


def read_row(run: RunFolder, table: str, row: int, columns: Sequence[str]) -> dict[str, Any]:
    """Read one row of `questions` or `results`."""
    part, position = divmod(row, run.manifest.part_rows)
    return read_rows(run.folder, part_path(table, part), [position], columns)[0]


def read_rows(
    folder: Folder, name: str, positions: Sequence[int], columns: Sequence[str]
) -> list[dict[str, Any]]:
    """Read some rows of a part, as dicts, with a small batch of it in memory at a time."""

    def read(file: pq.ParquetFile) -> list[dict[str, Any]]:
        rows, start = [], 0
        for batch in file.iter_batches(256, columns=list(columns), use_threads=False):
            inside = [p - start for p in positions if start <= p < start + len(batch)]
            rows += batch.take(pa.array(inside, pa.int64())).to_pylist()
            start += len(batch)
        return rows

    return read_parquet(folder, name, read)


def stored_indices(folder: Folder, row: int) -> list[int]:
    files = read_index(folder).files_of(range(row, row + 1))
    tables = read_samples(folder, files, range(row, row + 1), [])
    return sorted(index for table in tables for index in table["sample_index"].to_pylist())


def find_samples(
    run: RunFolder,
    row: int,
    indices: Collection[int],
    columns: Sequence[str] | None = None,
) -> pa.Table:
    """Read these samples of a question, in index order."""
    files = run.folder.files("samples", ".parquet")
    # A file is named for its lowest row, so the search nearly always ends in the first few.
    split = bisect_right(files, f"samples/{row:09d}~")
    wanted = {(row, index) for index in indices if 0 <= index < 2**31}
    tables: list[pa.Table] = []
    for name in (*reversed(files[:split]), *files[split:]):
        tables += read_samples(run.folder, [name], range(row, row + 1), columns, wanted)
        if sum(map(len, tables)) >= len(indices):
            return pa.concat_tables(tables).sort_by("sample_index")
    stored = stored_indices(run.folder, row)
    question_id = read_row(run, "questions", row, ["question_id"])["question_id"]
    missing = min(set(indices) - set(stored))
    fix = (
        f"Give a sample index from {stored[0]} to {stored[-1]}."
        if stored and not stored[0] < missing < stored[-1]
        else "Run the job again with the same --out to draw it."
    )
    raise InputError(f"Question {question_id!r} has no sample {missing} in {run.folder}. {fix}")


def voted_for(result: Mapping[str, Any], kind: Kind) -> list[str | None]:
    """Return what each sample of a row of `results/` voted for, spelled as in the row's tally."""
    answers: list[str | None] = result["answers"] or []
    if (places := result.get("samples_vote")) is not None:
        return [None if place is None else result["tally"][place]["answer"] for place in places]
    if set(answers) <= {None, *(entry["answer"] for entry in result["tally"])}:
        return answers
    pooled = Ballots(kind).add(map(Ballot, answers)).counted
    # The tally's own spelling, which an older run chose differently.
    tallied = {entry["answer"] for entry in result["tally"]}
    spelled = {ballot.answer_class: ballot.answer for ballot in pooled if ballot.answer in tallied}
    return [spelled.get(ballot.answer_class, ballot.answer) for ballot in pooled]
