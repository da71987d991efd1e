"""The questions on which two runs differ, with their answers as the reports show them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ...jobs.report.stored_samples import read_columns
from ...jobs.report.written import RESULT_COLUMNS, AnswerFinder
from ...jobs.results.comparison.runs import compare_runs
from ...jobs.store.index import read_index
from ...jobs.store.run_folder import RunFolder, result_groups
from ...jobs.store.storage.parquet import DamagedFileError

Flip = Mapping[str, Any]
MOST_AS_WRITTEN = 1000
"""The samples of this many flips are read again. Later flips show their stored answers."""


def lost_first(flips: Sequence[Flip]) -> list[Flip]:
    return sorted(flips, key=lambda flip: flip["change"] != "lost")


def compare_as_written(a: RunFolder, b: RunFolder) -> dict[str, Any]:
    """Compare two runs, and add `as_written_a` and `as_written_b` to each flip."""
    result = compare_runs(a, b)
    first = lost_first(result["flipped"])[:MOST_AS_WRITTEN]
    in_a = _written_votes(a, {flip["question_id_a"] for flip in first})
    in_b = _written_votes(b, {flip["question_id"] for flip in first})
    for flip in result["flipped"]:
        flip["as_written_a"] = in_a.get(flip["question_id_a"], flip["answer_a"])
        flip["as_written_b"] = in_b.get(flip["question_id"], flip["answer_b"])
    return result


def _written_votes(run: RunFolder, ids: set[str]) -> dict[str, str]:
    """Return each voted answer as models wrote it, by question id, if it is stored differently."""
    results = []
    for group in result_groups(run, ["question_id", "answer", *RESULT_COLUMNS]) if ids else ():
        is_wanted = [each in ids for each in group["question_id"].to_pylist()]
        for result in group.filter(is_wanted).to_pylist():
            results.append(result | {"tally": [{"answer": result["answer"]}]})
    written: dict[int, dict[str, str]] = {}
    if results:
        with suppress(DamagedFileError):  # a run whose samples are damaged still compares
            read = partial(read_columns, run.folder, read_index(run.folder))
            written = AnswerFinder(run).written_tallies(results, read)
    return {
        r["question_id"]: written[r["row"]][r["answer"]] for r in results if r["row"] in written
    }
