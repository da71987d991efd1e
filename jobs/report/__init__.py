"""Self-contained pages: a run's report, a comparison, a table and a history."""
