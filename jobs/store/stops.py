"""`stops.json`: where the stopping rule fired, and the tokens that were drawn and not stored.

The stops only save reading the samples again. A stop counts only while every sample below it is
stored.
"""

from pydantic import BaseModel, Field

from . import upgrade
from .storage.folder import Folder

STOPS_FILE = "stops.json"


class Stops(BaseModel):
    aborted_tokens: int = 0
    rule: str = ""
    reading: str = ""
    """How the samples were read into the ballots that `rule` saw."""
    used: list[int] = Field(default_factory=list)
    """By row: how many samples the rule took. 0 where it has not fired."""


def write_stops(folder: Folder, stops: Stops) -> None:
    folder.write_bytes(STOPS_FILE, stops.model_dump_json().encode())


def read_stops(folder: Folder) -> Stops:
    try:
        stops = Stops.model_validate_json(folder.read_bytes(STOPS_FILE))
    except (FileNotFoundError, ValueError):
        return Stops()
    stops.rule = upgrade.rule(stops.rule)
    return stops
