"""The run folder: the only state there is."""
