"""One try at finishing a run: its claim, its plan, and its aggregation."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from ....jobs.errors import InputError
from ....jobs.formatting import counted
from ....jobs.runs.plan import Plan, is_lasting, set_aside
from ....jobs.runs.prepare import prepare_run, source_to_resume, stored_manifest
from ....jobs.runs.resolve import resolve_job, with_stored_limit
from ....jobs.spec import Job
from ....jobs.store.claim import LOCK_FILE, claim
from ....jobs.store.drafts import drafting, latest_state
from ....jobs.store.errors import write_errors
from ....jobs.store.folder import RUN_DRAFT, Folder
from ....jobs.store.manifest import write_manifest
from ....jobs.store.parquet import DamagedFileError
from ....jobs.store.run_folder import Run
from ....jobs.tracking.sending import log_run
from ....workers.engines import select_engine
from ....workers.scorers import check_scorers
from ...progress.display import Display
from ...progress.status import Progress, heartbeat
from ...ray.connection import ray_is_up
from ...ray.tasks import map_parts
from ...sampling.checkpoint_index import delete_unused
from ...sampling.run_sampler import ActiveRun
from ..aggregation import aggregate
from .shared_samples import copy_samples

log = logging.getLogger(__name__)


class Attempt:
    """Its claim and its heartbeat last as long as `stack`."""

    def __init__(
        self,
        job: Job,
        folder: Folder,
        gpus: bool | None,
        display: Display,
        stack: ExitStack,
        source: Folder | None = None,
        advises: bool = True,
    ) -> None:
        """A judge's run gives no advice, which would name keys that its user never set."""
        self._name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        display.enter("reading the questions", checks_input=True)
        job = with_stored_limit(job, folder)
        earlier = stored_manifest(folder) or (stored_manifest(source) if source else None)
        resolved = resolve_job(*select_engine(job, gpus, earlier.job if earlier else None), earlier)
        check_scorers(resolved.scorers)
        self.confirm_claim = stack.enter_context(_claimed(folder))
        source = source or source_to_resume(latest_state(folder))
        self.folder = folder = stack.enter_context(drafting(folder, RUN_DRAFT))
        """Where the run has results already, a draft, until `aggregate` replaces them."""
        self.manifest = manifest = prepare_run(folder, resolved, source)
        for note in resolved.notes if advises else ():
            log.info("%s", note)
        self._progress = Progress(folder, manifest, display, advises)
        stack.enter_context(heartbeat(folder, self._progress, self._name))
        self.plan = Plan(folder, manifest, resolved.model.context, map_parts, source=source)
        display.enter(None)

    def take_samples(self, others: Iterable[Folder]) -> None:
        """From runs that draw the same samples, those that this one would otherwise draw."""
        for other in others:
            if self.plan.samples and copy_samples(self.plan, other, self.confirm_claim):
                self.plan = self.plan.after({})

    def begin_sampling(self) -> ActiveRun:
        plan = self.plan
        stored = f"; {plan.index.samples:,} are stored already" if plan.index.samples else ""
        at_most = "up to " * plan.has_rule
        log.info(
            "Drawing %s%s for %s into %s%s.",
            at_most, counted(plan.samples, "sample"), counted(len(plan.rows), "question"),
            plan.folder, stored,
        )  # fmt: skip
        self._progress.display.enter("starting workers")
        self._progress.begin(len(plan.rows), plan.samples, len(plan.failed))
        return ActiveRun(plan, self._progress, self.confirm_claim, self._name)

    def end_sampling(self, sampling: ActiveRun) -> None:
        self.plan = self.plan.after(sampling.finish())

    def end_drawing(self) -> None:
        """Once the plan is empty, and before anything reads the samples."""
        plan, folder, manifest = self.plan, self.folder, self.manifest
        plan.save_stops()
        delete_unused(plan)
        write_errors(folder, plan.errors())
        if manifest.continued_from and all(map(is_lasting, plan.failed.values())):
            manifest.continued_from = None
            write_manifest(folder, manifest)
        self._progress.status.state = "aggregating"
        self._progress.display.enter(None)
        self._progress.begin(0, 0, len(plan.failed))

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A file of samples that turns out to be damaged is drawn again by the next attempt."""
        try:
            yield
        except DamagedFileError as error:
            if error.name.startswith("samples/"):
                set_aside(self.folder, error.name, "is damaged")
            raise

    def aggregate(self) -> Run:
        with self.reading():
            aggregate(self.folder, self.manifest, self.confirm_claim)
        log_run(self.folder, self.manifest.job.log_to)
        run = Run(self.folder)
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
