"""Two runs or sweeps side by side, and the history of a folder of runs."""
