"""Each destination gets a run's results once, and again only when they have changed.

Nothing that goes wrong here fails a run.
"""

import dataclasses
import hashlib
import json
import logging
import os
import shlex
import tempfile
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from ..errors import InputError, ManyvoteError
from ..runs.preparing.prepare import is_in_working_dir
from ..spec.loading import is_typed
from ..spec.sections.trackers import Tracker, require_trackers
from ..store.run_folder import RunFolder
from ..terminal import one_line
from . import content, process, variables
from .payload import FILES, PAYLOAD_FILE, Payload

log = logging.getLogger(__name__)

FILE = "tracking.json"
_TITLES = {"mlflow": "MLflow", "wandb": "W&B"}
_DELETED = "previously created and deleted"  # W&B never takes such an id again
_FIXES = {
    "mlflow": "Check that MLFLOW_TRACKING_URI names a server that is up, and its login "
    "(MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD)",
    "wandb": "Check the network, and WANDB_API_KEY or `wandb login`; or set WANDB_MODE=offline",
}


_sending = threading.Semaphore(4)  # each sending is a process, and a sweep has many runs


class Record(BaseModel):
    """`tracking.json`. It is also written before a sending, so an interrupted one keeps its id."""

    key: str = Field(default_factory=lambda: uuid.uuid4().hex)
    location: str = ""
    created: str = ""
    """With `location`, this says which run the record is of."""
    sent: dict[str, str | None] = Field(default_factory=dict)
    """By destination, the digest of the results that arrived. None while that is unknown."""
    scores: list[str] = Field(default_factory=list)
    """The name of every score that was ever sent."""

    @property
    def id(self) -> str:
        """A hash, so that no edit of the file can name a run that manyvote did not make."""
        return hashlib.sha256(self.key.encode()).hexdigest()[:20]


def log_run(run: RunFolder, trackers: Sequence[Tracker]) -> None:
    """Send a finished run. Call it under the folder's claim."""
    for tracker in trackers:
        try:
            _log_to(tracker, run)
        except Exception as error:
            problem = str(error) if isinstance(error, ManyvoteError) else f"{error!r}."
            log.warning(
                f"Warning: {run.folder} was not sent to {_TITLES[tracker]}: {problem} Running the "
                f"job again sends it, and so does `manyvote vote {shlex.quote(str(run.folder))} "
                f"log_to={tracker}`."
            )


def trackers_of_vote(run: RunFolder, overrides: Sequence[str]) -> list[Tracker]:
    """Return the trackers that are typed, or else those that have the run already.

    A stored `log_to` may be somebody else's.
    """
    named = run.job.log_to
    if is_typed("log_to", overrides):
        require_trackers(named)
        return named
    record = _read_record(run)
    sent = record.sent if record.location == _location(run) else {}
    trackers = [tracker for tracker in named if variables.destination(tracker) in sent]
    if others := ",".join(tracker for tracker in named if tracker not in trackers):
        log.info(
            f"{run.folder} names log_to, but you have not sent it from there to the tracker that "
            f"is set now. To send this vote, add 'log_to=[{others}]'."
        )
    return trackers


def _log_to(tracker: Tracker, run: RunFolder) -> None:
    destination, digest = variables.destination(tracker), content.digest(run)
    record, own = _read_record(run), Record(location=_location(run), created=run.manifest.created)
    if record.created == own.created and record.sent.get(destination) == digest:
        return
    # A copy must not overwrite its original's scores. A local folder that is gone was moved.
    has_original = "://" in record.location or os.path.exists(f"{record.location}/{FILE}")
    if record.created != own.created or (record.location != own.location and has_original):
        record = own
    record.location = own.location
    payload = content.payload(run, record.id, record.scores)
    record.sent[destination], record.scores = None, sorted({*record.scores, *payload.scores})
    run.folder.write_json(FILE, record.model_dump())
    if where := _send(tracker, run, payload):
        record.sent[destination] = digest
        run.folder.write_json(FILE, record.model_dump())
        log.info("Sent to %s: %s", _TITLES[tracker], variables.without_logins(where))


def _read_record(run: RunFolder) -> Record:
    try:
        return Record.model_validate(run.folder.read_json(FILE))
    except (FileNotFoundError, ValueError):
        return Record()


def _location(run: RunFolder) -> str:
    return os.path.realpath(run.folder.root) if run.folder.is_local else str(run.folder).rstrip("/")


def _send(tracker: Tracker, run: RunFolder, payload: Payload) -> str | None:
    require_trackers([tracker])
    if (unset := variables.needed_to_outlast(tracker)) and is_in_working_dir(os.getcwd()):
        raise InputError(f"it would vanish with Ray's temporary working folder. Set {unset}.")
    with _sending, tempfile.TemporaryDirectory(prefix="manyvote-tracking-") as spool:
        content.write_files(run, payload.job, Path(spool, FILES))
        Path(spool, PAYLOAD_FILE).write_text(json.dumps(dataclasses.asdict(payload)))
        try:
            return process.send(tracker, Path(spool), variables.for_sending())
        except process.NotSentError as error:
            cause = one_line(variables.without_logins(str(error))).rstrip(".")
    if _DELETED in cause:
        raise ManyvoteError(f"its run there was deleted. For a new one, delete its {FILE}.")
    cause = cause if len(cause) < 300 else f"{cause[:140]} ... {cause[-140:]}"
    raise ManyvoteError(f"{cause}. {_FIXES[tracker]}.")
