"""The aggregation stage: from `samples/` to `results/`, the report and the summary.

It needs no GPU and can always be redone. The summary comes last, so a folder that has one has
results and settings that agree with it.
"""

from typing import Any

from ...jobs.errors import InputError
from ...jobs.report.run import write_report
from ...jobs.results.part import aggregate_part
from ...jobs.results.summary import summarise
from ...jobs.runs.parts import parts_of
from ...jobs.store.index import read_index
from ...jobs.store.manifest import SUMMARY_FILE, part_path, replace_manifest
from ...jobs.store.run_folder import RunFolder
from ..progress.display import phase
from ..ray.tasks import map_parts


def aggregate(run: RunFolder) -> dict[str, Any]:
    """Vote on every question, write the results, and return the summary."""
    folder, manifest, index = run.folder, run.manifest, read_index(run.folder)
    if index.damaged:
        raise InputError(
            f"{folder}/{index.damaged[0]} is truncated or damaged. "
            "Run the job again to draw its samples anew."
        )
    replace_manifest(folder, manifest)
    current = {part_path("results", part) for part in manifest.parts}
    for name in set(folder.files("results")) - current:
        folder.delete(name)
    with phase("voting and grading"):
        summary = summarise(run, map_parts(aggregate_part, parts_of(run, index)), index)
    with phase("writing the report"):
        write_report(run, summary)
    run.confirm_claim()
    folder.write_json(SUMMARY_FILE, summary)
    return summary
