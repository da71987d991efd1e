"""Results from a release that stored a missing verdict as wrong, with null in those places."""

import pyarrow as pa

from ...jobs.runs.plan import is_lasting
from ...jobs.scoring.scorer import GRADER, TESTS
from .samples import Json

_GRADES = ["correct", "samples_correct"]


def without_missing_verdicts(results: pa.Table) -> pa.Table:
    needed = {*_GRADES, "error", "sample_index", "samples_scores"} & {*results.column_names}
    rows = [_grades(row) for row in results.select(list(needed)).to_pylist()]
    for name in _GRADES:
        column = pa.array([row[name] for row in rows], results.field(name).type)
        results = results.set_column(results.column_names.index(name), name, column)
    return results


def _grades(result: Json) -> Json:
    if result["error"] and not is_lasting(result["error"]):
        return dict.fromkeys(_GRADES)
    if not (result["samples_correct"] and result.get("samples_scores")):
        return result
    grades = [
        None if any(s["name"] in (GRADER, TESTS) and s["value"] is None for s in own) else grade
        for grade, own in zip(result["samples_correct"], result["samples_scores"], strict=True)
    ]
    is_ungraded = result["sample_index"] is not None and grades[result["sample_index"]] is None
    return {"correct": None if is_ungraded else result["correct"], "samples_correct": grades}
