"""The commands that check, draw and vote."""
