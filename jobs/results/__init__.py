"""Aggregation: from stored samples to `results/` and the summary."""

from manyvote.jobs.results.part import aggregate_part
from manyvote.jobs.results.stats import PartStats
from manyvote.jobs.results.summary import summarise
from manyvote.jobs.results.table import print_summary

__all__ = ["PartStats", "aggregate_part", "print_summary", "summarise"]
