"""Taking a run's results out, as tables or as training data."""
