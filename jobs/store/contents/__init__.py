"""What a run folder's files hold, and how each kind is written and read."""
