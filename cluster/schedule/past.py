"""What a schedule has done, read from its root: the tick folders are the only state."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from ...jobs.errors import InputError
from ...jobs.naming import natural
from ...jobs.prompts.questions import question_tables
from ...jobs.results.comparison.regression import gate_verdict
from ...jobs.results.comparison.verdicts import has_gaps, retryable_failures
from ...jobs.results.marks import needs_retry
from ...jobs.runs.resolve import ResolvedJob
from ...jobs.runs.resume_check import stored_hashes
from ...jobs.spec.job import unused_additions
from ...jobs.store.folder import Folder
from ...jobs.store.manifest import SUMMARY_FILE
from ...jobs.store.run_folder import Run
from ..sweep.cells import resolve_cell
from ..sweep.grid import Cell
from .ticks import is_tick_name

TICK_FILE = "tick.json"
"""Written last: a tick folder without it was interrupted."""


@dataclass(frozen=True)
class PastRun:
    folder: Folder
    cell: str
    series: str
    fingerprint: str | None

    @property
    def is_kept(self) -> bool:
        return self.folder.exists(SUMMARY_FILE)

    @property
    def is_good(self) -> bool:
        """Whether it may be a baseline."""
        passed = self.is_kept and gate_verdict(self.folder) in (None, "passed")
        return passed and not has_gaps(Run(self.folder))


def tick_names(root: Folder) -> list[str]:
    return sorted(filter(is_tick_name, root.names()))


def past_runs(root: Folder) -> Iterator[PastRun]:
    """The finished runs of closed ticks, oldest first."""
    for tick in tick_names(root):
        try:
            for row in root.read_json(f"{tick}/{TICK_FILE}")["cells"]:
                if row["state"] == "complete":
                    folder = root.child(f"{tick}/{row['cell']}".rstrip("/"))
                    yield PastRun(folder, row["cell"], row["series"], row["fingerprint"])
        except FileNotFoundError:
            continue
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{root}/{tick}/{TICK_FILE} is damaged. Restore or delete it."
            ) from None


def last_run(past: list[PastRun], cell: Cell) -> PastRun | None:
    """The run that an unchanged cell may reuse. None if trying again could make it whole."""
    last = next((run for run in reversed(past) if run.cell == cell.name and run.is_kept), None)
    return None if last and _can_improve(Run(last.folder)) else last


def _can_improve(run: Run) -> bool:
    """Whether anything is missing but questions that must fail again."""
    return needs_retry(run.summary | {"failed": retryable_failures(run)})


def is_unchanged(last: PastRun, cell: Cell, identity: str) -> bool:
    """`identity` is the cell's fingerprint. An older run has another kind of hash."""
    if last.fingerprint == identity:
        return True
    if not (kept := stored_hashes(cell.job, Run(last.folder).job)):
        return False
    as_stored = replace(cell, job=cell.job.model_copy(update=kept))
    return last.fingerprint == fingerprint(resolve_cell(as_stored))


def baseline_and_anchor(past: list[PastRun], cell: Cell) -> tuple[Run | None, Run | None]:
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
            return Run(last.folder), None if anchor == last else Run(anchor.folder)
    return None, None


def fingerprint(resolved: ResolvedJob) -> str:
    """A hash of the job and its questions. Data counts by content, wherever its files lie."""
    job = resolved.job
    left_out = {"name": True, "workers": True, "log_to": True} | (
        {} if job.scores else {"scores": True}
    )
    settings = job.model_dump(mode="json", exclude={**left_out, **unused_additions(job)})
    del settings["prompt"]["examples"]
    for key in ("source", "wrong_choices", "shuffle_choices", "shuffle_seed"):
        del settings["data"][key]  # the questions show what these do
    for score in settings.get("scores", {}).values():
        if score["reward_model"] and score["reward_model"]["system"] is None:
            del score["reward_model"]["system"]
    settings |= {"pins": resolved.pins} if resolved.pins else {}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    # The revision stands for the tokenizer, whose template may hold today's date.
    for table in question_tables(resolved.questions, job, None, 1024):
        # An upgrade must not make an unchanged job look new, and draw it all again.
        unused = ["other_golds"] * (table["other_golds"].null_count == len(table))
        unused += ["row_json"] * (not job.is_scored)
        digest.update(json.dumps(table.drop_columns(unused).to_pylist(), default=str).encode())
    return digest.hexdigest()
