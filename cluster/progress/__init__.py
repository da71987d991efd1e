"""A run's progress: on the screen, in its log and in `status.json`."""
