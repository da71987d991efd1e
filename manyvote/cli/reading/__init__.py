"""The commands that only read runs."""
