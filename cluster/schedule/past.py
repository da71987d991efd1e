"""What a schedule has done, read from its root: the tick folders are the only state."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from ...jobs.errors import InputError
from ...jobs.naming import natural
from ...jobs.prompts.questions import question_tables
from ...jobs.results.comparison.regression import gate_verdict
from ...jobs.results.marks import can_improve, has_gaps
from ...jobs.runs.cells import cells_in
from ...jobs.runs.preparing.resolve import ResolvedJob, stored_revisions
from ...jobs.spec.changes import changes
from ...jobs.spec.keys.effects import Effect
from ...jobs.store.find import TICK_FILE, is_tick_name
from ...jobs.store.manifest import SUMMARY_FILE
from ...jobs.store.run_folder import RunFolder, read_part
from ...jobs.store.storage.folder import Folder
from ...jobs.store.storage.parquet import DamagedFileError
from ..sweep.cells import resolve_cell
from ..sweep.grid import Cell, Grid
from ..sweep.renaming import with_existing_names

_SHOWN_BY_QUESTIONS = ("data.source", "data.join", "prompt.examples")
_COMPARED = ("question_id", "prompt_hash", "choices", "gold", "other_golds")


@dataclass(frozen=True)
class PastRun:
    folder: Folder
    cell: str
    series: str

    @property
    def is_kept(self) -> bool:
        return self.folder.exists(SUMMARY_FILE)

    @property
    def is_good(self) -> bool:
        """Whether the run may be a baseline."""
        passed = self.is_kept and gate_verdict(self.folder) in (None, "passed")
        return passed and not has_gaps(RunFolder(self.folder))


def tick_names(root: Folder) -> list[str]:
    return sorted(filter(is_tick_name, root.names()))


def past_runs(root: Folder) -> Iterator[PastRun]:
    """Yield the finished runs of closed ticks, oldest first."""
    for tick in tick_names(root):
        try:
            for row in root.read_json(f"{tick}/{TICK_FILE}")["cells"]:
                if row["state"] == "complete":
                    folder = root.child(f"{tick}/{row['cell']}".rstrip("/"))
                    yield PastRun(folder, row["cell"], row["series"])
        except FileNotFoundError:
            continue
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{root}/{tick}/{TICK_FILE} is damaged. Restore or delete it."
            ) from None


def last_run(past: list[PastRun], cell: Cell) -> PastRun | None:
    """Return the run that an unchanged cell may reuse, unless trying again could improve it."""
    last = next((run for run in reversed(past) if run.cell == cell.name and run.is_kept), None)
    return None if last and can_improve(last.folder, RunFolder(last.folder).summary) else last


def is_unchanged(last: PastRun, cell: Cell, resolved: ResolvedJob) -> bool:
    """Whether the cell has the last run's settings, model, functions and questions.

    Data counts by its content, wherever its files lie.
    """
    run = RunFolder(last.folder)
    kept = stored_revisions(cell.job, run.job, of_folders_only=True)
    if any(getattr(resolved.job, key) != revision for key, revision in kept.items()):
        # The stored hash may be of an older kind, which is kept for as long as it fits the files.
        resolved = resolve_cell(replace(cell, job=cell.job.model_copy(update=kept)))
    job = resolved.job
    differing = (change for change in changes(run.job, job) if change.effect is not Effect.NOTHING)
    if any(not change.key.startswith(_SHOWN_BY_QUESTIONS) for change in differing):
        return False
    if (resolved.pins, resolved.questions.count) != (run.manifest.pins, run.manifest.questions):
        return False
    columns = [*_COMPARED, *run.manifest.kept, *(["row_json"] if job.is_scored else [])]
    model, part_rows = resolved.model, run.manifest.part_rows
    tables = question_tables(resolved.questions, job, model.tokenizer, part_rows, model.processor)
    try:
        return all(
            repr(read_part(run, part, columns).to_pylist())
            == repr(table.select(columns).to_pylist())
            for part, table in enumerate(tables)
        )
    except DamagedFileError:
        return False


def baseline_and_anchor(
    past: list[PastRun], cell: Cell
) -> tuple[RunFolder | None, RunFolder | None]:
    """Return the cell's last good run (for a new checkpoint, the one before it), and its anchor.

    The anchor is the latest good run with no verdict of its own: the first, the first on new data,
    or one whose verdict the user deleted to accept it. If that run is gone, it is the oldest left.
    """
    own = natural(cell.name)
    series = [run for run in past if run.cell == cell.name or run.series == cell.job.name]
    earlier = [run for run in series if natural(run.cell) <= own]
    earlier.sort(key=lambda run: natural(run.cell))
    for runs in (earlier, series):
        if last := next((run for run in reversed(runs) if run.is_good), None):
            accepted = (run for run in reversed(runs) if not gate_verdict(run.folder))
            anchor = next(run for run in chain(accepted, runs) if run.is_good)
            return RunFolder(last.folder), None if anchor == last else RunFolder(anchor.folder)
    return None, None


def cells_of(grid: Grid, root: Folder) -> list[Cell]:
    """Return the grid's cells, under the names that they had in the latest tick."""
    return with_existing_names(grid.cells(), cells_in(root).cells)
