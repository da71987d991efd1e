"""`status.json`: the driver's latest progress. It is for display, and resuming does not need it."""

import time
from typing import Any, Literal

from pydantic import BaseModel, Field

from ..drafts import EARLIER_RESULTS, latest_state
from ..index import read_index
from ..manifest import SUMMARY_FILE, read_manifest
from ..storage.claim import TIMEOUT_SECONDS, is_running, this_process
from ..storage.folder import Folder

FILE = "status.json"

State = Literal["sampling", "aggregating", "finished", "interrupted", "failed"]


class Status(BaseModel):
    state: State = "sampling"
    phase: str | None = None
    """What the driver is doing, in the words that it prints."""
    message: str | None = None
    """Why it failed."""
    waits_for: str | None = None
    """While the job has no worker: what it needs of the cluster, and who holds that."""
    updated: float = 0
    driver: dict[str, Any] = Field(default_factory=this_process)
    questions: int = 0
    questions_done: int = 0
    samples_to_draw: int = 0
    """The most that this driver will draw."""
    samples_done: int = 0
    accuracy_so_far: float | None = None
    """The vote accuracy of a plain majority, over this driver's `questions_graded`."""
    questions_graded: int = 0
    truncated_so_far: float = 0
    """The share of this driver's samples that are truncated."""
    errors: int = 0
    tokens: int = 0
    """Made since this driver started."""
    tokens_per_second: float | None = None
    seconds_left: float | None = None
    sampling_seconds: float = 0
    step_counts: tuple[int, int] = (0, 0)
    workers: int = 0
    workers_starting: int = 0
    workers_waiting: int = 0
    workers_lost: int = 0
    retries: int = 0

    @property
    def share_drawn(self) -> float:
        if self.state in ("aggregating", "finished"):
            return 1
        by_samples = self.samples_done / max(self.samples_to_draw, 1)
        return max(self.questions_done / max(self.questions, 1), by_samples)

    @property
    def driver_alive(self) -> bool:
        if self.state not in ("sampling", "aggregating"):
            return False
        running = is_running(self.driver)
        return time.time() - self.updated < TIMEOUT_SECONDS if running is None else running


def write_status(folder: Folder, status: Status) -> None:
    status.updated = time.time()
    folder.write_json(FILE, status.model_dump(mode="json"))


def read_status(folder: Folder) -> Status | None:
    try:
        return Status.model_validate(folder.read_json(FILE))
    except (FileNotFoundError, ValueError):
        return None


def look_at(folder: Folder) -> dict[str, Any]:
    """Return the driver's last status, corrected if the driver has since died."""
    folder = latest_state(folder)
    manifest = read_manifest(folder)
    status = read_status(folder) or Status(state="interrupted", driver={})
    alive = status.driver_alive
    status.questions = manifest.questions
    if not alive:
        status.workers = status.workers_starting = status.workers_waiting = 0
        status.tokens_per_second = status.seconds_left = status.phase = status.waits_for = None
        if folder.exists(SUMMARY_FILE):
            status.state, status.message, status.questions_done = "finished", None, status.questions
            status.errors = folder.read_json(SUMMARY_FILE)["failed"]
        elif status.state != "failed":
            status.state = "interrupted"
        if folder.draft:
            status.message = " ".join(filter(None, (status.message, EARLIER_RESULTS)))
    return {
        **status.model_dump(exclude={"driver"}),
        "state": "waiting" if status.waits_for else status.state,
        "driver_alive": alive,
        "driver_host": status.driver.get("host"),
        "samples": read_index(folder).samples,
    }
