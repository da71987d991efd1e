from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from manyvote.cluster.schedule.ticks import last_tick, next_tick, tick_name
from manyvote.jobs.store.find import is_tick_name


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def ticks_between(cron, zone, start, end):
    found = []
    while (start := next_tick(cron, zone, start)) < end:
        found.append(start)
    return found


def test_a_time_that_spring_skips_runs_when_the_clock_jumps():
    found = ticks_between("30 2 * * *", "Europe/Berlin", utc("2027-03-27"), utc("2027-03-30"))
    assert found == [utc("2027-03-27T01:30"), utc("2027-03-28T01:00"), utc("2027-03-29T00:30")]


def test_a_time_that_autumn_repeats_runs_once():
    found = ticks_between("30 1 * * *", "America/New_York", utc("2026-10-31"), utc("2026-11-03"))
    assert found == [utc("2026-10-31T05:30"), utc("2026-11-01T05:30"), utc("2026-11-02T06:30")]


@pytest.mark.parametrize("day", ["2026-10-24", "2027-03-27"])
def test_an_hourly_schedule_follows_elapsed_time_with_a_folder_for_each_hour(day):
    found = ticks_between("0 * * * *", "Europe/Berlin", utc(day), utc(day) + timedelta(days=2))
    assert {b - a for a, b in pairwise(found)} == {timedelta(hours=1)}
    names = [tick_name(tick) for tick in found]
    assert names == sorted(set(names))
    assert all(map(is_tick_name, names))


@pytest.mark.parametrize("zone", ["America/Santiago", "Australia/Lord_Howe", "Europe/London"])
@pytest.mark.parametrize("cron", ["0 0 * * *", "15 1 * * *", "15 2 * * *", "30 23 * * *"])
def test_a_daily_schedule_ticks_once_on_every_day_of_a_year(cron, zone):
    start = datetime(2026, 12, 31, 23, 59, tzinfo=ZoneInfo(zone))
    found = ticks_between(cron, zone, start, start.replace(year=2027))
    days = [tick.astimezone(ZoneInfo(zone)).timetuple().tm_yday for tick in found]
    assert days == list(range(1, 366))


@pytest.mark.parametrize("night", ["2026-10-24T22:00", "2027-03-27T22:00"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "0,30 2,3 * * *", "*/20 * * * *", "10 * * * *"])
def test_polling_through_a_clock_change_sees_each_tick_as_it_comes(cron, night):
    start = utc(night)
    ticks = ticks_between(cron, "Europe/Berlin", start - timedelta(2), start + timedelta(2))
    for minutes in range(0, 6 * 60, 5):
        now = start + timedelta(minutes=minutes)
        assert last_tick(cron, "Europe/Berlin", now) == max(t for t in ticks if t <= now)
        assert next_tick(cron, "Europe/Berlin", now) == min(t for t in ticks if t > now)


def test_a_rare_tick_is_found_years_back():
    assert last_tick("0 0 29 2 *", "UTC", utc("2027-12-01")) == utc("2024-02-29")
