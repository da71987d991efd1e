"""The aggregation stage: from `samples/` to `results/`, the report and the summary.

It needs no GPU and can always be redone. The summary comes last, so a folder that has one has
results and settings that agree with it. A finished folder keeps them until the new ones are whole.
"""

from collections.abc import Callable
from typing import Any

from ...jobs.errors import InputError
from ...jobs.interrupts import deferred_interrupts
from ...jobs.report.run import write_report
from ...jobs.results.part import aggregate_part
from ...jobs.results.summary import summarise
from ...jobs.store.drafts import drafting, publish
from ...jobs.store.folder import VOTE_DRAFT, Folder
from ...jobs.store.index import SampleIndex, read_index
from ...jobs.store.manifest import SUMMARY_FILE, Manifest, part_path, replace_manifest
from ..progress.display import phase
from ..ray.tasks import map_parts

FAN_OUT_SAMPLES = 200_000
"""Below this, starting Ray costs more than it saves."""


def aggregate(
    folder: Folder, manifest: Manifest, confirm_claim: Callable[[], None] = lambda: None
) -> dict[str, Any]:
    index = read_index(folder)
    if index.damaged:
        raise InputError(
            f"{folder}/{index.damaged[0]} is truncated or damaged. "
            "Run the job again to draw its samples anew."
        )
    with drafting(folder, VOTE_DRAFT) as draft:
        summary = _write_results(draft, manifest, index)
        confirm_claim()
        draft.write_json(SUMMARY_FILE, summary)
        with deferred_interrupts():
            publish(draft)
    return summary


def _write_results(folder: Folder, manifest: Manifest, index: SampleIndex) -> dict[str, Any]:
    replace_manifest(folder, manifest)
    current = {part_path("results", part) for part in manifest.parts}
    for name in set(folder.files("results")) - current:
        folder.delete(name)
    with phase("voting and grading"):
        stats = map_parts(aggregate_part, folder, manifest, index, manifest.parts)
        summary = summarise(folder, manifest, stats, index)
    with phase("writing the report"):
        write_report(folder, manifest, summary)
    return summary
