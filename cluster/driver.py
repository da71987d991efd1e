"""The driver: a job goes in and a finished run folder comes out, whatever state it was in."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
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
from .active_run import ActiveRun
from .aggregation import FAN_OUT_SAMPLES, aggregate
from .checkpoints import delete_unused
from .display import Display, screen
from .interrupts import sigterm_raises
from .progress import Progress, heartbeat
from .ray.session import ray_is_up, ray_session
from .ray.tasks import map_parts
from .shared_samples import copy_samples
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
    with sigterm_raises(), screen() as stderr, stderr.display() as display, ExitStack() as stack:
        attempt = Attempt(job, folder, has_gpus(job, address), display, stack, source)
        while attempt.plan.samples:
            stack.enter_context(ray_session(address))
            from .dispatch import Dispatcher
            from .ray.pool import Pool

            Dispatcher(pool or Pool(), sampling := attempt.begin_sampling()).run()
            attempt.end_sampling(sampling)
        if attempt.plan.index.samples >= FAN_OUT_SAMPLES:
            stack.enter_context(ray_session(address))
        return attempt.aggregate()


class Attempt:
    """One try at finishing a run. Its claim and its heartbeat last as long as `stack`."""

    def __init__(
        self,
        job: Job,
        folder: Folder,
        gpus: bool | None,
        display: Display,
        stack: ExitStack,
        source: Folder | None = None,
    ) -> None:
        self._folder, self._name = folder, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        earlier = stored_manifest(folder) or (stored_manifest(source) if source else None)
        stored = earlier.job if earlier else None
        resolved = resolve_job(*select_engine(job, gpus, stored), stored)
        self._confirm_claim = stack.enter_context(_claimed(folder))
        source = source or source_to_resume(folder)
        self.manifest = manifest = prepare_run(folder, resolved, source)
        for note in resolved.notes:
            log.info("%s", note)
        self._progress = Progress(manifest, display)
        stack.enter_context(heartbeat(folder, self._progress, self._name))
        self.plan = Plan(folder, manifest, resolved.model.context, map_parts, source=source)

    def take_samples(self, others: Iterable[Folder]) -> None:
        """From runs that draw the same samples, those that this one would otherwise draw."""
        for other in others:
            if self.plan.samples and copy_samples(self.plan, other, self._confirm_claim):
                self.plan = self.plan.after({})

    def begin_sampling(self) -> ActiveRun:
        plan = self.plan
        stored = f"; {plan.index.samples:,} are stored already" if plan.index.samples else ""
        at_most = "up to " * plan.has_rule
        log.info(
            "Drawing %s%s samples for %s questions into %s%s.",
            at_most, f"{plan.samples:,}", f"{len(plan.rows):,}", plan.folder, stored,
        )  # fmt: skip
        self._progress.begin(len(plan.rows), plan.samples, len(plan.failed))
        return ActiveRun(plan, self._progress, self._confirm_claim, self._name)

    def end_sampling(self, sampling: ActiveRun) -> None:
        self.plan = self.plan.after(sampling.finish())

    def aggregate(self) -> Run:
        plan, folder, manifest = self.plan, self._folder, self.manifest
        plan.save_stops()
        delete_unused(plan)
        write_errors(folder, plan.errors())
        if manifest.continued_from and all(map(is_lasting, plan.failed.values())):
            manifest.continued_from = None
            write_manifest(folder, manifest)
        self._progress.status.state = "aggregating"
        self._progress.begin(0, 0, len(plan.failed))
        try:
            aggregate(folder, manifest, self._confirm_claim)
        except DamagedFileError as error:
            if error.name.startswith("samples/"):
                set_aside(folder, error.name, "is damaged")
            raise
        log_run(folder, manifest.job.log_to)
        run = Run(folder)
        _ = run.summary  # read now, before a later run can replace it
        return run


def has_gpus(job: Job, address: str | None) -> bool | None:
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
