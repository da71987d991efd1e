"""Each destination gets a run's results once, and again only when they have changed.

Nothing that goes wrong here fails a run.
"""

import dataclasses
import json
import logging
import os
import shlex
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, ManyvoteError
from ..runs.prepare import is_in_working_dir
from ..spec import Job
from ..spec.settings.parsing import parse_override
from ..spec.trackers import Tracker, require_trackers
from ..store.folder import Folder
from ..store.run_folder import Run
from ..terminal import Say, one_line
from . import content, process, variables
from .payload import FILES, PAYLOAD_FILE, Payload
from .record import FILE, Record, location_of, read_record, this_user, write_record

log = logging.getLogger(__name__)

PAUSE_SECONDS = 600
_TITLES = {"mlflow": "MLflow", "wandb": "W&B"}
_DELETED = "previously created and deleted"  # W&B never takes such an id again
_FIXES = {
    "mlflow": "Check that MLFLOW_TRACKING_URI names a server that is up, and its login "
    "(MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD)",
    "wandb": "Check the network, and WANDB_API_KEY or `wandb login`; or set WANDB_MODE=offline",
}


@dataclasses.dataclass
class _Outage:
    """After a failure, other runs pass the tracker by. One that is run again always tries."""

    given: dict[str, str]
    until: float
    missed: set[str]

    def skips(self, tracker: Tracker, location: str) -> bool:
        is_new = location not in self.missed
        self.missed.add(location)
        return is_new and self.given == variables.given(tracker) and time.monotonic() < self.until


_outages: dict[Tracker, _Outage] = {}


def log_run(
    folder: Folder, trackers: Sequence[Tracker], say: Say = log.info, warn: Say = log.warning
) -> None:
    """Send a finished run. Call it under the folder's claim."""
    for tracker in trackers:
        try:
            if note := _log_to(tracker, Run(folder)):
                say(note)
        except Exception as error:
            problem = str(error) if isinstance(error, ManyvoteError) else f"{error!r}."
            warn(
                f"Warning: {folder} was not sent to {_TITLES[tracker]}: {problem} Running the job "
                f"again sends it, and so does `manyvote vote {shlex.quote(str(folder))} "
                f"log_to={tracker}`."
            )


def trackers_of_vote(source: Folder, job: Job, overrides: Sequence[str], say: Say) -> list[Tracker]:
    """A stored `log_to` may be somebody else's, so it counts only where this user has sent."""
    if any(parse_override(override, Job)[0] == ["log_to"] for override in overrides):
        require_trackers(job.log_to)
        return job.log_to
    record = read_record(source) if job.log_to else None
    is_own = record and (record.user, record.location) == (this_user(), location_of(source))
    sent = record.sent if record and is_own else {}
    trackers = [tracker for tracker in job.log_to if variables.destination(tracker) in sent]
    if others := ",".join(tracker for tracker in job.log_to if tracker not in trackers):
        say(
            f"{source} names log_to, but you have not sent it from there to the tracker that is "
            f"set now. To send this vote, add 'log_to=[{others}]'."
        )
    return trackers


def _log_to(tracker: Tracker, run: Run) -> str | None:
    """Returns what to tell the user, if anything."""
    folder, created = run.folder, run.manifest.created
    destination, digest = variables.destination(tracker), content.digest(run)
    record = Record(location=location_of(folder), user=this_user(), created=created)
    if (stored := read_record(folder)) and stored.created == created:
        if stored.sent.get(destination) == digest:
            return None
        if not stored.is_of_a_copy(folder):
            record = stored.model_copy(update={"location": record.location, "user": record.user})
    payload = content.payload(run, record.id, record.scores)
    record.sent[destination], record.scores = None, sorted({*record.scores, *payload.scores})
    write_record(folder, record)

    if (outage := _outages.get(tracker)) and outage.skips(tracker, record.location):
        return f"{folder} was not sent to {_TITLES[tracker]} either. Running it again sends it."
    _outages.pop(tracker, None)
    if not (where := _send(tracker, run, payload)):
        return None
    record.sent[destination] = digest
    write_record(folder, record)
    return f"Sent to {_TITLES[tracker]}: {variables.masked(where)}"


def _send(tracker: Tracker, run: Run, payload: Payload) -> str | None:
    require_trackers([tracker])
    if (unset := variables.needed_to_outlast(tracker)) and is_in_working_dir(os.getcwd()):
        raise InputError(f"it would vanish with Ray's temporary working folder. Set {unset}.")
    with tempfile.TemporaryDirectory(prefix="manyvote-tracking-") as spool:
        content.write_files(run, payload.job, Path(spool, FILES))
        Path(spool, PAYLOAD_FILE).write_text(json.dumps(dataclasses.asdict(payload)))
        try:
            return process.send(tracker, Path(spool), variables.for_sending())
        except process.NotSentError as error:
            cause = one_line(variables.masked(str(error))).rstrip(".")
    if _DELETED in cause:  # this run's trouble alone
        raise ManyvoteError(f"its run there was deleted. For a new one, delete its {FILE}.")
    until = time.monotonic() + PAUSE_SECONDS
    _outages[tracker] = _Outage(variables.given(tracker), until, {location_of(run.folder)})
    cause = cause if len(cause) < 300 else f"{cause[:140]} ... {cause[-140:]}"
    raise ManyvoteError(f"{cause}. {_FIXES[tracker]}.")
