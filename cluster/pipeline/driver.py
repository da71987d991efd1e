"""The driver: a job goes in and a finished run folder comes out, whatever state it was in."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ...jobs.errors import InputError
from ...jobs.interrupts import sigterm_raises
from ...jobs.runs.prepare import refuse_working_dir
from ...jobs.spec import Job
from ...jobs.store.folder import Folder
from ...jobs.store.run_folder import Run
from ..progress.display import screen
from .aggregation import FAN_OUT_SAMPLES
from .compute import Compute
from .fill.draw import Attempt, has_gpus
from .scoring.stage import Scoring

if TYPE_CHECKING:  # a run with nothing to draw never imports Ray
    from ..ray.pool import Pool

Location = str | os.PathLike[str]


def run_job(
    job: Job,
    out: Location | None = None,
    address: str | None = None,
    continue_from: Location | None = None,
    pool: "Pool | None" = None,
) -> Run:
    """Without a `pool`, the run starts workers of its own, and ends them."""
    folder = Folder(out or f"runs/{job.name}")
    refuse_working_dir(folder)
    source = Folder(continue_from) if continue_from else None
    if source and source.location == folder.location:
        raise InputError(f"--from {source} makes a new run. Give it another --out.")
    with sigterm_raises(), screen() as stderr, stderr.display() as display, ExitStack() as stack:
        attempt = Attempt(job, folder, has_gpus(job, address), display, stack, source)
        compute = Compute(stack, stderr, address, pool)
        scoring = Scoring(attempt.folder, attempt.manifest, attempt.confirm_claim, compute)
        compute.draw(attempt, keep_warm=bool(scoring.own_judges))
        if attempt.plan.index.samples >= FAN_OUT_SAMPLES:
            compute.need_ray()
        attempt.end_drawing()
        with attempt.reading():
            scoring.run()
        return attempt.aggregate()
