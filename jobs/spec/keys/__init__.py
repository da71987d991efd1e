"""What every job key has: validation, a tag for its effect, and a name for a callable."""
