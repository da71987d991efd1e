"""The `errors/` table: the questions that failed in the latest attempt, which the next retries."""

from collections.abc import Mapping

import pyarrow as pa

from ..errors import Failure
from . import upgrade
from .schemas import ERRORS
from .storage.folder import Folder
from .storage.parquet import read_table, write_table

FILE = "errors/errors.parquet"
NOT_RECORDED = Failure("not_recorded", "It has no recorded sample.")


def write_errors(folder: Folder, errors: Mapping[int, tuple[str, Failure]]) -> None:
    """Store, for each failed row, its question's id and its failure."""
    rows = [
        {"row": row, "question_id": question_id, "error": failure.message, "code": failure.code}
        for row, (question_id, failure) in sorted(errors.items())
    ]
    write_table(folder, FILE, pa.Table.from_pylist(rows, ERRORS))


def read_errors(folder: Folder) -> dict[int, Failure]:
    """Return each failure by its row."""
    try:
        rows = read_table(folder, FILE).to_pylist()
    except FileNotFoundError:
        return {}
    return {
        row["row"]: Failure(row.get("code") or upgrade.failure_code(row["error"]), row["error"])
        for row in rows
    }


def retryable_failures(folder: Folder) -> int:
    """Count the questions that failed for a cause that may pass."""
    return sum(not failure.is_lasting for failure in read_errors(folder).values())
