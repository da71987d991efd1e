"""Schedules: a job or a sweep, run at each tick of a cron expression."""
