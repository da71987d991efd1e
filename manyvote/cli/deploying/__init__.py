"""The commands for clusters and schedules."""
