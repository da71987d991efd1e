"""Where a run's samples come from: an engine, a file, another run, or several runs."""
