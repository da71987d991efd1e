"""Sweeps: one file that crosses models, data sets and settings. Each cell is an ordinary run."""

from manyvote.cluster.sweep.grid import is_sweep

__all__ = ["is_sweep"]
