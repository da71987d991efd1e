"""The driver: a job goes in and a finished run folder comes out, whatever state it was in."""

import logging
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ..jobs.errors import InputError
from ..jobs.runs.plan import Plan, is_lasting, set_aside
from ..jobs.runs.prepare import (
    prepare_run,
    refuse_working_dir,
    resolve_job,
    source_to_resume,
    stored_manifest,
)
from ..jobs.runs.run import Run
from ..jobs.spec import Job
from ..jobs.store.claim import LOCK_FILE, claim
from ..jobs.store.errors import write_errors
from ..jobs.store.folder import Folder
from ..jobs.store.manifest import write_manifest
from ..jobs.store.parquet import DamagedFileError
from ..workers.engines import select_engine
from ..workers.messages import RunContext
from .aggregation import FAN_OUT_SAMPLES, aggregate
from .blame import BrokenSetupError
from .checkpoints import delete_unused
from .display import display
from .interrupts import sigterm_raises
from .progress import Progress, heartbeat
from .publisher import Publisher
from .ray.session import ray_is_up, ray_session
from .ray.tasks import map_parts
from .tracking.sending import log_run

if TYPE_CHECKING:  # a run with nothing to draw never imports Ray
    from .ray.pool import Pool

log = logging.getLogger(__name__)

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
    attempt = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"

    with sigterm_raises(), display() as screen, ExitStack() as stack:
        earlier = stored_manifest(folder) or (stored_manifest(source) if source else None)
        stored = earlier.job if earlier else None
        resolved = resolve_job(*select_engine(job, _has_gpus(job, address), stored), stored)
        confirm_claim = stack.enter_context(_claimed(folder))
        source = source or source_to_resume(folder)
        manifest = prepare_run(folder, resolved, source)
        for note in resolved.notes:
            log.info("%s", note)
        progress = Progress(manifest, screen)
        stack.enter_context(heartbeat(folder, progress, screen, attempt))

        def with_ray() -> None:
            stack.enter_context(ray_session(address))

        plan = Plan(folder, manifest, resolved.model.context, map_parts, source=source)
        while plan.samples:
            with_ray()
            plan = plan.after(_sample(pool, plan, progress, confirm_claim, attempt))
        plan.save_stops()
        delete_unused(plan)
        write_errors(folder, plan.errors())
        if manifest.continued_from and all(map(is_lasting, plan.failed.values())):
            manifest.continued_from = None
            write_manifest(folder, manifest)

        progress.status.state = "aggregating"
        progress.begin(0, 0, len(plan.failed))
        if plan.index.samples >= FAN_OUT_SAMPLES:
            with_ray()
        try:
            aggregate(folder, manifest, confirm_claim)
        except DamagedFileError as error:
            if error.name.startswith("samples/"):
                set_aside(folder, error.name, "is damaged")
            raise
        log_run(folder, job.log_to)
    run = Run(folder)
    _ = run.summary  # read now, before a later run can replace it
    return run


def _has_gpus(job: Job, address: str | None) -> bool | None:
    """Whether the workers will have GPUs; None where this machine tells."""
    if job.workers.gpus is not None:
        return job.workers.gpus > 0
    if ray_is_up():
        import ray

        return bool(ray.cluster_resources().get("GPU") or job.workers.max_count)
    # A cluster's head often has none itself, and one does not install vLLM on a CPU cluster.
    return True if address or os.environ.get("RAY_ADDRESS") else None


@contextmanager
def _claimed(folder: Folder) -> Iterator[Callable[[], None]]:
    """The claim. A folder made only to hold it goes again if the job is refused."""
    with claim(folder) as confirm:
        try:
            yield confirm
        except InputError:
            if folder.is_local and folder.names() == [LOCK_FILE]:
                with suppress(OSError):
                    folder.delete(LOCK_FILE)
                    os.rmdir(folder.root)
            raise


def _sample(
    pool: "Pool | None", plan: Plan, progress: Progress, confirm: Callable[[], None], attempt: str
) -> dict[int, str]:
    """Draw what the plan lacks, and return the questions that failed."""
    from .dispatch import Dispatcher
    from .ray.pool import Pool

    folder, manifest = plan.folder, plan.manifest
    stored = f"; {plan.index.samples:,} are stored already" if plan.index.samples else ""
    at_most = "up to " if manifest.job.stopping.rule != "none" else ""
    log.info(
        "Drawing %s%s samples for %s questions into %s%s.",
        at_most, f"{plan.samples:,}", f"{len(plan.rows):,}", folder, stored,
    )  # fmt: skip
    progress.begin(len(plan.rows), plan.samples, len(plan.failed))
    probe = f"staging/probe-{uuid.uuid4().hex}"
    folder.write_bytes(probe, b"")
    run = RunContext(folder.location, manifest, probe, attempt)
    dispatcher = Dispatcher(pool or Pool(), run, plan, progress, Publisher(folder, confirm))
    dispatcher.run()
    progress.end()
    confirm()
    write_manifest(folder, manifest)
    plan.save_stops()
    for name in folder.files("staging"):
        if not name.endswith(".tmp"):  # one may be the heartbeat's, about to be renamed
            folder.delete(name)
    failed = dispatcher.queue.failed
    if len(failed) == len(plan.rows) > 1 and not folder.files("samples"):
        raise BrokenSetupError(next(iter(failed.values())))
    return failed
