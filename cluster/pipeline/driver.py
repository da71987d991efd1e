"""The pipeline: prepare, fill, score, aggregate, publish.

Every run takes these steps: a lone job, a sweep's cell, a tick, a judge, a new vote and an
ensemble. Only the source of its samples differs. The steps finish the run folder, whatever state
they find it in.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial

from ...jobs.errors import InputError
from ...jobs.interrupts import check_cancelled, deferred_interrupts
from ...jobs.results.marks import can_improve
from ...jobs.runs.plan import set_aside
from ...jobs.runs.preparing.prepare import refuse_working_dir
from ...jobs.runs.preparing.stamps import mark_results_current
from ...jobs.spec import Job
from ...jobs.store.contents.status import Status
from ...jobs.store.drafts import drafting, publish
from ...jobs.store.index import read_index
from ...jobs.store.run_folder import RunFolder
from ...jobs.store.storage.claim import LOCK_FILE, claim
from ...jobs.store.storage.folder import Folder
from ...jobs.store.storage.parquet import DamagedFileError
from ...jobs.tracking.sending import log_run
from ..progress.display import screen
from ..progress.status import Progress, heartbeat
from ..ray.connection import has_gpus
from .aggregation import aggregate
from .compute import Compute, command
from .fill.draw import DrawSamples
from .fill.source import Source
from .scoring.stage import Scoring
from .sharing import Sharing

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]

FAN_OUT_SAMPLES = 200_000
"""Below this, starting Ray to read the samples costs more than it saves."""


def run_job(
    job: Job,
    out: Location | None = None,
    address: str | None = None,
    continue_from: Location | None = None,
) -> RunFolder:
    """Draw a job's samples and vote on them. Calling it again resumes."""
    folder = Folder(out or f"runs/{job.name}")
    refuse_working_dir(folder)
    with command(address) as compute:
        source = DrawSamples(job, folder, has_gpus(job, compute.address))
        if continue_from:
            source.continued = Folder(continue_from)
            if source.continued.is_same(folder):
                raise InputError(f"--from {continue_from} makes a new run. Give it another --out.")
        return run_pipeline(source, compute)


def run_pipeline(source: Source, compute: Compute, sharing: Sharing | None = None) -> RunFolder:
    sharing = sharing or Sharing()
    with screen() as stderr, stderr.display(sharing.name) as display, ExitStack() as stack:
        # 1. Prepare
        display.enter("reading the questions", checks_input=True)
        compute.overview.begin(source.folder)
        source.check()
        confirm_claim = stack.enter_context(_claimed(source.folder))
        if source.is_finished():
            log.info("%s is finished, and nothing has changed.", source.folder)
            compute.overview.follow(source.folder.location, Status(state="finished"))
            return _sent_to_trackers(source)
        draft = stack.enter_context(drafting(source.folder, source.draft_kind))
        stack.enter_context(source.warming_up(compute, sharing))
        run = RunFolder(draft, source.prepare(draft), confirm_claim)
        progress = Progress(run, display, source.advises)
        if source.advises:  # a judge's run is a part of another
            compute.overview.follow(source.folder.location, progress.status)
        stack.enter_context(heartbeat(run.folder, progress, compute.overview))
        stack.enter_context(_setting_damage_aside(run))

        # 2. Fill. Judges on the run's own model go next, while its engine is loaded.
        scoring = Scoring(run, compute, partial(_run_judge, compute, sharing))
        with compute.dispatcher.holding() if scoring.own_judges else nullcontext():
            source.fill(run, progress, compute, sharing)
            progress.begin_aggregating()
            scoring.run(scoring.own_judges, source.left_out, sharing.siblings)
        sharing.on_drawn()

        with compute.finishing:
            check_cancelled()
            if _is_worth_ray(run, compute):
                compute.need_ray()

            # 3. Score
            if sharing.postpones_other_models and scoring.other_models:
                sharing.is_postponed = True
                return run
            scoring.run(scoring.other_models, source.left_out, sharing.siblings)
            scoring.run(scoring.without_model, source.left_out, sharing.siblings)

            # 4. Aggregate
            summary = aggregate(run)

        # 5. Publish
        with deferred_interrupts():
            publish(draft)
        if not can_improve(run.folder, summary):
            mark_results_current(run)
        return _sent_to_trackers(source)


def _run_judge(compute: Compute, sharing: Sharing, job: Job, folder: Folder) -> RunFolder:
    """Draw a judge's replies, as a run of their own."""
    source = DrawSamples(job, folder, has_gpus(job, compute.address))
    source.advises = False  # the advice would name keys that the user never set
    return run_pipeline(source, compute, Sharing(job.name, sharing.engine))


def _is_worth_ray(run: RunFolder, compute: Compute) -> bool:
    if len(run.manifest.parts) == 1:
        return False
    return bool(compute.address) or read_index(run.folder).samples >= FAN_OUT_SAMPLES


def _sent_to_trackers(source: Source) -> RunFolder:
    run = RunFolder(source.folder)
    _ = run.summary  # read under the claim, before a later run can replace it
    log_run(run, source.trackers(run))
    return run


@contextmanager
def _claimed(folder: Folder) -> Iterator[Callable[[], None]]:
    """Hold the folder's claim. If the job is refused, remove a folder that was made only for it."""
    with claim(folder) as confirm:
        try:
            yield confirm
        except InputError:
            if folder.is_local and folder.names() == [LOCK_FILE]:
                with suppress(OSError):
                    folder.delete(LOCK_FILE)
                    os.rmdir(folder.root)
            raise


@contextmanager
def _setting_damage_aside(run: RunFolder) -> Iterator[None]:
    """Take a damaged file out of `samples/`, so that the next attempt draws its samples again."""
    try:
        yield
    except DamagedFileError as error:
        if error.name.startswith("samples/") and run.manifest.source != "ensemble":
            set_aside(run.folder, error.name, "is damaged")
        raise
