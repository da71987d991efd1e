"""What a tracker is given. It crosses to the sending process as JSON, beside its files."""

from dataclasses import dataclass
from typing import Any

PAYLOAD_FILE = "payload.json"
OUTCOME_FILE = "outcome.json"
FILES = "files"
"""The folder of the files to upload."""


@dataclass(frozen=True)
class Payload:
    id: str
    """The same for every sending of one run."""
    name: str
    labels: dict[str, str]
    """`model`, `benchmark`, `cell`, `group`, `marks` and `location`, where the run has them."""
    job: dict[str, Any]
    settings: dict[str, Any]
    """The keys of `job` that are set, by dotted path."""
    fixed: list[str]
    """Those of `settings` that decide the questions and the samples."""
    scores: dict[str, float]
    withdrawn: list[str]
    """Scores that an earlier sending had, and that the run has no longer."""
    curves: dict[str, list[tuple[int, float]]]
