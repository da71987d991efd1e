"""`tracking.json`: a run's id in its trackers, and what each of them was last sent.

It is written before a sending as well as after, so one that is cut short is repeated under the
same id.
"""

import hashlib
import os
import uuid

from pydantic import BaseModel, Field

from ..store.folder import Folder

FILE = "tracking.json"


class Record(BaseModel):
    key: str = Field(default_factory=lambda: uuid.uuid4().hex)
    location: str
    """Where the folder was."""
    user: str
    """Stands for whoever asked last."""
    created: str
    """That of the run. A folder with no samples may be taken by another job."""
    sent: dict[str, str | None] = Field(default_factory=dict)
    """By destination, the digest of the results that arrived; None while that is unknown."""
    scores: list[str] = Field(default_factory=list)
    """The name of every score that was ever sent."""

    @property
    def id(self) -> str:
        """A hash, so that no edit of the file can name a run that manyvote did not make."""
        return hashlib.sha256(self.key.encode()).hexdigest()[:20]

    def is_of_a_copy(self, folder: Folder) -> bool:
        """Whether the folder that it was written in may still exist, and own the tracker's run."""
        if self.location == location_of(folder):
            return False
        if "://" in self.location:  # which is not opened on the word of a file
            return True
        original = read_record(Folder(self.location)) if os.access(self.location, os.R_OK) else None
        return original is not None and original.key == self.key


def location_of(folder: Folder) -> str:
    return os.path.realpath(folder.root) if folder.is_local else str(folder).rstrip("/")


def this_user() -> str:
    return hashlib.sha256(f"{os.getuid()} {os.path.expanduser('~')}".encode()).hexdigest()[:12]


def read_record(folder: Folder) -> Record | None:
    try:
        return Record.model_validate(folder.read_json(FILE))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def write_record(folder: Folder, record: Record) -> None:
    folder.write_json(FILE, record.model_dump())
