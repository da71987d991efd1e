"""The questions on which two runs differ, with their answers as the reports show them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...jobs.report.written import RESULT_COLUMNS, AnswerFinder
from ...jobs.results.comparison.runs import compare_runs
from ...jobs.store.run_folder import RunFolder, result_groups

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


def _written_votes(run: RunFolder, ids: set[str]) -> dict[str, str | None]:
    """Return each voted answer as models wrote it, by question id."""
    if not ids:
        return {}
    results = []
    for group in result_groups(run, ["question_id", *RESULT_COLUMNS]):
        is_wanted = [each in ids for each in group["question_id"].to_pylist()]
        results += group.filter(is_wanted).to_pylist()
    written = AnswerFinder(run).written_votes(results)
    return {result["question_id"]: written[result["row"]] for result in results}
