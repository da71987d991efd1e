"""When a schedule ticks, and what each tick is called. All instants here are in UTC.

Clock changes follow Debian's cron: a fixed time that is skipped runs when the clock jumps, one
that comes twice runs the first time, and an expression with `*` in its minute or hour follows
elapsed time.
"""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from ...jobs.store.find import TICK_FILE, TICK_NAME
from ...jobs.store.storage.folder import Folder

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_tick(cron: str, zone: str, now: datetime) -> datetime:
    """Return the first tick after `now`."""
    ticks = (tick.astimezone(UTC) for tick in CronSim(cron, now.astimezone(ZoneInfo(zone))))
    # In a repeated hour, a time later on the clock can be earlier in fact.
    return next(tick for tick in ticks if tick > now)


def last_tick(cron: str, zone: str, now: datetime) -> datetime:
    """Return the latest tick at or before `now`.

    Only `next_tick` decides what a tick is, so the two cannot disagree about a clock change.
    """
    now, reach = now.astimezone(UTC), timedelta(seconds=1)
    while (tick := next_tick(cron, zone, now - reach)) > now:
        reach *= 2
    while (later := next_tick(cron, zone, tick)) <= now:
        tick = later
    return tick


def tick_name(tick: datetime) -> str:
    return tick.astimezone(UTC).strftime(TICK_NAME)


def close_as_cancelled(tick: Folder) -> None:
    """Keep an open tick from being resumed. Its samples stay."""
    if not tick.exists(TICK_FILE):
        name = tick.root.rpartition("/")[2]
        tick.write_json(TICK_FILE, {"tick": name, "exit_status": 0, "cancelled": True, "cells": []})
