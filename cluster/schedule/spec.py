"""The schedule file."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from ...jobs.errors import InputError
from ...jobs.naming import nearest
from ...jobs.results.comparison.regression import GateSpec
from ...jobs.spec.keys.section import Section
from ...jobs.spec.loading import anchor_path
from ...jobs.spec.settings.parsing import read_settings
from ...jobs.spec.settings.validation import validate
from .ticks import NICKNAMES


class Schedule(Section):
    """What to run, when, and where its runs go."""

    job: str
    """A job file, a sweep file or a preset."""
    overrides: list[str] = Field(default_factory=list)
    """`key=value` overrides for the job."""
    cron: str
    """Minute, hour, day, month and weekday, or a nickname such as `@daily`."""
    timezone: str = "UTC"
    """An IANA name, such as `Europe/Berlin`."""
    root: str
    """The folder or URI that gets a dated folder for each tick."""
    address: str | None = None
    """A Ray Jobs server to run each tick on. Default: this machine."""
    credentials: bool = True
    """Send this machine's credentials to `address` with each tick."""
    skip_unchanged: bool = False
    """Skip a run whose model revision, data and job are those of its last one."""
    gate: GateSpec | None = None
    """Compare each run with a baseline, and exit 4 if it is significantly worse."""

    @model_validator(mode="before")
    @classmethod
    def _a_bare_gate_is_on(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("gate", {}) in (None, True, False):
            return {**values, "gate": None if values["gate"] is False else {}}
        return values

    @field_validator("cron")
    @classmethod
    def _ticks(cls, cron: str) -> str:
        cron = " ".join(NICKNAMES.get(cron.strip().lower(), cron).split())
        try:
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never comes"
            raise ValueError(
                f"cron {cron!r} is not usable ({cause}). Give minute, hour, day, month and "
                'weekday, as in "0 2 * * *".'
            ) from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone not in (zones := available_timezones()):
            hint = nearest(zone, sorted(zones)) or " Give a name such as Europe/Berlin."
            raise ValueError(f"timezone {zone!r} is unknown.{hint}")
        return zone


def is_schedule(source: str) -> bool:
    path = os.path.expanduser(source)
    return os.path.isfile(path) and bool({"cron", "root"} & read_settings(path).keys())


def load_schedule(source: str, roots_beside: str | None = None) -> Schedule:
    """Read a schedule. Its paths are relative to its file, wherever cron or systemd starts us."""
    path = Path(os.path.expanduser(source))
    schedule = validate(Schedule, read_settings(path, Schedule))

    def beside(key: str, location: str) -> str:
        location = os.path.expanduser(location.removeprefix("file://"))
        if "://" in location or os.path.isabs(location):
            return location
        if schedule.address or not location:
            raise InputError(
                f"{key} {location!r} names no lasting folder on a cluster. Give an absolute path "
                "that its nodes share, or an s3:// or gs:// URI."
            )
        return os.path.abspath(Path(roots_beside or path.parent, location))

    gate = schedule.gate
    if gate and gate.baseline:
        gate = gate.model_copy(update={"baseline": beside("gate.baseline", gate.baseline)})
    job, root = anchor_path(schedule.job, path.parent), beside("root", schedule.root)
    return schedule.model_copy(update={"job": job, "root": root, "gate": gate})
